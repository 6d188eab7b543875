"""Rewrites a placed program into the graph that is fused."""
