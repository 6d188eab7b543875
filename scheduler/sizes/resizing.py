"""Gives a plan whose sizes vary its numbers at some lengths. It visits only what varies."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, cast

from lazy.devices.contract import NativeDevice
from lazy.devices.registry import HOST, device_named
from lazy.fusion.ir.kernels import Call
from lazy.fusion.ir.resized import Resizable, resized
from lazy.graph.node import Buffer
from lazy.graph.sizes import Lengths, Varies, varies
from lazy.scheduler.capture.program import Program
from lazy.scheduler.memory.plans import fits_an_arena, packed_if_it_fits
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.launchers import launcher_for
from lazy.scheduler.plan.records import Flow, Plan, Slot, Step, changed
from lazy.scheduler.runtime.executable import Executable
from lazy.scheduler.runtime.native import PackedPlan
from lazy.scheduler.runtime.progress import Progress, Segment
from lazy.scheduler.runtime.runner import Runner
from lazy.scheduler.sizes.layouts import Stacking
from lazy.scheduler.sizes.scans import ScanResizer

_MOST_MODELS = 8
_UNCHECKED_GROWTH = 1.5  # It may make Ctrl-C wait a few times as long.


class Resizer:
    """A plan for all lengths, with an index of what in it varies."""

    def __init__(self, plan: Plan) -> None:
        # Even if it raises the peak: buffers of their own would be fresh pages at each new length.
        plan = packed_if_it_fits(plan)
        # It works out the lifetimes, which are the same at all lengths.
        self.general = Executable(plan, (HOST,) * plan.lent)
        slots, works = defaultdict(list), defaultdict[Any, list[int]](list)
        for number, slot in enumerate(plan.slots):
            if varies(*slot.shape):
                slots[slot.shape, slot.dtype].append(number)
        kept = set(map(plan.origin_of, plan.kept))
        varying = frozenset(n for numbers in slots.values() for n in numbers).difference(kept)
        self._plan = changed(plan, varying=varying)
        self._scans: dict[int, ScanResizer] = {}
        for number, step in enumerate(plan.steps):
            if not step.loop:
                works[step.work].append(number)
            elif step.loop.position is None:
                raise Varies("tiled work cannot be resized")
            elif step.loop.flow is Flow.COUNTED:
                self._scans[number] = ScanResizer(step)
        self._slots, self._works = slots, {work: n for work, n in works.items() if _varies(work)}
        self._sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in slots]
        self._launchers: list[Any] = [
            None if isinstance(work, Call) else launcher_for("cpu", work) for work in self._works
        ]
        self.groups = list(self._works.values())  # The numbers of steps that share varying work.
        inner = [each for scan in self._scans.values() for each in scan.launchers.values()]
        self.variants = [
            other for each in self._launchers + inner if each for other in each.variants()
        ]
        # Tables that were built whole, by layout, with the lengths at which they pause enough.
        self.models: dict[Hashable, tuple[PackedPlan, Sequence[float]]] = {}
        self.may_copy_table = not any(
            plan.copies_base(step) and varies(plan.slots[step.inputs[0]].nbytes)
            for step in plan.steps
        )
        if plan.layout:
            workspaces = ([~number for number in group] for group in self.groups)
            self._stacking = Stacking(plan, [*slots.values(), *workspaces])
            self._apart_bytes = usage.packed_bytes(plan) - plan.layout.arena_bytes

    def plan_at(self, program: Program, lengths: Lengths) -> tuple[Plan, int]:
        """The plan, and the bytes that it takes beyond its inputs."""
        general = self._plan
        slots, steps, layout = list(general.slots), list(general.steps), general.layout
        for (shape, dtype), numbers in self._slots.items():
            shape = lengths.of(shape)
            for number in numbers:
                slots[number] = Slot(shape, dtype, slots[number].position)
        sizes = list(lengths.of(self._sizes))
        for (work, numbers), launcher in zip(self._works.items(), self._launchers, strict=True):
            launcher = launcher and launcher.at(lengths)
            work = _resized(work, lengths, launcher)
            sizes.append(nbytes := (launcher or launcher_for("cpu", work)).workspace_bytes)
            for number in numbers:
                steps[number] = changed(steps[number], work=work, workspace_bytes=nbytes)
        if layout:
            layout = self._stacking.layout(sizes)
            if not fits_an_arena(needed := layout.arena_bytes + lengths[self._apart_bytes]):
                layout = None
        instructions = program.instructions
        for number, scan in self._scans.items():
            turns = instructions[scan.position].params.routine.length
            steps[number] = scan.at(lengths, turns, slots)
        checks = [
            each._replace(bounds=instructions[each.position].params) for each in general.checks
        ]
        plan = changed(
            general, slots=tuple(slots), steps=tuple(steps), checks=tuple(checks), layout=layout
        )
        return plan, needed if layout else usage.peak_in(plan, HOST).nbytes


class ResizedExecutable(Executable):
    def __init__(
        self,
        resizer: Resizer,
        plan: Plan,
        needed: int,
        lengths: Lengths,
        own_scalars: int,
        literals: Sequence[bytes],
    ) -> None:
        """The plan takes so many of its program's scalars, and then these of its literals."""
        vars(self).update(vars(resizer.general))
        self.plan, self.extra_bytes, self.needs = plan, needed, {HOST: needed}
        self._resizer, self._own_scalars, self._literals = resizer, own_scalars, literals
        self._runner = _ResizedRunner(plan, resizer, lengths)

    def compile(self, timed: Callable[[Step, float], None] | None = None) -> int:
        new = super().compile(timed)
        new += cast(NativeDevice, device_named("cpu")).compile_all(self._resizer.variants)
        self._resizer.general.is_compiled = True
        return new

    def run(self, progress: Progress, donate: Callable[[], None] | None = None) -> list[Buffer]:
        if self._literals:
            progress.scalars = (*progress.scalars[: self._own_scalars], *self._literals)
        return super().run(progress, donate)


class _ResizedRunner(Runner):
    def __init__(self, plan: Plan, resizer: Resizer, lengths: Lengths) -> None:
        super().__init__(plan)
        self._resizer, self._lengths = resizer, lengths

    def _packed(self) -> Segment:
        resizer, plan, lengths = self._resizer, self._plan, self._lengths
        works: list[Any] = [plan.steps[first].work for first, *_ in resizer.groups]
        key = tuple([work.launcher.layout for work in works])
        model, checked = resizer.models.get(key, (None, ()))
        is_longer = any(map(operator.gt, lengths.given, checked))
        is_usable = model and (not is_longer or model.pauses_enough(plan, resizer.groups))
        if not (model and is_usable and (table := model.resized(plan, resizer.groups))):
            model = table = PackedPlan(plan, varies=True)
        if resizer.may_copy_table and (is_longer or model is table):
            if key not in resizer.models and len(resizer.models) >= _MOST_MODELS:
                resizer.models.clear()
            resizer.models[key] = model, [_UNCHECKED_GROWTH * each for each in lengths.given]
        if len(lengths) > len(lengths.symbols.usual[0]):
            lengths.symbols.expect(lengths)
        return table


def _varies(work: object) -> bool:
    if isinstance(work, Resizable):
        return work.varies
    if isinstance(work, Call):
        return any(varies(*each.shape) for each in work.inputs + work.outputs)
    raise Varies("only kernels, matmuls and library calls can be resized")


def _resized(work: Any, lengths: Lengths, launcher: Any) -> Any:
    if not isinstance(work, Call):
        return resized(work, lengths, launcher)
    inputs, outputs = (
        tuple(each._replace(shape=lengths.of(each.shape)) for each in arrays)
        for arrays in (work.inputs, work.outputs)
    )
    return replace(work, inputs=inputs, outputs=outputs)
