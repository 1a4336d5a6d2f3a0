"""OFA: everything that is particular to it."""
