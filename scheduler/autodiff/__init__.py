"""Derives the backward DAG from the forward one."""
