"""Rewrites a program's scans: matmuls move out of them, and a gradient keeps fewer states."""
