"""Asks the system for the weights that a plan will read from their files, some steps early.

They go to its file cache, which is no part of the process, so the disk works while kernels do.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from lazy.devices.host import ArrayBuffer
from lazy.scheduler.plan.records import Plan

# Over a layer's largest matrix. A larger array is a table, or a stream that the system follows.
LEAD_BYTES = 128 << 20


class ReadAhead:
    def __init__(self, plan: Plan, buffers: Sequence[Any]) -> None:
        """`buffers` are those of a run that has not begun."""
        self._steps: list[int] = []  # Of each read from a file, in order.
        self._totals = [0]  # The bytes of the reads before each.
        self._buffers: list[ArrayBuffer] = []
        self._asked = 0  # How many of them. A signal's handler may move it on at any moment.
        for number, step in enumerate(plan.steps):
            for buffer in (buffers[slot] for slot in step.inputs if slot < plan.lent):
                is_mapped = isinstance(buffer, ArrayBuffer) and buffer.file
                if is_mapped and (nbytes := buffer.elements().nbytes) <= LEAD_BYTES:
                    self._steps.append(number)
                    self._totals.append(self._totals[-1] + nbytes)
                    self._buffers.append(buffer)

    def before(self, number: int, stop: int) -> int:
        """Asks for what is due at a step. Gives the step, up to `stop`, at which to ask again."""
        steps, totals, asked = self._steps, self._totals, self._asked
        if asked == len(steps):
            return stop
        current = bisect.bisect_left(steps, number)
        due = totals[min(current + 1, len(steps))] + LEAD_BYTES
        self._asked = end = max(asked, bisect.bisect_right(totals, due) - 1)
        for buffer in self._buffers[asked:end]:
            if buffer.file:
                buffer.file.read_ahead(buffer.elements())
        return min([stop, *steps[bisect.bisect_right(steps, number) :][:1]])
