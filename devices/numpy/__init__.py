"""The reference: every primitive by itself, in NumPy."""
