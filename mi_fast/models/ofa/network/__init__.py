"""OFA's maths."""
