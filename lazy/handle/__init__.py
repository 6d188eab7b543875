"""The handle behind a tensor: its aliases, its state, and assignments to it."""

from lazy.handle.writes import Handle, assign_together, next_nodes, stage, staged

__all__ = ["Handle", "assign_together", "next_nodes", "stage", "staged"]
