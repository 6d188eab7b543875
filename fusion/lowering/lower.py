"""Lowers a group of anchors to a kernel, by asking what each node holds at a flat offset."""

from __future__ import annotations

import functools
import math
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TypeAlias

from lazy.fusion.grouping.anchors import Formula
from lazy.fusion.grouping.groups import Group, Grouping
from lazy.fusion.ir.index import Index, Within, as_index, within
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Array,
    Clamped,
    Constant,
    Expr,
    InRange,
    Kernel,
    Load,
    Position,
    Reduce,
    Role,
    Stage,
    Store,
)
from lazy.fusion.ir.terms import Loop, walk
from lazy.fusion.lowering import views
from lazy.fusion.lowering.segments import segment_at
from lazy.graph import build, dtypes
from lazy.graph.node import Node, decode
from lazy.graph.ops import ELEMENTWISE, VIEWS, Op
from lazy.graph.primitives.record import ALIGNED

# A node, an offset in it, and the condition under which that offset is inside it.
_Request: TypeAlias = tuple[Node, Index, Expr | None]
# A rule yields a request for each value it needs, so that deep formulas need no recursion.
_Rule: TypeAlias = Generator[_Request, Expr, Expr]


class Lowering:
    """Builds `kernel`, and lists the nodes that stand for its arrays and arguments."""

    def __init__(
        self, group: Group, grouping: Grouping, anchors: Mapping[Node, Formula], base: Node | None
    ) -> None:
        """`base` is the array that the group changes, if it is a write in place."""
        self.arrays: dict[Role, dict[Node, Array]] = {role: {} for role in Role}
        self.arguments: dict[Node, Argument] = {}
        self.computed: dict[Node, None] = {}
        self._anchors, self._stored = anchors, grouping.stored
        self._members = set(group.members)
        self._values: dict[_Request, Expr] = {}

        node = group.members[0]
        self._inlined = (self._members & grouping.nested) | {node}
        if base:
            self._array(base)
        if node.op is Op.SCATTER:
            rows = group.rows or 1
            stages = [
                *([] if base else [self._copy_of_base(node, rows)]),
                self._scatter(node, rows),
            ]
        elif base:
            rows, stages = node.inputs[1].size, [self._slice_alone(node)]
        elif node.op is Op.CUMSUM:
            rows = math.prod(node.shape[: node.params])
            stages = [self._cumsum(node, rows)]
        else:
            rows = group.rows or node.size
            stages = self._stages(group, rows, grouping.nested & self._members)
        inputs, outputs, scratch = (tuple(self.arrays[role].values()) for role in Role)
        arguments = tuple(self.arguments.values())
        self.kernel = Kernel(
            _loops(0, rows), tuple(stages), inputs, outputs, scratch, arguments, base is not None
        )

    def _stages(self, group: Group, rows: int, nested: set[Node]) -> list[Stage]:
        """One stage for each set of members that can be computed side by side."""
        batches = _side_by_side(group.members, nested, self._anchors)
        stages = []
        # Last first: by the time a stage is built, it is known which results later ones load.
        for batch in reversed(batches):
            self._inlined = nested.union(batch)
            self._values.clear()
            length = batch[0].size // rows
            offset = _counter(0, rows) * length + _counter(1, length)
            stores = tuple(
                Store(self._array(node), offset, self._value(node, offset), False)
                for node in batch
                if node in self._stored or node in self.arrays[Role.SCRATCH]
            )
            stages.append(Stage((), _loops(1, length), stores))
        return stages[::-1]

    def _slice_alone(self, node: Node) -> Stage:
        base, inset, *starts = node.inputs
        part = Node(Op.SLICE, (base, *starts), inset.shape, inset.dtype, node.params)
        inside = _counter(0, inset.size)
        target, value = views.source_offset(part, inside, self._start), self._value(inset, inside)
        return Stage((), (), (Store(self._array(node), target, value, node.op is Op.ADD_SLICE),))

    def _copy_of_base(self, node: Node, rows: int) -> Stage:
        length = node.size // rows
        everywhere = _counter(0, rows) * length + _counter(1, length)
        copy = Store(self._array(node), everywhere, self._value(node.inputs[0], everywhere), False)
        return Stage((), _loops(1, length), (copy,))

    def _scatter(self, node: Node, rows: int) -> Stage:
        _, updates, *indices = node.inputs
        count, length = indices[0].size // rows, updates.size // indices[0].size
        turn, inside = _counter(0, rows) * count + _counter(1, count), _counter(2, length)
        target = _selected(node, [self._value(index, turn) for index in indices]) + inside
        value = self._value(updates, turn * length + inside)
        write = Store(self._array(node), target, value, node.params is Op.ADD)
        return Stage(_loops(1, count), _loops(2, length), (write,))

    def _cumsum(self, node: Node, rows: int) -> Stage:
        count = node.shape[node.params]
        length = node.size // rows // count
        turn, array = _counter(1, count), self._array(node)
        offset = (_counter(0, rows) * count + turn) * length + _counter(2, length)
        value, follows = self._value(node.inputs[0], offset), InRange(turn - 1, count)
        total = Apply(Op.ADD, (Load(array, offset - length, follows), value), node.dtype)
        store = Store(array, offset, Apply(Op.WHERE, (follows, total, value), node.dtype), False)
        return Stage(_loops(1, count), _loops(2, length), (store,))

    def _array(self, node: Node) -> Array:
        role = Role.INPUT
        if node in self._members:
            role = Role.OUTPUT if node in self._stored else Role.SCRATCH
            self.computed[node] = None
        arrays = self.arrays[role]
        return arrays.setdefault(node, Array(role, len(arrays), node.dtype, node.size))

    def _argument(self, node: Node) -> Argument:
        return self.arguments.setdefault(node, Argument(len(self.arguments), node.dtype))

    def _start(self, node: Node, low: int, high: int) -> Index:
        if node.op is Op.LITERAL:
            return as_index(int(decode(node.params, node.dtype)))
        return as_index(Clamped(self._argument(node), low, high))

    def _value(self, node: Node, offset: Index) -> Expr:
        waiting: list[tuple[_Request, _Rule]] = []
        request: _Request = (node, offset, None)
        while True:
            value = self._values.get(request)
            if value is None:
                waiting.append((request, self._rule(*request)))
            while waiting:
                try:
                    request = next(waiting[-1][1]) if value is None else waiting[-1][1].send(value)
                    break
                except StopIteration as finished:
                    value = self._values[waiting.pop()[0]] = finished.value
            else:
                assert value is not None
                return value

    def _rule(self, node: Node, offset: Index, guard: Expr | None) -> _Rule:
        op = node.op
        if node.size == 1:
            offset, guard = as_index(0), None
        if op is Op.DATA or (node in self._anchors and node not in self._inlined):
            array = self._array(node)
            # A read that is in bounds anyway needs no guard, and can then be shared and hoisted.
            is_safe = guard is None or (array.role is Role.INPUT and _holds_unguarded(offset))
            return Load(array, offset, None if is_safe else guard)
        self.computed[node] = None
        if op in ELEMENTWISE:
            operands = yield from _each(node.inputs, offset, guard)
            if op is Op.CAST and isinstance(operands[0], Position) and node.dtype == dtypes.int64:
                return Position(operands[0].index, node.dtype)
            if op is Op.SPECIAL:
                return Apply(op, operands, node.dtype, node.params)
            return Apply(op, operands, node.dtype)
        if op in VIEWS:
            return (yield node.inputs[0], views.source_offset(node, offset, self._start), guard)
        match op:
            case Op.LITERAL:
                return Constant(node.params, node.dtype)
            case Op.SCALAR:
                return self._argument(node)
            case Op.IOTA:
                return Position(offset, node.dtype)
            case Op.REDUCE:
                return (yield from _reduce(node, offset, guard))
            case Op.SEGMENTS:
                return (yield from segment_at(node, offset, guard))
            case Op.GATHER:
                return (yield from _gather(node, offset, guard))
            case Op.CONCAT:
                return (yield from _concat(node, offset, guard))
        base, inset, *starts = node.inputs
        window = []
        for (axis, step), start in zip(node.params, starts, strict=True):
            bounds = build.start_range(node.shape[axis], inset.shape[axis], step)
            window.append((axis, step, self._start(start, *bounds)))
        background = yield base, offset, guard
        return (yield from _overlay(background, inset, window, node, offset, guard))


def _holds_unguarded(offset: Index) -> bool:
    return not any(isinstance(term, Within) for term in walk([offset]))


def _loops(depth: int, extent: int) -> tuple[Loop, ...]:
    return (Loop((depth,), extent),) if extent != 1 else ()


def _counter(depth: int, extent: int) -> Index:
    return as_index(Loop((depth,), extent))


def _side_by_side(
    members: Sequence[Node], nested: set[Node], anchors: Mapping[Node, Formula]
) -> list[list[Node]]:
    """Groups members into stages: each joins the first of its size that follows its sources."""
    batches: list[list[Node]] = []
    # The first stage that can use a member at the stage's own offset, and at any other.
    ready: dict[Node, tuple[int, int]] = {}
    for node in members:
        reads = [(each, access) for each, access in anchors[node].reads.items() if each in ready]
        stage = max((ready[each][access != ALIGNED] for each, access in reads), default=0)
        if node in nested:
            ready[node] = stage, max((ready[each][1] for each, _ in reads), default=0)
            continue
        while stage < len(batches) and batches[stage][0].size != node.size:
            stage += 1
        if stage == len(batches):
            batches.append([])
        batches[stage].append(node)
        ready[node] = stage, stage + 1
    return batches


def _each(
    nodes: Iterable[Node], offset: Index, guard: Expr | None
) -> Generator[_Request, Expr, tuple[Expr, ...]]:
    values = []
    for node in nodes:
        values.append((yield node, offset, guard))
    return tuple(values)


def _reduce(node: Node, offset: Index, guard: Expr | None) -> _Rule:
    (source,), (combine, axes) = node.inputs, node.params
    enclosing = offset.loops | guard.loops if guard else offset.loops
    depth = 1 + max((loop.depth[0] for loop in enclosing), default=0)
    strides, count = views.strides_of(source.shape), source.size // node.size
    across = views.restride(
        _counter(depth, count),
        [source.shape[axis] for axis in axes],
        [strides[axis] for axis in axes],
    )
    body = yield source, views.restride(offset, node.shape, strides) + across, guard
    return Reduce(combine, _loops(depth, count), body)


def _gather(node: Node, offset: Index, guard: Expr | None) -> _Rule:
    source, *indices = node.inputs
    length = node.size // indices[0].size
    chosen = yield from _each(indices, offset // length, guard)
    return (yield source, _selected(source, chosen) + offset % length, guard)


def _selected(node: Node, chosen: Sequence[Expr]) -> Index:
    """The offset at which `node[*chosen]` begins."""
    offset = as_index(0)
    for value, size, stride in zip(chosen, node.shape, views.strides_of(node.shape), strict=False):
        known = isinstance(value, Position) and value.index.is_within(size)
        offset += as_index(value.fields[0] if known else Clamped(value, 0, size - 1)) * stride
    return offset


def _concat(node: Node, offset: Index, guard: Expr | None) -> _Rule:
    value: Expr = Constant(bytes(node.dtype.itemsize), node.dtype)
    start = as_index(0)
    for piece in node.inputs:
        value = yield from _overlay(value, piece, [(node.params, 1, start)], node, offset, guard)
        start += piece.shape[node.params]
    return value


def _overlay(
    background: Expr,
    inset: Node,
    window: Sequence[tuple[int, int, Index]],
    node: Node,
    offset: Index,
    guard: Expr | None,
) -> _Rule:
    """The inset where `offset` is in its window of (axis, step, start), else the background."""
    strides, inside = views.strides_of(inset.shape), as_index(0)
    conditions: list[Expr] = []
    for axis, step, start in window:
        distance = (views.coordinate(offset, node.shape, axis) - start) * (1 if step > 0 else -1)
        taken = distance // abs(step)
        conditions.append(InRange(taken, inset.shape[axis]))
        if abs(step) > 1:
            conditions.append(InRange(distance % abs(step), 1))
        inside += within(taken, inset.shape[axis]) * strides[axis]
        strides[axis] = 0
    covered = functools.reduce(_both, conditions)
    inside += views.restride(offset, node.shape, strides)
    value = yield inset, inside, _both(guard, covered) if guard else covered
    if node.op is Op.ADD_SLICE:
        value = Apply(Op.ADD, (background, value), node.dtype)
    return Apply(Op.WHERE, (covered, value, background), node.dtype)


def _both(first: Expr, second: Expr) -> Expr:
    return Apply(Op.AND, (first, second), dtypes.bool_)
