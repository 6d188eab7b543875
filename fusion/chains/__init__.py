"""Joins matmuls and kernels into chains, which work on a block of rows while it is in cache."""
