"""Decides whether a plan will repay its making. Until it will, the work is interpreted.

Each run that is interpreted loses the time that a plan would have saved. A program is planned once
its losses reach the plan's price, so neither way costs much more than the best one in hindsight.
The first few plans for the same lines of source come sooner, since most programs go on as they
began. The rule reads no clock and no disk, so a program makes the same choices on every run.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, WRITES, Op
from lazy.scheduler.requests.results import FREE

# Seconds, measured on two Zen 3 cores.
_SAVED_SHARE = 1 / 2  # Of NumPy's time, by fusing and by threads.
_RUN_SECONDS, _RUN_SECONDS_PER_NODE = 50e-6, 1e-6  # What a cached plan costs beyond interpreting.
_LOOK_SECONDS, _LOOK_SECONDS_PER_NODE = 200e-6, 10e-6  # To find out that no cached plan serves.
_PLAN_SECONDS_PER_NODE = 0.3e-3
_COMPILE_SECONDS, _COMPILE_SECONDS_PER_OP = 20e-3, 1e-3

_EARLY_PLANS = 3
# An early plan of up to so many seconds is made once it costs no more than so many times the loss.
_ADVANCES = ((0.5, 40), (10, 12))
_TRAINING_STEPS = 100  # That are taken to follow one.
_LOOKS_SHARE = 1 / 20  # Of the losses, what may go on looking for a plan in vain.
_KNOWN_FAMILIES, _KNOWN_PROGRAMS = 1024, 1024

_ENDS_A_KERNEL = WRITES | {Op.MATMUL, Op.REDUCE, Op.CUMSUM}
_structure_of = operator.attrgetter("op", "shape")
_origin_of = operator.attrgetter("origin")


@dataclass
class Family:
    """The account of the programs that the same lines build, whatever their shapes."""

    lost: float = 0  # Seconds, less what has been spent on plans.
    lost_since_look: float = 0
    plans: int = 0
    is_served: bool = False  # Whether a plan ran its latest program.
    programs: dict[int, float] = field(default_factory=dict)  # What each has lost, by structure.
    planned: set[int] = field(default_factory=set)


@functools.lru_cache(maxsize=_KNOWN_FAMILIES)
def family_of(lines: frozenset[object]) -> Family:
    return Family()


def saving_of(numpy_seconds: float, nodes: int) -> float:
    """The seconds by which a cached plan would beat the interpreter."""
    return _SAVED_SHARE * numpy_seconds - _RUN_SECONDS - nodes * _RUN_SECONDS_PER_NODE


def price_of(work: Sequence[Node]) -> float:
    """The seconds that planning and compiling take. A line's like kernels are compiled once."""
    ops = [node for node in work if node.op not in FREE and node.op not in CONSTANTS]
    kernels = {(node.origin, node.op, node.shape) for node in ops if node.op in _ENDS_A_KERNEL}
    compiling = (1 + len(kernels)) * _COMPILE_SECONDS + len(ops) * _COMPILE_SECONDS_PER_OP
    return compiling + len(work) * _PLAN_SECONDS_PER_NODE


class Case:
    """One run of a program that a cached plan would speed up. It keeps no node alive."""

    def __init__(self, work: Sequence[Node], saving: float, runs: int, is_training: bool) -> None:
        """`runs` are those that are sure to come, this one included."""
        self._family = family = family_of(frozenset(map(_origin_of, work)))
        self._saving, self._nodes = saving, len(work)
        self._runs = max(runs, _TRAINING_STEPS) if is_training and self._is_early else runs
        self._structure, self.price = 0, 0.0
        if not family.is_served:
            self.appraise(work)

    def appraise(self, work: Sequence[Node]) -> None:
        """Works out what only a new plan depends on."""
        if not self.price:
            self._structure, self.price = hash(tuple(map(_structure_of, work))), price_of(work)

    @property
    def _is_early(self) -> bool:
        return self._family.plans < _EARLY_PLANS

    @property
    def may_find_plan(self) -> bool:
        """Whether to look in the caches, where a plan for other lengths may serve too."""
        family = self._family
        if family.is_served or self._structure in family.planned:
            return True
        look = _LOOK_SECONDS + self._nodes * _LOOK_SECONDS_PER_NODE
        return bool(family.plans) and look <= _LOOKS_SHARE * family.lost_since_look

    @property
    def repays(self) -> bool:
        """Whether to make a new plan."""
        family, price, ahead = self._family, self.price, self._runs * self._saving
        if price <= family.programs.get(self._structure, 0) + ahead:
            return True
        if not self._is_early:  # Its shapes keep changing, and no plan has served them all so far.
            return price * 2.0 ** min(family.plans, 64) <= family.lost
        return price <= (family.lost + ahead) * self._advance

    @property
    def _advance(self) -> float:
        return next((times for most, times in _ADVANCES if self.price <= most), 1)

    @property
    def reason(self) -> str:
        saving, price = (f"{1000 * seconds:.3g} ms" for seconds in (self._saving, self.price))
        return f"a plan would save about {saving} a run, and take {price} to make"

    def note_interpreted(self, *, has_looked: bool) -> None:
        family, programs = self._family, self._family.programs
        family.is_served = False
        family.lost += self._saving
        family.lost_since_look = 0 if has_looked else family.lost_since_look + self._saving
        if len(programs) >= _KNOWN_PROGRAMS:
            programs.clear()
        programs[self._structure] = programs.get(self._structure, 0) + self._saving

    def note_served(self) -> None:
        self._family.is_served = True

    def note_planned(self) -> None:
        family = self._family
        spent = self.price / self._advance if self._is_early else self.price
        family.lost, family.plans = max(0, family.lost - spent), family.plans + 1
        family.is_served = True
        family.programs.pop(self._structure, None)
        if len(family.planned) >= _KNOWN_PROGRAMS:
            family.planned.clear()
        family.planned.add(self._structure)
