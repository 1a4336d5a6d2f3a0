"""The metrics: each scores one prediction, or a whole task, from 0 to 1."""
