"""Writes the program of one turn of a loop, which reads whole sequences and knows its device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lazy.graph.build import index_dtype
from lazy.graph.calls import ArrayType
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape
from lazy.graph.ops import WRITES, Op
from lazy.scheduler.capture.program import Instruction, Program
from lazy.scheduler.control.routines import Scan


class TurnProgram(NamedTuple):
    program: Program
    positions: Sequence[int]  # Of each instruction, in the body that the user wrote.


def updated_argument(body: Program, result: int) -> int | None:
    """The argument that a result is, after any number of writes to it."""
    each = body.instructions[body.outputs[result]]
    while each.op in WRITES or each.op is Op.RESHAPE:
        each = body.instructions[each.inputs[0]]
    return each.params if each.op is Op.DATA else None


def plain_turn(body: Program, device: str, order: Sequence[int]) -> TurnProgram:
    """The body, with its arguments in an order, and its results brought to the loop's device."""
    writer = _TurnWriter(body, device)
    given = {n: writer.data(writer.arguments[n]) for n in order}
    return writer.finished(writer.inline([given[n] for n in sorted(given)]))


def scan_turn(scan: Scan, device: str, start_slot: int, *, carries_stacks: bool) -> TurnProgram:
    """It takes the constants, the sequences and the carries. A scalar says which entry to read.

    If it `carries_stacks`, it takes those last, and gives each with its entry written.
    """
    writer = _TurnWriter(scan.body, device)
    split = scan.constants + scan.carries
    constants = [writer.data(n) for n in writer.arguments[: scan.constants]]
    sequences = [writer.data(n, scan.length) for n in writer.arguments[split:]]
    carries = [writer.data(n) for n in writer.arguments[scan.constants : split]]
    stacked = scan.body.outputs[scan.carries :] if carries_stacks else ()
    stacks = [writer.data(n, scan.length) for n in stacked]

    def start(beside: int) -> int:
        return writer.add(Op.SCALAR, (), beside, (), index_dtype(scan.length), start_slot)

    def entry(sequence: int) -> int:
        shape, dtype = writer.type_of(sequence)
        row = sequence
        if scan.length > 1:
            inputs = (sequence, start(sequence))
            row = writer.add(Op.SLICE, inputs, sequence, (1, *shape[1:]), dtype, ((0, 1),))
        return writer.add(Op.RESHAPE, (row,), sequence, shape[1:], dtype)

    results = writer.inline([*constants, *carries, *map(entry, sequences)])
    for number, stack in enumerate(stacks, scan.carries):
        shape, dtype = writer.type_of(stack)
        row = writer.add(Op.RESHAPE, (results[number],), stack, (1, *shape[1:]), dtype)
        inputs = (stack, row, start(stack))
        results[number] = writer.add(Op.UPDATE_SLICE, inputs, stack, shape, dtype, ((0, 1),))
    return writer.finished(results)


class _TurnWriter:
    def __init__(self, body: Program, device: str) -> None:
        self._body, self._device = body, device
        self._instructions: list[Instruction] = []
        self._positions: list[int] = []
        self.arguments = [n for n, each in enumerate(body.instructions) if each.op is Op.DATA]

    def type_of(self, number: int) -> ArrayType:
        return ArrayType(self._instructions[number].shape, self._instructions[number].dtype)

    def data(self, position: int, *length: int) -> int:
        """The next input, which is like one of the body's values or a stack of them."""
        _, _, shape, dtype, *_ = self._body.instructions[position]
        slot = len(self._instructions)
        each = Instruction(Op.DATA, (), (*length, *shape), dtype, slot, self._device)
        return self._append(each, position)

    def add(
        self,
        op: Op,
        inputs: tuple[int, ...],
        beside: int,
        shape: Shape,
        dtype: DType,
        params: Any = None,
    ) -> int:
        """An instruction that counts as part of the one `beside` it."""
        each = Instruction(op, inputs, shape, dtype, params, self._device)
        return self._append(each, self._positions[beside])

    def inline(self, arguments: Sequence[int]) -> list[int]:
        """Adds the body's work, and gives its results."""
        new: list[int] = []
        for position, each in enumerate(self._body.instructions):
            if each.op is Op.DATA:
                new.append(arguments[each.params])
            else:
                inputs = tuple(new[n] for n in each.inputs)
                new.append(self._append(each._replace(inputs=inputs), position))
        results = (new[position] for position in self._body.outputs)
        return [self.add(Op.COPY, (n,), n, *self.type_of(n)) for n in results]

    def finished(self, results: Sequence[int]) -> TurnProgram:
        return TurnProgram(
            Program(tuple(self._instructions), tuple(results), None), self._positions
        )

    def _append(self, instruction: Instruction, position: int) -> int:
        self._instructions.append(instruction)
        self._positions.append(position)
        return len(self._positions) - 1
