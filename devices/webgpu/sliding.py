"""Narrows where a slice may start, when its array has more parts than can be bound at once.

A start is a launch argument, so a kernel must bind wherever it could point. A kernel for a stretch
of starts binds only the parts under that stretch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lazy.devices.gpu.rewrites import changed
from lazy.devices.webgpu.capabilities import Capabilities
from lazy.fusion.ir.kernels import Argument, Clamped, Kernel
from lazy.fusion.ir.terms import Term, walk
from lazy.graph.node import decode


class Starts:
    def __init__(self, kernel: Kernel, capabilities: Capabilities) -> None:
        self._kernel = kernel
        self._starts = {
            term: term.value
            for term in walk(kernel.stores)
            if isinstance(term, Clamped) and isinstance(term.value, Argument)
        }
        # Over one stretch, a slice moves by at most half a part.
        parts = (-(-each.size // capabilities.part_size(each.dtype)) for each in kernel.inputs)
        self._stretches = 2 * max(parts, default=1)

    def stretches(self, arguments: Sequence[bytes] | None) -> tuple[range, ...]:
        """The stretch in which each start lies; with no arguments, the first."""
        found = []
        for start, argument in self._starts.items():
            value = (
                int(decode(arguments[argument.slot], argument.dtype)) if arguments else start.low
            )
            length = max(1, (start.high - start.low) // self._stretches)
            first = value - (value - start.low) % length
            found.append(range(first, min(first + length, start.high + 1)))
        return tuple(found)

    def narrowed_to(self, stretches: Sequence[range]) -> Kernel:
        narrower: dict[Term, Term] = {
            start: Clamped(start.value, stretch[0], stretch[-1])
            for start, stretch in zip(self._starts, stretches, strict=True)
        }
        stages = (
            replace(stage, stores=changed(stage.stores, lambda term: narrower.get(term, term)))
            for stage in self._kernel.stages
        )
        return replace(self._kernel, stages=tuple(stages))
