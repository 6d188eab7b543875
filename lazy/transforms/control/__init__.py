"""Loops and branches as nodes of the graph, with their rules for derivatives and for `vmap`."""
