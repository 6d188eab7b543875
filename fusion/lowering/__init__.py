"""Lowers each group of nodes to a kernel or a matmul."""
