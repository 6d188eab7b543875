"""A program's instructions, split into a skeleton and the measures that lengths decide."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress, count, repeat
from operator import attrgetter, ne
from typing import Any, NamedTuple

from lazy.graph.calls import turns_of, with_turns
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape
from lazy.graph.ops import Op
from lazy.graph.traversal import picker

# The params of these often hold a length: a mean's count, a piece's start or an index's bounds.
MEASURED = frozenset({Op.LITERAL, Op.CHECKED})

_shape, _params = attrgetter("shape"), attrgetter("params")
_new_tuple = tuple.__new__


class Instruction(NamedTuple):
    """A node whose inputs are earlier positions. The params of DATA and SCALAR are slots."""

    op: Op
    inputs: tuple[int, ...]
    shape: Shape
    dtype: DType
    params: Any
    device: str | None


class Measures(NamedTuple):
    """All that may differ between two programs with one skeleton."""

    shapes: tuple[Shape, ...]
    constants: tuple[Any, ...]  # The params of `MEASURED` instructions and scans' turns, in order.


class Skeleton:
    """Instructions without their measures."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        ops, inputs, shapes, dtypes, params, devices = [*zip(*instructions, strict=True)] or [
            ()
        ] * 6
        calls = (position for position, op in enumerate(ops) if op is Op.CALL)
        self._scans = {position for position in calls if turns_of(params[position]) is not None}
        self.measured = [n for n, op in enumerate(ops) if op in MEASURED or n in self._scans]
        self._pick = picker(self.measured)
        self.ranks = tuple(map(len, shapes))
        self._columns = ops, inputs, dtypes, self._with(params, repeat(0)), devices, self.ranks
        self._hash = hash(self._columns)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Skeleton) and self._columns == other._columns

    def _with(self, params: Sequence[Any], constants: Iterable[Any]) -> tuple[Any, ...]:
        filled = list(params)
        for position, constant in zip(self.measured, constants, strict=False):
            is_scan = position in self._scans
            filled[position] = with_turns(params[position], constant) if is_scan else constant
        return tuple(filled)

    def measures_of(self, items: Sequence[Any]) -> Measures:
        """Of an instruction or a node for each position."""
        constants = tuple(map(_params, self._pick(items)))
        if self._scans:
            constants = tuple(turns_of(each) or each for each in constants)
        return Measures(tuple(map(_shape, items)), constants)

    def params_at(self, measures: Measures) -> tuple[Any, ...]:
        return self._with(self._columns[3], measures.constants)

    def filled(self, measures: Measures) -> Instructions:
        ops, inputs, dtypes, _, devices, _ = self._columns
        params = self.params_at(measures)
        rows = zip(ops, inputs, measures.shapes, dtypes, params, devices, strict=True)
        instructions = Instructions(map(_new_tuple, repeat(Instruction), rows))
        instructions.skeleton, instructions.measures = self, measures
        return instructions


class Instructions(tuple[Instruction, ...]):
    """A tuple that caches its hash, which costs a tenth as much as building the graph."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.skeleton, self.measures))

    @cached_property
    def skeleton(self) -> Skeleton:
        return Skeleton(self)

    @cached_property
    def measures(self) -> Measures:
        return self.skeleton.measures_of(self)

    def like(self, nodes: Sequence[Any]) -> Instructions | None:
        """With the measures of a node for each position, unless a rank differs.

        Most instructions stay as they are when a length changes, so they are shared.
        """
        skeleton, old, rows = self.skeleton, self.measures, list(self)
        new = skeleton.measures_of(nodes)
        changed = [*compress(count(), map(ne, old.shapes, new.shapes))]
        changed += compress(skeleton.measured, map(ne, old.constants, new.constants))
        params = skeleton.params_at(new)
        for n in changed:
            op, inputs, shape, dtype, _, device = rows[n]
            if len(shape) != len(new.shapes[n]):
                return None
            rows[n] = _new_tuple(Instruction, (op, inputs, new.shapes[n], dtype, params[n], device))
        instructions = Instructions(rows)
        instructions.skeleton, instructions.measures = skeleton, new
        return instructions


def measured(instructions: Sequence[Instruction]) -> Instructions:
    return instructions if isinstance(instructions, Instructions) else Instructions(instructions)


def kept_of_one_skeleton(length: int) -> int:
    """How many programs that differ only in their measures a cache keeps. Others are soon made."""
    return min(64, max(4, 16_384 // (length + 1)))
