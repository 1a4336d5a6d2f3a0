"""Any image-text-to-text model of the `transformers` library."""
