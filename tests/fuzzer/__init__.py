"""A differential fuzzer: random programs, run in random ways, against NumPy."""
