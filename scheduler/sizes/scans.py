"""Gives the step of a scan, which was planned for any number of turns, one number of them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from lazy.fusion.ir.recurrence import Recurrence
from lazy.fusion.ir.resized import Resizable, resized
from lazy.graph.calls import ArrayType
from lazy.graph.sizes import Lengths, Varies, varies
from lazy.scheduler.plan.frames import frame_for, registers_of_outputs
from lazy.scheduler.plan.launchers import launcher_for
from lazy.scheduler.plan.records import Body, Frame, Slot, Step, changed


class ScanResizer:
    """Only the sequences and the stacks vary, so a body changes only where it reads the former."""

    def __init__(self, step: Step) -> None:
        assert step.loop and step.loop.position is not None
        self.position = step.loop.position
        self._step, self._loop, ((self._body, self._blocks),) = step, step.loop, step.loop.bodies
        # By where the carries begin, which goes round with the number of turns, and by workspaces.
        self._frames: dict[Hashable, Frame] = {}
        self.launchers: dict[int, Any] = {
            number: launcher_for("cpu", each.work)
            for number, each in enumerate(self._body.steps)
            if isinstance(each.work, Resizable) and each.work.varies
        }
        for each in self._body.steps:
            shapes = (self._body.slots[slot].shape for slot in each.inputs + each.outputs)
            if not each.is_placed and any(varies(*shape) for shape in shapes):
                raise Varies("in a body, only kernels and matmuls can be resized")

    def at(self, lengths: Lengths, turns: int, slots: list[Slot]) -> Step:
        """`slots` are those of the step's plan at these lengths."""
        body, blocks = self._body, self._blocks
        steps: list[Any] = list(body.steps)
        for number, launcher in self.launchers.items():
            work, launcher = steps[number].work, launcher.at(lengths)
            steps[number] = changed(
                steps[number],
                work=resized(work, lengths, launcher),
                workspace_bytes=launcher.workspace_bytes,
            )
        if self._loop.starts:
            blocks = range(turns)[:: blocks.step]
        else:  # One launch takes all the turns.
            steps = [changed(steps[0], work=_recurrence_at(steps[0].work, lengths))]
        own = (x._replace(shape=lengths.of(x.shape)) if varies(*x.shape) else x for x in body.slots)
        body = changed(body, slots=tuple(own), steps=tuple(steps))
        loop = replace(self._loop, bodies=(Body(body, blocks),))
        if not loop.frame:
            return changed(self._step, work=loop)
        homes = registers_of_outputs(loop, loop.frame.sources)
        key = (*homes.items(), *(each.workspace_bytes for each in steps))
        if (frame := self._frames.get(key)) is None:
            frame = self._frames[key] = frame_for(
                loop, [slots[n].nbytes for n in self._step.outputs]
            )
        return changed(self._step, work=replace(loop, frame=frame), workspace_bytes=frame.nbytes)


def _recurrence_at(work: Recurrence, lengths: Lengths) -> Recurrence:
    inputs, outputs = (
        tuple(ArrayType(lengths.of(shape), dtype) for shape, dtype in arrays)
        for arrays in (work.inputs, work.outputs)
    )
    return replace(work, inputs=inputs, outputs=outputs, turns=lengths[work.turns])
