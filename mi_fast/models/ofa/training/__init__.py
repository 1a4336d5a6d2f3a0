"""OFA as a trainee."""
