"""What a team method adds to an agent: a view of the whole team, and a mixer of its values."""
