"""Rows become packed batches."""
