"""Saves and loads tensors."""

from lazy.files.tensors import load, save

__all__ = ["load", "save"]
