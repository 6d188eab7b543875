"""The plan: plain data that the executor runs and `explain` shows. It holds no tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lazy.fusion.ir import Copy, Work
from lazy.graph.build import Bounds
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape
from lazy.graph.ops import Op


class Slot(NamedTuple):
    """A buffer. Steps name it by its place in `Plan.slots`."""

    shape: Shape
    dtype: DType
    position: int  # The instruction that it holds, or is on the way to.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Start(NamedTuple):
    """A scalar that tells a loop's body where its block begins, at `scale` elements a unit."""

    slot: int
    scale: int
    dtype: DType


class Layout(NamedTuple):
    """Where a body's buffers and its steps' workspaces lie in one arena."""

    arena_bytes: int
    offsets: dict[int, int]
    workspaces: tuple[int, ...]
    in_place: frozenset[int]  # The results that are written over their values so far instead.


class Body(NamedTuple):
    plan: Plan
    blocks: range  # The units at which its blocks begin.
    layout: Layout | None = None


@dataclass(frozen=True)
class Loop:
    """Runs a body for each block of an axis.

    A body gets the step's inputs and then its outputs so far, and gives their next values.
    """

    bodies: tuple[Body, ...]  # A last, smaller block has its own.
    starts: tuple[Start, ...]
    fills: tuple[bytes, ...]  # What each output holds before the first block.


@dataclass(frozen=True)
class Step:
    work: Work | Copy | Loop
    device: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    workspace_bytes: int
    arguments: tuple[int, ...] = ()  # The program's scalars, by slot.
    ops: tuple[Op, ...] = ()
    positions: tuple[int, ...] = ()  # The instructions that it computes.
    # For the inputs that an earlier step made, by their order, why the two steps are apart.
    unfused: dict[int, str] = field(default_factory=dict)
    is_repeat: bool = False  # Whether it recomputes what was dropped to save memory.


class Check(NamedTuple):
    """Fails the run unless the two buffers' single values are within bounds."""

    least: int
    greatest: int
    bounds: Bounds
    position: int


@dataclass(frozen=True)
class Plan:
    slots: tuple[Slot, ...]  # The inputs come first, in order.
    lent: int  # How many inputs outlive the plan. Any others are its own to free.
    steps: tuple[Step, ...]
    checks: tuple[Check, ...]
    results: tuple[int, ...]  # No step writes one that is empty.

    @functools.cached_property
    def kept(self) -> frozenset[int]:
        """The buffers that are never freed. A copy of an input stays for the next run."""
        copies = (step for step in self.steps if isinstance(step.work, Copy))
        arrivals = (step.outputs[0] for step in copies if step.inputs[0] < self.lent)
        checked = (slot for check in self.checks for slot in (check.least, check.greatest))
        return frozenset([*range(self.lent), *self.results, *arrivals, *checked])

    @functools.cached_property
    def frees(self) -> list[list[int]]:
        """For each step, the buffers that no later one reads."""
        last = {slot: n for n, step in enumerate(self.steps) for slot in step.outputs + step.inputs}
        frees: list[list[int]] = [[] for _ in self.steps]
        for slot in last.keys() - self.kept:
            frees[last[slot]].append(slot)
        return frees

    def launches(self, times: int = 1) -> Iterator[tuple[Plan, Step, int]]:
        """Every step but the loops, with its own plan and how often it runs."""
        for step in self.steps:
            if isinstance(step.work, Loop):
                for body, blocks, _ in step.work.bodies:
                    yield from body.launches(times * len(blocks))
            else:
                yield self, step, times
