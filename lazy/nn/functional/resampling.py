"""Resizes the spatial axes, one at a time: each new element is a weighted sum of a few old ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.functions import broadcast_to, expand_dims, take
from lazy.functions.creation import asarray
from lazy.graph.build import with_length
from lazy.nn.functional.pooling import adaptive_avg_pool
from lazy.nn.functional.precision import widened
from lazy.nn.functional.windows import Sizes, channels_first, channels_last, per_axis
from lazy.tensor import Tensor, TensorLike

# The number of spatial axes that each blending mode is for.
_BLENDS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", "area", *_BLENDS)
_CUBIC_SLOPE = -0.75  # The free parameter of Keys's kernel, as PyTorch sets it.


def interpolate(
    input: TensorLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resizes (batch, channels, *space) to a `size`, or by a `scale_factor`."""
    input = asarray(input)
    rank = input.ndim - 2
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
    if rank < 1 or _BLENDS.get(mode, rank) != rank or 0 in input.shape[2:]:
        raise ValueError(f"mode {mode!r} cannot resize shape {input.shape}")
    if align_corners is not None and mode not in _BLENDS:
        raise ValueError(f"align_corners has no meaning in mode {mode!r}")
    sizes, steps = _sizes_and_steps(input.shape[2:], size, scale_factor)
    if mode == "area":
        return adaptive_avg_pool(rank, input, sizes)

    x = channels_last(input, rank)
    x, dtype = widened(x) if mode in _BLENDS else (x, x.dtype)
    for axis, (count, step) in enumerate(zip(sizes, steps, strict=True), 1):
        if mode not in _BLENDS:
            x = _nearest(x, axis, count, step, 0.5 * (mode == "nearest-exact"))
        elif count == x.shape[axis] and mode != "bicubic":
            continue  # As in PyTorch, whatever the factor.
        elif align_corners:
            x = _blended(x, axis, np.linspace(0, x.shape[axis] - 1, count), mode == "bicubic")
        else:
            x = _blended(x, axis, (np.arange(count) + 0.5) * step - 0.5, mode == "bicubic")
    return channels_first(x.astype(dtype), input)


def _sizes_and_steps(
    space: Sequence[int], size: Sizes | None, scale_factor: float | Sequence[float] | None
) -> tuple[Sequence[int], Sequence[float]]:
    """The new lengths, and how far apart the new elements are among the old."""
    if size is not None and scale_factor is None:
        sizes = per_axis("size", size, len(space))
        return sizes, [old / new for old, new in zip(space, sizes, strict=True)]
    if size is not None or scale_factor is None:
        raise ValueError("give either size or scale_factor")
    factors = (
        list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * len(space)
    )
    if len(factors) != len(space) or not all(
        f * n >= 1 for f, n in zip(factors, space, strict=True)
    ):
        raise ValueError(f"cannot scale a space of {tuple(space)} by {scale_factor}")
    lengths = [math.floor(factor * old) for factor, old in zip(factors, space, strict=True)]
    return lengths, [1 / factor for factor in factors]


def _nearest(x: Tensor, axis: int, count: int, step: float, offset: float) -> Tensor:
    length = x.shape[axis]
    if count % length == 0 and step == length / count:  # A view, whose gradient is a plain sum.
        repeated = with_length(x.shape, axis, length, count // length)
        return broadcast_to(expand_dims(x, axis + 1), repeated).reshape(
            with_length(x.shape, axis, count), copy=True
        )
    # In float32, which decides the places that fall just at the edge of an element as in PyTorch.
    return _at(x, axis, (np.arange(count, dtype=np.float32) + offset) * np.float32(step))


def cubic_weights(distance: Any) -> Any:
    """Keys's kernel, for an array or a tensor."""
    near = (distance - 1) * ((_CUBIC_SLOPE + 2) * distance**2 - distance - 1)
    far = _CUBIC_SLOPE * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)


def _blended(x: Tensor, axis: int, places: NDArray[Any], is_cubic: bool) -> Tensor:
    taps = np.floor(places)[:, None] + (np.arange(-1, 3) if is_cubic else np.arange(2))
    distance = abs(taps - places[:, None])
    weights = cubic_weights(distance) if is_cubic else 1 - distance
    weights = weights.reshape(taps.shape + (1,) * (x.ndim - axis - 1))
    return (_at(x, axis, taps) * asarray(weights, x.dtype)).sum(axis + 1)


def _at(x: Tensor, axis: int, places: NDArray[Any]) -> Tensor:
    return take(x, places.clip(0, x.shape[axis] - 1).astype(np.int32), axis)
