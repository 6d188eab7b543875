"""Learning-rate schedules, where PyTorch keeps them. A new rate compiles nothing."""

from lazy.optim.cycles import CosineAnnealingLR, CosineAnnealingWarmRestarts, OneCycleLR
from lazy.optim.plateau import ReduceLROnPlateau
from lazy.optim.schedules import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    LRScheduler,
    MultiStepLR,
    StepLR,
)
from lazy.optim.sequential import SequentialLR

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
