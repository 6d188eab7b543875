"""Softmax, losses and normalisation, in the forms that fuse and tile best."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazy import functions as xp
from lazy.graph import build, dtypes
from lazy.nn import functional as F
from lazy.semantics.conversion import to_host
from lazy.tensor import Tensor
from lazy.torch.rules.indexing import checked, require_in_range
from lazy.torch.rules.table import (
    EMPTY,
    Wanted,
    cast,
    filled,
    require_floats,
    require_one_dtype,
    rule,
    wide,
)

_NONE, _MEAN = 0, 1  # PyTorch's numbers for a loss's reductions.


def _rows(x: Tensor) -> Tensor:
    require_floats(x)
    return wide(x if x.ndim else x.reshape(1))


@rule("_softmax")
def _softmax(out: Wanted, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return F.softmax(_rows(x), dim) if x.size else x


@rule("_safe_softmax")
def _safe_softmax(out: Wanted, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    if not x.size:
        return x
    x = _rows(cast(x, out.dtype))
    return xp.where(x.max(dim, keepdims=True) == -math.inf, 0, F.softmax(x, dim))


@rule("_log_softmax")
def _log_softmax(out: Wanted, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return F.log_softmax(_rows(x), dim) if x.size else x


@rule("_softmax_backward_data")
def _softmax_gradient(out: Wanted, g: Tensor, y: Tensor, dim: int, dtype: Any) -> Tensor:
    g, y = _rows(g), _rows(y)
    return y * (g - (g * y).sum(dim, keepdims=True))


@rule("_log_softmax_backward_data")
def _log_softmax_gradient(out: Wanted, g: Tensor, y: Tensor, dim: int, dtype: Any) -> Tensor:
    g, y = _rows(g), _rows(y)
    return g - xp.exp(y) * g.sum(dim, keepdims=True)


def _picks(x: Tensor, target: Tensor, weight: Tensor | None, ignored: int) -> tuple[Tensor, Tensor]:
    """Where each target's class is, and its weight. A comparison fuses, unlike a scatter."""
    require_one_dtype(x, weight)
    axis, dtype = min(1, x.ndim - 1), dtypes.accumulator(x.dtype)
    if target._node.buffer:
        known = to_host(target._node)
        require_in_range(known[known != ignored], x.shape[axis])
    target = target.reshape(build.with_length(x.shape, axis, 1))
    counts = target != ignored
    classes = checked(xp.where(counts, cast(target, dtypes.int64), 0), x.shape[axis])
    is_class = Tensor._of(classes) == Tensor._of(build.positions(x.shape, axis, classes.dtype))
    if weight is None:
        return is_class & counts, cast(counts, dtype)
    weights = Tensor._of(build.gather(wide(weight)._node, [classes]))
    return is_class & counts, xp.where(counts, weights, 0)


@rule("nll_loss_forward", "nll_loss2d_forward")
def _nll(out: Wanted, x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int) -> Any:
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        return NotImplemented
    is_class, weights = _picks(x, target, weight, ignored)
    losses = -xp.where(is_class, wide(x), 0).sum(min(1, x.ndim - 1), keepdims=True) * weights
    if reduction == _NONE and x.ndim > 1:
        return losses, filled(0, (), out.dtype)
    return losses.sum() / weights.sum() if reduction == _MEAN else losses.sum(), weights.sum()


@rule("nll_loss_backward", "nll_loss2d_backward")
def _nll_gradient(
    out: Wanted,
    g: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Any,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    is_class, weights = _picks(x, target, weight, ignored)
    g = wide(g) / wide(total) if reduction == _MEAN else wide(g)
    return xp.where(is_class, -weights * (g.reshape(weights.shape) if g.size > 1 else g), 0)


def _standardized(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the reciprocal of the standard deviation."""
    require_floats(x)
    mean = wide(x).mean(tuple(axes), keepdims=True)
    centered = wide(x) - mean
    scale = 1 / xp.sqrt((centered * centered).mean(tuple(axes), keepdims=True) + eps)
    return centered * scale, mean, scale


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, trailing: int = 0) -> Tensor:
    """The weight and bias stand before so many axes."""
    if weight is not None:
        x = x * wide(weight).reshape(*weight.shape, *[1] * trailing)
    return x if bias is None else x + wide(bias).reshape(*bias.shape, *[1] * trailing)


@rule("native_layer_norm")
def _layer_norm(
    out: Wanted, x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> Any:
    y, mean, scale = _standardized(x, range(x.ndim - len(shape), x.ndim), eps)
    return _affine(y, weight, bias), mean if x.size else xp.zeros_like(mean), scale


@rule("native_layer_norm_backward")
def _layer_norm_gradients(
    out: Wanted,
    g: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    scale: Tensor,
    weight: Any,
    *_: Any,
) -> Any:
    outer, inner = tuple(range(x.ndim - len(shape))), tuple(range(x.ndim - len(shape), x.ndim))
    g, y = wide(g), (wide(x) - wide(mean)) * wide(scale)
    scaled = _affine(g, weight, None)
    along = scaled.mean(inner, keepdims=True) + y * (scaled * y).mean(inner, keepdims=True)
    return (scaled - along) * wide(scale), (g * y).sum(outer), g.sum(outer)


@rule("native_group_norm")
def _group_norm(
    out: Wanted,
    x: Tensor,
    weight: Any,
    bias: Any,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> Any:
    y, mean, scale = _standardized(x.reshape(batch, groups, channels // groups * area), [2], eps)
    return _affine(y.reshape(x.shape), weight, bias, x.ndim - 2), mean, scale


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm(
    out: Wanted, x: Tensor, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Any:
    y, mean, scale = _standardized(x, [0, *range(2, x.ndim)], eps)
    return _affine(y, weight, bias, x.ndim - 2), mean, scale


@rule("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(
    out: Wanted,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> Any:
    require_floats(x)
    scale = _affine(1 / xp.sqrt(wide(variance) + eps), weight, None)
    y = _affine(_affine(wide(x), None, -wide(mean), x.ndim - 2), scale, bias, x.ndim - 2)
    return y, EMPTY, EMPTY


@rule("_weight_norm_interface_backward")
def _weight_norm_gradients(
    out: Wanted, g: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> Any:
    g, unit = wide(g), wide(direction) / wide(norms)
    along = (g * unit).sum(tuple(n for n in range(g.ndim) if n != dim), keepdims=True)
    return (g - unit * along) * (wide(length) / wide(norms)), along
