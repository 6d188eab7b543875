"""NumPy's indexing, as a slice followed by a gather; and assignment, as the same in reverse."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.devices.registry import HOST_DEVICES
from lazy.graph import build, dtypes
from lazy.graph.build import Bounds, cast
from lazy.graph.calls import call
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape, apply, literal
from lazy.graph.ops import Op
from lazy.scheduler.autodiff.backward import in_body
from lazy.scheduler.realize import realize
from lazy.semantics.arithmetic import Operand, converted
from lazy.semantics.conversion import from_host, read, realized, to_host
from lazy.semantics.routines.ordering import TruePlaces
from lazy.semantics.shapes import broadcast_shapes, move_axes
from lazy.source import user_line

_BASIC = {slice, int, type(None), type(Ellipsis)}
_FEWEST_PLANNED_FLAGS = 1 << 20  # The positions in so large a mask are a step that budgets count.


@dataclass(slots=True)
class _Selection:
    ranges: list[range]  # The slice of each axis.
    sliced_shape: Shape  # After integers drop their axes and None adds its own.
    axes: list[int]  # The axes of that shape which arrays index.
    indices: list[Node]
    landing: int  # Where the arrays' axes go in the result.

    @property
    def gathered_axes(self) -> tuple[range, range]:
        """The arrays' axes, as a gather gives them and as the result has them."""
        rank = len(self.indices[0].shape)
        return range(rank), range(self.landing, self.landing + rank)

    def sliced(self, x: Node) -> Node:
        """The slice, with the axes that arrays index in front."""
        view = build.reshape(build.slice_(x, self.ranges), self.sliced_shape)
        return move_axes(view, self.axes, range(len(self.axes))) if self.axes else view

    def taken(self, x: Node) -> Node:
        if not self.indices:
            return self.sliced(x)
        return move_axes(build.gather(self.sliced(x), self.indices), *self.gathered_axes)


def get(x: Node, key: Sequence[Any]) -> Node:
    return _select(x.shape, key).taken(x)


def get_with_axes(x: Node, key: Sequence[Any]) -> tuple[Node, range]:
    """For a key with arrays: the result, and which of its axes are theirs."""
    selection = _select(x.shape, key)
    return selection.taken(x), selection.gathered_axes[1]


def put(x: Node, key: Sequence[Any], value: Operand, combine: Op | None = None) -> Node:
    """x with the value written at the key, or added there once for each time that it is named."""
    key = list(map(_as_entry, key))
    if is_whole_mask(x.shape, key, value) and not combine:
        return build.where(key[0], fitted(value, x.shape, x.dtype), x)

    selection = _select(x.shape, key, is_write=True)
    old = selection.taken(x)
    new = fitted(value, old.shape, x.dtype)
    if selection.indices:
        updates = move_axes(new, *selection.gathered_axes[::-1])
        written = build.scatter(selection.sliced(x), updates, selection.indices, combine)
        new = move_axes(written, range(len(selection.axes)), selection.axes)
    elif combine:
        new = old + new
    return build.update_slice(
        x, build.reshape(new, tuple(map(len, selection.ranges))), selection.ranges
    )


def places(
    shape: Shape, key: Sequence[Any], start: int, strides: Sequence[int], dtype: DType
) -> Node:
    """Where the elements that a write names lie in flat memory, for an array with these strides."""
    selection = _select(shape, list(map(_as_entry, key)), is_write=True)
    pairs = list(zip(selection.ranges, strides, strict=True))
    long_steps = (taken.step * stride for taken, stride in pairs if len(taken) != 1)
    steps = [0 if length == 1 else next(long_steps) for length in selection.sliced_shape]
    kept = [axis for axis in range(len(steps)) if axis not in selection.axes]
    outer = selection.indices[0].shape if selection.indices else ()
    result = (*outer, *(selection.sliced_shape[axis] for axis in kept))

    total = build.number(start + sum(taken.start * n for taken, n in pairs), result, dtype)
    for axis, index in zip(selection.axes, selection.indices, strict=True):
        column = build.reshape(cast(index, dtype), (*outer, *[1] * len(kept)))
        total += build.broadcast(column * steps[axis], result)
    for place, axis in enumerate(kept, len(outer)):
        total += build.positions(result, place, dtype) * steps[axis]
    return move_axes(total, *selection.gathered_axes) if selection.indices else total


def is_whole_mask(shape: Shape, key: Sequence[Any], value: Operand) -> bool:
    """Whether an assignment is a `where`, which need not know the mask's values."""
    if len(key) != 1 or (isinstance(value, Node) and value.size != 1):
        return False
    return _is_mask(mask := _as_entry(key[0])) and mask.shape == shape


def basic_selection(shape: Shape, key: Sequence[Any]) -> tuple[tuple[range, ...], Shape] | None:
    """The range of each axis and the result's shape, unless the key has arrays."""
    is_plain = len(key) <= len(shape)
    for entry in key:
        if type(entry) is not slice and type(entry) is not int:
            if type(entry) not in _BASIC and isinstance(_as_entry(entry), Node):
                return None
            is_plain = False
    ranges: tuple[range, ...] = ()
    lengths: Shape = ()
    for entry in key if is_plain else _entries(shape, key):
        if type(entry) is slice:
            taken = range(shape[len(ranges)])[entry]
            ranges += (taken,)
            lengths += (len(taken),)
        elif entry is None:
            lengths += (1,)
        elif entry is not Ellipsis:
            ranges += (_single(entry, shape[len(ranges)]),)
    if rest := shape[len(ranges) :]:
        return (*ranges, *map(range, rest)), lengths + rest
    return ranges, lengths


def checked(indices: Node, size: int, *, wraps: bool = True) -> Node:
    """Indices in `range(size)`. Realizing them raises IndexError if one is outside."""
    if indices.dtype not in dtypes.INTEGERS:
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    if indices.size and not size:
        raise IndexError(f"cannot index an empty axis, at {user_line()}")
    bounds = Bounds(-size if wraps else 0, size)
    wide = cast(build.mark(Op.CHECKED, indices, bounds), build.index_dtype(size))
    if wraps and indices.dtype in dtypes.SIGNED:
        return build.where(wide < 0, wide + size, wide)
    return wide


def fitted(value: Operand, shape: Shape, dtype: DType) -> Node:
    """A value as it is assigned to elements of this shape and dtype."""
    if not isinstance(value, Node):
        return build.number(value, shape, dtype)
    if (lengths := value.shape) == shape and value.dtype is dtype:
        return value
    while len(lengths) > len(shape) and lengths[0] == 1:
        lengths = lengths[1:]
    return build.broadcast(build.reshape(converted(value, dtype), lengths), shape)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Node) and entry.dtype == dtypes.bool_


def _as_entry(entry: Any) -> Any:
    """Anything that stands for an array becomes a node."""
    is_list = isinstance(entry, list | tuple | range)
    is_array = hasattr(entry, "__array__") and not isinstance(entry, int | float | np.number)
    if not (is_list or is_array or isinstance(entry, bool)):
        return entry
    is_empty_list = is_list and np.size(entry) == 0
    return from_host(entry, dtypes.int64 if is_empty_list else None)


def _entries(shape: Shape, key: Sequence[Any]) -> list[Any]:
    """The key with an entry for every axis, and the ellipsis left in."""
    entries, named, ellipsis = [], 0, None
    for entry in key:
        entries.append(entry if type(entry) in _BASIC else (entry := _as_entry(entry)))
        if entry is Ellipsis:
            if ellipsis is not None:
                raise IndexError("an index can have only one ellipsis")
            ellipsis = len(entries)
        elif entry is not None:
            named += len(entry.shape) if _is_mask(entry) else 1
    if named > len(shape):
        raise IndexError(f"{named} indices are too many for shape {shape}")
    place = ellipsis or len(entries)
    entries[place:place] = [slice(None)] * (len(shape) - named)
    return entries


def axis_of(shape: Shape, key: Sequence[Any], place: int) -> int:
    """The axis that the entry at a place in the key indexes."""
    marked = [*key[:place], own := slice(0), *key[place + 1 :]]
    before = itertools.takewhile(lambda entry: entry is not own, _entries(shape, marked))
    return sum(len(x.shape) if _is_mask(x) else x is not None and x is not ... for x in before)


def _select(shape: Shape, key: Sequence[Any], *, is_write: bool = False) -> _Selection:
    ranges: list[range] = []
    lengths: list[int] = []
    arrays: dict[int, Node] = {}
    # NumPy keeps the arrays' axes in place if all arrays and integers are adjacent in the key.
    advanced: dict[int, int] = {}
    for place, entry in enumerate(_entries(shape, key)):
        if entry is None:
            lengths.append(1)
        elif isinstance(entry, slice):
            ranges.append(range(shape[len(ranges)])[entry])
            lengths.append(len(ranges[-1]))
        elif entry is not Ellipsis:
            advanced[place] = len(lengths)
            if not isinstance(entry, Node):
                ranges.append(_single(entry, shape[len(ranges)]))
                continue
            sizes = shape[len(ranges) : len(ranges) + (len(entry.shape) if _is_mask(entry) else 1)]
            indices = _true_positions(entry, sizes) if _is_mask(entry) else [checked(entry, *sizes)]
            if is_write and not _is_mask(entry):
                _check_now(entry, *sizes)
            arrays.update(enumerate(indices, len(lengths)))
            ranges += map(range, sizes)
            lengths += sizes or [1]

    if not arrays:
        return _Selection(ranges, tuple(lengths), [], [], 0)
    try:
        together = broadcast_shapes(*(index.shape for index in arrays.values()))
    except ValueError as error:
        raise IndexError(f"index arrays of {error}") from None
    adjacent = advanced and max(advanced) - min(advanced) == len(advanced) - 1
    indices = [build.broadcast(index, together) for index in arrays.values()]
    landing = min(advanced.values()) if adjacent else 0
    return _Selection(ranges, tuple(lengths), list(arrays), indices, landing)


def _single(entry: Any, size: int) -> range:
    try:
        index = operator.index(entry)
    except TypeError:
        kinds = "integers, slices, ..., None, and integer or boolean arrays"
        raise IndexError(f"only {kinds} are indices, not {type(entry).__name__}") from None
    if not -size <= index < size:
        raise IndexError(Bounds(-size, size).complaint(index, user_line()))
    return range(index % size, index % size + 1)


def _true_positions(mask: Node, sizes: Shape) -> list[Node]:
    """Realizes the mask, because the result's shape depends on it."""
    if any(length not in (0, size) for length, size in zip(mask.shape, sizes, strict=True)):
        raise IndexError(f"a mask of shape {mask.shape} does not fit axes of shape {sizes}")
    # One that no tensor ever stood for is the user's own array, which even a trace may read.
    is_users = mask.buffer and mask.origin is None
    if is_users or mask.size < _FEWEST_PLANNED_FLAGS:
        flags = to_host(mask) if is_users else realized(mask)
        return [from_host(each) for each in np.nonzero(np.atleast_1d(flags))]
    realize([mask])
    count, flat = int(read(mask, np.count_nonzero)), build.reshape(mask, (mask.size,))
    rest, found = call(TruePlaces(), [flat], (count,), dtypes.int64), []
    for length in mask.shape[:0:-1]:
        divisor = literal(length, rest.shape, rest.dtype)
        found.append(apply(Op.REMAINDER, rest, divisor))
        rest = apply(Op.FLOOR_DIVIDE, rest, divisor)
    return [rest, *found[::-1]]


def _check_now(indices: Node, size: int) -> None:
    """Indices that are at hand raise on the line of a write, which then changes nothing."""
    if in_body.get():  # It may never run.
        return
    if indices.size and indices.buffer and indices.buffer.location in HOST_DEVICES:
        known = to_host(indices)
        for index in (known.max(), known.min()):
            _single(index, size)
