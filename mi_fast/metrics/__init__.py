"""The score of one prediction, from 0 to 1."""
