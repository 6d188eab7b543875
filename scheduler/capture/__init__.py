"""Turns a pending graph into a program, which keys the plan cache."""
