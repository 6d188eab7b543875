"""Extends an array at its edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.functions.creation import asarray, full, linspace
from lazy.functions.elementwise import rint
from lazy.functions.manipulation import concat
from lazy.functions.picking import take
from lazy.functions.quantiles import median
from lazy.functions.repetition import piece_of, repeated
from lazy.functions.views import broadcast_to, flip
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.semantics.arithmetic import Operand
from lazy.semantics.shapes import as_axis
from lazy.tensor import Tensor, TensorLike, stored_as

__all__ = ["pad"]

_STATISTICS: dict[str, Any] = {
    "maximum": Tensor.max,
    "minimum": Tensor.min,
    "mean": Tensor.mean,
    "median": median,
}
# Each mode, and the option that it takes.
_OPTIONS = {
    **dict.fromkeys(["edge", "wrap", "empty"]),
    **dict.fromkeys(["reflect", "symmetric"], "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    "constant": "constant_values",
    "linear_ramp": "end_values",
}


def pad(x: TensorLike, /, pad_width: Any, mode: str = "constant", **options: Any) -> Tensor:
    """Extends each axis by a width, a (before, after) pair, or a pair of its own.

    It has NumPy's named modes, and their options `constant_values`, `end_values`, `stat_length`
    and `reflect_type`. The first three have the same forms as the widths.
    """
    x = asarray(x)
    if not isinstance(mode, str):
        raise NotImplementedError("a pad mode cannot be a function")
    if mode not in _OPTIONS:
        raise ValueError(f"the pad modes are {', '.join(_OPTIONS)}, and not {mode!r}")
    if strangers := set(options) - {_OPTIONS[mode]}:
        raise ValueError(f"the pad mode {mode!r} does not take {', '.join(sorted(strangers))}")
    if isinstance(pad_width, dict):
        by_axis = {as_axis(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    pairs, option = _lengths(pad_width, x), options.get(_OPTIONS[mode] or "")
    if mode in ("constant", "empty"):
        fill = stored_as(x.dtype, 0 if option is None else option)
        return _padded_with(x, pairs, fill).copy()._ordered_like(x)
    padded = asarray(x)
    for axis, widths in enumerate(pairs):
        if not any(widths):
            continue
        if not x.shape[axis]:
            raise ValueError(
                f"cannot pad the empty axis {axis} of shape {x.shape} in mode {mode!r}"
            )
        if mode in _STATISTICS:
            reaches = _lengths(x.shape[axis] if option is None else option, x)[axis]
            padded = _with_statistics(padded, axis, widths, mode, reaches)
        elif mode == "linear_ramp":
            ends = _for_sides(asarray(0 if option is None else option), x)[axis]
            padded = _with_ramps(padded, axis, widths, ends)
        elif option == "odd":
            padded = _turned_about_edges(padded, axis, widths, int(mode == "reflect"))
        else:
            padded = _padded_from_itself(padded, axis, *widths, mode=mode)
    return padded.copy()._ordered_like(x)


def _lengths(given: Any, x: Tensor) -> list[list[int]]:
    """A pair for each axis."""
    lengths = np.asarray(given)
    if lengths.dtype.kind not in "iu":
        raise TypeError(f"pad widths must be integers, not {given!r}")
    if not _is_for_sides(lengths.shape, x.ndim) or (lengths < 0).any():
        raise ValueError(f"cannot pad shape {x.shape} by {given}")
    pairs: list[list[int]] = np.broadcast_to(lengths, (x.ndim, 2)).tolist()
    return pairs


def _for_sides(values: Tensor, x: Tensor) -> Tensor:
    if not _is_for_sides(values.shape, x.ndim):
        raise ValueError(f"pad values of shape {values.shape} do not fit {x.ndim} axes")
    return broadcast_to(values, (x.ndim, 2))


def _is_for_sides(shape: tuple[int, ...], rank: int) -> bool:
    return shape[-1:] in ((), (1,), (2,)) and shape[:-1] in ((), (1,), (rank,))


def _padded_with(x: Tensor, pairs: list[list[int]], fill: Operand) -> Tensor:
    value = Tensor._of(fill) if isinstance(fill, Node) else fill
    if not isinstance(value, Tensor) or not value.ndim:
        inside = [range(before, before + n) for (before, _), n in zip(pairs, x.shape, strict=True)]
        lengths = [sum(pair) + n for pair, n in zip(pairs, x.shape, strict=True)]
        base = full(lengths, value, x.dtype)
        return Tensor._of(build.update_slice(base._node, x._node, inside, fixed=True))
    values = _for_sides(value, x)
    for axis, pair in enumerate(pairs):
        first, last = (
            full(build.with_length(x.shape, axis, width), values[axis, side], x.dtype)
            for side, width in enumerate(pair)
        )
        x = concat([first, x, last], axis)
    return x


def _with_statistics(
    x: Tensor, axis: int, widths: list[int], mode: str, reaches: list[int]
) -> Tensor:
    is_rounded = x.dtype in dtypes.INTEGERS and mode in ("mean", "median")
    wide, length = x.astype(dtypes.weak_float64) if is_rounded else x, x.shape[axis]
    ends = (
        piece_of(wide, axis, 0, reaches[0]),
        piece_of(wide, axis, max(0, length - reaches[1]), None),
    )
    values = (_STATISTICS[mode](end, axis, keepdims=True) for end in ends)
    first, last = (
        repeated((rint(value) if is_rounded else value).astype(x.dtype), axis, width, 1)
        for value, width in zip(values, widths, strict=True)
    )
    return concat([first, x, last], axis)


def _with_ramps(x: Tensor, axis: int, widths: list[int], ends: Tensor) -> Tensor:
    edges = piece_of(x, axis, 0, 1), piece_of(x, axis, -1, None)
    first, last = (
        linspace(end, edge.squeeze(axis), width, endpoint=False, dtype=x.dtype, axis=axis)
        for end, edge, width in zip(ends, edges, widths, strict=True)
    )
    return concat([first, x, flip(last, axis)], axis)


def _turned_about_edges(x: Tensor, axis: int, widths: list[int], skip: int) -> Tensor:
    """An odd reflection. A margin that is longer than the array is reflected again."""
    (before, after), dtype = widths, x.dtype
    if not (period := x.shape[axis] - skip):
        return _padded_from_itself(x, axis, before, after, mode="edge")
    while before or after:
        reach = (x.shape[axis] - skip) // period * period
        head = piece_of(x, axis, skip, skip + min(before, reach))
        tail = piece_of(flip(x, axis), axis, skip, skip + min(after, reach))
        first = 2 * piece_of(x, axis, 0, 1) - flip(head, axis)
        x = concat([first, x, 2 * piece_of(x, axis, -1, None) - tail], axis)
        before, after = max(0, before - reach), max(0, after - reach)
    return x.astype(dtype)


def _padded_from_itself(x: Tensor, axis: int, before: int, after: int, *, mode: Any) -> Tensor:
    length = x.shape[axis]
    if mode == "edge":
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
