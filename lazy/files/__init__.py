"""Saves and loads tensors."""

__all__: list[str] = []
