"""The only code that knows the format of a run folder."""
