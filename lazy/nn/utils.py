"""Gradient clipping and weight normalisation, where PyTorch keeps them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from lazy.functions.creation import ones_like, zeros
from lazy.functions.elementwise import isfinite, where
from lazy.functions.manipulation import stack
from lazy.graph import dtypes
from lazy.linalg.lengths import ScaledNorm, euclidean_norm
from lazy.nn.gradients import building_step, gradients_of, replace_gradients
from lazy.nn.weight_norms import remove_weight_norm, weight_norm
from lazy.tensor import Tensor

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "remove_weight_norm",
    "weight_norm",
]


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
    root, unit = _joint_norm(list(gradients.values()), norm_type)
    # The norm itself may overflow, so the gradients are first brought to its unit.
    norm = root * unit
    fits = norm + 1e-6 <= max_norm
    divisor, share = where(fits, 1, unit), where(fits, 1, max_norm / (root + 1e-6 / unit))
    _clip({parameter: each / divisor * share for parameter, each in gradients.items()})
    return norm


def _joint_norm(gradients: list[Tensor], order: float) -> ScaledNorm:
    if order == 2:
        parts = [abs(each) if each.dtype in dtypes.COMPLEX else each for each in gradients]
        dtype = functools.reduce(dtypes.promote, (each.dtype for each in parts))
        return euclidean_norm([each.astype(dtype) for each in parts])
    peak = stack(abs(each).max() for each in gradients).max()
    if order == math.inf:
        return ScaledNorm(peak, ones_like(peak))
    unit = where(isfinite(peak) & (peak > 0), peak, 1)
    sums = stack(((abs(each) / unit) ** order).sum() for each in gradients)
    return ScaledNorm(sums.sum() ** (1 / order), unit)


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
