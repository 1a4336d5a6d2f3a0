"""Predictions, metrics and Sensitivity."""
