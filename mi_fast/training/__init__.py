"""The DeepSpeed loop."""
