"""OFA and its checkpoint layouts."""
