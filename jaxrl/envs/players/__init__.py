"""Tasks in which several players move at once."""
