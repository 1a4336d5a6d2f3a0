"""Writes scenes as the raw downloads of real datasets, so that the real readers read them.

Each dataset has random numbers of its own. Any change to a seed, or to the order of the draws, gives other data.
"""
