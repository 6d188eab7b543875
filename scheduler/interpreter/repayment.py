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
from lazy.graph.ops import CONSTANTS, PRODUCTS, WRITES, Op
from lazy.scheduler.requests.results import FREE

# Seconds, measured on two Zen 3 cores.
_PLAN_SECONDS_PER_NODE = 0.3e-3
_COMPILE_SECONDS, _COMPILE_SECONDS_PER_OP = 20e-3, 1e-3
_COMPILE_SECONDS_PER_SPECIAL = 25e-3, 250e-3  # For a light and a heavy function.
# To capture a program at new lengths, and to find out whether a cached plan serves it.
_LOOK_SECONDS, _LOOK_SECONDS_PER_NODE = 400e-6, 2e-6

_EARLY_PLANS = 6  # A prompt, a first token and a few lengths may each come before the plan for all.
# An early plan gets an advance: a multiple of the losses, up to a limit in seconds.
_ADVANCE, _LONGEST_ADVANCED_SECONDS = 8, 10
# A larger advance is on credit, of which the whole process has so many seconds. Savings repay it.
_ADVANCE_ON_CREDIT, _CREDIT_SECONDS = 40, 0.4
_TRAINING_STEPS = 4000  # That are taken to follow one.
_LOOKS_SHARE = 1 / 20  # Of the losses, what may go on looking for a plan in vain.
_LOOKS_BEFORE_PLAN = 2  # The planner must have seen so many other lengths to make one plan for all.
_KNOWN_ACCOUNTS, _KNOWN_PROGRAMS = 1024, 1024

_ENDS_A_KERNEL = WRITES | PRODUCTS | {Op.REDUCE, Op.CUMSUM, Op.SEGMENTS}
_structure_of = operator.attrgetter("op", "shape")
_origin_of = operator.attrgetter("origin")


@dataclass
class _Credit:
    seconds: float = _CREDIT_SECONDS


credit = _Credit()


@dataclass
class Losses:
    """The account of the programs that the same lines build, whatever their shapes."""

    total: float = 0  # Seconds, less what has been spent on plans.
    since_look: float = 0
    by_program: dict[int, float] = field(default_factory=dict)  # By the hash of ops and shapes.
    planned: set[int] = field(default_factory=set)  # Those that have had a plan made.
    plans: int = 0
    looks: int = 0  # That found no plan.
    is_served: bool = False  # Whether the latest look ended with a plan.
    is_idle: bool = False  # Whether the latest plan is for a program that has run only once.


@functools.lru_cache(maxsize=_KNOWN_ACCOUNTS)
def account_of(lines: frozenset[object]) -> Losses:
    return Losses()


def price_of(work: Sequence[Node]) -> float:
    """The seconds that planning and compiling take. A line's like kernels are compiled once."""
    ops = [node for node in work if node.op not in FREE and node.op not in CONSTANTS]
    # Equal layers differ only in their scopes, and share their kernels.
    places = {(node.origin and node.origin[:2], node.op, node.shape): node.origin for node in ops}
    own = [n for n in ops if places[n.origin and n.origin[:2], n.op, n.shape] == n.origin]
    kernels = [op for _, op, _ in places if op in _ENDS_A_KERNEL]
    compiling = (1 + len(kernels)) * _COMPILE_SECONDS + len(own) * _COMPILE_SECONDS_PER_OP
    specials = (node.params for node in own if node.op is Op.SPECIAL)
    compiling += sum(_COMPILE_SECONDS_PER_SPECIAL[each.is_heavy] for each in specials)
    return compiling + len(work) * _PLAN_SECONDS_PER_NODE


class Case:
    """One run of a program that a cached plan would speed up. It keeps no node alive."""

    def __init__(self, work: Sequence[Node], saving: float, runs: int, is_training: bool) -> None:
        """`runs` are those that are sure to come, this one included."""
        # Equal layers differ only in their scopes.
        lines = frozenset([origin[:2] for origin in set(map(_origin_of, work)) if origin])
        self._losses = losses = account_of(lines)
        self._program = hash(tuple(map(_structure_of, work)))
        self._is_early = losses.plans < _EARLY_PLANS
        self._saving, self._price = saving, 0.0
        self._ahead = saving * runs
        # Training goes by the step alone, or a resumed run would not repeat the other's bits.
        self._is_step = is_training and self._is_early
        self._own = losses.by_program.get(self._program, 0) + self._ahead
        self._look = _LOOK_SECONDS + len(work) * _LOOK_SECONDS_PER_NODE

    def is_worth_a_look(self, work: Sequence[Node]) -> bool:
        """Whether to look in the caches, where a plan for other lengths may serve too."""
        losses = self._losses
        if self._is_step:
            return self._is_affordable(work)
        if self._program in losses.planned:
            return True
        if losses.is_served and self._own >= self._look:
            return True
        is_due = losses.plans and _LOOKS_SHARE * losses.since_look >= self._look
        return bool(is_due) or self._is_affordable(work)

    def is_worth_a_plan(self, work: Sequence[Node]) -> bool:
        losses = self._losses
        if not self._is_affordable(work):
            return False
        if self._is_step:
            return True
        is_changing = bool(losses.by_program) and self._program not in losses.by_program
        return self._price <= self._own or not is_changing or losses.looks >= _LOOKS_BEFORE_PLAN

    def _is_affordable(self, work: Sequence[Node]) -> bool:
        self._price = price = self._price or price_of(work)
        losses = self._losses
        if self._is_step:
            return price <= _TRAINING_STEPS * self._saving
        if price <= self._own:
            return True
        # This is for changing shapes, and doubles since no plan so far has served them all.
        if price * 2.0 ** min(max(1, losses.plans - _EARLY_PLANS + 1), 64) <= losses.total:
            return True
        if not self._is_early or price > _LONGEST_ADVANCED_SECONDS:
            return False
        return price <= self._stake() * (_ADVANCE if price > credit.seconds else _ADVANCE_ON_CREDIT)

    def _stake(self) -> float:
        """The losses on which an early plan is advanced."""
        losses = self._losses
        return self._own if losses.is_idle else max(self._own, losses.total + self._ahead)

    def reason(self) -> str:
        saving, price = (f"{1000 * seconds:.3g} ms" for seconds in (self._saving, self._price))
        return f"a plan would save about {saving} a run, and take {price} to make"

    def note_interpreted(self, *, has_looked: bool) -> None:
        losses, by_program = self._losses, self._losses.by_program
        # Even with a plan for all lengths, a new one costs a look.
        lost = self._saving if self._program in by_program else max(0, self._saving - self._look)
        losses.total += lost
        losses.since_look += lost
        if has_looked:
            losses.since_look, losses.looks, losses.is_served = 0, losses.looks + 1, False
        if len(by_program) >= _KNOWN_PROGRAMS:
            by_program.clear()
        by_program[self._program] = by_program.get(self._program, 0) + self._saving

    def note_served(self) -> None:
        losses = self._losses
        losses.is_served, losses.is_idle, losses.since_look = True, False, 0
        credit.seconds = min(credit.seconds + self._saving, _CREDIT_SECONDS)

    def note_planned(self) -> None:
        losses, price = self._losses, self._price
        if self._is_early and not self._is_step and price > _ADVANCE * self._stake():
            credit.seconds = max(0, credit.seconds - price)
        else:
            losses.total = max(0, losses.total - (price / _ADVANCE if self._is_early else price))
        losses.plans, losses.is_served = losses.plans + 1, True
        losses.is_idle = self._own <= self._saving
        losses.by_program.pop(self._program, None)
        if len(losses.planned) >= _KNOWN_PROGRAMS:
            losses.planned.clear()
        losses.planned.add(self._program)


def forget_accounts() -> None:
    """Makes the next decisions those of a new process."""
    account_of.cache_clear()
    credit.seconds = _CREDIT_SECONDS
