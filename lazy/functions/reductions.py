"""Functions that combine elements along axes, and matrix products."""

from __future__ import annotations

from typing import Any

from lazy.functions.creation import asarray
from lazy.semantics.shapes import Axes
from lazy.tensor import Tensor, TensorLike


def sum(
    x: TensorLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    return asarray(x).sum(axis, dtype, keepdims=keepdims)


def prod(
    x: TensorLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    return asarray(x).prod(axis, dtype, keepdims=keepdims)


def mean(
    x: TensorLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    return asarray(x).mean(axis, dtype, keepdims=keepdims)


def var(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """`ddof` is NumPy's name for `correction`."""
    return asarray(x).var(axis, ddof=_either(correction, ddof), keepdims=keepdims)


def std(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    return asarray(x).std(axis, ddof=_either(correction, ddof), keepdims=keepdims)


def _either(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise ValueError("correction and ddof are the same argument; give only one")
    return correction or ddof


def max(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return asarray(x).max(axis, keepdims=keepdims)


def min(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return asarray(x).min(axis, keepdims=keepdims)


def argmax(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return asarray(x).argmax(axis, keepdims=keepdims)


def argmin(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return asarray(x).argmin(axis, keepdims=keepdims)


def any(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return asarray(x).any(axis, keepdims=keepdims)


def all(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return asarray(x).all(axis, keepdims=keepdims)


def cumsum(x: TensorLike, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    return asarray(x).cumsum(axis, dtype)


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    return asarray(x1) @ asarray(x2)
