"""Paths from an array to its views: how to read through one, and how to fold a write back."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal, NamedTuple, TypeAlias, cast

from numpy.typing import NDArray

from lazy.graph import build, dtypes
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.scheduler.requests.frontier import Holder
from lazy.semantics import indexing
from lazy.semantics.arithmetic import Operand
from lazy.semantics.strides import Order, Strides, dense, reshaped

_new_tuple = tuple.__new__  # A named tuple's own constructor is twice as slow.


class Select(NamedTuple):
    """A slice of each axis, the axes in some order, and then any axes of length one."""

    ranges: tuple[range, ...]
    order: Order
    shape: Shape
    is_fixed: bool = False  # Whether the starts are part of the program's structure.

    def read(self, x: Node) -> Node:
        x = build.slice_(x, self.ranges, fixed=self.is_fixed)
        return build.reshape(build.permute(x, self.order) if self.order else x, self.shape)

    def write(self, x: Node, value: Node) -> Node:
        ranges, order = self.ranges, self.order
        if order:
            value = build.reshape(value, tuple([len(ranges[axis]) for axis in order]))
            value = build.permute(value, sorted(order, key=order.__getitem__))
        else:
            value = build.reshape(value, tuple(map(len, ranges)))
        return build.update_slice(x, value, ranges, fixed=self.is_fixed)

    def locate(self, array: NDArray[Any]) -> NDArray[Any]:
        ends = (None if each.stop < 0 else each.stop for each in self.ranges)
        part = array[
            *(slice(r.start, end, r.step) for r, end in zip(self.ranges, ends, strict=True))
        ]
        return part.transpose(self.axes).reshape(self.shape)

    @property
    def axes(self) -> Sequence[int]:
        return self.order or range(len(self.ranges))

    def long_axes(self) -> dict[int, int]:
        """The axis of the source for each of its own, apart from those of length one."""
        own = [axis for axis, length in enumerate(self.shape) if length != 1]
        return dict(zip(own, [n for n in self.axes if len(self.ranges[n]) != 1], strict=True))

    @build.remembered
    def then(self, later: Select) -> Select:
        ranges, sources = list(self.ranges), self.long_axes()
        for axis, source in sources.items():
            outer, inner = ranges[source], later.ranges[axis]
            start, step = outer[inner.start], outer.step * inner.step
            ranges[source] = range(start, start + len(inner) * step, step)
        order = [sources[axis] for axis in later.axes if axis in sources]
        order += [axis for axis in self.axes if axis not in order]
        moved = None if order == sorted(order) else tuple(order)
        return Select(tuple(ranges), moved, later.shape, self.is_fixed and later.is_fixed)


@dataclass(frozen=True, slots=True)
class Pick:
    """One position along an axis, or a few in a row. A scalar that need not be known says where."""

    axis: int
    index: Holder  # So that it is computed once, and then lets go of its past.
    first: Select  # The same step for position zero.

    @property
    def shape(self) -> Shape:
        return self.first.shape

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pick):
            return NotImplemented
        return other.first == self.first and other.index._node is self.index._node

    def read(self, x: Node) -> Node:
        return indexing.get(x, self._key())

    def write(self, x: Node, value: Node) -> Node:
        return indexing.put(x, self._key(), value)

    def _key(self) -> list[Any]:
        index = self.index._node
        if len(self.shape) == len(self.first.ranges):  # The axis stays.
            taken = self.first.ranges[self.axis]
            index = build.broadcast(index, (len(taken),))
            index += build.iota(len(taken), index.dtype) * taken.step
        return [*[slice(None)] * self.axis, index]


class Reshape(NamedTuple):
    shape: Shape

    def read(self, x: Node) -> Node:
        return build.reshape(x, self.shape)

    def write(self, x: Node, value: Node) -> Node:
        return build.reshape(value, x.shape)

    def locate(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(self.shape)


class Restride(NamedTuple):
    """A broadcast, diagonal or window. A step along an axis is one along each of its `sources`."""

    read: Callable[[Node], Node]
    sources: tuple[tuple[int, ...], ...]
    shape: Shape


class ComplexPart(NamedTuple):
    """One part of each complex number."""

    name: Literal["real", "imag"]

    def read(self, z: Node) -> Node:
        return build.real(z) if self.name == "real" else build.imag(z)

    def write(self, z: Node, value: Node) -> Node:
        if self.name == "real":
            return build.complex_(value, build.imag(z))
        return build.complex_(build.real(z), value)


class Strong:
    """A weak array's elements, once their dtype has been asked for by name."""

    def read(self, x: Node) -> Node:
        return build.cast(x, dtypes.strong(x.dtype))


Step: TypeAlias = Select | Pick | Reshape | Restride | ComplexPart | Strong


class Path(NamedTuple):
    """The steps from a base to a view."""

    steps: tuple[Select | Pick | Reshape | Restride, ...] = ()
    part: ComplexPart | None = None  # It comes last, where it has the fewest elements.
    is_strong: bool = False
    order: Order = None  # The one in which NumPy would store the base.

    def then(self, step: Step) -> Path:
        """Neighbours of one kind are merged, so `x[i][j] = v` writes what `x[i, j] = v` does."""
        steps: Any
        steps, part, is_strong, order = self
        if (kind := type(step)) is Select or kind is Reshape:
            if not steps or type(last := steps[-1]) is not kind:
                steps += (step,)
            else:
                steps = (*steps[:-1], last.then(step) if isinstance(last, Select) else step)
        elif isinstance(step, ComplexPart):
            part = step
        elif isinstance(step, Strong):
            is_strong = True
        else:
            steps += (step,)
        return _new_tuple(Path, (steps, part, is_strong, order))

    def without_picks(self) -> Path:
        """One with the same shape and strides, which holds no tensor."""
        if Pick not in map(type, self.steps):
            return self
        steps = tuple(step.first if isinstance(step, Pick) else step for step in self.steps)
        return self._replace(steps=steps)

    def read(self, base: Node) -> Node:
        node = base
        for step in self.steps:
            node = step.read(node)
        node = self.part.read(node) if self.part else node
        return Strong().read(node) if self.is_strong else node

    @property
    def can_locate(self) -> bool:
        return not self.part and all(type(step) in (Select, Reshape) for step in self.steps)

    def locate(self, array: NDArray[Any]) -> NDArray[Any]:
        """NumPy's own view, of a base that is stored in this path's order."""
        for step in cast(Sequence[Select | Reshape], self.steps):
            array = step.locate(array)
        return array

    def write(self, base: Node, key: Sequence[Any], value: Operand, combine: Op | None) -> Node:
        """The base after `view[key] = value`, or with `combine` after `np.add.at`."""
        shape = self.steps[-1].shape if self.steps else base.shape
        if (step := key if type(key) is Select else select(shape, key)) is not None:
            return base if 0 in step.shape else self.then(step).write_all(base, value, combine)
        if indexing.is_whole_mask(shape, key, value) and not combine:
            return self.write_all(base, indexing.put(self.read(base), key, value))
        return self._scatter(base, key, value, combine)

    def write_all(self, base: Node, value: Operand, combine: Op | None = None) -> Node:
        """Folds the inverse of each step, from the last to the first."""
        shape = self.steps[-1].shape if self.steps else base.shape
        if (
            len(self.steps) == 1
            and type(only := self.steps[0]) is Select
            and not (combine or self.part)
        ):
            return only.write(base, indexing.fitted(value, shape, base.dtype))
        # Folding a write through a slice that is larger than it would copy that slice.
        sizes = {math.prod(step.shape) for step in self.steps} - {base.size, math.prod(shape)}
        if sizes or Restride in map(type, self.steps):
            return self._scatter(base, [...], value, combine)
        steps: list[Any] = [*self.steps, self.part] if self.part else [*self.steps]
        sources = itertools.accumulate(steps[:-1], lambda x, step: step.read(x), initial=base)
        node = indexing.fitted(
            value, shape, dtypes.real_of(base.dtype) if self.part else base.dtype
        )
        node = self.read(base) + node if combine else node
        for step, source in reversed(list(zip(steps, sources, strict=False))):
            node = step.write(source, node)
        return node

    def _scatter(self, base: Node, key: Sequence[Any], value: Operand, combine: Op | None) -> Node:
        """Writes at the elements' own places in the flattened base."""
        start, strides, shape = self._layout(base.shape)
        stored = permutation(base.shape, self.order or tuple(range(len(base.shape))))
        dtype, flat = build.index_dtype(base.size), build.reshape(stored.read(base), (base.size,))
        places = indexing.places(shape, key, start, strides, dtype)
        for count, step in enumerate(self.steps):
            if isinstance(step, Pick):
                _, strides, shape = self._layout(base.shape, count)
                length, stride = shape[step.axis], strides[step.axis]
                offset = indexing.places((length,), [step.index._node], 0, [stride], dtype)
                places += build.broadcast(offset, places.shape)
        if self.part:
            old = indexing.get(flat, [places])
            old = build.zeros_like(old) if combine else old
            value = self.part.write(
                old, indexing.fitted(value, old.shape, dtypes.real_of(old.dtype))
            )
        return stored.write(base, indexing.put(flat, [places], value, combine))

    def _layout(self, base_shape: Shape, count: int | None = None) -> tuple[int, Strides, Shape]:
        """After that many steps, or all."""
        return _layout(base_shape, self.order, self.without_picks().steps[:count])

    @property
    def is_identity(self) -> bool:
        return not (self.steps or self.part)

    def strides(self, base_shape: Shape) -> Strides:
        return self._layout(base_shape)[1]

    def can_reshape(self, base_shape: Shape, wanted: Shape) -> bool:
        """Whether NumPy would give a view."""
        return reshaped(*self._layout(base_shape)[1:], wanted) is not None

    def is_contiguous(self, base_shape: Shape) -> bool:
        _, strides, shape = self._layout(base_shape)
        pairs = zip(shape, strides, dense(shape), strict=True)
        is_spaced = self.part is not None and math.prod(shape) > 1
        return not is_spaced and all(n == 1 or stride == wanted for n, stride, wanted in pairs)


def select(shape: Shape, key: Sequence[Any]) -> Select | None:
    """The step for an index, or None if it has arrays and so gives a copy."""
    found = indexing.basic_selection(shape, key)
    return found and _new_tuple(Select, (found[0], None, found[1], False))


def picking(shape: Shape, key: Sequence[Any]) -> list[Select | Pick] | None:
    """The steps for an index in which scalar tensors stand for integers, if it has no arrays."""
    whole = select(shape, [slice(None) if isinstance(each, Holder) else each for each in key])
    if whole is None:
        return None
    steps: list[Select | Pick] = [whole]
    # What is left of the key has an entry for each axis of that selection.
    left = [each for each in key if each is None or isinstance(each, Holder | slice | EllipsisType)]
    axis = 0
    for entry in left:
        if entry is Ellipsis:
            axis += len(whole.shape) - len(left) + 1
        elif isinstance(entry, Holder):
            lengths = steps[-1].shape
            ranges = piece(lengths, axis, range(1)).ranges
            first = Select(ranges, None, build.with_length(lengths, axis))
            steps.append(Pick(axis, entry, first))
        else:
            axis += 1
    return steps


def span(shape: Shape, axis: int, start: Holder, taken: range) -> Pick:
    """The step for a slice along one axis that is `taken`, but begins at `start`."""
    return Pick(axis, start, piece(shape, axis, taken)._replace(is_fixed=False))


@build.remembered
def permutation(shape: Shape, order: tuple[int, ...]) -> Select:
    return Select(tuple(map(range, shape)), order, tuple(shape[axis] for axis in order))


@build.remembered
def reorders(shape: Shape, order: tuple[int, ...]) -> bool:
    """Moving only axes of length one leaves the elements in their order."""
    moved = [axis for axis in order if shape[axis] != 1]
    return moved != sorted(moved)


def piece(shape: Shape, axis: int, taken: range) -> Select:
    ranges = tuple(taken if n == axis else range(length) for n, length in enumerate(shape))
    return Select(ranges, None, tuple(map(len, ranges)), is_fixed=True)


@build.remembered
def reshaping(shape: Shape, wanted: Shape) -> Select | Reshape:
    if [n for n in shape if n != 1] != [n for n in wanted if n != 1]:
        return Reshape(wanted)
    return Select(tuple(map(range, shape)), None, wanted)


def broadcasting(shape: Shape, wanted: Shape) -> Restride:
    kept = [(axis,) if length != 1 else () for axis, length in enumerate(shape)]
    sources = ((),) * (len(wanted) - len(shape)) + tuple(kept)
    return Restride(functools.partial(build.broadcast, shape=wanted), sources, wanted)


def diagonal(shape: Shape, first: int, second: int) -> Restride:
    """Of two axes of equal length. It becomes the last axis."""
    sources = (*((n,) for n in range(len(shape)) if n not in (first, second)), (first, second))
    read = functools.partial(build.diagonal, first=first, second=second)
    return Restride(read, sources, tuple(shape[axes[0]] for axes in sources))


def windows(shape: Shape, axis: int, size: int) -> Restride:
    """The axis becomes one of windows, and then one within each."""
    sources = tuple((n,) for n in (*range(axis + 1), *range(axis, len(shape))))
    read = functools.partial(build.window, axis=axis, size=size)
    return Restride(read, sources, build.with_length(shape, axis, shape[axis] - size + 1, size))


@build.remembered
def _layout(shape: Shape, order: Order, steps: Sequence[Any]) -> tuple[int, Strides, Shape]:
    """The offset, strides and shape that the view would have in NumPy."""
    start, strides = 0, dense(shape, order)
    for step in steps:
        if isinstance(step, Select):
            start += sum(r.start * stride for r, stride in zip(step.ranges, strides, strict=True))
            moved = {n: strides[m] * step.ranges[m].step for n, m in step.long_axes().items()}
            strides = tuple(moved.get(axis, 0) for axis in range(len(step.shape)))
        elif isinstance(step, Restride):
            strides = tuple(sum(strides[axis] for axis in axes) for axes in step.sources)
        else:
            strides = reshaped(strides, shape, step.shape) or ()
        shape = step.shape
    return start, strides, shape
