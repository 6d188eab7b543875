"""One plan for all the lengths of a program, and the test of whether it serves another program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lazy.devices.registry import HOST
from lazy.graph.ops import Op
from lazy.graph.sizes import Lengths, Varies, typical
from lazy.graph.traversal import picker
from lazy.scheduler.capture.instructions import Measures, measured
from lazy.scheduler.capture.program import Program
from lazy.scheduler.control.pruning import pruned
from lazy.scheduler.control.routines import control_of
from lazy.scheduler.memory.checkpoints import checkpointed
from lazy.scheduler.placement.assign import assign
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.order import with_donated
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.runtime.executable import Executable
from lazy.scheduler.sizes.patterns import Pattern
from lazy.scheduler.sizes.resizing import ResizedExecutable, Resizer

_DONATIONS_PER_TEMPLATE = 4
# On Zen 3 a new plan takes 0.1 s, and 1 ms an instruction: as long as moving so many bytes.
_PLAN_BYTES, _INSTRUCTION_BYTES = 2_000_000_000, 20_000_000
# Lengths have stopped varying once their runs in a row have taken this many times as long.
_PATIENCE, _LEAST_RUNS = 10, 16


class Template:
    def __init__(
        self, program: Program, seen: Sequence[Measures], plan: Callable[[Program], Plan]
    ) -> None:
        """`seen` ends with the measures of the program. Raises `Varies` if it cannot be done."""
        self._source, self._skeleton = program, measured(program.instructions).skeleton
        self._pattern = Pattern(self._skeleton, seen)
        general, self._passed = self._pattern.instructions, picker(self._pattern.passed)
        self._program = _on_cpu(program._replace(instructions=tuple(general)))
        self.plan = plan(self._program)
        self.has_loops = any(map(control_of, general))
        planning = _PLAN_BYTES + _INSTRUCTION_BYTES * len(general)
        self.runs_before_own_plan = max(
            _LEAST_RUNS, _PATIENCE * planning // (1 + typical(usage.cost(self.plan)))
        )
        self._resizers: dict[frozenset[int], Resizer | None] = {}

    def member(self, measures: Measures) -> Member | None:
        """None unless every shape is as guessed, and all that planning assumed holds."""
        lengths = self._pattern.lengths_of(measures)
        return None if lengths is None else Member(self, measures, lengths)

    def placed(self, measures: Measures) -> Program:
        return _on_cpu(self._source._replace(instructions=self._skeleton.filled(measures)))

    def executable(
        self, member: Member, program: Program, donated: frozenset[int]
    ) -> Executable | None:
        if donated not in self._resizers:
            if len(self._resizers) >= _DONATIONS_PER_TEMPLATE:
                self._resizers.pop(next(iter(self._resizers)), None)
            try:
                plan = checkpointed(self._program, with_donated(self.plan, donated))
                self._resizers[donated] = Resizer(plan)
            except Varies:
                self._resizers[donated] = None
        # Making the resizer may have added guards.
        if not (resizer := self._resizers.get(donated)) or not member.lengths.are_allowed():
            return None
        plan, needed = resizer.plan_at(program, member.lengths)
        literals = self._passed(member.measures.constants)
        return ResizedExecutable(
            resizer, plan, needed, member.lengths, self._pattern.own_scalars, literals
        )


def _on_cpu(program: Program) -> Program:
    inputs = sum(each.op is Op.DATA for each in program.instructions)
    return assign(pruned(program), "cpu", (HOST,) * inputs)


class Member(NamedTuple):
    """A program that a template serves."""

    template: Template
    measures: Measures
    lengths: Lengths
