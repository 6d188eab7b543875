"""Makes a loop over a tiny body, or a library call on tiny matrices, into one kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from lazy.fusion.ir.kernels import Call
from lazy.fusion.ir.recurrence import Recurrence, Spot, State, Statement
from lazy.graph import dtypes
from lazy.graph.build import Bounds
from lazy.graph.calls import ArrayType
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.graph.traversal import ancestry
from lazy.scheduler.control.elements import Elements, InMemory, NotTiny, Shift, computed, elements
from lazy.scheduler.control.routines import Scan, While
from lazy.scheduler.control.turns import updated_argument
from lazy.scheduler.control.unrolling import Array, CheckedIndices, Unroller

# On Zen 5 so many scalar ops take 0.3 s to compile, and half a microsecond to run.
_MOST_NODES = 8000
# A larger carry of which a turn only writes parts stays in memory, where an index costs one access.
_MOST_CHOSEN_AMONG = 16
# Between two launches of a while loop, its checks are made and Ctrl-C is handled.
_TURNS_PER_LAUNCH = 1024


class TinyLoop(NamedTuple):
    """It takes the constants, the sequences and the carries. Each check has one more output."""

    work: Recurrence
    checks: Sequence[CheckedIndices]


def tiny_loop(routine: Scan | While) -> TinyLoop | None:
    try:
        return _tiny_loop(routine)
    except NotTiny:
        return None


def _tiny_loop(routine: Scan | While) -> TinyLoop:
    body, constants = routine.body, routine.constants
    positions = [n for n, each in enumerate(body.instructions) if each.op is Op.DATA]
    given, results = (
        [ArrayType(*body.instructions[n][2:4]) for n in each] for each in (positions, body.outputs)
    )
    scan = routine if isinstance(routine, Scan) else None
    turns, carries = (scan.length, scan.carries) if scan else (_TURNS_PER_LAUNCH, len(results))
    split = constants + carries
    inputs = [*given[:constants], *_stacks(given[split:], turns), *results[:carries]]
    outputs = [*results[:carries], *_stacks(results[carries:], turns)]

    arguments: list[Array] = [_whole(n, each) for n, each in enumerate(given[:constants])]
    for number, (shape, dtype) in enumerate(results[:carries]):
        array, size = len(inputs) + number, math.prod(shape)
        is_updated = updated_argument(body, number) == constants + number
        if size > _MOST_CHOSEN_AMONG and is_updated:
            arguments.append(InMemory(array, dtype, Shift(), is_writable=True))
        elif size > _MOST_NODES:
            raise NotTiny
        else:
            states = [Node(Op.DATA, (), (), dtype, Spot(array, n)) for n in range(size)]
            arguments.append(elements(states, shape))
    arguments += [_entry(n, each) for n, each in enumerate(given[split:], constants)]

    unroller, turn = Unroller(_MOST_NODES), _Turn()
    for number, result in enumerate(unroller.results(body, arguments)):
        before = arguments[constants + number] if number < carries else None
        if isinstance(before, InMemory):
            assert isinstance(result, InMemory)
            if result.is_overwritten:
                raise NotTiny
            turn.writes += result.last_write
        elif before is None:
            turn.stack(len(inputs) + number, unroller.whole(result, results[number].shape))
        else:
            values = unroller.whole(result, results[number].shape)
            turn.states.update(zip(before.flat, values.flat, strict=True))
    turn.keep_first_stray(len(inputs) + len(outputs), unroller.checks)
    outputs += [ArrayType((), check.indices[0].dtype) for check in unroller.checks]
    is_reversed = bool(scan and scan.is_reversed)
    work = Recurrence(
        tuple(inputs), tuple(outputs), carries, *turn.numbered(), turns, is_reversed, not scan
    )
    return TinyLoop(work, unroller.checks)


def tiny_call(call: Call) -> Recurrence | None:
    """A library call as a kernel with a turn for each matrix of its stack."""
    kinds = (*call.inputs, *call.outputs)
    is_real = all(0 not in shape and dtype not in dtypes.COMPLEX for shape, dtype in kinds)
    if not (call.routine.takes_stacks and is_real):
        return None
    batch = call.inputs[0].shape[:-2]
    unroller, turn = Unroller(_MOST_NODES), _Turn()
    try:
        matrices = [ArrayType(shape[len(batch) :], dtype) for shape, dtype in call.inputs]
        arrays = [unroller.whole(_entry(n, each), each.shape) for n, each in enumerate(matrices)]
        results = unroller.call(call.routine, arrays)
    except NotTiny:
        return None
    for array, position in enumerate(call.positions or [0], len(call.inputs)):
        turn.stack(array, results[position])
    return Recurrence(call.inputs, call.outputs, 0, *turn.numbered(), math.prod(batch))


def _stacks(entries: Sequence[ArrayType], length: int) -> list[ArrayType]:
    return [ArrayType((length, *shape), dtype) for shape, dtype in entries]


def _whole(array: int, kind: ArrayType) -> InMemory:
    return InMemory(array, kind.dtype, Shift(), is_writable=False)


def _entry(array: int, kind: ArrayType, *, is_writable: bool = False) -> InMemory:
    origin = Shift(Node(Op.IOTA, (), (), dtypes.int64) * math.prod(kind.shape))
    return InMemory(array, kind.dtype, origin, is_writable=is_writable)


def _is_stray(index: Node, bounds: Bounds) -> Node:
    lowest, highest = dtypes.extremes(index.dtype)
    return (index < max(lowest, bounds.lowest)) | (index > min(highest, bounds.size - 1))


class _Turn:
    """What one turn leaves behind."""

    def __init__(self) -> None:
        self.states: dict[Node, Node] = {}  # The next value of each.
        self.writes: list[Node] = []

    def stack(self, array: int, values: Elements) -> None:
        entry = _entry(array, ArrayType(values.shape, values.flat[0].dtype), is_writable=True)
        self.writes += entry.written(np.arange(values.size), Shift(), values).last_write

    def keep_first_stray(self, first_array: int, checks: Sequence[CheckedIndices]) -> None:
        """Gives each check an output. Only the first index to be out of bounds is left in one.

        What follows it has clamped indices, and may fail in ways that the program never would.
        """
        places = (Spot(first_array + n, 0) for n in range(len(checks)))
        kept = {
            Node(Op.DATA, (), (), check.indices[0].dtype, place): check
            for place, check in zip(places, checks, strict=True)
        }
        has_failed = literal(False, (), dtypes.bool_)
        for before, check in kept.items():
            has_failed |= _is_stray(before, check.bounds)
        for before, check in kept.items():
            stray = before
            for index in check.indices:
                stray = computed(Op.WHERE, has_failed, stray, index)
                has_failed |= _is_stray(index, check.bounds)
            self.states[before] = stray

    def numbered(self) -> tuple[tuple[Statement, ...], tuple[State, ...]]:
        """The statements that anything needs, each once. Reads and writes keep their order."""
        nodes = sorted(ancestry([*self.states.values(), *self.writes]), key=attrgetter("serial"))
        statements: list[Statement] = []
        numbers: dict[Node, int] = {}
        known: dict[object, int] = {}
        for node in nodes:
            operands = tuple(numbers[each] for each in node.inputs if each.op is not Op.SCATTER)
            statement = Statement(node.op, operands, dtypes.strong(node.dtype), node.params)
            key = statement, *(each for each in node.inputs[-1:] if each.op is Op.SCATTER)
            numbers[node] = known.setdefault(key, len(statements))
            if numbers[node] == len(statements):
                statements.append(statement)
        states = (State(old.params, old.dtype, numbers[new]) for old, new in self.states.items())
        return tuple(statements), tuple(states)
