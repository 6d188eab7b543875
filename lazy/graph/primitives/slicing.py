"""SLICE, UPDATE_SLICE, ADD_SLICE, WINDOW and CONCAT, which take or place evenly spaced parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lazy.graph.node import Node, Shape, encode, literal
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import index_dtype, view, with_length, zeros_like
from lazy.graph.primitives.record import (
    ALIGNED,
    Access,
    Arrays,
    Inputs,
    Needs,
    Rules,
    WriteRules,
    rows_before,
    with_batch_axis,
)
from lazy.graph.primitives.reshaping import reshape

# The axis and step of each sliced axis, in order of axis.
Window: TypeAlias = tuple[tuple[int, int], ...]

# Finding where a piece of a concat begins takes time in proportion to their number.
_MOST_PIECES = 64
# Looking a member up is slow.
_LITERAL, _SCALAR, _SLICE, _CONCAT = Op.LITERAL, Op.SCALAR, Op.SLICE, Op.CONCAT


class _SlicedRules(Rules):
    """The rules of both reading and writing a slice. Their last inputs are the constant starts."""

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        arrays = len(stacks) - len(y.params)
        moved = tuple((axis + 1, step) for axis, step in y.params)
        return with_batch_axis(y, [*stacks[:arrays], *y.inputs[arrays:]], moved)

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        if axis in dict(y.params):
            return None
        return (axis,) * (len(y.inputs) - len(y.params)) + (None,) * len(y.params)

    def access(self, y: Node, which: int) -> Access:
        return rows_before(y, y.params[0][0])


class SliceRules(_SlicedRules):
    @staticmethod
    def build(x: Node, ranges: Sequence[range], *, fixed: bool = False) -> Node:
        """Takes a range of each axis. Starts are run-time arguments unless they are `fixed`."""
        sliced, starts = window_of(x.shape, ranges, fixed)
        return view(_SLICE, x, tuple(map(len, ranges)), sliced, *starts) if sliced else x

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        return arrays[0][_numpy_slices(params, shape, arrays[1:])]

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        x, *starts = inputs
        return Node(Op.UPDATE_SLICE, (zeros_like(x), g, *starts), x.shape, x.dtype, y.params)


class UpdateSliceRules(_SlicedRules, WriteRules):
    @staticmethod
    def build(base: Node, x: Node, ranges: Sequence[range], *, fixed: bool = False) -> Node:
        """`base` with x in place of its slice."""
        sliced, starts = window_of(base.shape, ranges, fixed)
        if not sliced:
            return x
        return Node(Op.UPDATE_SLICE, (base, x, *starts), base.shape, base.dtype, sliced)

    def assignment(self, params: Any, arrays: Arrays) -> tuple[Any, Any]:
        _, inset, *starts = arrays
        return _numpy_slices(params, inset.shape, starts), inset

    def gradients(self, g: Node, y: Node, inputs: Inputs) -> tuple[Node, Node]:
        _, x, *starts = inputs
        part = Node(Op.SLICE, (g, *starts), x.shape, x.dtype, y.params)
        return Node(Op.UPDATE_SLICE, (g, zeros_like(x), *starts), y.shape, y.dtype, y.params), part

    def access(self, y: Node, which: int) -> Access:
        return ALIGNED if which == 0 else super().access(y, which)


class AddSliceRules(UpdateSliceRules):
    """Built only by `with_added`, to sum the gradients of slices."""

    def assignment(self, params: Any, arrays: Arrays) -> tuple[Any, Any]:
        key, inset = super().assignment(params, arrays)
        return key, arrays[0][key] + inset

    def gradients(self, g: Node, y: Node, inputs: Inputs) -> tuple[Node, Node]:
        _, x, *starts = inputs
        return g, Node(Op.SLICE, (g, *starts), x.shape, x.dtype, y.params)


class WindowRules(Rules):
    @staticmethod
    def build(x: Node, axis: int, size: int, step: int = 1, dilation: int = 1) -> Node:
        """Sliding windows: element `j` of window `i` is element `i * step + j * dilation`."""
        span = (size - 1) * dilation + 1
        if min(size, step, dilation) < 1 or span > x.shape[axis]:
            raise ValueError(f"no window of {span} elements slides along axis {axis} of {x.shape}")
        shape = with_length(x.shape, axis, (x.shape[axis] - span) // step + 1, size)
        return view(Op.WINDOW, x, shape, (axis, step, dilation))

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        (x,), (axis, step, dilation) = arrays, params
        strides = with_length(x.strides, axis, x.strides[axis] * step, x.strides[axis] * dilation)
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        """Sums overlapping windows, a place or a window at a time, whichever there are fewer of."""
        (x,), (axis, *steps) = inputs, y.params
        few = int(y.shape[axis + 1] <= y.shape[axis])
        length, step = y.shape[axis + 1 - few], steps[1 - few]
        total = None
        for number in range(y.shape[axis + few]):
            taken = piece(g, axis + few, range(number, number + 1))
            taken = reshape(taken, with_length(x.shape, axis, length))
            start = number * steps[few]
            places = _ranges_along(x.shape, axis, range(start, start + length * step, step))
            spread = update_slice(zeros_like(x), taken, places, fixed=True)
            total = spread if total is None else total + spread
        assert total is not None
        return total

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        return with_batch_axis(y, stacks, (y.params[0] + 1, *y.params[1:]))

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        return None if axis - y.params[0] in (0, 1) else (axis - (axis > y.params[0]),)

    def access(self, y: Node, which: int) -> Access:
        axis, step, dilation = y.params
        return rows_before(y, axis, once=step > (y.shape[axis + 1] - 1) * dilation)


class ConcatRules(Rules):
    @staticmethod
    def build(pieces: Sequence[Node], axis: int) -> Node:
        first, length = pieces[0], 0
        rank, before, after = len(first.shape), first.shape[:axis], first.shape[axis + 1 :]
        for each in pieces:
            if len(own := each.shape) != rank or own[:axis] != before or own[axis + 1 :] != after:
                shapes = ", ".join(str(each.shape) for each in pieces)
                raise ValueError(f"cannot concatenate shapes {shapes} along axis {axis}")
            length += own[axis]
        if len(pieces) > _MOST_PIECES:
            starts = range(0, len(pieces), _MOST_PIECES)
            return concat([concat(pieces[n : n + _MOST_PIECES], axis) for n in starts], axis)
        if len(pieces) == 1:
            return first
        return Node(_CONCAT, tuple(pieces), (*before, length, *after), first.dtype, axis)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        return np.concatenate(arrays, params)

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        axis = y.params
        start = sum(earlier.shape[axis] for earlier in inputs[:which])
        return piece(g, axis, range(start, start + inputs[which].shape[axis]))

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        return with_batch_axis(y, stacks, y.params + 1)

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        return None if axis == y.params else (axis,) * len(y.inputs)

    def access(self, y: Node, which: int) -> Access:
        return rows_before(y, y.params)


slice_, update_slice = SliceRules.build, UpdateSliceRules.build
window, concat = WindowRules.build, ConcatRules.build


def piece(x: Node, axis: int, taken: range) -> Node:
    """A slice of one axis at a position that is part of the program's structure."""
    return slice_(x, _ranges_along(x.shape, axis, taken), fixed=True)


def part(x: Node, axis: int, start: int, length: int) -> Node:
    """A `piece` of adjacent elements, of an array whose lengths may vary."""
    if length == x.shape[axis]:
        return x
    first = literal(start, (), index_dtype(x.shape[axis]))
    return view(Op.SLICE, x, with_length(x.shape, axis, length), ((axis, 1),), first)


def flip(x: Node, axis: int) -> Node:
    return piece(x, axis, range(x.shape[axis])[::-1])


def extend(x: Node, axis: int, length: int, filler: float) -> Node:
    """Pads the end of one axis up to a length."""
    if length == x.shape[axis]:
        return x
    base = literal(filler, with_length(x.shape, axis, length), x.dtype)
    start = literal(0, (), index_dtype(length))
    return Node(Op.UPDATE_SLICE, (base, x, start), base.shape, x.dtype, ((axis, 1),))


def start_range(size: int, length: int, step: int) -> tuple[int, int]:
    """The first and last start from which `length` steps stay inside an axis."""
    reach = (length - 1) * step
    return max(0, -reach), size - 1 - max(0, reach)


def _ranges_along(shape: Shape, axis: int, taken: range) -> list[range]:
    return [taken if each == axis else range(length) for each, length in enumerate(shape)]


def window_of(shape: Shape, ranges: Sequence[range], fixed: bool) -> tuple[Window, list[Node]]:
    sliced, starts = [], []
    for axis, taken in enumerate(ranges):
        length, size = len(taken), shape[axis]
        step = taken.step if length > 1 else 1
        if length != size or step < 0:
            dtype = index_dtype(size)
            has_one_place = (length - 1) * abs(step) == size - 1
            op = _LITERAL if fixed or has_one_place else _SCALAR
            sliced.append((axis, step))
            starts.append(Node(op, (), (), dtype, encode(taken.start if length else 0, dtype)))
    return tuple(sliced), starts


def _numpy_slices(sliced: Window, lengths: Shape, starts: Arrays) -> tuple[slice, ...]:
    slices = [slice(None)] * len(lengths)
    for (axis, step), start in zip(sliced, map(int, starts), strict=True):
        stop = start + lengths[axis] * step
        slices[axis] = slice(start, stop if stop >= 0 else None, step)
    return tuple(slices)
