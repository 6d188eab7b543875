"""Runs a list of launches in one native call, from a table that is built once."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from lazy.devices.contract import LaunchCounter
from lazy.devices.cpu.runtime.threads import ThreadPool

_WORD = (1 << 64) - 1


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
        self._launchers = [launch[0] for launch in launches]  # They keep their code loaded.
        self.is_parallel = False
        records: list[int] = []
        starts, longest = [], 0
        for launcher, inputs, scalars, outputs, workspace in launches:
            starts.append(self._count + 1 + len(records))
            # A scalar's slot is told from an address's by its complement.
            sources = [*inputs, *outputs, workspace, *(~slot for slot in scalars)]
            for each in launcher.passes():
                records += [each.routine, each.tasks, each.positions, each.grain]
                records += [each.scratch_bytes, workspace, each.scratch_offset]
                records += [len(each.words), len(each.patches), *each.words]
                for word, operand, weight in each.patches:
                    records += [word, sources[operand], weight]
                longest = max(longest, len(each.words))
                self.is_parallel |= each.tasks > 1
        table = [*starts, self._count + 1 + len(records), *records]
        self.table = (ctypes.c_uint64 * len(table))(*(word & _WORD for word in table))
        self.block = (ctypes.c_uint64 * longest)()  # The arguments of the pass that is running.


class Table(Launches):
    """Launches that run in order, with no Python between them."""

    def __init__(self, launches: Sequence[tuple[Any, ...]], pool: ThreadPool) -> None:
        super().__init__(launches)
        self._pool = pool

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
