"""A loop over a tiny body as one kernel: straight-line code on scalars that stay in registers."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from lazy.graph.calls import ArrayType
from lazy.graph.dtypes import DType
from lazy.graph.node import decode
from lazy.graph.ops import ELEMENTWISE, Op


class Spot(NamedTuple):
    """An element of one of a launch's arrays, which are its inputs and then its outputs."""

    array: int
    offset: int


class Statement(NamedTuple):
    """One scalar, from those of earlier statements. Beside the elementwise ops, there are:

    LITERAL and SCALAR, as in a program.
    IOTA, the turn's entry in sequences and stacks.
    DATA, the value so far of the state at a `Spot`.
    GATHER, the element at a `Spot`. An operand, if it has one, is added to the offset.
    SCATTER, which writes its first operand there, and has no value.
    """

    op: Op
    operands: tuple[int, ...]
    dtype: DType
    params: Any = None


class State(NamedTuple):
    """A scalar that passes from turn to turn. It is read before the first, and written after."""

    place: Spot
    dtype: DType
    next: int  # A statement.


@dataclass(frozen=True)
class Recurrence:
    """Runs its statements for each of some turns, in order, on one thread.

    Each of its first outputs begins as one of its last inputs, and has the same buffer.
    """

    inputs: tuple[ArrayType, ...]
    outputs: tuple[ArrayType, ...]
    carries: int
    statements: tuple[Statement, ...]
    states: tuple[State, ...]  # One in an output that is no carry begins as zero.
    turns: int
    is_reversed: bool = False
    stops: bool = False  # Whether it stops early, once its first state is false.

    @functools.cached_property
    def varying(self) -> frozenset[int]:
        """The statements that each turn must run. The others are run once."""
        found: set[int] = set()
        for number, (op, operands, _, params) in enumerate(self.statements):
            is_output = type(params) is Spot and params.array >= len(self.inputs)
            if is_output or op is Op.IOTA or not found.isdisjoint(operands):
                found.add(number)
        return frozenset(found)

    @property
    def operations(self) -> int:
        """Its arithmetic in one turn."""
        return sum(self.statements[number].op in ELEMENTWISE for number in self.varying)

    def __str__(self) -> str:
        def at(place: Spot, *moves: int) -> str:
            array, inputs = place.array, len(self.inputs)
            offset = " + ".join([*(f"v{n}" for n in moves), str(place.offset)])
            return f"in{array}[{offset}]" if array < inputs else f"out{array - inputs}[{offset}]"

        def line(number: int) -> str:
            op, operands, dtype, params = self.statements[number]
            if op is Op.SCATTER:
                return f"{at(params, *operands[1:])} = v{operands[0]}"
            if op in (Op.DATA, Op.GATHER):
                return f"v{number} = {at(params, *operands)}"
            if op is Op.LITERAL:
                return f"v{number} = {decode(params, dtype)}"
            if op in (Op.SCALAR, Op.IOTA):
                return f"v{number} = {'t' if op is Op.IOTA else f'arg{params}'}"
            return f"v{number} = {op}({', '.join(f'v{n}' for n in operands)})"

        numbers = range(len(self.statements))
        inside = [line(n) for n in numbers if n in self.varying]
        inside += [f"{at(state.place)} = v{state.next}" for state in self.states]
        header = f"serial t < {self.turns}" + ", reversed" * self.is_reversed
        header += f", while {at(self.states[0].place)}:" if self.stops else ":"
        before = (line(n) for n in numbers if n not in self.varying)
        return "\n".join([*before, header, *("  " + each for each in inside)])
