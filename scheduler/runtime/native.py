"""Segments of compiled steps in main memory, which run from a table with no Python between them."""

from __future__ import annotations

import bisect
import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from lazy.devices.contract import NativeDevice
from lazy.devices.host import PooledBuffer, flat
from lazy.devices.registry import device_named
from lazy.devices.streaming import LEAST_STREAMED_BYTES, RESIDENT_BYTES, keep_up
from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Matmul
from lazy.fusion.ir.recurrence import Recurrence
from lazy.graph import dtypes
from lazy.graph.traversal import picker
from lazy.scheduler.plan.launchers import compiled_launcher, copy_for
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.plan.workload import workload_of
from lazy.scheduler.runtime.progress import Progress

# Python handles Ctrl-C only between native calls. On two cores each of these takes up to 0.2 s.
_BYTES_PER_CALL, _KERNEL_OPS_PER_CALL, _MATMUL_FLOPS_PER_CALL = 5e8, 1e9, 3e10
_STATEMENTS_PER_CALL = 1e7  # Of a recurrence, in which a math function may take 20 ns.
MOST_PIECES = 16_384  # A launch of over an hour has longer pieces.

Pace: TypeAlias = Callable[[Plan, Step], float]  # `calls_for`, or one that pauses more often.


def calls_for(plan: Plan, step: Step) -> float:
    """How many native calls' worth of work a step is."""
    if isinstance(step.work, Recurrence):
        return step.work.turns * (1 + len(step.work.varying)) / _STATEMENTS_PER_CALL
    moved, flops = workload_of(plan, step)
    is_matmul = isinstance(step.work, Matmul | Chain)
    return max(
        moved / _BYTES_PER_CALL,
        flops / (_MATMUL_FLOPS_PER_CALL if is_matmul else _KERNEL_OPS_PER_CALL),
    )


def calls_to_stream(plan: Plan, step: Step, *, is_body: bool = False) -> float:
    """The same if large inputs may lie in files, whose pages are released between the calls.

    A kernel that reads little of an array may still map all of it, unless it reads a loop's block.
    """
    slots = (n for n in step.inputs + step.outputs if n < plan.lent or n in plan.on_disk)
    spanned = max((plan.slots[n].nbytes for n in slots), default=0)
    if spanned < LEAST_STREAMED_BYTES or isinstance(step.work, Matmul | Chain | Recurrence):
        return calls_for(plan, step)
    mapped = max(workload_of(plan, step).bytes_moved, 0 if is_body else spanned)
    return max(calls_for(plan, step), mapped / RESIDENT_BYTES)


def calls_to_move(nbytes: int) -> float:
    return 2 * nbytes / _BYTES_PER_CALL


class NativeSegment(ABC):
    def __init__(
        self, plan: Plan, numbers: range, words: dict[int, int], earlier: int, pace: Pace
    ) -> None:
        """`words` numbers the address of each slot, and under `~n` that of step n's workspace.

        `earlier` is how many native launches the run has made before these steps.
        """
        self._plan, self._start, self._earlier = plan, numbers.start, earlier
        steps = plan.steps[numbers.start : numbers.stop]
        used = sorted({slot for step in steps for slot in step.arguments})
        self._scalar_layout, self._pick = struct.Struct("8s" * len(used)), picker(used)
        scalars = {slot: number for number, slot in enumerate(used)}
        device = cast(NativeDevice, device_named(steps[0].device))
        entries: list[tuple[Any, ...]] = []
        self._firsts, self._pauses, work = [0], [], 0.0  # The first entry of each step.
        for number, whole in zip(numbers, steps, strict=True):
            for step in [copy_for(whole), whole] if plan.copies_base(whole) else [whole]:
                reads, writes = ([words[n] for n in each] for each in (step.inputs, step.outputs))
                operands = reads, [scalars[n] for n in step.arguments], writes, words[~number]
                calls = pace(plan, step)
                pieces = device.pieces(compiled_launcher(step), min(int(calls), MOST_PIECES))
                for piece in pieces:
                    entries.append((piece, *operands))
                    if (work := work + calls / len(pieces)) >= 1:
                        self._pauses.append(len(entries))
                        work = 0
            self._firsts.append(len(entries))
        self._table, self.launches = device.table(entries), len(entries)

    def run(self, progress: Progress, stop: int) -> None:
        if not (placed := progress.placed) or placed[0] is not self:
            progress.placed = placed = (self, *self._allocate(progress))
        scalars = self._scalar_layout.pack(*self._pick(progress.scalars))
        counter, earlier, end = progress.launches, self._earlier, self._firsts[stop - self._start]
        if pauses := self._pauses:
            left = slice(bisect.bisect(pauses, counter[0] - earlier), bisect.bisect(pauses, end))
            for pause in pauses[left]:
                self._table.run(placed[1], scalars, counter, earlier, pause)
                keep_up()
        self._table.run(placed[1], scalars, counter, earlier, end)

    @abstractmethod
    def _allocate(self, progress: Progress) -> tuple[bytes, list[object]]:
        """Makes the outputs. Gives the table's addresses, and what must outlive their use."""


class PlacedStep(NativeSegment):
    """One step that writes in place or to the disk, or that is long enough to need pauses."""

    def __init__(self, plan: Plan, number: int, earlier: int, pace: Pace) -> None:
        self._step = step = plan.steps[number]
        words = {slot: n for n, slot in enumerate([*step.inputs, *step.outputs, ~number])}
        super().__init__(plan, range(number, number + 1), words, earlier, pace)

    def _allocate(self, progress: Progress) -> tuple[bytes, list[object]]:
        buffers, plan, step = progress.buffers, self._plan, self._step
        for n in step.outputs:
            buffers[n] = buffers[plan.reuses[n]] if n in plan.reuses else progress.allocate(plan, n)
        used = [buffers[slot] for slot in step.inputs + step.outputs]
        workspace = PooledBuffer(step.workspace_bytes, dtypes.uint8)
        addresses, held = zip(*map(flat, [*used, workspace]), strict=True)
        return struct.pack(f"{len(addresses)}Q", *addresses), list(held)


class PackedPlan(NativeSegment):
    """All the steps of a plan that has a layout. It takes all its memory at the start."""

    def __init__(self, plan: Plan, pace: Pace = calls_for, *, varies: bool = False) -> None:
        """If it `varies`, other lengths will want an arena of another size."""
        assert plan.layout
        self._varies = varies
        self._arena_bytes = plan.layout.arena_bytes
        inside = plan.layout.offsets | {~n: at for n, at in enumerate(plan.layout.workspaces)}
        made = [slot for step in plan.steps for slot in step.outputs if slot not in inside]
        self._fresh = [
            (n, math.prod(plan.slots[n].shape), plan.slots[n].dtype)
            for n in made
            if n not in plan.reuses
        ]
        self._reused = [(n, plan.origin_of(n)) for n in made if n in plan.reuses]
        order = [*range(plan.lent), *(n for n, *_ in self._fresh), *inside]
        words = {slot: number for number, slot in enumerate(order)}
        words |= {n: words[at] for n, at in self._reused}
        super().__init__(plan, range(len(plan.steps)), words, 0, pace)
        self._apart = struct.Struct(f"{plan.lent + len(self._fresh)}Q")
        self._offsets = np.array(list(inside.values()), np.uint64)
        self._no_arena = bytes(self._offsets.nbytes)

    def pauses_enough(self, plan: Plan, groups: Sequence[Sequence[int]]) -> bool:
        """Whether it would at other lengths, at which only these groups of equal steps differ."""
        added = 0.0
        for first, *others in groups:
            calls, before = (calls_for(each, each.steps[first]) for each in (plan, self._plan))
            added += max(0, calls - before) * (1 + len(others))
        return added <= 1

    def resized(self, plan: Plan, groups: Sequence[Sequence[int]]) -> PackedPlan | None:
        """The same at such other lengths. None if any launch that differs is cut into pieces."""
        assert plan.layout
        firsts, launchers = self._firsts, []
        for numbers in groups:
            step = plan.steps[first := numbers[0]]
            if firsts[first + 1] - firsts[first] > 1 + plan.copies_base(step):
                return None
            launchers.append((compiled_launcher(step), [firsts[n + 1] - 1 for n in numbers]))
        if not (table := self._table.with_launchers(launchers)):
            return None
        other = object.__new__(PackedPlan)
        vars(other).update(
            vars(self), _plan=plan, _table=table, _arena_bytes=plan.layout.arena_bytes
        )
        other._fresh = [(n, math.prod(plan.slots[n].shape), dtype) for n, _, dtype in self._fresh]
        if plan.layout is not self._plan.layout:
            offsets = [*plan.layout.offsets.values(), *plan.layout.workspaces]
            other._offsets = np.array(offsets, np.uint64)
        return other

    def _allocate(self, progress: Progress) -> tuple[bytes, list[object]]:
        buffers, addresses, held, inside = progress.buffers, [], [], self._no_arena
        for buffer in buffers[: self._plan.lent]:
            if type(buffer) is PooledBuffer:
                addresses.append(buffer.address)
            else:
                address, holder = flat(buffer)
                addresses.append(address)
                held.append(holder)
        for number, size, dtype in self._fresh:
            buffers[number] = buffer = PooledBuffer(size, dtype)
            addresses.append(buffer.address)
        for number, origin in self._reused:
            buffers[number] = buffers[origin]
        if self._arena_bytes:
            held.append(arena := PooledBuffer(self._arena_bytes, dtypes.uint8, "cpu", self._varies))
            inside = (self._offsets + np.uint64(arena.address)).tobytes()
        return self._apart.pack(*addresses) + inside, held
