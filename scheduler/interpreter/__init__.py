"""Evaluates a pending graph in NumPy, node by node, with no capture and no plan."""
