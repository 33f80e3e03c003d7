"""From settings to parts: each named agent is a short function here."""
