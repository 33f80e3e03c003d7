"""Several agents on several tasks, with an ordinary run folder for each pair."""
