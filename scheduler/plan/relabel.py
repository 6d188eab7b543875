"""Gives a plan the positions of the program that its own was made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lazy.scheduler.plan.records import LoopPlan, Plan, Tiled, TiledAxis


def relabelled(plan: Plan, positions: Sequence[int]) -> Plan:
    """A part's plan, with the positions of the program that the part was cut from."""
    steps = []
    for step in plan.steps:
        work = step.work
        if isinstance(work, LoopPlan) and work.position is not None:
            work = replace(work, position=positions[work.position])
        elif isinstance(work, LoopPlan):
            bodies = tuple(
                body._replace(plan=relabelled(body.plan, positions)) for body in work.bodies
            )
            tiled = work.tiled and _tiled(work.tiled, positions)
            work = replace(work, bodies=bodies, tiled=tiled)
        steps.append(
            replace(step, work=work, positions=tuple(positions[n] for n in step.positions))
        )
    return replace(
        plan,
        slots=tuple(slot._replace(position=positions[slot.position]) for slot in plan.slots),
        steps=tuple(steps),
        checks=tuple(check._replace(position=positions[check.position]) for check in plan.checks),
    )


def _tiled(tiled: Tiled, positions: Sequence[int]) -> Tiled:
    axes = (
        TiledAxis(positions[position], shape, axis, tuple(positions[n] for n in readers))
        for position, shape, axis, readers in tiled.axes
    )
    return Tiled(tiled.units, tuple(axes))
