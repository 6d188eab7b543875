"""Functions that repeat, shift and pad elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.functions.creation import asarray, full
from lazy.functions.data_types import result_type
from lazy.functions.elementwise import rint
from lazy.functions.manipulation import broadcast_to, concat
from lazy.functions.picking import take
from lazy.functions.statistics import median
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.semantics.arithmetic import Operand
from lazy.semantics.shapes import Axes, ShapeLike, as_axis, as_shape, integers, move_axes
from lazy.tensor import Tensor, TensorLike, node_of, stored_as

__all__ = ["diff", "pad", "repeat", "roll", "sliding_window_view", "tile"]

_STATISTICS: dict[str, Any] = {
    "maximum": Tensor.max,
    "minimum": Tensor.min,
    "mean": Tensor.mean,
    "median": median,
}
_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap", *_STATISTICS)


def _piece(x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    return Tensor._of(build.piece(x._node, axis, range(x.shape[axis])[start:stop:step]))


def _repeated(x: Tensor, axis: int, outer: int, inner: int) -> Tensor:
    """The whole axis `outer` times, with each element `inner` times."""
    length = x.shape[axis]
    spaced = x.reshape(build.with_length(x.shape, axis, 1, length, 1))
    copies = broadcast_to(spaced, build.with_length(x.shape, axis, outer, length, inner))
    return copies.reshape(build.with_length(x.shape, axis, outer * length * inner))


def repeat(x: TensorLike, repeats: TensorLike, /, axis: int | None = None) -> Tensor:
    """Each element several times. It realizes `repeats` if that is a tensor."""
    x = asarray(x).flatten() if axis is None else asarray(x)
    axis, counts = as_axis(axis or 0, x.ndim), np.asarray(repeats)
    if counts.size and counts.dtype.kind not in "iub":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.size == 1:
        return _repeated(x, axis, 1, *as_shape(counts.item()))
    return take(x, np.arange(x.shape[axis]).repeat(counts.astype(np.int64)), axis)


def tile(x: TensorLike, repetitions: ShapeLike, /) -> Tensor:
    """The whole array several times along each axis."""
    x, counts = asarray(x), as_shape(repetitions)
    x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = x if count == 1 else _repeated(x, axis, count, 1)
    return asarray(x)


def roll(x: TensorLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Shifts elements along axes, or in the flattened array. Those that fall off come around."""
    x = asarray(x)
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    for by, along in np.broadcast(integers(shift), integers(axis)):
        along = as_axis(along, x.ndim)
        if cut := -int(by) % max(1, x.shape[along]):
            x = concat([_piece(x, along, cut, None), _piece(x, along, None, cut)], along)
    return asarray(x)


def diff(
    x: TensorLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike = None,
    append: TensorLike = None,
) -> Tensor:
    """The differences between neighbours, taken `n` times."""
    x = asarray(x)
    if n < 0:
        raise ValueError(f"the order of a difference cannot be {n}")
    axis = as_axis(axis, x.ndim)

    def fitted(end: TensorLike) -> TensorLike:
        dtype = result_type(x, end) if np.isscalar(end) else None
        return end if np.ndim(end) else full(build.with_length(x.shape, axis, 1), end, dtype)

    x = concat([fitted(each) for each in (prepend, x, append) if each is not None], axis)
    for _ in range(n):
        later, earlier = _piece(x, axis, 1, None), _piece(x, axis, None, -1)
        x = later != earlier if x.dtype == dtypes.bool_ else later - earlier
    return asarray(x)


def sliding_window_view(x: TensorLike, /, window_shape: ShapeLike, axis: Axes = None) -> Tensor:
    """Every window of a shape, whose axes come last. The windows take no memory."""
    node, sizes = node_of(x), as_shape(window_shape)
    rank = len(node.shape)
    axes = range(rank) if axis is None else [as_axis(each, rank) for each in integers(axis)]
    if len(axes) != len(sizes):
        raise ValueError(f"a window of shape {sizes} does not fit {len(axes)} axes")
    for along, size in zip(axes, sizes, strict=True):
        node = move_axes(build.window(node, along, size), [along + 1], [len(node.shape)])
    return Tensor._of(node)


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
    return asarray(x)


def _is_for_sides(shape: tuple[int, ...], rank: int) -> bool:
    return shape[-1:] in ((), (1,), (2,)) and shape[:-1] in ((), (1,), (rank,))


def _padded_with(x: Tensor, pairs: list[list[int]], fill: Operand) -> Tensor:
    value = Tensor._of(fill) if isinstance(fill, Node) else fill
    if not isinstance(value, Tensor) or not value.ndim:
        inside = [range(before, before + n) for (before, _), n in zip(pairs, x.shape, strict=True)]
        lengths = [sum(pair) + n for pair, n in zip(pairs, x.shape, strict=True)]
        base = full(lengths, value, x.dtype)
        return Tensor._of(build.embed(base._node, x._node, inside, fixed=True))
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
            x.astype(dtypes.float64) if is_rounded else x, axis, keepdims=True
        )
        value = (rint(value) if is_rounded else value).astype(x.dtype)
        first, last = _repeated(value, axis, before, 1), _repeated(value, axis, after, 1)
    elif mode == "edge":
        first = _repeated(_piece(x, axis, 0, 1), axis, before, 1)
        last = _repeated(_piece(x, axis, -1, None), axis, after, 1)
    elif max(before, after) >= length:  # The margins go around more than once.
        return take(x, np.pad(np.arange(length), (before, after), mode), axis)
    elif mode == "wrap":
        first, last = _piece(x, axis, length - before, None), _piece(x, axis, 0, after)
    else:
        mirrored, skip = _piece(x, axis, None, None, -1), int(mode == "reflect")
        first = _piece(mirrored, axis, length - skip - before, length - skip)
        last = _piece(mirrored, axis, skip, skip + after)
    return concat([first, x, last], axis)
