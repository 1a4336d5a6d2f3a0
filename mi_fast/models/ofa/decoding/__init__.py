"""Search, constraints and ranking."""
