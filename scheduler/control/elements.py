"""Arrays as their single elements: a node with no axes for each, or a place in memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.devices.numpy.meanings import evaluate
from lazy.fusion.ir.kernels import Primitive
from lazy.fusion.ir.recurrence import Spot
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape, decode, encode, literal
from lazy.graph.ops import COMPARISONS, Op

Elements: TypeAlias = NDArray[Any]  # Of nodes.


class NotTiny(Exception):
    """A body is too large to be written out element by element, or has what cannot be."""


class Shift(NamedTuple):
    """The part of an offset that only the run knows: a sum of clamped indices times strides."""

    node: Node | None = None
    moves: tuple[range, ...] = ()  # What each index may add.

    def by(self, index: Node, low: int, high: int, stride: int) -> Shift:
        index = computed(Op.CAST, index, dtype=dtypes.int64)
        index = computed(Op.MINIMUM, computed(Op.MAXIMUM, index, _index(low)), _index(high))
        move = computed(Op.MULTIPLY, index, _index(stride))
        moves = range(low * stride, (high + 1) * stride, stride)
        if move.op is Op.LITERAL:
            moves = range(known := int(decode(move.params, move.dtype)), known + 1)
        return self.plus(Shift(move, (moves,)))

    def plus(self, other: Shift) -> Shift:
        if self.node is None or other.node is None:
            return other if self.node is None else self
        return Shift(computed(Op.ADD, self.node, other.node), self.moves + other.moves)

    @property
    def possibilities(self) -> int:
        return math.prod(map(len, self.moves))

    def cases(self) -> list[tuple[int, Node | None]]:
        """Each value that it can have, with the condition for that if there are several."""
        values = sorted(set(map(sum, itertools.product(*self.moves))))
        if self.node is None or len(values) == 1:
            return [(values[0], None)]
        return [(value, self.node.equals(value)) for value in values]


class InMemory:
    """An array that stays in its buffer, and is read or written where the run's indices say."""

    def __init__(self, array: int, dtype: DType, origin: Shift, *, is_writable: bool) -> None:
        self.array, self.dtype, self.origin = array, dtype, origin
        self.is_writable = is_writable
        self.last_write: tuple[Node, ...] = ()
        self.is_overwritten = False

    def read(self, offsets: NDArray[Any], shift: Shift) -> Elements:
        if self.is_overwritten:
            raise NotTiny
        start, moves = self._start(shift)
        inputs = (*moves, *self.last_write)  # The write keeps reads of two versions apart.
        loads = (Spot(self.array, start + int(offset)) for offset in offsets.flat)
        return elements([Node(Op.GATHER, inputs, (), self.dtype, n) for n in loads], offsets.shape)

    def written(self, offsets: NDArray[Any], shift: Shift, values: Elements) -> InMemory:
        """The next version, in the same buffer."""
        if self.is_overwritten:
            raise NotTiny
        self.is_overwritten = True
        other = InMemory(self.array, self.dtype, self.origin, is_writable=True)
        other.last_write, (start, moves) = self.last_write, self._start(shift)
        for offset, value in zip(offsets.flat, values.flat, strict=True):
            place, inputs = (
                Spot(self.array, start + int(offset)),
                (value, *moves, *other.last_write),
            )
            other.last_write = (Node(Op.SCATTER, inputs, (), self.dtype, place),)
        return other

    def _start(self, shift: Shift) -> tuple[int, tuple[Node, ...]]:
        node = self.origin.plus(shift).node
        if node and node.op is Op.LITERAL:
            return int(decode(node.params, node.dtype)), ()
        return 0, (node,) if node else ()


def picked(array: Elements, offsets: NDArray[Any], shift: Shift) -> Elements:
    """The elements at some offsets and a shift, by choosing among all that they might be."""
    (first, _), *others = shift.cases()
    found: Elements = array.reshape(-1)[offsets.ravel() + first]
    for value, holds in others:
        found = each_of(Op.WHERE, holds, array.reshape(-1)[offsets.ravel() + value], found)
    return found.reshape(offsets.shape)


def replaced(array: Elements, offsets: NDArray[Any], shift: Shift, values: Elements) -> Elements:
    flat, new = array.flatten(), values.reshape(-1)
    for value, holds in shift.cases():
        places = offsets.ravel() + value
        flat[places] = each_of(Op.WHERE, holds, new, flat[places]) if holds else new
    return flat.reshape(array.shape)


def elements(nodes: Sequence[Node], shape: Shape) -> Elements:
    array = np.empty(len(nodes), object)
    array[:] = nodes
    return array.reshape(shape)


def each_of(op: Op, *arrays: Any, dtype: DType | None = None, params: object = None) -> Elements:
    """An elementwise op on arrays, or single nodes, which broadcast."""
    together = np.broadcast(*arrays)
    nodes = [computed(op, *each, dtype=dtype, params=params) for each in together]
    return elements(nodes, together.shape)


def folded(combine: Op, array: Elements) -> Elements:
    """Reduces the first axis in pairs, which makes the chain of dependent ops short."""
    while len(array) > 1:
        half = len(array) // 2
        pairs = each_of(combine, array[:half], array[half : 2 * half])
        array = np.concatenate([pairs, array[2 * half :]])
    return array


def computed(op: Op, *operands: Node, dtype: DType | None = None, params: object = None) -> Node:
    """An elementwise node. Indices that are known are worked out, so that they choose at once."""
    dtype = dtype or (dtypes.bool_ if op in COMPARISONS else operands[-1].dtype)
    first = operands[0]
    if op is Op.CAST and first.dtype == dtype:
        return first
    if (
        op is Op.MULTIPLY
        and operands[1].op is Op.LITERAL
        and operands[1].params == encode(1, dtype)
    ):
        return first
    if first.op is Op.LITERAL and first.dtype not in dtypes.FLOATS:
        if op is Op.WHERE:
            return operands[1 if any(first.params) else 2]
        if all(each.op is Op.LITERAL for each in operands) and dtype not in dtypes.FLOATS:
            values = [np.frombuffer(each.params, each.dtype) for each in operands]
            with np.errstate(all="ignore"):
                value = evaluate(Primitive(op, None, (), (1,), dtype), values)
            return Node(Op.LITERAL, (), (), dtype, np.asarray(value).astype(dtype).tobytes())
    return Node(op, operands, (), dtype, params)


def _index(value: int) -> Node:
    return literal(value, (), dtypes.int64)
