"""Divisors and bits of integers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lazy.functions.creation import arange, asarray
from lazy.functions.repetition import piece_of
from lazy.functions.views import atleast_1d, moveaxis
from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.graph.node import Node
from lazy.semantics import arithmetic
from lazy.semantics.promotion import common_dtype
from lazy.semantics.routines.numbers import Gcd
from lazy.semantics.shapes import as_axis
from lazy.tensor import (
    Tensor,
    TensorLike,
    operands_of,
)

__all__ = ["bitwise_count", "gcd", "lcm", "packbits", "unpackbits"]


def _integers(name: str, *objects: TensorLike) -> list[Node]:
    if (dtype := common_dtype(operands := operands_of(*objects))) not in dtypes.INTEGERS:
        raise TypeError(f"{name} needs integers, not {dtype}")
    return arithmetic.matched(operands, dtype)


def gcd(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The greatest common divisor."""
    a, b = _integers("gcd", x1, x2)
    return Tensor._of(call(Gcd(), [a, b], a.shape, a.dtype))._ordered_like(x1, x2)


def lcm(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The least common multiple."""
    a, b = map(Tensor._of, _integers("lcm", x1, x2))
    return (abs(a // gcd(a, b)) * abs(b))._ordered_like(x1, x2)


def bitwise_count(x: TensorLike, /) -> Tensor:
    """How many bits of an integer's magnitude are set."""
    if (x := asarray(x)).dtype in dtypes.INEXACT:
        raise TypeError(f"bitwise_count needs integers, not {x.dtype}")
    bits = abs(asarray(x)).astype(f"u{x.itemsize}")
    ones = int(np.iinfo(bits.dtype).max)
    # Counts by pairs, fours and bytes. A product then adds all the bytes into the highest.
    bits = bits - (bits >> 1 & ones // 3)
    bits = (bits & ones // 5) + (bits >> 2 & ones // 5)
    bits = bits + (bits >> 4) & ones // 17
    return asarray(bits * (ones // 255) >> 8 * (x.itemsize - 1), dtypes.uint8)


def _bit_rows(a: Tensor, axis: int | None, bitorder: str) -> tuple[Tensor, int, Tensor]:
    """The array with the axis last, that axis, and the place of each bit in its byte."""
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder must be 'big' or 'little', not {bitorder!r}")
    a = a.flatten() if axis is None else atleast_1d(a)
    axis, places = as_axis(axis or 0, a.ndim), arange(8, dtype=dtypes.uint8)
    return moveaxis(a, axis, -1), axis, 7 - places if bitorder == "big" else places


def packbits(a: TensorLike, /, axis: int | None = None, bitorder: str = "big") -> Tensor:
    """Whether each element is other than zero, eight to a byte."""
    if (a := asarray(a)).dtype in dtypes.INEXACT:
        raise TypeError(f"packbits needs integers or bools, not {a.dtype}")
    rows, axis, places = _bit_rows(asarray(a, bool).astype(dtypes.uint8), axis, bitorder)
    count = -(-rows.shape[-1] // 8)
    bits = Tensor._of(build.extend(rows._node, rows.ndim - 1, 8 * count, 0))
    packed = (bits.reshape(*rows.shape[:-1], count, 8) << places).sum(-1, dtypes.uint8)
    return moveaxis(packed, -1, axis).copy()


def unpackbits(
    a: TensorLike, /, axis: int | None = None, count: Any = None, bitorder: str = "big"
) -> Tensor:
    """The bits of each byte. `count` is how many to give or, if it is negative, to leave off."""
    if (a := asarray(a)).dtype != dtypes.uint8:
        raise TypeError(f"unpackbits needs uint8, not {a.dtype}")
    rows, axis, places = _bit_rows(a, axis, bitorder)
    length, last = 8 * rows.shape[-1], rows.ndim - 1
    count = length if count is None else operator.index(count)
    if count < -length:
        raise ValueError(f"cannot leave off {-count} of {length} bits")
    bits = piece_of(
        (rows[..., None] >> places & 1).reshape(*rows.shape[:-1], length), last, 0, count
    )
    filled = Tensor._of(build.extend(bits._node, last, max(count, bits.shape[-1]), 0))
    return moveaxis(filled, -1, axis).copy()
