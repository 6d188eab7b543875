"""Keeps a plan within a budget: by packing, tiling, recomputing and spilling."""
