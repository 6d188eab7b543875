"""One plan for all the lengths of a program, and the test of whether it serves another program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lazy.graph.ops import Op
from lazy.graph.sizes import Lengths, Varies, typical
from lazy.graph.traversal import picker
from lazy.scheduler.capture.instructions import Instructions, Measures
from lazy.scheduler.capture.program import Program
from lazy.scheduler.memory.checkpoints import checkpointed
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.order import with_donated
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.runtime.executable import Executable
from lazy.scheduler.sizes.inference import guess
from lazy.scheduler.sizes.resizing import ResizedExecutable, Resizer

_DONATIONS_PER_TEMPLATE = 4
# On Zen 3 a new plan takes 0.1 s, and 1 ms an instruction: as long as moving so many bytes.
_PLAN_BYTES, _INSTRUCTION_BYTES = 2_000_000_000, 20_000_000
# Lengths have stopped varying once their runs in a row have taken this many times as long.
_PATIENCE, _LEAST_RUNS = 10, 16


class Template:
    def __init__(
        self, placed: Program, seen: Sequence[Measures], plan: Callable[[Program], Plan]
    ) -> None:
        """`seen` ends with the measures of the program. Raises `Varies` if it cannot be done."""
        instructions = Instructions(placed.instructions)
        self._placed, self._skeleton = placed, instructions.skeleton
        self._symbols, shapes, self._places = guess(instructions, [each.shapes for each in seen])
        distinct = {shape: number for number, shape in enumerate(dict.fromkeys(shapes))}
        self._shapes, self._spread = list(distinct), picker([distinct[each] for each in shapes])

        # A literal that varies becomes a scalar, in a slot after the program's own.
        general = list(self._skeleton.filled(Measures(tuple(shapes), seen[-1].constants)))
        slots, fixed, passed = sum(each.op is Op.SCALAR for each in general), [], list[int]()
        histories = zip(*(each.constants for each in seen), strict=True)
        for number, (at, history) in enumerate(
            zip(self._skeleton.measured, histories, strict=True)
        ):
            if general[at].op is Op.LITERAL and len({*history}) > 1:
                general[at] = general[at]._replace(op=Op.SCALAR, params=slots + len(passed))
                passed.append(number)
            elif general[at].op is Op.LITERAL:
                fixed.append(number)
        self._passed, self._fixed = picker(passed), picker(fixed)
        self._literals = self._fixed(seen[-1].constants)
        self._program = placed._replace(instructions=tuple(general))
        self.plan = plan(self._program)
        planning = _PLAN_BYTES + _INSTRUCTION_BYTES * len(general)
        self.runs_before_own_plan = max(
            _LEAST_RUNS, _PATIENCE * planning // (1 + typical(usage.cost(self.plan)))
        )
        self._resizers: dict[frozenset[int], Resizer | None] = {}

    def member(self, measures: Measures) -> Member | None:
        """None unless every shape is as guessed, and all that planning assumed holds."""
        shapes, constants = measures
        lengths = Lengths(
            self._symbols, [shapes[position][axis] for position, axis in self._places]
        )
        if not lengths.are_allowed() or self._fixed(constants) != self._literals:
            return None
        expected = self._spread(tuple(map(lengths.of, self._shapes)))
        return Member(self, measures, lengths) if expected == shapes else None

    def placed(self, measures: Measures) -> Program:
        return self._placed._replace(instructions=self._skeleton.filled(measures))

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
        return ResizedExecutable(
            resizer, plan, needed, member.lengths, self._passed(member.measures.constants)
        )


class Member(NamedTuple):
    """A program that a template serves."""

    template: Template
    measures: Measures
    lengths: Lengths
