"""Improves lowered kernels: split loops, matmul epilogues, stencil tiles and complex views."""
