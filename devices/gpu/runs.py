"""Applies a scatter's updates once they are sorted by target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lazy.devices.gpu import teams
from lazy.devices.gpu.dialect import Code, Dialect
from lazy.devices.gpu.loops import SUM_BLOCK, Loops
from lazy.devices.gpu.values import ThreadScope, Values, whole
from lazy.fusion.ir.kernels import Array, Stage, trips
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.graph.primitives.indexing import LONGEST_SERIAL_SUM


class Runs:
    """Writes one dispatch over the sorted entries, in which each target has a run.

    A thread takes one column of the updates, and follows a run to the end of a block at most.
    """

    def __init__(self, write: Stage, entries: Array, block: int, dialect: Dialect) -> None:
        self._write, self._entries, self._block = write, entries, block
        self._count, self._length = trips(write.serial), trips(write.parallel)
        self._array = write.stores[0].array
        self._wide = dtypes.accumulator(self._array.dtype)
        threads = teams.group_size(self._count * self._length, dialect)
        self._code = code = Code(dialect, threads, entries.dtype)
        self._values = Values(code)
        self._flat = self._index(f"group * {code.number(threads)} + thread")
        self._row = self._index(f"{self._flat} / {code.number(self._length)}")
        self._column = self._index(f"{self._flat} % {code.number(self._length)}")
        self._scope = self._values.entering(whole(write.parallel), self._column, ThreadScope())

    def start(self) -> Code:
        """For each entry. The first of a run adds its part in that block; the last one writes."""
        code, own, number = self._code, self._row, self._code.number
        with code.when(f"{own} < {number(self._count)}"):
            target, turn = entry(code, self._entries, own)
            if self._write.stores[0].adds:
                with code.when(f"{own} == {number(0)} || {self._target(own, -1)} != {target}"):
                    self._add(target, lambda old: self._block_total(old, target, own))
            else:
                last = number(self._count - 1)
                with code.when(f"{own} == {last} || {self._target(own, 1)} != {target}"):
                    code.store(self._array, self._offset(target), [self._update(turn)])
        return code

    def continuations(self, totals: Array) -> Code:
        """For each block, the total of the run that reaches into it from the one before."""
        with self._continued_run() as (first, target):
            total = self._block_total(self._zero(), target, first)
            self._code.store(totals, self._flat, [total])
        return self._code

    def finish(self, totals: Array) -> Code:
        """For each block. The first that a run reaches into adds the totals of all of them."""
        code, number, block = self._code, self._code.number, self._block

        def total_at(position: str, _: str) -> str:
            row = f"{position} / {number(block)} * {number(self._length)}"
            return code.load(totals, self._index(f"{row} + {self._column}"))[0]

        with self._continued_run() as (first, target):
            earlier, stop = self._target(first, -block - 1), number(self._count)
            with code.when(f"{first} == {number(block)} || {earlier} != {target}"):
                run = _Run(target, total_at, block)
                self._add(target, lambda old: self._total(old, run, first, stop, self._count))
        return code

    @contextmanager
    def _continued_run(self) -> Iterator[tuple[str, str]]:
        """If the thread's block begins in the middle of a run, gives its start and that target."""
        code, number = self._code, self._code.number
        first = self._index(f"{self._row} * {number(self._block)}")
        with code.when(f"{first} > {number(0)} && {self._row} < {number(self._blocks)}"):
            target = self._target(first, 0)
            with code.when(f"{self._target(first, -1)} == {target}"):
                yield first, target

    @property
    def _blocks(self) -> int:
        return -(-self._count // self._block)

    def _add(self, target: str, added_to: Callable[[str], str]) -> None:
        code, array, offset = self._code, self._array, self._offset(target)
        total = added_to(code.cast(code.load(array, offset)[0], array.dtype, self._wide))
        code.store(array, offset, [code.cast(total, self._wide, array.dtype)])

    def _block_total(self, initial: str, target: str, start: str) -> str:
        def update_at(_: str, turn: str) -> str:
            return self._code.cast(self._update(turn), self._array.dtype, self._wide)

        block = self._code.number(self._block)
        stop = self._least(f"{start} - {start} % {block} + {block}", self._code.number(self._count))
        return self._total(initial, _Run(target, update_at, 1), start, stop, self._block)

    def _total(self, initial: str, run: _Run, start: str, stop: str, most: int) -> str:
        """Adds a run's terms among at most so many entries. Long sums are sums of shorter ones."""
        code, span = self._code, run.step
        while self._count > LONGEST_SERIAL_SUM and most > SUM_BLOCK * span:
            span *= SUM_BLOCK
        total = code.variable(self._wide, initial)
        with code.loop(start, stop, span, -(-most // span)) as position:
            target, turn = entry(code, self._entries, position)
            with code.when(f"{target} != {run.target}"):
                code.line("break;")
            if span == run.step:
                term = run.term_at(position, turn)
            else:
                end = self._least(f"{position} + {code.number(span)}", stop)
                term = self._total(self._zero(), run, position, end, span)
            code.assign(total, code.apply(Op.ADD, self._wide, total, term))
        return total

    def _update(self, turn: str) -> str:
        inner = self._values.entering(whole(self._write.serial), turn, self._scope)
        Loops(self._values).define([value := self._write.stores[0].value], inner)
        return inner.names[value]

    def _target(self, position: str, step: int) -> str:
        """That of the entry so far from a position, or of the nearest one that exists."""
        code = self._code
        beside = self._least(f"{position} + {code.number(step)}", code.number(self._count - 1))
        beside = code.apply(Op.MAXIMUM, code.index, beside, code.number(0))
        return entry(code, self._entries, beside)[0]

    def _offset(self, target: str) -> str:
        return self._index(
            f"{target} + {self._values.index(self._write.within_target, self._scope)}"
        )

    def _zero(self) -> str:
        return self._code.dialect.constant(-0.0 if self._wide in dtypes.FLOATS else 0, self._wide)

    def _least(self, formula: str, limit: str) -> str:
        return self._code.apply(Op.MINIMUM, self._code.index, self._index(formula), limit)

    def _index(self, formula: str) -> str:
        return self._code.let(self._code.index, formula)


class _Run(NamedTuple):
    target: str
    term_at: Callable[[str, str], str]  # From an entry's position and its turn.
    step: int  # Entries from one term to the next.


def entry(code: Code, entries: Array, position: str) -> list[str]:
    return code.load(entries, code.let(code.index, f"{position} * {code.number(2)}"), 2)
