"""One module per dataset: its published files become entries."""
