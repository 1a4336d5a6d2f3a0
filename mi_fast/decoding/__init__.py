"""Search and option ranking."""
