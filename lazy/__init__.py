"""A lazy array engine."""
