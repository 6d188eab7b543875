"""Chooses a kernel's schedule.

Any loop can be the vector axis: everything nested inside it then works on whole vectors. The choice
goes to the fewest estimated instructions, and depends on shapes alone, never on the thread count.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lazy.devices.cpu.schedule.costs import Costs, Placed, is_transposable
from lazy.devices.cpu.schedule.records import KernelSchedule, Nest, Vector
from lazy.devices.cpu.schedule.sizes import leading_loops
from lazy.devices.cpu.schedule.staging import placements, with_staged_loads
from lazy.devices.cpu.target import Target
from lazy.fusion.ir.kernels import Array, Expr, Kernel, Load, Reduce, Stage, Store
from lazy.fusion.ir.terms import Loop, Term, walk
from lazy.graph import dtypes
from lazy.graph.sizes import typical

# In instructions.
_NEGLIGIBLE_COST = 64  # A short loop is vectorised like a long one, and so shares its code.
_UNROLLED_BODY_COST = 800  # Past this, the time to compile outweighs the latency that is hidden.
_TASK_COST = 8192  # A step that costs more is worth a thread of its own.
_BUSY_STEPS = 8  # With fewer, some threads have nothing to do.
_MOST_LANE_SCRATCH = 256 << 10  # The bytes of one row.


def schedule(kernel: Kernel, target: Target) -> KernelSchedule:
    chooser = _Chooser(kernel, target)
    inner: dict[Nest, Vector] = {}
    costs = [chooser.choose(stage, kernel.domain, inner) for stage in kernel.stages]
    options = [KernelSchedule(kernel, chooser.leading, costs, inner)]
    # With rows in lanes, a thread has the scratch of many rows at once.
    is_light = (
        typical(sum(each.nbytes for each in kernel.scratch) // kernel.rows) <= _MOST_LANE_SCRATCH
    )
    for loop in kernel.domain if is_light else ():
        staged = with_staged_loads(kernel, loop)
        accesses = [term for term in walk(staged.stores) if isinstance(term, Load | Store)]
        options.append(chooser.across(staged, loop, None))
        for other in kernel.domain:
            if other is not loop and any(is_transposable(each, loop, other) for each in accesses):
                options.append(chooser.across(staged, loop, other))
    return min(reversed(options), key=_duration)


def schedule_in_matmul(kernel: Kernel, target: Target, held: Array) -> KernelSchedule:
    """Schedules an elementwise kernel that a matmul runs on pieces of rows, before or after."""
    plan = _Chooser(kernel, target).across(kernel, kernel.domain[-1], None)
    return replace(plan, held=held)


def schedule_link(kernel: Kernel, target: Target, narrowed: Loop | None) -> KernelSchedule:
    """Schedules a kernel that a chain runs on each block. Only bare rows go in lanes."""
    chooser, inner = _Chooser(kernel, target), dict[Nest, Vector]()
    terms = walk(kernel.stores)
    if kernel.domain and not kernel.scratch and all(x.loops <= {*kernel.domain} for x in terms):
        plan = chooser.across(kernel, kernel.domain[-1], None)
        vector = Vector(kernel.domain[-1], chooser.lanes, chooser.lanes)  # Too brief to unroll.
        return replace(plan, across_rows=vector, is_link=True)
    costs = [chooser.choose(stage, kernel.domain, inner) for stage in kernel.stages]
    return KernelSchedule(kernel, chooser.leading, costs, inner, is_link=True, narrowed=narrowed)


def _duration(plan: KernelSchedule) -> float:
    steps = -(-typical(plan.positions) // plan.grain)
    return max(plan.cost / min(steps, _BUSY_STEPS), min(plan.cost, _TASK_COST))


def _placed(nest: Nest, around: tuple[Loop, ...]) -> Placed:
    if isinstance(nest, Stage):
        return list(placements(nest.stores, around + nest.serial + nest.parallel))
    return list(placements([nest], around))


class _Chooser:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        used = {term.dtype for term in walk(kernel.stores) if isinstance(term, Expr) and term.loops}
        widest = max([4, *(dtype.itemsize for dtype in used & dtypes.FLOATS)])
        self.lanes = target.vector_bytes // widest
        self.leading = leading_loops(kernel)
        self.costs = Costs(kernel, self.lanes)

    def across(self, kernel: Kernel, loop: Loop, partner: Loop | None) -> KernelSchedule:
        """The schedule with rows in lanes."""
        inside = (loop, partner) if partner else (loop,)
        order = (*(each for each in kernel.domain if each not in inside), *inside)
        placed = [_placed(stage, order) for stage in kernel.stages]
        costs = [self.costs.total(each, loop) for each in placed]
        vector = self.widened(loop, [each for stage in placed for each in stage])
        rows = typical(kernel.rows // (partner.extent if partner else 1))
        is_shared = sum(costs) >= _BUSY_STEPS * _TASK_COST
        while is_shared and vector.lanes > self.lanes and rows < _BUSY_STEPS * vector.lanes:
            vector = vector._replace(lanes=vector.lanes // 2)
        return KernelSchedule(kernel, self.leading, costs, {}, vector, partner)

    def choose(self, nest: Nest, around: tuple[Loop, ...], choices: dict[Nest, Vector]) -> float:
        """Vectorises one of the nest's own loops, or else the reductions in it. Gives the cost."""
        placed = _placed(nest, around)
        roots: Sequence[Term] = nest.stores if isinstance(nest, Stage) else [nest]
        shallow = set(walk(roots, lambda term: isinstance(term, Reduce) and term is not nest))
        nested = {part for term in shallow for part in term.parts if isinstance(part, Reduce)}
        inside: dict[Nest, Vector] = {}
        best = self.costs.total([each for each in placed if each[0] in shallow], None)
        for term, loops in placed:
            if isinstance(term, Reduce) and term in nested:
                best += self.choose(term, loops, inside)
        for loop in nest.parallel if isinstance(nest, Stage) else nest.over:
            allowed = best if nest in inside else best + _NEGLIGIBLE_COST
            if (cost := self.costs.total(placed, loop)) <= allowed:
                best, inside = cost, {nest: self.widened(loop, placed)}
        choices.update(inside)
        return best

    def widened(self, loop: Loop, placed: Placed) -> Vector:
        """Unrolls a loop, so that it does not wait on one long chain or on its own accumulator."""
        inside = (each for each in placed if loop in each[0].loops)
        body = sum(self.costs.once(term, loops, loop) for term, loops in inside)
        # A leading loop's width does not depend on its length, and so neither does the code.
        most = math.inf if loop in self.leading else typical(loop.extent)
        lanes = self.lanes
        for unrolled in (2, 4):
            if 2 * lanes <= most and unrolled * body <= _UNROLLED_BODY_COST:
                lanes *= 2
        while lanes >= 2 * most:
            lanes //= 2
        return Vector(loop, lanes, self.lanes)
