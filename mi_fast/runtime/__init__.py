"""Errors, files, the batch type, devices, ranks and CUDA graphs."""
