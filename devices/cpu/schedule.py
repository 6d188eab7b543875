"""Chooses which loops of a kernel run across vector lanes, and how its rows become tasks.

Any loop can be the vector axis: everything nested inside it then works on whole vectors. The choice
goes to the fewest estimated instructions, and depends on shapes alone, never on the thread count.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from lazy.devices.cpu.sizes import leading_loops
from lazy.devices.cpu.staging import placements, with_staged_loads
from lazy.devices.cpu.streams import Streams, plan_streams
from lazy.devices.cpu.target import Target
from lazy.fusion.anchors import cost_of
from lazy.fusion.index import Quotient, Remainder, loop_weights
from lazy.fusion.ir import Apply, Expr, Kernel, Load, Reduce, Role, Stage, Store, trips
from lazy.fusion.terms import Loop, Term, walk
from lazy.graph import dtypes

# In instructions, from latencies and throughputs on Ice Lake and Zen 3.
_SCATTERED_LANE_COST = 1.5
_TRANSPOSED_COST = 5
_FOLD_LANES_COST = 50  # A chain of shuffles, during which little else can run.
_NEGLIGIBLE_COST = 64  # A short loop is vectorised like a long one, and so shares its code.
_DIVISION_COST = 4
_UNROLLED_BODY_COST = 800  # Past this, the time to compile outweighs the latency that is hidden.
_TASK_COST = 8192  # A step that costs more is worth a thread of its own.
_BUSY_STEPS = 8  # With fewer, some threads have nothing to do.
_MOST_LANE_SCRATCH = 32 << 10
# Distances between lanes at which loading all that lies between them beats a gather.
NEAR_STEPS = frozenset({-4, -3, -2, -1, 2, 3, 4})
MOST_INTERLEAVED = 4  # Dense rows up to this long are shuffled straight out of whole vectors.


class Vector(NamedTuple):
    loop: Loop
    lanes: int  # May be several registers wide, which unrolls the loop.
    register_lanes: int

    def narrowed(self) -> Vector:
        return self._replace(lanes=min(self.lanes, self.register_lanes))


Nest: TypeAlias = Stage | Reduce


_Placed: TypeAlias = list[tuple[Term, tuple[Loop, ...]]]


@dataclass(frozen=True)
class Schedule:
    """A task is a range of positions. Those count through the outer loops and the vector loop."""

    kernel: Kernel  # With any stages that the schedule adds.
    leading: frozenset[Loop]
    stage_costs: list[float]
    inner: dict[Nest, Vector]  # Empty if the rows are in lanes.
    across_rows: Vector | None = None
    partner: Loop | None = None  # A loop of the domain that runs inside the one in lanes.
    is_epilogue: bool = False  # Then positions are rows, and a range may start at any of them.

    @property
    def cost(self) -> float:
        return sum(self.stage_costs)

    @property
    def outer(self) -> tuple[Loop, ...]:
        inside = (self.across_rows and self.across_rows.loop, self.partner)
        return tuple(loop for loop in self.kernel.domain if loop not in inside)

    @property
    def grain(self) -> int:
        """Tasks start at multiples of this."""
        return self.across_rows.lanes if self.across_rows else 1

    @property
    def pitch(self) -> int:
        """The positions for each turn of the outer loops."""
        extent = self.across_rows.loop.extent if self.across_rows else 1
        return extent + -extent % self.grain if self.outer and not self.is_epilogue else extent

    @property
    def positions(self) -> int:
        return trips(self.outer) * self.pitch

    @functools.cached_property
    def streams(self) -> Streams:
        if self.is_epilogue:  # The matmul fetches for it, and its ranges are not aligned.
            return Streams({stage: {} for stage in self.kernel.stages}, frozenset())
        return plan_streams(self.kernel, self.stage_costs)


def schedule(kernel: Kernel, target: Target) -> Schedule:
    chooser = _Chooser(kernel, target)
    inner: dict[Nest, Vector] = {}
    costs = [chooser.choose(stage, kernel.domain, inner) for stage in kernel.stages]
    options = [Schedule(kernel, chooser.leading, costs, inner)]
    # With rows in lanes, a thread has the scratch of many rows at once.
    is_light = sum(array.nbytes for array in kernel.scratch) <= _MOST_LANE_SCRATCH * kernel.rows
    for loop in kernel.domain if is_light else ():
        staged = with_staged_loads(kernel, loop)
        accesses = [term for term in walk(staged.stores) if isinstance(term, Load | Store)]
        options.append(chooser.across(staged, loop, None))
        for other in kernel.domain:
            if other is not loop and any(is_transposable(each, loop, other) for each in accesses):
                options.append(chooser.across(staged, loop, other))
    return min(reversed(options), key=_duration)


def schedule_epilogue(kernel: Kernel, target: Target) -> Schedule:
    """For an elementwise kernel that a matmul runs on each piece of a row as it finishes it."""
    plan = _Chooser(kernel, target).across(kernel, kernel.domain[-1], None)
    return replace(plan, is_epilogue=True)


def is_transposable(access: Load | Store, vector: Loop, along: Loop) -> bool:
    """Whether its lanes lie apart, and each moves to the next element as `along` turns."""
    is_plain = access.guard is None if isinstance(access, Load) else not access.adds
    weights = loop_weights(access.offset)
    return (
        is_plain
        and access.array.role is not Role.SCRATCH
        and weights.get(along) == 1
        and weights.get(vector, 0) not in (0, 1)
    )


def carried_loads(stage: Stage) -> list[Load]:
    """A running sum's read of the element that it wrote last."""
    if stage.parallel or not stage.serial:
        return []
    store = stage.stores[0]
    loads = (term for term in walk([store]) if isinstance(term, Load))
    return [load for load in loads if (load.array, load.offset) == (store.array, store.offset - 1)]


def _duration(plan: Schedule) -> float:
    steps = -(-plan.positions // plan.grain)
    return max(plan.cost / min(steps, _BUSY_STEPS), min(plan.cost, _TASK_COST))


def _placed(nest: Nest, around: tuple[Loop, ...]) -> _Placed:
    if isinstance(nest, Stage):
        return list(placements(nest.stores, around + nest.serial + nest.parallel))
    return list(placements([nest], around))


class _Chooser:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        used = {term.dtype for term in walk(kernel.stores) if isinstance(term, Expr)}
        widest = max([4, *(dtype.itemsize for dtype in used & dtypes.FLOATS)])
        self.kernel, self.lanes = kernel, target.vector_bytes // widest
        self.leading = leading_loops(kernel)
        self.carried = {load for stage in kernel.stages for load in carried_loads(stage)}

    def across(self, kernel: Kernel, loop: Loop, partner: Loop | None) -> Schedule:
        """The schedule with rows in lanes."""
        inside = (loop, partner) if partner else (loop,)
        order = (*(each for each in kernel.domain if each not in inside), *inside)
        placed = [_placed(stage, order) for stage in kernel.stages]
        costs = [self.cost(each, loop) for each in placed]
        vector = self.widened(loop, [each for stage in placed for each in stage])
        rows = kernel.rows // (partner.extent if partner else 1)
        while vector.lanes > self.lanes and rows < _BUSY_STEPS * vector.lanes:
            if sum(costs) < _BUSY_STEPS * _TASK_COST:
                break
            vector = vector._replace(lanes=vector.lanes // 2)
        return Schedule(kernel, self.leading, costs, {}, vector, partner)

    def choose(self, nest: Nest, around: tuple[Loop, ...], choices: dict[Nest, Vector]) -> float:
        """Vectorises one of the nest's own loops, or else the reductions in it. Gives the cost."""
        placed = _placed(nest, around)
        roots: Sequence[Term] = nest.stores if isinstance(nest, Stage) else [nest]
        shallow = set(walk(roots, lambda term: isinstance(term, Reduce) and term is not nest))
        nested = {part for term in shallow for part in term.parts if isinstance(part, Reduce)}
        inside: dict[Nest, Vector] = {}
        best = self.cost([each for each in placed if each[0] in shallow], None)
        for term, loops in placed:
            if isinstance(term, Reduce) and term in nested:
                best += self.choose(term, loops, inside)
        for loop in nest.parallel if isinstance(nest, Stage) else nest.over:
            if (cost := self.cost(placed, loop)) <= best + (
                0 if nest in inside else _NEGLIGIBLE_COST
            ):
                best, inside = cost, {nest: self.widened(loop, placed)}
        choices.update(inside)
        return best

    def cost(self, placed: _Placed, vector: Loop | None) -> float:
        total = 0.0
        for term, loops in placed:
            if isinstance(term, Reduce):
                total += trips(loops) * _FOLD_LANES_COST * (vector in term.over)
                loops += term.over
            runs = trips(loops)
            if vector is not None and vector in loops:
                runs = runs // vector.extent * -(-vector.extent // self.lanes)
            total += runs * self._cost_once(term, loops, vector)
        return total

    def _cost_once(self, term: Term, loops: tuple[Loop, ...], vector: Loop | None) -> float:
        if isinstance(term, Load | Store):
            if vector is None or vector not in term.offset.loops or term in self.carried:
                return 1
            # Each lane gets a row of scratch to itself, interleaved with the others.
            step = loop_weights(term.offset).get(vector, 0)
            if term.array.role is Role.SCRATCH and vector in self.kernel.domain:
                step = vector not in self.kernel.row_offset(term.array, term.offset).loops
            if step == 1:
                return 1
            if loops[-1] is not vector and is_transposable(term, vector, loops[-1]):
                length = loops[-1].extent
                is_dense = step == length <= MOST_INTERLEAVED
                return _TRANSPOSED_COST * (1 if is_dense else 1 + -length % self.lanes / length)
            if isinstance(term, Load) and step in NEAR_STEPS:
                return 2 * abs(step)
            return _SCATTERED_LANE_COST * min(self.lanes, max(4, vector.extent))
        if isinstance(term, Apply):
            return cost_of(term.op)
        return (
            _DIVISION_COST if isinstance(term, Quotient | Remainder) else isinstance(term, Reduce)
        )

    def widened(self, loop: Loop, placed: _Placed) -> Vector:
        """Unrolls a loop, so that it does not wait on one long chain or on its own accumulator."""
        inside = (each for each in placed if loop in each[0].loops)
        body = sum(self._cost_once(term, loops, loop) for term, loops in inside)
        # A leading loop's width does not depend on its length, and so neither does the code.
        most = math.inf if loop in self.leading else loop.extent
        lanes = self.lanes
        for unrolled in (2, 4):
            if 2 * lanes <= most and unrolled * body <= _UNROLLED_BODY_COST:
                lanes *= 2
        while lanes >= 2 * most:
            lanes //= 2
        return Vector(loop, lanes, self.lanes)
