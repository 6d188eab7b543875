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
_LOOK_SECONDS, _LOOK_SECONDS_PER_NODE = 200e-6, 10e-6  # To find out that no cached plan serves.
_PLAN_SECONDS_PER_NODE = 0.3e-3
_COMPILE_SECONDS, _COMPILE_SECONDS_PER_OP = 20e-3, 1e-3

_EARLY_PLANS = 3
# An early plan may cost so many times the losses, if it takes no longer than so many seconds.
_ADVANCE, _LONGEST_ADVANCED_SECONDS = 8, 10
# A larger advance is on credit, of which the whole process has so many seconds. Savings repay it.
_ADVANCE_ON_CREDIT, _CREDIT_SECONDS = 40, 0.4
_TRAINING_STEPS = 100  # That are taken to follow one.
_LOOKS_SHARE = 1 / 20  # Of the losses, what may go on looking for a plan in vain.
_KNOWN_ACCOUNTS, _KNOWN_PROGRAMS = 1024, 1024

_ENDS_A_KERNEL = WRITES | {Op.MATMUL, Op.REDUCE, Op.CUMSUM}
_structure_of = operator.attrgetter("op", "shape")
_origin_of = operator.attrgetter("origin")


@dataclass
class _Credit:
    seconds: float = _CREDIT_SECONDS


credit = _Credit()


@dataclass
class Losses:
    """The losses of the programs that the same lines build, whatever their shapes."""

    lost: float = 0  # Seconds, less what has been spent on plans.
    lost_since_look: float = 0
    plans: int = 0
    is_served: bool = False  # Whether a plan ran its latest program.
    programs: dict[int, float] = field(default_factory=dict)  # What each has lost, by structure.
    planned: set[int] = field(default_factory=set)


@functools.lru_cache(maxsize=_KNOWN_ACCOUNTS)
def account_of(lines: frozenset[object]) -> Losses:
    return Losses()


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
        self._account = account = account_of(frozenset(map(_origin_of, work)))
        self._saving, self._nodes = saving, len(work)
        self._runs = max(runs, _TRAINING_STEPS) if is_training and self._is_early else runs
        self._structure, self.price = 0, 0.0
        if not account.is_served:
            self.appraise(work)

    def appraise(self, work: Sequence[Node]) -> None:
        """Works out what only a new plan depends on."""
        if not self.price:
            self._structure, self.price = hash(tuple(map(_structure_of, work))), price_of(work)

    @property
    def _is_early(self) -> bool:
        return self._account.plans < _EARLY_PLANS

    @property
    def may_find_plan(self) -> bool:
        """Whether to look in the caches, where a plan for other lengths may serve too."""
        account = self._account
        if account.is_served or self._structure in account.planned:
            return True
        look = _LOOK_SECONDS + self._nodes * _LOOK_SECONDS_PER_NODE
        return bool(account.plans) and look <= _LOOKS_SHARE * account.lost_since_look

    @property
    def repays(self) -> bool:
        """Whether to make a new plan."""
        account, price, ahead = self._account, self.price, self._runs * self._saving
        if price <= account.programs.get(self._structure, 0) + ahead:
            return True
        if not self._is_early:  # Its shapes keep changing, and no plan has served them all so far.
            return price * 2.0 ** min(account.plans, 64) <= account.lost
        return price <= (account.lost + ahead) * self._advance

    @property
    def _advance(self) -> float:
        if self.price <= credit.seconds:
            return _ADVANCE_ON_CREDIT
        return _ADVANCE if self.price <= _LONGEST_ADVANCED_SECONDS else 1

    @property
    def reason(self) -> str:
        saving, price = (f"{1000 * seconds:.3g} ms" for seconds in (self._saving, self.price))
        return f"a plan would save about {saving} a run, and take {price} to make"

    def note_interpreted(self, *, has_looked: bool) -> None:
        account, programs = self._account, self._account.programs
        account.is_served = False
        account.lost += self._saving
        account.lost_since_look = 0 if has_looked else account.lost_since_look + self._saving
        if len(programs) >= _KNOWN_PROGRAMS:
            programs.clear()
        programs[self._structure] = programs.get(self._structure, 0) + self._saving

    def note_served(self) -> None:
        if self._account.is_served:
            credit.seconds = min(credit.seconds + self._saving, _CREDIT_SECONDS)
        self._account.is_served = True

    def note_planned(self) -> None:
        account, price = self._account, self.price
        if not self._is_early:
            account.lost = max(0, account.lost - price)
        elif price <= _ADVANCE * (account.lost + self._runs * self._saving):
            account.lost = max(0, account.lost - price / _ADVANCE)
        else:
            credit.seconds = max(0, credit.seconds - price)
        account.plans += 1
        account.programs.pop(self._structure, None)
        if len(account.planned) >= _KNOWN_PROGRAMS:
            account.planned.clear()
        account.planned.add(self._structure)


def forget_accounts() -> None:
    """Makes the next decisions those of a new process."""
    account_of.cache_clear()
    credit.seconds = _CREDIT_SECONDS
