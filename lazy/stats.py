"""The shapes of samples, with the names and arguments of `scipy.stats`."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from lazy.functions.checks import required
from lazy.functions.creation import asarray, ones
from lazy.functions.data_types import finfo
from lazy.functions.elementwise import isnan, sqrt, where
from lazy.graph import dtypes
from lazy.semantics.shapes import Axes
from lazy.tensor import Tensor, TensorLike

__all__ = ["kurtosis", "skew"]


class _Moments:
    """Those of a sample that has been scaled to a variance of one, so that no power overflows."""

    def __init__(self, a: TensorLike, axis: Axes, nan_policy: str) -> None:
        if nan_policy not in ("propagate", "omit", "raise"):
            raise ValueError(f"nan_policy must be propagate, omit or raise, not {nan_policy!r}")
        x = asarray(a)
        if x.dtype in dtypes.COMPLEX:
            raise TypeError(f"a sample needs real numbers, not {x.dtype}")
        self._dtype, self._axis = dtypes.floating(x.dtype), axis
        x = x.astype(dtypes.accumulator(self._dtype))
        if nan_policy == "raise":
            x = required(x, ~isnan(x), "the sample has a NaN")
        self._omitted = isnan(x) if nan_policy == "omit" else None
        kept = ones(x.shape, bool) if self._omitted is None else ~self._omitted
        self.count = kept.sum(axis, keepdims=True).astype(x.dtype)
        mean = self._mean(x)
        deviations = x - mean
        size = self._mean(abs(deviations)).detach()
        scaled = deviations / size
        self._scores = scaled / sqrt(self._mean(scaled * scaled))
        self._is_flat = size <= finfo(x).eps * abs(mean)

    def _mean(self, x: Tensor) -> Tensor:
        kept = x if self._omitted is None else where(self._omitted, 0, x)
        return kept.sum(self._axis, keepdims=True) / self.count

    def of_order(self, order: int) -> Tensor:
        return self._mean(functools.reduce(operator.mul, [self._scores] * order))

    def result(self, statistic: Any, keepdims: bool) -> Tensor:
        """NaN for a sample whose spread is only rounding."""
        found = where(self._is_flat, math.nan, statistic).astype(self._dtype)
        return found if keepdims else found.squeeze(self._axis)._scalar_if_single()


def skew(
    a: TensorLike,
    axis: Axes = 0,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Tensor:
    """The third standardised moment. Without `bias`, it is corrected for the sample's size."""
    moments = _Moments(a, axis, nan_policy)
    found, n = moments.of_order(3), moments.count
    if not bias:
        found = where(n > 2, sqrt(n * (n - 1)) / (n - 2) * found, found)
    return moments.result(found, keepdims)


def kurtosis(
    a: TensorLike,
    axis: Axes = 0,
    fisher: bool = True,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Tensor:
    """The fourth standardised moment, less the normal distribution's 3 if `fisher`."""
    moments = _Moments(a, axis, nan_policy)
    excess, n = moments.of_order(4) - 3, moments.count
    if not bias:
        excess = where(n > 3, (n - 1) / (n - 2) / (n - 3) * ((n + 1) * excess + 6), excess)
    return moments.result(excess if fisher else excess + 3, keepdims)
