"""Maxima and means over windows of a fixed size, or of whatever size gives a wanted output."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.functions import take
from lazy.functions.creation import arange, asarray, ones
from lazy.functions.elementwise import isnan, where
from lazy.graph import build, dtypes
from lazy.nn.functional.precision import widened
from lazy.nn.functional.windows import (
    Sizes,
    Slide,
    channels_first,
    channels_last,
    for_each_rank,
    per_axis,
    slides_for,
    windows,
)
from lazy.tensor import Tensor, TensorLike


def _with_last_window(x: Tensor, slides: Sequence[Slide], ceil_mode: bool) -> list[Slide]:
    """In `ceil_mode` a last window may overhang, if it starts before the padding at the end."""
    longer = []
    for slide, length in zip(slides, x.shape[1:-1], strict=True):
        if 2 * slide.before > slide.size:
            raise ValueError(f"a padding of {slide.before} is over half a window of {slide.size}")
        room = slide.before + length + slide.after - slide.span
        overhang = -room % slide.stride
        is_kept = ceil_mode and room + overhang < slide.before + length
        longer.append(slide._replace(after=slide.after + overhang * is_kept))
    return longer


def _first_greatest(x: Tensor, axes: range) -> Tensor:
    """True at one place along the axes, so that a tie gives all of its gradient to the first."""
    values, count = x.detach(), math.prod(x.shape[axes.start : axes.stop])
    shape = [length if axis in axes else 1 for axis, length in enumerate(x.shape)]
    places = arange(count, dtype=build.index_dtype(count)).reshape(shape)
    wins = (values == values.max(axes, keepdims=True)) | isnan(values)
    return places == where(wins, places, count).min(axes, keepdims=True)


def _chosen(x: Tensor, is_chosen: Tensor, axes: range) -> Tensor:
    return where(is_chosen, x, 0).sum(axes, x.dtype)


def max_pool(
    rank: int,
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """With `return_indices`, also gives the place of each maximum in its flattened channel."""
    input = asarray(input)
    x, axes = channels_last(input, rank), range(rank + 1, 2 * rank + 1)
    slides = slides_for(
        rank, kernel_size, kernel_size if stride is None else stride, dilation, padding
    )
    slides = _with_last_window(x, slides, ceil_mode)
    patches = windows(x, slides, dtypes.extremes(x.dtype)[0])
    if not (return_indices or patches.requires_grad):
        return channels_first(patches.max(axes), input)
    is_greatest = _first_greatest(patches, axes)
    greatest = _chosen(patches, is_greatest, axes)
    if not return_indices:
        return channels_first(greatest, input)
    places = arange(math.prod(x.shape[1:-1])).reshape(1, *x.shape[1:-1], 1)
    indices = _chosen(windows(places, slides), is_greatest, axes)
    return channels_first(greatest, input), channels_first(indices, input)


def avg_pool(
    rank: int,
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    input, dtype = widened(input)
    x, axes = channels_last(input, rank), range(rank + 1, 2 * rank + 1)
    given = slides_for(rank, kernel_size, kernel_size if stride is None else stride, 1, padding)
    slides = _with_last_window(x, given, ceil_mode)
    if divisor_override is not None:
        if not divisor_override:
            raise ValueError("divisor_override must not be zero")
        counts: Tensor | int = divisor_override
    elif slides == given and (count_include_pad or not any(each.before for each in slides)):
        counts = math.prod(each.size for each in slides)
    else:
        space, counted = list(x.shape[1:-1]), list(slides)
        for axis, slide in enumerate(slides) if count_include_pad else ():
            space[axis] += 2 * slide.before
            counted[axis] = slide._replace(before=0, after=slide.after - slide.before)
        counts = windows(ones((1, *space, 1), x.dtype), counted).sum(axes)
    return channels_first((windows(x, slides).sum(axes) / counts).astype(dtype), input)


def _bins(x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor | None]:
    """The axis as (count, longest bin), and if bins differ, which of their places are real."""
    length = x.shape[axis]
    if length % count == 0:
        return x.reshape(build.with_length(x.shape, axis, count, length // count)), None
    numbers = np.arange(count)[:, None]
    starts, stops = numbers * length // count, -(-(numbers + 1) * length // count)
    places = starts + np.arange((stops - starts).max())
    is_real = (places < stops).reshape(places.shape + (1,) * (x.ndim - axis - 1))
    return take(x, np.minimum(places, stops - 1).astype(np.int32), axis), asarray(is_real)


def _output_size(x: Tensor, wanted: int | Sequence[int | None]) -> tuple[int, ...]:
    """None keeps an axis as it is."""
    space = x.shape[1:-1]
    if 0 in space:
        raise ValueError(f"there is nothing to pool in a space of {space}")
    if isinstance(wanted, Sequence) and len(wanted) == len(space):
        wanted = [own if n is None else n for n, own in zip(wanted, space, strict=True)]
    sizes: Any = wanted
    return per_axis("output_size", sizes, len(space))


def adaptive_avg_pool(
    rank: int, input: TensorLike, output_size: int | Sequence[int | None]
) -> Tensor:
    input, dtype = widened(input)
    x = channels_last(input, rank)
    for axis, count in enumerate(_output_size(x, output_size), 1):
        x, is_real = _bins(x, axis, count)
        if is_real is None:
            x = x.mean(axis + 1)
        else:
            x = where(is_real, x, 0).sum(axis + 1) / is_real.sum(1, x.dtype)
    return channels_first(x.astype(dtype), input)


def adaptive_max_pool(
    rank: int, input: TensorLike, output_size: int | Sequence[int | None]
) -> Tensor:
    input = asarray(input)
    x = channels_last(input, rank)
    # Last axis first, so that of equal values the one that wins is the first in memory.
    for axis, count in reversed(list(enumerate(_output_size(x, output_size), 1))):
        (bins, _), axes = _bins(x, axis, count), range(axis + 1, axis + 2)
        x = _chosen(bins, _first_greatest(bins, axes), axes)
    return channels_first(x, input)


max_pool1d, max_pool2d, max_pool3d = for_each_rank(max_pool, "max_pool{}d")
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank(avg_pool, "avg_pool{}d")
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(
    adaptive_avg_pool, "adaptive_avg_pool{}d"
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(
    adaptive_max_pool, "adaptive_max_pool{}d"
)
