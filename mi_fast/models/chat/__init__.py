"""Rows as the text that chat models read and write, for every family of them and for `render`. Free of torch."""
