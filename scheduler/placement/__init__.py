"""Decides where work runs: on the device that the user pins, else on the cheapest."""
