"""A transformers model as a trainee."""
