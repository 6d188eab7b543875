"""Adam's moments in eight bits, with a scale for each block (after Dettmers et al., 2022).

A code is a root of the value over its block's greatest, so that small values keep their digits.
"""

from __future__ import annotations

from typing import Any

from lazy.functions.elementwise import copysign, floor, maximum, minimum, sqrt, where
from lazy.functions.padding import pad
from lazy.graph import dtypes
from lazy.tensor import Tensor

_BLOCK_SIZES = range(256, 63, -1)
_GOLDEN = 0.6180339887498949


def block_count(size: int) -> int:
    return -(-size // _block_size(size))


def _block_size(size: int) -> int:
    """One that needs no padding if possible, since a padded step stores its moments as floats."""
    return next((each for each in _BLOCK_SIZES if size % each == 0), _BLOCK_SIZES[0])


def _roots(dtype: dtypes.DType) -> int:
    """A mean, which is signed, takes two square roots, and a mean of squares one more."""
    return 2 if dtype == dtypes.int8 else 3


def _in_blocks(x: Tensor) -> Tensor:
    block = _block_size(x.size)
    return pad(x.reshape(-1), (0, -x.size % block)).reshape(block_count(x.size), block)


def _shaped_like(blocks: Tensor, model: Tensor) -> Tensor:
    return blocks.reshape(-1)[: model.size].reshape(model.shape)


def decoded(codes: Tensor, scales: Tensor) -> Tensor:
    root = _in_blocks(codes).astype(scales.dtype) * (1 / dtypes.extremes(codes.dtype)[1])
    value = root * abs(root)
    for _ in range(_roots(codes.dtype) - 1):
        value = value * abs(value)
    return _shaped_like(value * scales[:, None], codes)


def encoded(moment: Tensor, dtype: dtypes.DType, step: Any) -> tuple[Tensor, Tensor]:
    """The codes and the scales.

    A step changes a moment by less than one code, which rounding to nearest would undo. So the
    threshold moves from step to step, evenly over its range, and the rounding has no bias.
    """
    blocks, top = _in_blocks(moment), dtypes.extremes(dtype)[1]
    scales = abs(blocks).max(1, keepdims=True)
    root = abs(blocks) / scales
    for _ in range(_roots(dtype)):
        root = sqrt(root)
    codes = maximum(minimum(floor(root * top + step * _GOLDEN % 1), top), 1)
    # Below the first code a mean goes down and a mean of squares up, so that no move grows.
    codes = where(root > (1 / top if dtype == dtypes.int8 else 0), codes, 0)
    return _shaped_like(copysign(codes, blocks).astype(dtype), moment), scales.reshape(-1)
