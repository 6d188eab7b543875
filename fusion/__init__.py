"""Decides which nodes share a kernel, and lowers them to the loop IR."""
