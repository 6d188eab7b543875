"""The shape rule of each primitive, as the function that builds it.

These take nodes whose dtypes and ranks already agree; the array functions arrange that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Origin, Shape, Tracking, apply, encode, literal, scalar
from lazy.graph.ops import CONSTANTS, Op

# The axis and step of each sliced axis, in order of axis.
Window: TypeAlias = tuple[tuple[int, int], ...]


# Finding where a piece of a concat begins takes time in proportion to their number.
_MOST_PIECES = 64

# A loop meets the same shapes in every turn, and working one out costs more than building a node.
remembered = functools.lru_cache(maxsize=1024)


class Bounds(NamedTuple):
    """Indices must lie in `range(lowest, size)`. With a message, this checks something else."""

    lowest: int
    size: int
    error: type[Exception] = IndexError
    message: str = ""

    def complaint(self, index: int, origin: Origin | None) -> str:
        fault = self.message or f"index {index} is out of bounds for an axis of size {self.size}"
        return f"{fault}, at {origin}"


def zeros_like(x: Node) -> Node:
    return literal(0, x.shape, x.dtype)


def index_dtype(size: int) -> DType:
    """The narrowest that will do: it fills fewer registers, and some GPUs have no other."""
    return dtypes.int32 if size < 1 << 31 else dtypes.int64


def iota(length: int, dtype: DType = dtypes.int64) -> Node:
    return cast(Node(Op.IOTA, (), (length,), index_dtype(length)), dtype)


def positions(shape: Shape, axis: int, dtype: DType = dtypes.int64) -> Node:
    """Each element's index along one axis."""
    along = tuple(length if each == axis else 1 for each, length in enumerate(shape))
    return broadcast(reshape(iota(shape[axis], dtype), along), shape)


def mark(op: Op, x: Node, params: object = None) -> Node:
    """One of the primitives that pass their input through."""
    node = Node(op, (x,), x.shape, x.dtype, params)
    node.serial = x.serial
    if x.buffer is not None and op is not Op.CHECKED:
        node.buffer = x.buffer
        if op is not Op.IDENTITY:
            node.inputs = ()
    return node


def detach(x: Node) -> Node:
    return mark(Op.DETACH, x) if x.tracking else x


def variable(x: Node, owner: object) -> Node:
    node = mark(Op.VARIABLE, x, owner)
    node.tracking = Tracking.LIVE
    return node


def copy(x: Node) -> Node:
    return Node(Op.COPY, (x,), x.shape, x.dtype)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype or x.dtype == dtype else Node(Op.CAST, (x,), x.shape, dtype)


def real(z: Node) -> Node:
    return cast(z, dtypes.real_of(z.dtype))


def imag(z: Node) -> Node:
    if z.dtype not in dtypes.COMPLEX:
        return zeros_like(z)
    return Node(Op.IMAG, (z,), z.shape, dtypes.real_of(z.dtype))


def complex_(real: Node, imag: Node) -> Node:
    """Complex nodes may be moved, chosen, negated and summed. Other arithmetic takes the parts."""
    return Node(Op.COMPLEX, (real, imag), real.shape, dtypes.complex_of(real.dtype))


def conj(z: Node) -> Node:
    return complex_(real(z), -imag(z)) if z.dtype in dtypes.COMPLEX else z


def number(value: Any, shape: Shape, dtype: DType) -> Node:
    """A Python number as a run-time argument, or as two if the dtype is complex."""
    if dtype in dtypes.COMPLEX:
        parts = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
        return complex_(*(scalar(part, shape, dtypes.real_of(dtype)) for part in parts))
    if isinstance(value, complex):
        if dtype != dtypes.bool_:
            raise TypeError(f"the complex number {value} does not fit in {dtype}")
        value = bool(value)
    return scalar(value, shape, dtype)


def where(condition: Node, chosen: Node | float, otherwise: Node | float) -> Node:
    return apply(Op.WHERE, condition, chosen, otherwise)


def required(x: Node, holds: Node, error: type[Exception], message: str) -> Node:
    """x, whose realization raises the error unless `holds` is true everywhere."""
    if not holds.size:
        return x
    broken = reshape(reduce(Op.MAXIMUM, cast(~holds, dtypes.int32), range(len(holds.shape))), ())
    checked = mark(Op.CHECKED, broken, Bounds(0, 1, error, message))
    return where(broadcast(checked.equals(0), x.shape), x, 0)


def _view(op: Op, x: Node, shape: Shape, params: object = None, *starts: Node) -> Node:
    if x.op in CONSTANTS:
        constant = Node(x.op, (), shape, x.dtype, x.params)
        constant.device = x.device
        return constant
    return Node(op, (x, *starts), shape, x.dtype, params)


def reshape(x: Node, shape: Shape) -> Node:
    if shape == x.shape:
        return x
    if math.prod(shape) != math.prod(x.shape) or (shape and min(shape) < 0):
        raise ValueError(f"cannot reshape {x.shape} into {shape}")
    return _view(Op.RESHAPE, x, shape)


def permute(x: Node, axes: Sequence[int]) -> Node:
    shape = _permuted(x.shape, axes := tuple(axes))
    return x if shape is None else _view(Op.PERMUTE, x, shape, axes)


@remembered
def _permuted(shape: Shape, axes: tuple[int, ...]) -> Shape | None:
    return None if axes == tuple(range(len(shape))) else tuple(shape[axis] for axis in axes)


def swap_last_axes(x: Node) -> Node:
    rank = len(x.shape)
    return permute(x, (*range(rank - 2), rank - 1, rank - 2))


def broadcast(x: Node, shape: Shape) -> Node:
    """Repeats x along new leading axes and along axes of length one."""
    if shape == x.shape:
        return x
    x = reshape(x, _padded(x.shape, shape))
    return x if x.shape == shape else _view(Op.BROADCAST, x, shape)


@remembered
def _padded(small: Shape, large: Shape) -> Shape:
    padded = (1,) * (len(large) - len(small)) + small
    if len(padded) > len(large) or any(
        old not in (1, new) for old, new in zip(padded, large, strict=True)
    ):
        raise ValueError(f"cannot broadcast shape {small} to {large}")
    return padded


@remembered
def broadcast_axes(small: Shape, large: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(large) if small[axis] != length)


def start_range(size: int, length: int, step: int) -> tuple[int, int]:
    """The first and last start from which `length` steps stay inside an axis."""
    reach = (length - 1) * step
    return max(0, -reach), size - 1 - max(0, reach)


def _window(shape: Shape, ranges: Sequence[range], fixed: bool) -> tuple[Window, list[Node]]:
    window, starts = _window_and_starts(shape, tuple(ranges), fixed)
    return window, [Node(op, (), (), dtype, bits) for op, dtype, bits in starts]


@remembered
def _window_and_starts(
    shape: Shape, ranges: tuple[range, ...], fixed: bool
) -> tuple[Window, list[tuple[Op, DType, bytes]]]:
    window, starts = [], []
    for axis, (size, taken) in enumerate(zip(shape, ranges, strict=True)):
        if taken != range(size):
            step, dtype = taken.step if len(taken) > 1 else 1, index_dtype(size)
            first, last = start_range(size, len(taken), step)
            op = Op.LITERAL if fixed or first == last else Op.SCALAR
            window.append((axis, step))
            starts.append((op, dtype, encode(taken.start if taken else 0, dtype)))
    return tuple(window), starts


def slice_(x: Node, ranges: Sequence[range], *, fixed: bool = False) -> Node:
    """Takes a range of each axis. Starts are run-time arguments unless they are `fixed`."""
    window, starts = _window(x.shape, ranges, fixed)
    return _view(Op.SLICE, x, tuple(map(len, ranges)), window, *starts) if window else x


def update_slice(base: Node, x: Node, ranges: Sequence[range], *, fixed: bool = False) -> Node:
    """`base` with x in place of its slice."""
    window, starts = _window(base.shape, ranges, fixed)
    return (
        Node(Op.UPDATE_SLICE, (base, x, *starts), base.shape, base.dtype, window) if window else x
    )


def window(x: Node, axis: int, size: int, step: int = 1, dilation: int = 1) -> Node:
    """Sliding windows: element `j` of window `i` is element `i * step + j * dilation`."""
    span = (size - 1) * dilation + 1
    if min(size, step, dilation) < 1 or span > x.shape[axis]:
        raise ValueError(f"no window of {span} elements slides along axis {axis} of {x.shape}")
    shape = with_length(x.shape, axis, (x.shape[axis] - span) // step + 1, size)
    return _view(Op.WINDOW, x, shape, (axis, step, dilation))


def ranges_along(shape: Shape, axis: int, taken: range) -> list[range]:
    return [taken if each == axis else range(length) for each, length in enumerate(shape)]


def with_length(shape: Shape, axis: int, *lengths: int) -> Shape:
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def piece(x: Node, axis: int, taken: range) -> Node:
    """A slice of one axis at a position that is part of the program's structure."""
    return slice_(x, ranges_along(x.shape, axis, taken), fixed=True)


def flip(x: Node, axis: int) -> Node:
    return piece(x, axis, range(x.shape[axis])[::-1])


def extend(x: Node, axis: int, length: int, filler: float) -> Node:
    """Pads the end of one axis up to a length."""
    base = literal(filler, with_length(x.shape, axis, length), x.dtype)
    return update_slice(base, x, [range(size) for size in x.shape], fixed=True)


def concat(pieces: Sequence[Node], axis: int) -> Node:
    first = pieces[0]
    if len({with_length(each.shape, axis, len(each.shape)) for each in pieces}) > 1:
        shapes = ", ".join(str(each.shape) for each in pieces)
        raise ValueError(f"cannot concatenate shapes {shapes} along axis {axis}")
    if len(pieces) > _MOST_PIECES:
        starts = range(0, len(pieces), _MOST_PIECES)
        return concat([concat(pieces[n : n + _MOST_PIECES], axis) for n in starts], axis)
    shape = with_length(first.shape, axis, sum(each.shape[axis] for each in pieces))
    return first if len(pieces) == 1 else Node(Op.CONCAT, tuple(pieces), shape, first.dtype, axis)


def gather(x: Node, indices: Sequence[Node]) -> Node:
    """`x[*indices]`. An index outside its axis is clamped; CHECKED is what reports it."""
    return Node(Op.GATHER, (x, *indices), indices[0].shape + x.shape[len(indices) :], x.dtype)


def gather_along(x: Node, indices: Node, axis: int) -> Node:
    """Picks along one axis, with indices that match x on the others."""
    shape = indices.shape
    key = [positions(shape, each, index_dtype(length)) for each, length in enumerate(shape)]
    return gather(x, [*key[:axis], indices, *key[axis + 1 :]])


def diagonal(x: Node, first: int, second: int) -> Node:
    """Two axes of one length give way to their diagonal, which comes last."""
    others, length = [n for n in range(len(x.shape)) if n not in (first, second)], x.shape[first]
    moved = permute(x, [*others, first, second])
    flat = reshape(moved, (*moved.shape[:-2], length * length))
    return piece(flat, len(others), range(0, length * length, length + 1))


def scatter(base: Node, updates: Node, indices: Sequence[Node], combine: Op | None) -> Node:
    """Writes or adds updates at `base[*indices]`, in order."""
    dtype = dtypes.accumulator(base.dtype) if combine else base.dtype
    inputs = (cast(base, dtype), cast(updates, dtype), *indices)
    return cast(Node(Op.SCATTER, inputs, base.shape, dtype, combine), base.dtype)


def reduce(combine: Op, x: Node, axes: Iterable[int]) -> Node:
    """Combines along axes, which stay with length one."""
    axes, shape = _reduced(combine, x.shape, tuple(axes))
    if not axes:
        return x
    wide = cast(x, dtypes.accumulator(x.dtype))
    return cast(Node(Op.REDUCE, (wide,), shape, wide.dtype, (combine, axes)), x.dtype)


@remembered
def _reduced(combine: Op, shape: Shape, axes: tuple[int, ...]) -> tuple[tuple[int, ...], Shape]:
    axes = tuple(sorted(axis for axis in axes if shape[axis] != 1))
    if combine in (Op.MAXIMUM, Op.MINIMUM) and any(shape[axis] == 0 for axis in axes):
        raise ValueError(f"shape {shape} has no {combine} along axes {axes}: they are empty")
    return axes, tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def cumsum(x: Node, axis: int) -> Node:
    wide = cast(x, dtypes.accumulator(x.dtype))
    return cast(Node(Op.CUMSUM, (wide,), x.shape, wide.dtype, axis), x.dtype)


def matmul(left: Node, right: Node) -> Node:
    dtype = dtypes.accumulator(left.dtype)
    shape = (*left.shape[:-1], right.shape[-1])
    return cast(Node(Op.MATMUL, (cast(left, dtype), cast(right, dtype)), shape, dtype), left.dtype)
