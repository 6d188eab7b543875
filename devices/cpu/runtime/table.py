"""Runs a list of launches in one native call, from a table that is built once."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from itertools import compress
from operator import ne
from typing import Any, NamedTuple, Protocol

from lazy.devices.contract import LaunchCounter
from lazy.devices.cpu.runtime.threads import ThreadPool


class Patch(NamedTuple):
    """Adds one of a launch's operands, times a weight, to a word of a pass's argument block.

    The operands are numbered: its inputs, its outputs, its workspace, and then its scalars.
    """

    word: int
    operand: int
    weight: int = 1


class Pass(NamedTuple):
    """One turn of the thread pool, whose tasks share a range of positions."""

    routine: int
    tasks: int
    positions: int
    grain: int  # Each task starts at a multiple of this.
    words: Sequence[int]
    patches: Sequence[Patch]
    scratch_offset: int = 0  # Into the workspace.
    scratch_bytes: int = 0  # For each thread.


class Described(Protocol):
    def passes(self) -> Sequence[Pass]:
        """What a launch does. Its code is compiled already."""


class FixedPasses(NamedTuple):
    owner: object  # It keeps the code loaded.
    fixed: Sequence[Pass]

    def passes(self) -> Sequence[Pass]:
        return self.fixed


class Launch(NamedTuple):
    """A launcher, and the slots of a run's addresses and scalars that it is given."""

    launcher: Described
    inputs: Sequence[int]
    scalars: Sequence[int]
    outputs: Sequence[int]
    workspace: int


class Launches:
    """The passes of some launches, as the words that `tasks.run_launch` reads."""

    def __init__(self, launches: Sequence[tuple[Any, ...]]) -> None:
        self._count = len(launches)
        self.is_parallel, self._longest = False, 0
        records: list[int] = []
        starts = []
        distinct = {id(launch[0]): launch[0] for launch in launches}  # Equal layers share one.
        passes = {key: launcher.passes() for key, launcher in distinct.items()}
        for launcher, *operands in launches:
            starts.append(self._count + 1 + len(records))
            records += self._records(passes[id(launcher)], *operands)
        self._launches = launches  # Their launchers keep their code loaded.
        self._starts = [*starts, self._count + 1 + len(records)]
        table = [*self._starts, *records]
        self.table = (ctypes.c_int64 * len(table))(*table)
        self.block = (ctypes.c_uint64 * self._longest)()  # The arguments of the running pass.

    def _records(
        self,
        passes: Sequence[Pass],
        inputs: Sequence[int],
        scalars: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
    ) -> list[int]:
        # A scalar's slot is told from an address's by its complement.
        sources, records = [*inputs, *outputs, workspace, *(~slot for slot in scalars)], []
        for each in passes:
            records += [each.routine, each.tasks, each.positions, each.grain]
            records += [each.scratch_bytes, workspace, each.scratch_offset]
            records += [len(each.words), len(each.patches), *each.words]
            for word, operand, weight in each.patches:
                records += [word, sources[operand], weight]
            self._longest = max(self._longest, len(each.words))
            self.is_parallel |= each.tasks > 1
        return records


class Table(Launches):
    """Launches that run in order, with no Python between them."""

    def __init__(self, launches: Sequence[tuple[Any, ...]], pool: ThreadPool) -> None:
        super().__init__(launches)
        self._pool = pool

    def with_launchers(self, changes: Sequence[tuple[Described, Sequence[int]]]) -> Table | None:
        """A copy in which some launches have their launchers at other lengths.

        None if one now has other passes.
        """
        other = object.__new__(Table)
        vars(other).update(vars(self), table=type(self.table).from_buffer_copy(self.table))
        other.block = type(self.block)()
        table, starts = other.table, self._starts
        for launcher, numbers in changes:
            new = other._records(launcher.passes(), *self._launches[first := numbers[0]][1:])
            old = self.table[starts[first] : starts[first + 1]]
            if len(new) != len(old) or other._longest > self._longest:
                return None
            for place in compress(range(len(new)), map(ne, new, old)):
                for number in numbers:
                    table[starts[number] + place] = new[place]
        return other

    def run(
        self,
        addresses: bytes,
        scalars: bytes,
        counter: Any = None,
        first: int = 0,
        stop: int | None = None,
    ) -> None:
        """Runs the launches before `stop` that the counter has not counted, and waits.

        Both arrays are of eight-byte words, and a narrower scalar is padded with zeros. The counter
        stands at `first` when none of this table's launches has run.
        """
        counter, stop = counter or LaunchCounter(), self._count if stop is None else stop
        if counter[0] < first or stop > self._count:
            raise IndexError(f"launches {counter[0] - first} to {stop} are not among {self._count}")
        where = self.table, self.block, counter, first, stop
        self._pool.walk(self.is_parallel, *where, addresses, scalars)
