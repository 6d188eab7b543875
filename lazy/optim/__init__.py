"""Optimizers."""

from lazy.optim.optimizer import Optimizer
from lazy.optim.rules import SGD, AdamW

__all__ = ["SGD", "AdamW", "Optimizer"]
