"""A transformers model as an answerer: the plain way, and the way that shares a picture's work."""
