"""The plans of one placed program: the fastest, and those made for less memory."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lazy.devices import pool
from lazy.devices.registry import HOST
from lazy.scheduler.atomic import setting
from lazy.scheduler.capture.program import Program
from lazy.scheduler.memory.checkpoints import checkpointed
from lazy.scheduler.memory.packing import packed_within
from lazy.scheduler.plan import memo, usage
from lazy.scheduler.plan.order import with_donated
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.runtime.executable import Executable
from lazy.scheduler.storage.plans import PlanStore

_BUDGETED_PLANS = 8
# A plan leaves this share of its allowance free, to fit again when a little more is held.
_HEADROOM = 0.01
# No plan takes less than its results, and the last few percent above that are slow to plan and run.
_ABOVE_RESULTS = 1.03
# What packing may add to the peak, for launches with no Python between them. A plan that needs a
# larger arena takes too long for that to matter, and the pool would not keep the arena.
_PACKING_GROWTH, _PACKING_EXTRA_BYTES, _MOST_PACKED_BYTES = 1.25, 8 << 20, 1 << 30
# With no budget, work runs in blocks of about this much if that adds little time. The cost model
# knows nothing of page faults or caches, which favour blocks.
_BLOCK_BYTES = 192 << 20
_WORTH_REUSED_PAGES, _WORTH_LESS_MEMORY = 1.3, 1.03


def packed_if_small(plan: Plan, peak: int) -> Plan:
    most = int(_PACKING_GROWTH * peak) + _PACKING_EXTRA_BYTES
    return packed_within(plan, min(most, _MOST_PACKED_BYTES))


def packed_if_it_fits(plan: Plan) -> Plan:
    return packed_within(plan, _MOST_PACKED_BYTES)


def fits_an_arena(nbytes: int) -> bool:
    return nbytes <= _MOST_PACKED_BYTES


@functools.lru_cache(maxsize=1)
def _results_for(plain: Plan) -> dict[Hashable, Any]:
    """Those of the last program's searches, until one fits: another usually follows a refusal."""
    return {}


class Plans:
    """The passes that save memory are imported when they are needed, which is seldom."""

    def __init__(
        self, store: PlanStore, base: Plan, donated: frozenset[int], memories: Sequence[str]
    ) -> None:
        self._store, self._base, self._donated, self._memories = store, base, donated, memories
        self.home = usage.memories(base)[0]  # The memory that allowances are about.
        self._budgeted: OrderedDict[int, Executable] = OrderedDict()  # By their allowance.
        self._too_little = -1  # The largest allowance for which the search has found nothing.

    @functools.cached_property
    def fastest(self) -> Executable:
        return self._stored("fastest", self._fastest_plan)

    def _fastest_plan(self, program: Program) -> Plan:
        plan, peak = self._plain, usage.peak(self._plain).nbytes
        extra = peak - self._least_allowance
        # Past what the pool keeps, each run faults in fresh pages, which is slower than arithmetic.
        is_faulting = extra > pool.MOST_POOLED_BYTES
        is_chosen = program.checkpointed or any(step.has_effects for step in plan.steps)
        if self.home == HOST and (is_faulting or (extra > 2 * _BLOCK_BYTES and not is_chosen)):
            from lazy.scheduler.memory.fit import in_large_blocks

            room = min(_BLOCK_BYTES, pool.MOST_POOLED_BYTES // 4)
            blocks = in_large_blocks(program, plan, room, is_thorough=is_faulting)
            worth = _WORTH_REUSED_PAGES if is_faulting else _WORTH_LESS_MEMORY
            if blocks and usage.cost(blocks) <= worth * usage.cost(plan):
                return blocks
        return packed_if_small(plan, peak)

    @functools.cached_property
    def _plain(self) -> Plan:
        return checkpointed(self._store.program, with_donated(self._base, self._donated))

    def _stored(self, purpose: str, make: Callable[[Program], Plan]) -> Executable:
        plan = self._store.plan(f"{purpose}, donating {sorted(self._donated)}", make)
        return Executable(plan, self._memories)

    def within(self, allowance: int | None, may_use_disk: bool = False) -> Executable:
        """The plan to use with this many bytes beyond its inputs. If none fits, the leanest."""
        if allowance is None:
            return self.fastest
        if usage.peak(self._plain).nbytes <= allowance and self._needs(self.fastest) <= allowance:
            return self.fastest
        allowance = max(0, allowance)
        for made_for, known in self._budgeted.items():
            is_allowed = may_use_disk or not known.plan.on_disk
            if is_allowed and self._needs(known) <= allowance <= made_for * (1 + 5 * _HEADROOM):
                return known
        target = int(allowance * (1 - _HEADROOM))
        is_hopeful = target > max(self._least_allowance, self._too_little)
        found = self._fitted(target) if is_hopeful else self._leanest
        if self._needs(found) > allowance:
            self._too_little = max(self._too_little, allowance)
            found = min(found, self._leanest, key=self._needs)
        if self._needs(found) > allowance and (self.home != HOST or may_use_disk):
            spilling = self._spilled(found.plan, target)
            # A GPU's least budget counts on main memory. That of main memory is without the disk.
            if self._needs(spilling) <= allowance or self.home != HOST:
                found = min(found, spilling, key=self._needs)
        if self._needs(found) <= allowance:
            _results_for.cache_clear()
            self._budgeted[allowance] = found
            if len(self._budgeted) > _BUDGETED_PLANS:
                self._budgeted.popitem(last=False)
        return found

    def _needs(self, executable: Executable) -> int:
        return executable.needs.get(self.home, 0)

    @functools.cached_property
    def _least_allowance(self) -> int:
        plan, sizes = self._plain, usage.sizes_in(self._plain, self.home)
        results = sum(sizes[slot] for slot in set(plan.results) if slot >= plan.lent)
        return max(0, int(_ABOVE_RESULTS * results) - sum(sizes[slot] for slot in plan.donated))

    @functools.cached_property
    def _leanest(self) -> Executable:
        return self._fitted(self._least_allowance)

    def _fitted(self, allowance: int) -> Executable:
        def make(program: Program) -> Plan:
            from lazy.scheduler.memory.fit import fitted

            with setting(memo.results, _results_for(self._plain)):
                return packed_within(fitted(program, self._plain, allowance), allowance)

        return self._stored(f"within {allowance}", make)

    def _spilled(self, lean: Plan, allowance: int) -> Executable:
        """The better of the lean and the plain plan, with buffers spilled to meet the allowance.

        A loop's own memory cannot be spilled, so the plain plan may go lower.
        """
        from lazy.scheduler.memory.spill import spilled_to_disk, spilled_to_host

        spilled = spilled_to_disk if self.home == HOST else spilled_to_host
        options = [Executable(spilled(n, allowance), self._memories) for n in (lean, self._plain)]
        return min(options, key=lambda each: max(allowance, self._needs(each)))
