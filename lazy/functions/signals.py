"""Convolution of vectors, and the windows that taper them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lazy.functions.creation import arange, asarrays, ones
from lazy.functions.elementwise import cos, sqrt
from lazy.functions.numbers import i0
from lazy.functions.padding import pad
from lazy.functions.repetition import piece_of
from lazy.functions.views import atleast_1d, flip
from lazy.graph import dtypes
from lazy.semantics.promotion import common_dtype
from lazy.semantics.routines.convolution import convolved
from lazy.tensor import Tensor, TensorLike, shortcut

__all__ = ["bartlett", "blackman", "convolve", "correlate", "hamming", "hanning", "kaiser"]

# Up to this length a kernel is a sum of shifted copies, which fuses. A longer one is a library
# call, since the graph would grow with it.
_MOST_TAPS_FUSED = 32
_MODES = ("valid", "same", "full")


def _most_sums(a: Any, v: Any, mode: Any = None) -> int:
    return int(np.size(a) + np.size(v))


@shortcut(np.convolve, _most_sums)
def convolve(a: TensorLike, v: TensorLike, mode: str = "full") -> Tensor:
    """The convolution of two vectors, as direct sums.

    "full" has every overlap, "same" the longer vector's length, and "valid" only whole overlaps.
    """
    first, second = map(atleast_1d, asarrays(a, v))
    return _convolution(first, second, mode, leans_left=True)


@shortcut(np.correlate, _most_sums)
def correlate(a: TensorLike, v: TensorLike, mode: str = "valid") -> Tensor:
    """The sums of `a[n + k] * conj(v[n])` for each shift k. The modes are those of `convolve`."""
    first, second = asarrays(a, v)
    return _convolution(first, flip(second).conj(), mode, leans_left=first.size >= second.size)


def _convolution(a: Tensor, v: Tensor, mode: Any, *, leans_left: bool) -> Tensor:
    """With a kernel of even length, "same" has no middle, and so leans to one side."""
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(
            f"a convolution needs vectors that are not empty, not {a.shape} and {v.shape}"
        )
    if (mode := dict(enumerate(_MODES)).get(mode, mode)) not in _MODES:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    dtype = common_dtype([a._node, v._node])
    wide = dtypes.int64 if dtype == dtypes.bool_ else dtypes.accumulator(dtype)
    signal, kernel = sorted((a.astype(wide), v.astype(wide)), key=len, reverse=True)
    reach = kernel.size - 1
    start = {"full": 0, "same": (reach + (not leans_left)) // 2, "valid": reach}[mode]
    length = signal.size + {"full": reach, "same": 0, "valid": -reach}[mode]
    if kernel.size <= _MOST_TAPS_FUSED:
        return _sum_of_shifts(signal, kernel, start, length).astype(dtype)
    sums = Tensor._of(convolved(signal._node, kernel._node, is_full=mode != "valid"))
    return (piece_of(sums, 0, start, start + length) if mode == "same" else sums).astype(dtype)


def _sum_of_shifts(signal: Tensor, kernel: Tensor, start: int, length: int) -> Tensor:
    """A stretch of the full convolution."""
    terms = []
    for tap in range(kernel.size):
        # The padding comes after the product, so that an infinite tap never meets it.
        first, last = max(0, start - tap), min(signal.size, start + length - tap)
        product = piece_of(signal, 0, first, last) * piece_of(kernel, 0, tap, tap + 1)
        terms.append(pad(product, (first + tap - start, start + length - last - tap)))
    return sum(terms[1:], terms[0])


def _window(length: float, shape: Callable[[Tensor], Tensor]) -> Tensor:
    """A function of evenly spaced points from -1 to 1."""
    if (length := float(length)) <= 1:
        return ones(int(length == 1))
    return shape(arange(1 - length, length, 2) / (length - 1))


def bartlett(M: int) -> Tensor:
    """The triangular window of M points."""
    return _window(M, lambda x: 1 - abs(x))


def hanning(M: int) -> Tensor:
    """The Hann window of M points: a raised cosine that ends at zero."""
    return _window(M, lambda x: 0.5 + 0.5 * cos(math.pi * x))


def hamming(M: int) -> Tensor:
    """The Hamming window of M points: a raised cosine that ends at 0.08."""
    return _window(M, lambda x: 0.54 + 0.46 * cos(math.pi * x))


def blackman(M: int) -> Tensor:
    """The Blackman window of M points."""
    return _window(M, lambda x: 0.42 + 0.5 * cos(math.pi * x) + 0.08 * cos(math.tau * x))


def kaiser(M: int, beta: TensorLike) -> Tensor:
    """The Kaiser window of M points, which a larger `beta` makes narrower."""
    return _window(M, lambda x: i0(beta * sqrt(1 - x * x)) / i0(beta))
