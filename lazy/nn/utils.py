"""Gradient clipping, where PyTorch keeps it."""

from __future__ import annotations

import math
from collections.abc import Iterable

from lazy.functions.creation import zeros
from lazy.functions.elementwise import minimum
from lazy.functions.manipulation import stack
from lazy.graph import dtypes
from lazy.nn.gradients import building_step, gradients_of, replace_gradients
from lazy.tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


@building_step
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`. Gives the old norm."""
    if not (max_norm >= 0 and norm_type > 0):
        raise ValueError(f"cannot clip to a norm of {max_norm} and of order {norm_type}")
    gradients = {key: each for key, each in gradients_of(parameters).items() if each.size}
    if not gradients:
        return zeros((), dtypes.float32)
    if norm_type == math.inf:
        norm = stack(abs(each).max() for each in gradients.values()).max()
    else:
        sums = stack((abs(each) ** norm_type).sum() for each in gradients.values())
        norm = sums.sum() ** (1 / norm_type)
    share = minimum(max_norm / (norm + 1e-6), 1)
    _clip({parameter: gradient * share for parameter, gradient in gradients.items()})
    return norm


@building_step
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    if not clip_value >= 0:
        raise ValueError(f"clip_value must not be negative, but is {clip_value}")
    _clip(
        {key: each.clip(-clip_value, clip_value) for key, each in gradients_of(parameters).items()}
    )


def _clip(values: dict[Tensor, Tensor]) -> None:
    kinds = {key: key.grad.dtype for key in values if key.grad is not None}
    replace_gradients({key: value.astype(kinds[key]) for key, value in values.items()})
