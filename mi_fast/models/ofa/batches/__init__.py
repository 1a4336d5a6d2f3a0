"""Rows as packed batches."""
