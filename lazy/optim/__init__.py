"""Optimizers, learning-rate schedules, loss scaling and weight averaging."""

from lazy.optim import lr_scheduler, swa_utils
from lazy.optim.adam import LAMB, Adam, AdamW, RAdam
from lazy.optim.descent import SGD, Adagrad, RMSprop
from lazy.optim.optimizer import Optimizer
from lazy.optim.scaling import GradScaler
from lazy.optim.sparse_adam import SparseAdam

__all__ = [
    "LAMB",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "GradScaler",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
]
