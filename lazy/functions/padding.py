"""Extends an array at its edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.functions.creation import asarray, full
from lazy.functions.elementwise import rint
from lazy.functions.manipulation import concat
from lazy.functions.picking import take
from lazy.functions.repetition import piece_of, repeated
from lazy.functions.statistics import median
from lazy.functions.views import broadcast_to
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.semantics.arithmetic import Operand
from lazy.tensor import Tensor, TensorLike, stored_as

__all__ = ["pad"]

_STATISTICS: dict[str, Any] = {
    "maximum": Tensor.max,
    "minimum": Tensor.min,
    "mean": Tensor.mean,
    "median": median,
}
_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap", *_STATISTICS)


def pad(
    x: TensorLike, /, pad_width: Any, mode: str = "constant", *, constant_values: TensorLike = 0
) -> Tensor:
    """Extends each axis by a width, a (before, after) pair, or a pair of its own.

    The modes are NumPy's constant, edge, reflect, symmetric, wrap, maximum, minimum, mean and
    median. `constant_values` has the same forms as the widths.
    """
    x, widths = asarray(x), np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad widths must be integers, not {pad_width!r}")
    if mode not in _PAD_MODES:
        is_numpys = mode in ("linear_ramp", "empty") or not isinstance(mode, str)
        error = NotImplementedError if is_numpys else ValueError
        raise error(f"the pad modes are {', '.join(_PAD_MODES)}, and not {mode!r}")
    if not _is_for_sides(widths.shape, x.ndim) or (widths < 0).any():
        raise ValueError(f"cannot pad shape {x.shape} by {pad_width}")
    pairs = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    if mode == "constant":
        return _padded_with(x, pairs, stored_as(x.dtype, constant_values))
    for axis, (before, after) in enumerate(pairs):
        if before or after:
            x = _padded_from_itself(x, axis, before, after, mode)
    return asarray(x).copy()


def _is_for_sides(shape: tuple[int, ...], rank: int) -> bool:
    return shape[-1:] in ((), (1,), (2,)) and shape[:-1] in ((), (1,), (rank,))


def _padded_with(x: Tensor, pairs: list[list[int]], fill: Operand) -> Tensor:
    value = Tensor._of(fill) if isinstance(fill, Node) else fill
    if not isinstance(value, Tensor) or not value.ndim:
        inside = [range(before, before + n) for (before, _), n in zip(pairs, x.shape, strict=True)]
        lengths = [sum(pair) + n for pair, n in zip(pairs, x.shape, strict=True)]
        base = full(lengths, value, x.dtype)
        return Tensor._of(build.update_slice(base._node, x._node, inside, fixed=True))
    if not _is_for_sides(value.shape, x.ndim):
        raise ValueError(f"constant_values of shape {value.shape} do not fit {x.ndim} axes")
    values = broadcast_to(value, (x.ndim, 2))
    for axis, pair in enumerate(pairs):
        first, last = (
            full(build.with_length(x.shape, axis, width), values[axis, side], x.dtype)
            for side, width in enumerate(pair)
        )
        x = concat([first, x, last], axis)
    return x


def _padded_from_itself(x: Tensor, axis: int, before: int, after: int, mode: Any) -> Tensor:
    length = x.shape[axis]
    if not length:
        raise ValueError(f"cannot pad the empty axis {axis} of shape {x.shape} in mode {mode!r}")
    if mode in _STATISTICS:
        is_rounded = x.dtype in dtypes.INTEGERS and mode in ("mean", "median")
        value = _STATISTICS[mode](
            x.astype(dtypes.weak_float64) if is_rounded else x, axis, keepdims=True
        )
        value = (rint(value) if is_rounded else value).astype(x.dtype)
        first, last = repeated(value, axis, before, 1), repeated(value, axis, after, 1)
    elif mode == "edge":
        first = repeated(piece_of(x, axis, 0, 1), axis, before, 1)
        last = repeated(piece_of(x, axis, -1, None), axis, after, 1)
    elif max(before, after) >= length:  # The margins go around more than once.
        return take(x, np.pad(np.arange(length), (before, after), mode), axis)
    elif mode == "wrap":
        first, last = piece_of(x, axis, length - before, None), piece_of(x, axis, 0, after)
    else:
        mirrored, skip = piece_of(x, axis, None, None, -1), int(mode == "reflect")
        first = piece_of(mirrored, axis, length - skip - before, length - skip)
        last = piece_of(mirrored, axis, skip, skip + after)
    return concat([first, x, last], axis)
