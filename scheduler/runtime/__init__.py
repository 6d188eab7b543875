"""Runs plans. A run that is cut short can be resumed."""
