"""Lowers the peak memory of a plan: by ordering, recomputing and tiling its work."""
