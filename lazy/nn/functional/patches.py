"""Moves patches of an image into its channels, and back."""

from __future__ import annotations

import math
import operator

from lazy.functions.creation import asarray, zeros
from lazy.functions.padding import pad
from lazy.functions.views import moveaxis, sliding_window_view
from lazy.graph import dtypes
from lazy.nn.functional.windows import Sizes, per_axis
from lazy.tensor import Tensor, TensorLike
from lazy.transforms import vjp


def _factor(name: str, given: int) -> int:
    if (factor := operator.index(given)) < 1:
        raise ValueError(f"{name} must be positive, not {given}")
    return factor


def pixel_shuffle(input: TensorLike, upscale_factor: int) -> Tensor:
    """Spreads channels over squares of pixels: (..., C r r, H, W) to (..., C, H r, W r)."""
    x, r = asarray(input), _factor("upscale_factor", upscale_factor)
    if x.ndim < 3 or x.shape[-3] % (r * r):
        raise ValueError(f"shape {x.shape} has no multiple of {r * r} channels")
    *batch, channels, height, width = x.shape
    channels //= r * r
    squares = moveaxis(x.reshape(*batch, channels, r, r, height, width), (-4, -3), (-3, -1))
    return squares.reshape(*batch, channels, height * r, width * r, copy=True)


def pixel_unshuffle(input: TensorLike, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, r = asarray(input), _factor("downscale_factor", downscale_factor)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(f"shape {x.shape} cannot be cut into squares of {r} by {r}")
    *batch, channels, height, width = x.shape
    height, width = height // r, width // r
    squares = moveaxis(x.reshape(*batch, channels, height, r, width, r), (-3, -1), (-4, -3))
    return squares.reshape(*batch, channels * r * r, height, width, copy=True)


def unfold(
    input: TensorLike,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The windows of ([batch,] channels, height, width) as columns, of all their channels."""
    x, sizes = asarray(input), per_axis("kernel_size", kernel_size, 2)
    gaps, steps = per_axis("dilation", dilation, 2), per_axis("stride", stride, 2)
    if x.ndim not in (3, 4):
        raise ValueError(f"shape {x.shape} is not ([batch,] channels, height, width)")
    margins = [(each, each) for each in per_axis("padding", padding, 2, least=0)]
    padded = pad(x, [(0, 0)] * (x.ndim - 2) + margins)
    spans = [(size - 1) * gap + 1 for size, gap in zip(sizes, gaps, strict=True)]
    windows = sliding_window_view(padded, spans, (-2, -1))
    windows = windows[..., *(slice(None, None, each) for each in (*steps, *gaps))]
    shape = (*x.shape[:-3], x.shape[-3] * math.prod(sizes), math.prod(windows.shape[-4:-2]))
    return moveaxis(windows, (-2, -1), (-4, -3)).reshape(shape, copy=True)


def fold(
    input: TensorLike,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Puts columns back where `unfold` took them from, and sums those that overlap."""
    x, area = asarray(input), math.prod(per_axis("kernel_size", kernel_size, 2))
    if x.ndim not in (2, 3) or x.shape[-2] % area:
        raise ValueError(f"shape {x.shape} is not ([batch,] channels * {area}, windows)")
    if x.dtype not in dtypes.INEXACT:
        raise TypeError(f"fold needs floats, not {x.dtype}")
    shape = (*x.shape[:-2], x.shape[-2] // area, *per_axis("output_size", output_size, 2))
    # It is the transpose of `unfold`, and so that one's gradient.
    columns, transposed = vjp(
        lambda image: unfold(image, kernel_size, dilation, padding, stride), zeros(shape, x.dtype)
    )
    if columns.shape != x.shape:
        raise ValueError(f"the output has {columns.shape[-1]} windows, and the input {x.shape[-1]}")
    image: Tensor = transposed(x)[0]
    return image
