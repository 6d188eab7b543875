"""Convolution and pooling, by the engine's own layers and their gradients."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lazy import functions as xp
from lazy.graph import dtypes
from lazy.nn.functional import convolution, pooling
from lazy.tensor import Tensor
from lazy.torch.rules.table import (
    RULES,
    Wanted,
    cast,
    gradients,
    require_floats,
    require_one_dtype,
    rule,
    wide,
)

Sizes = Sequence[int]


def _convolved(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    extra: Sizes,
    groups: int,
) -> Tensor:
    require_one_dtype(x, weight, bias)
    if x.dtype == dtypes.int64:
        return _integer_convolution(
            x, weight, bias, stride, padding, dilation, is_transposed, extra, groups
        )
    require_floats(x)
    rank = weight.ndim - 2
    if is_transposed:
        return convolution.transposed_convolution(
            rank, x, weight, bias, stride, padding, extra, groups, dilation
        )
    return convolution.convolution(rank, x, weight, bias, stride, padding, dilation, groups)


def _integer_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Exact, as a sum over pairs of 16-bit digits, whose convolutions float64 holds exactly."""
    if weight.size >= 1 << 21:
        raise ValueError("the sums could be too long to be exact")

    def digit(whole: Tensor, place: int) -> Tensor:
        return cast((whole >> 16 * place) & 0xFFFF, dtypes.float64)

    parts = (
        cast(_convolved(digit(x, n), digit(weight, m), None, *settings), x.dtype) << 16 * (n + m)
        for n in range(4)
        for m in range(4 - n)
    )
    total = functools.reduce(operator.add, parts)
    return total if bias is None else total + bias.reshape(-1, *[1] * (x.ndim - 2))


@rule("convolution")
def _convolution(out: Wanted, *args: Any) -> Tensor:
    return _convolved(*args)


@rule("convolution_backward")
def _convolution_gradients(
    out: Wanted, g: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any
) -> Any:
    *settings, wanted = rest
    found = gradients(lambda a, b: _convolved(a, b, None, *settings), [x, weight], g)
    found.append(wide(g).sum((0, *range(2, g.ndim))))
    return [each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True)]


def _max_pool(
    rank: int,
    out: Wanted,
    x: Tensor,
    size: Sizes,
    stride: Sizes = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    return pooling.max_pool(
        rank, x, size, stride or None, padding, dilation, ceil_mode=ceil_mode, return_indices=True
    )


def _max_pool_gradient(
    rank: int,
    out: Wanted,
    g: Tensor,
    x: Tensor,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    def pooled(each: Tensor) -> Tensor:
        greatest: Tensor = pooling.max_pool(
            rank, each, size, stride or None, padding, dilation, ceil_mode=ceil_mode
        )
        return greatest

    return gradients(pooled, [x], g)[0]


def _avg_pool(
    rank: int, out: Wanted, x: Tensor, size: Sizes, stride: Sizes = (), *rest: Any
) -> Tensor:
    def pooled(each: Tensor, *settings: Any) -> Tensor:
        return pooling.avg_pool(rank, each, size, stride or None, *settings)

    if x.dtype != dtypes.int64:
        require_floats(x)
        return pooled(x, *rest)

    def total(part: Tensor) -> Tensor:  # float64 sums 32-bit integers exactly.
        return pooled(cast(part, dtypes.float64), *(*rest, *(0, False, True)[len(rest) :])[:3], 1)

    ones = xp.ones(x.shape, dtype=dtypes.float64)
    divisors = cast(xp.rint(total(ones) / pooled(ones, *rest)), x.dtype)
    sums = (cast(total(x >> 32), x.dtype) << 32) + cast(total(x & 0xFFFFFFFF), x.dtype)
    return xp.sign(sums * xp.sign(divisors)) * (abs(sums) // abs(divisors))


def _adaptive_avg_pool(rank: int, out: Wanted, x: Tensor, size: Sizes) -> Tensor:
    return pooling.adaptive_avg_pool(rank, x, size)


def _avg_pool_gradient(rank: int, out: Wanted, g: Tensor, x: Tensor, *rest: Any) -> Tensor:
    return gradients(lambda each: _avg_pool(rank, out, each, *rest), [x], g)[0]


def _adaptive_avg_pool_gradient(rank: int, out: Wanted, g: Tensor, x: Tensor) -> Tensor:
    return gradients(lambda each: _adaptive_avg_pool(rank, out, each, g.shape[-rank:]), [x], g)[0]


_BY_RANK: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_gradient,
    "avg_pool{}d": _avg_pool,
    "avg_pool{}d_backward": _avg_pool_gradient,
    "_adaptive_avg_pool{}d": _adaptive_avg_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_avg_pool_gradient,
}
RULES.update(
    {
        name.format(rank): functools.partial(each, rank)
        for name, each in _BY_RANK.items()
        for rank in (2, 3)
    }
)
