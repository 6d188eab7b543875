"""Runs a chain: a shared driver calls its kernels, and register tiles, on each block of rows."""
