"""Saves and loads tensors, and the whole state of a training run."""

from lazy.files.checkpoints import load_checkpoint, save_checkpoint
from lazy.files.tensors import load, save

__all__ = ["load", "load_checkpoint", "save", "save_checkpoint"]
