"""The types that all packages share. None of them needs torch."""
