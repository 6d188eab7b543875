"""The commands of `python -m lazy`."""
