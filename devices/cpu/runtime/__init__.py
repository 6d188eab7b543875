"""Runs compiled launches on a pool of threads."""
