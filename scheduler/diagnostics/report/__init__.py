"""Restates plans in the user's terms, as the plain data that `explain` shows."""
