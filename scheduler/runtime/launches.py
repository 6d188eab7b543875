"""Steps in main memory as one native table, which is run a fraction of a second at a time."""

from __future__ import annotations

import bisect
import struct
from collections.abc import Sequence
from typing import Any

from lazy.devices.registry import device_named
from lazy.fusion.ir.kernels import Matmul
from lazy.graph.traversal import picker
from lazy.scheduler.plan.launchers import launcher_for
from lazy.scheduler.plan.records import BlockLoop, Plan, Step
from lazy.scheduler.plan.workload import workload_of
from lazy.scheduler.runtime.progress import Progress

# Python handles Ctrl-C only between native calls. On two cores each of these takes up to 0.2 s.
_BYTES_PER_CALL, _KERNEL_OPS_PER_CALL, _MATMUL_FLOPS_PER_CALL = 5e8, 1e9, 3e10
_MOST_PIECES = 16_384  # A launch of over an hour has longer pieces.


def calls_for(plan: Plan, step: Step) -> float:
    """How many native calls' worth of work a step is."""
    moved, flops = workload_of(plan, step)
    is_matmul = isinstance(step.work, Matmul)
    return max(
        moved / _BYTES_PER_CALL,
        flops / (_MATMUL_FLOPS_PER_CALL if is_matmul else _KERNEL_OPS_PER_CALL),
    )


def compiled_launcher(step: Step) -> Any:
    assert not isinstance(step.work, BlockLoop)
    launcher = launcher_for(step.device, step.work)
    launcher.compile()  # It may have left the cache since the whole plan was compiled.
    return launcher


class Launches:
    def __init__(self, plan: Plan, steps: Sequence[Step], words: dict[int, int]) -> None:
        """`words` numbers the address of each slot, and under `~n` that of step n's workspace."""
        used = sorted({slot for step in steps for slot in step.arguments})
        self._layout, self._pick = struct.Struct("8s" * len(used)), picker(used)
        scalars = {slot: number for number, slot in enumerate(used)}
        device: Any = device_named(steps[0].device)
        entries: list[tuple[Any, ...]] = []
        self._firsts, self._pauses, work = [0], [], 0.0  # The first entry of each step.
        for number, step in enumerate(steps):
            reads, writes = ([words[n] for n in each] for each in (step.inputs, step.outputs))
            operands = reads, [scalars[n] for n in step.arguments], writes, words[~number]
            calls = calls_for(plan, step)
            pieces = device.pieces(compiled_launcher(step), min(int(calls), _MOST_PIECES))
            for piece in pieces:
                entries.append((piece, *operands))
                if (work := work + calls / len(pieces)) >= 1:
                    self._pauses.append(len(entries))
                    work = 0
            self._firsts.append(len(entries))
        self._table = device.batch(entries)

    def run(self, progress: Progress, start: int, stop: int) -> None:
        """Counts what has finished even if it is interrupted: a write in place must not repeat."""
        table, firsts, before = self._table, self._firsts, progress.done - start
        scalars = self._layout.pack(*self._pick(progress.scalars))
        entry, end = firsts[start] + progress.pieces, firsts[stop]
        table.run(progress.addresses, scalars, entry, entry)  # Sets its count.
        try:
            for pause in self._pauses[bisect.bisect(self._pauses, entry) :]:
                if pause >= end:
                    break
                table.run(progress.addresses, scalars, table.finished, pause)
            table.run(progress.addresses, scalars, table.finished, end)
        finally:
            steps = bisect.bisect(firsts, table.finished) - 1
            progress.done, progress.pieces = before + steps, table.finished - firsts[steps]

    def run_all(self, progress: Progress) -> None:
        if self._pauses:
            return self.run(progress, 0, len(self._firsts) - 1)
        self._table.run(progress.addresses, self._layout.pack(*self._pick(progress.scalars)))
