"""Reductions, running totals, sorting and distances."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazy import functions as xp
from lazy.graph import build, dtypes
from lazy.graph.ops import Op
from lazy.tensor import Tensor
from lazy.torch.rules.table import RULES, Wanted, cast, filled, rule, wide

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dims: Dims) -> tuple[int, ...] | None:
    """To PyTorch no axes are all of them, and a single value has an axis 0."""
    if dims is None or not x.ndim:
        return None
    return (dims,) if isinstance(dims, int) else tuple(dims) or None


def _with_axis(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape(1)


def _total(function: Any, out: Wanted, x: Tensor, dims: Dims = None, *_: Any, **__: Any) -> Any:
    return function(wide(cast(x, out.dtype)), axis=_axes(x, dims), keepdims=True)


for _name, _function in {
    "sum": xp.sum,
    "prod": xp.prod,
    "mean": xp.mean,
    "amax": xp.max,
    "amin": xp.min,
    "max.default": xp.max,
    "min.default": xp.min,
}.items():
    RULES[_name] = functools.partial(_total, _function)


def _truth(function: Any, out: Wanted, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Any:
    return x != 0 if dims == [] else function(x, axis=_axes(x, dims))


def _position(function: Any, out: Wanted, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    return function(_with_axis(x), axis=dim)


def _extreme(
    value: Any, position: Any, out: Wanted, x: Tensor, dim: int, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return value(_with_axis(x), axis=dim), position(_with_axis(x), axis=dim)


def _running(function: Callable[..., Tensor], out: Wanted, x: Tensor, dim: int, **_: Any) -> Tensor:
    return function(_with_axis(wide(cast(x, out.dtype))), axis=dim)


RULES["any"], RULES["all"] = functools.partial(_truth, xp.any), functools.partial(_truth, xp.all)
RULES["_is_any_true"], RULES["_is_all_true"] = RULES["any"], RULES["all"]
RULES["argmax"] = functools.partial(_position, xp.argmax)
RULES["argmin"] = functools.partial(_position, xp.argmin)
RULES["max.dim"] = functools.partial(_extreme, xp.max, xp.argmax)
RULES["min.dim"] = functools.partial(_extreme, xp.min, xp.argmin)
RULES["cumsum"] = functools.partial(_running, xp.cumsum)
RULES["cumprod"] = functools.partial(_running, xp.cumprod)


@rule("var.correction")
def _variance(
    out: Wanted, x: Tensor, dims: Dims = None, correction: Any = None, **_: Any
) -> Tensor:
    x, axes = wide(x), _axes(x, dims)
    count = x.size if axes is None else math.prod(x.shape[axis] for axis in axes)
    deviations = x - x.mean(axes, keepdims=True)
    sizes = abs(deviations) if x.dtype in dtypes.COMPLEX else deviations
    return (sizes * sizes).sum(axes) / max(0, count - (1 if correction is None else correction))


@rule("var_mean.correction")
def _variance_and_mean(out: Wanted, x: Tensor, dims: Dims = None, **options: Any) -> Any:
    return _variance(out, x, dims, **options), wide(x).mean(_axes(x, dims))


@rule("linalg_vector_norm")
def _norm(
    out: Wanted, x: Tensor, order: float = 2, dims: Dims = None, *_: Any, **__: Any
) -> Tensor:
    axes = _axes(x, dims)
    x = wide(cast(abs(x) if x.dtype in dtypes.COMPLEX else x, out.dtype))
    if order == 2:
        return xp.sqrt((x * x).sum(axes))
    if order == 0:
        return cast(x != 0, x.dtype).sum(axes)
    if math.isinf(order):
        return abs(x).max(axes) if order > 0 else abs(x).min(axes)
    return (abs(x) ** order).sum(axes) ** (1 / order)


@rule("_cdist_forward")
def _distances(out: Wanted, x: Tensor, y: Tensor, p: float, mode: int | None) -> Tensor:
    gaps = x[..., :, None, :] - y[..., None, :, :]
    return _norm(out, gaps, p, -1) if gaps.size else filled(0, *out)


@rule("_pdist_forward")
def _pair_distances(out: Wanted, x: Tensor, p: float = 2) -> Tensor:
    first, second = np.triu_indices(len(x), 1)
    return _norm(out, x[first] - x[second], p, -1) if x.size and first.size else filled(0, *out)


@rule("histc")
def _histogram(out: Wanted, x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Any:
    """A mixture of experts counts its tokens so. With no range, the values must be read."""
    if x.dtype not in (dtypes.float32, dtypes.float64) or not -math.inf < low < high < math.inf:
        return NotImplemented
    places = xp.minimum(xp.floor((x - low) * bins / (high - low)), bins - 1)
    places = xp.where((x >= low) & (x <= high), places, bins)
    blank, ones = build.number(0, (bins + 1,), dtypes.int64), build.number(1, x.shape, dtypes.int64)
    counts = build.scatter(blank, ones, [cast(places, dtypes.int32)._node], Op.ADD)
    return Tensor._of(counts)[:bins]


@rule("sort.default", "sort.stable")
def _sort(out: Wanted, x: Tensor, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    order = xp.argsort(_with_axis(x), axis=dim, descending=descending, stable=True)
    return xp.take_along_axis(_with_axis(x), order, axis=dim), order


@rule("topk")
def _topk(out: Wanted, x: Tensor, k: int, dim: int = -1, largest: bool = True, *_: Any) -> Any:
    return tuple(xp.topk(_with_axis(x), k, dim, largest=largest))
