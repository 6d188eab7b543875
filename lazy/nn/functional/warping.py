"""Samples images and volumes at computed places, with gradients for both."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from lazy.functions.creation import arange, asarray
from lazy.functions.elementwise import clip, floor, isnan, rint, where
from lazy.functions.views import moveaxis
from lazy.graph import dtypes
from lazy.nn.functional.precision import widened
from lazy.nn.functional.resampling import cubic_weights
from lazy.semantics.shapes import as_shape
from lazy.tensor import Tensor, TensorLike

# The offsets of the elements that each mode reads along an axis.
_TAPS = {"nearest": range(1), "bilinear": range(2), "bicubic": range(-1, 3)}
_PADDINGS = ("zeros", "border", "reflection")


def _brought_inside(places: Tensor, length: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return places
    if padding_mode == "reflection" and length > 1:
        edge, span = (0, length - 1) if align_corners else (-0.5, length)
        turn = places - edge
        places = abs(turn - 2 * span * rint(turn / (2 * span))) + edge
    return where(places <= 0, 0, where(places >= length - 1, length - 1, places))


def _taps(
    unit: Tensor, length: int, mode: str, padding_mode: str, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """The positions to read for places from -1 to 1, on a new last axis, and their weights."""
    places = (unit + 1) / 2 * (length - 1) if align_corners else ((unit + 1) * length - 1) / 2
    if mode != "bicubic":
        places = _brought_inside(places, length, padding_mode, align_corners)
    if mode == "nearest":
        # The weight gives the grid a gradient of zero, as in PyTorch.
        return rint(places)[..., None], where(isnan(places), places, 1)[..., None]
    below, offsets = floor(places)[..., None], asarray(_TAPS[mode], places.dtype)
    past = places[..., None] - below
    distances = where(offsets > 0, offsets - past, past - offsets)  # `abs` has no slope at zero.
    if mode == "bilinear":
        return below + offsets, 1 - distances
    taps = _brought_inside(below + offsets, length, padding_mode, align_corners)
    return taps, cubic_weights(distances)


def grid_sample(
    input: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads (batch, channels, *space) at a grid (batch, *new space, axes) of places from -1 to 1.

    A place is (x, y) or (x, y, z), so its first number is along the input's last axis.
    """
    (x, dtype), places = widened(input, grid), asarray(grid)
    rank = x.ndim - 2
    if mode not in _TAPS or padding_mode not in _PADDINGS:
        known = f"the modes are {', '.join(_TAPS)}, and the paddings {', '.join(_PADDINGS)}"
        raise ValueError(f"{known}; not {mode!r} and {padding_mode!r}")
    fits = places.ndim == x.ndim and rank in (2, 3) and places.shape[:: rank + 1] == (len(x), rank)
    if not fits or 0 in x.shape[2:]:
        raise ValueError(f"a grid of shape {places.shape} cannot sample shape {x.shape}")
    batch, new_space = len(x), places.shape[1:-1]
    places = places.astype(x.dtype).reshape(batch, math.prod(new_space), rank)

    # The taps of each axis get an axis of their own, and are read by one gather.
    key, weights, is_inside = [arange(batch).reshape(batch, *[1] * (rank + 1))], [], []
    for axis, length in enumerate(x.shape[2:]):
        spread = (..., *(slice(None) if each == axis else None for each in range(rank)))
        taps, shares = _taps(
            places[..., -1 - axis], length, mode, padding_mode, bool(align_corners)
        )
        key.append(clip(taps.astype(dtypes.int32), 0, length - 1)[spread])
        weights.append(shares[spread])
        is_inside.append(~((taps < 0) | (taps >= length))[spread])
    weight, counts = math.prod(weights), functools.reduce(operator.and_, is_inside)
    terms = where(counts[..., None], moveaxis(x, 1, -1)[*key] * asarray(weight)[..., None], 0)
    found = moveaxis(terms.sum(tuple(range(2, 2 + rank))), -1, 1)
    return found.reshape(batch, x.shape[1], *new_space, copy=True).astype(dtype)


def affine_grid(
    theta: TensorLike, size: Sequence[int], align_corners: bool | None = None
) -> Tensor:
    """The grid for `grid_sample` of affine maps, which are (batch, 2, 3) or (batch, 3, 4)."""
    (matrices, dtype), shape = widened(theta), as_shape(size)
    rank = len(shape) - 2
    if rank not in (2, 3) or matrices.shape != (shape[0], rank, rank + 1):
        raise ValueError(f"matrices of shape {matrices.shape} cannot warp the size {shape}")
    matrices = matrices.reshape(shape[0], *[1] * rank, rank, rank + 1)
    grid = matrices[..., -1]
    for column, length in enumerate(reversed(shape[2:])):
        reach = max(1, length - 1) if align_corners else length
        places = (arange(length, dtype=matrices.dtype) * 2 - (length - 1)) / reach
        grid = grid + matrices[..., column] * places.reshape(length, *[1] * (column + 1))
    return grid.astype(dtype)
