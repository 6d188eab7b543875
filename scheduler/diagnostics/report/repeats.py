"""Finds the ops that a kernel computes again to spare keeping them, and what that costs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lazy.graph.ops import Op
from lazy.scheduler.diagnostics.report.records import Kind, Phase, Report


class RepeatedWork:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.computed: dict[int, tuple[int, ...]] = {}  # The loops around each op's first kernel.

    def among(
        self, ops: Sequence[int], loops: tuple[int, ...], phase: Phase, *, is_repeat: bool
    ) -> tuple[int, ...]:
        """Notes a kernel's ops. Neighbours that each inline a cheap op do not count."""
        found = []
        for number in ops:
            op, first = self._report.ops[number], self.computed.get(number)
            is_late = op.phase is Phase.FORWARD and phase is not Phase.FORWARD
            is_again = first is not None and (is_late or first != loops)
            if op.kind is Kind.WORK and (is_repeat or is_again):
                found.append(number)
            self.computed.setdefault(number, loops)
        return tuple(found)

    def flops(self, number: int, loops: Sequence[int]) -> int:
        """Of one op, in one launch."""
        op, shape_in = self._report.ops[number], self._report.shape_in
        size = math.prod(shape_in(loops, op.inputs[0] if op.axes else number))
        return 2 * size * shape_in(loops, op.inputs[0])[-1] if op.name == Op.MATMUL else size
