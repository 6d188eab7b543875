"""Decides what a request computes, how state changes, and which inputs are donated."""
