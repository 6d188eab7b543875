"""NumPy's rules for promotion, broadcasting, axes and indexing, applied to nodes."""
