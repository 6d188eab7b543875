"""The record of a program that runs on its family's template, in place of plans of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from lazy.devices.pool import MOST_POOLED_BYTES
from lazy.devices.registry import HOST, HOST_DEVICES, is_any_gpu_open
from lazy.graph.node import Node
from lazy.scheduler.capture.program import Captured, Program
from lazy.scheduler.memory.plans import Plans
from lazy.scheduler.placement.choice import Choice
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.records import DONATIONS_PER_PLACEMENT, Placed, Placement, Record, Request, keep
from lazy.scheduler.runtime.executable import Executable
from lazy.scheduler.sizes.families import ProgramFamily
from lazy.scheduler.sizes.templates import Member


def made_plan(program: Program) -> Plan:
    from lazy.scheduler.plan.planner import make_plan  # A plan on disk spares the import.

    return make_plan(program)


class _ResizedPlans:
    """A template's plan at one program's lengths. If it is too large, the program gets its own."""

    home = HOST

    def __init__(self, fastest: Executable, own: Callable[[], Plans]) -> None:
        self.fastest, self._own = fastest, own

    def within(self, allowance: int | None, may_use_disk: bool = False) -> Executable:
        if allowance is None or self.fastest.extra_bytes <= allowance:
            return self.fastest
        return self._own().within(allowance, may_use_disk)


class _MemberPlacement(Placement):
    """A program on `cpu` that its family's template serves."""

    def __init__(self, member: Member, program: Program) -> None:
        self._member, self._unplaced, self.plan = member, program, member.template.plan
        self._plans = {}

    @functools.cached_property
    def program(self) -> Program:  # type: ignore[override]
        return self._member.template.placed(self._member.measures)

    @functools.cached_property
    def _own(self) -> Placement:
        own = Placement(self.program, (HOST,) * self._member.template.plan.lent)
        own.plan = made_plan(self.program)
        return own

    def plans(self, donated: frozenset[int]) -> Plans:
        if (known := self._plans.get(donated)) is None:
            fastest = self._member.template.executable(self._member, self._unplaced, donated)
            # Past what the pool keeps, a plan of its own may be tiled to spare page faults.
            if not fastest or fastest.extra_bytes > MOST_POOLED_BYTES:
                return self._own.plans(donated)
            known = cast(Plans, _ResizedPlans(fastest, lambda: self._own.plans(donated)))
            keep(self._plans, donated, known, DONATIONS_PER_PLACEMENT)
        return known


class MemberRecord(Record):
    """Runs on its family's template until it has run for long, with no other lengths between."""

    def __init__(self, program: Program, family: ProgramFamily, member: Member) -> None:
        super().__init__(program)
        self._family, self._streak, self.has_loops = family, 0, member.template.has_loops
        choice = Choice("cpu", "its lengths vary, and one plan there serves them all", {})
        self._shared: tuple[Placement, Choice] | None = _MemberPlacement(member, program), choice
        self._patience = member.template.runs_before_own_plan

    def count_run(self, captured: Captured) -> None:
        super().count_run(captured)
        self._streak = 1 + self._streak * (self._family.latest is self)
        self._family.latest = self
        if self._streak == self._patience:
            self._shared = None

    def _usual_for(self, data: Sequence[Node]) -> tuple[Placement, Choice] | None:
        if not self._shared:
            return super()._usual_for(data)
        is_here = not is_any_gpu_open() or all(
            node.buffer and node.buffer.location in HOST_DEVICES for node in data
        )
        return self._shared if is_here else None

    def place(self, request: Request, expected: Mapping[Node, str], *, is_budgeted: bool) -> Placed:
        if self._shared and (shared := self._usual_for(request.captured.data)):
            return Placed(request, *shared)
        return super().place(request, expected, is_budgeted=is_budgeted)
