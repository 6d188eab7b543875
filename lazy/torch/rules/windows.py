"""Convolution and pooling, by the engine's own layers and their gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lazy.nn.functional import convolution, pooling
from lazy.tensor import Tensor
from lazy.torch.rules.table import (
    RULES,
    Wanted,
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
    require_floats(x)
    rank = weight.ndim - 2
    if is_transposed:
        return convolution.transposed_convolution(
            rank, x, weight, bias, stride, padding, extra, groups, dilation
        )
    return convolution.convolution(rank, x, weight, bias, stride, padding, dilation, groups)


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
    require_floats(x)
    return pooling.avg_pool(rank, x, size, stride or None, *rest)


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
