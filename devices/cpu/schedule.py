"""Chooses which loops of a kernel run across vector lanes, and how its rows become tasks.

Any loop can be the vector axis: everything nested inside it then works on whole vectors. The choice
goes to the fewest estimated instructions, and depends on shapes alone, never on the thread count.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from lazy.devices.cpu.staging import placements, with_staged_loads
from lazy.devices.cpu.streams import Streams, plan_streams
from lazy.devices.cpu.target import Target
from lazy.fusion.anchors import cost_of
from lazy.fusion.index import Quotient, Remainder, loop_weights
from lazy.fusion.ir import Apply, Expr, Kernel, Load, Reduce, Role, Stage, Store, trips
from lazy.fusion.terms import Loop, Term, walk
from lazy.graph import dtypes

# In instructions, from latencies and throughputs on Ice Lake.
_SCATTERED_LANE_COST = 1.5
_FOLD_LANES_COST = 10
_DIVISION_COST = 4
_UNROLLED_BODY_COST = 160  # Past this, independent work no longer hides any latency.
_CHUNK_COST = 8192  # Enough work to hide the cost of finding where a chunk is.
# Distances between lanes at which loading all that lies between them beats a gather.
NEAR_STEPS = frozenset({-4, -3, -2, -1, 2, 3, 4})
_TRANSPOSED_STRIP = 64  # Cache lines that a transpose reads along at once.


class Vector(NamedTuple):
    loop: Loop
    lanes: int  # May be several registers wide, which unrolls the loop.


Nest: TypeAlias = Stage | Reduce


_Placed: TypeAlias = list[tuple[Term, tuple[Loop, ...]]]


@dataclass(frozen=True)
class Schedule:
    kernel: Kernel  # With any stages that the schedule adds.
    across_rows: Vector | None
    inner: dict[Nest, Vector]  # Empty if the rows are in lanes.
    chunk: int  # How much of the loop `across_rows` one piece of work covers.
    in_strips: bool  # Whether one chunk is run for every row before the next chunk starts.
    stage_costs: list[float]

    @property
    def cost(self) -> float:
        return sum(self.stage_costs)

    @property
    def pieces(self) -> int:
        along = self.across_rows.loop.extent if self.across_rows else 1
        return self.kernel.rows // along * -(-along // self.chunk)

    @functools.cached_property
    def streams(self) -> Streams:
        return plan_streams(self.kernel, self.stage_costs)


def schedule(kernel: Kernel, target: Target) -> Schedule:
    terms = walk(kernel.stores)
    used = {term.dtype for term in terms if isinstance(term, Expr)}
    widest = max([4, *(dtype.itemsize for dtype in used & dtypes.FLOATS)])
    chooser = _Chooser(kernel.domain, target.vector_bytes // widest)

    inner: dict[Nest, Vector] = {}
    costs = [chooser.choose(stage, kernel.domain, inner) for stage in kernel.stages]
    best = Schedule(kernel, None, inner, 1, False, costs)
    for loop in kernel.domain:
        staged = with_staged_loads(kernel, loop)
        costs = [chooser.cost(_placed(stage, kernel.domain), loop) for stage in staged.stages]
        if (cost := sum(costs)) <= best.cost:
            vector = chooser.widened(loop, walk(staged.stores), kernel.rows // 8)
            steps = _CHUNK_COST * kernel.rows // (cost * vector.lanes + 1)
            chunk = vector.lanes * max(1, int(steps))
            if in_strips := any(_transposes(term, loop, kernel) for term in walk(staged.stores)):
                chunk = max(vector.lanes, _TRANSPOSED_STRIP)
            best = Schedule(staged, vector, {}, chunk, in_strips, costs)
    return best


def _transposes(term: Term, vector: Loop, kernel: Kernel) -> bool:
    """Whether each lane is on a cache line of its own, which the next rows will use too."""
    if not isinstance(term, Load | Store) or term.array.role is Role.SCRATCH:
        return False
    weights = {loop: abs(weight) for loop, weight in loop_weights(term.offset).items()}
    return weights.get(vector, 0) >= 16 and any(weights.get(each) == 1 for each in kernel.domain)


def _placed(nest: Nest, around: tuple[Loop, ...]) -> _Placed:
    if isinstance(nest, Stage):
        return list(placements(nest.stores, around + nest.serial + nest.parallel))
    return list(placements([nest], around))


class _Chooser:
    def __init__(self, domain: tuple[Loop, ...], lanes: int) -> None:
        self.domain, self.lanes = domain, lanes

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
            if (cost := self.cost(placed, loop)) <= best:
                vector = self.widened(loop, [term for term, _ in placed], loop.extent)
                best, inside = cost, {nest: vector}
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
            total += runs * self._cost_once(term, vector)
        return total

    def _cost_once(self, term: Term, vector: Loop | None) -> float:
        if isinstance(term, Load | Store):
            if vector is None or vector not in term.offset.loops:
                return 1
            # Each lane gets a row of scratch to itself, interleaved with the others.
            interleaved = term.array.role is Role.SCRATCH and vector in self.domain
            step = loop_weights(term.offset).get(vector, 0)
            if interleaved or step == 1:
                return 1
            if isinstance(term, Load) and step in NEAR_STEPS:
                return 2 * abs(step)
            return _SCATTERED_LANE_COST * min(self.lanes, max(4, vector.extent))
        if isinstance(term, Apply):
            return cost_of(term.op)
        return (
            _DIVISION_COST if isinstance(term, Quotient | Remainder) else isinstance(term, Reduce)
        )

    def widened(self, loop: Loop, terms: Sequence[Term], most: int) -> Vector:
        """Unrolls a light body, above all one that would wait on its own accumulator."""
        body = sum(self._cost_once(term, loop) for term in terms if loop in term.loops)
        accumulates = any(isinstance(term, Reduce) for term in terms)
        lanes = self.lanes
        for _ in range(2 if accumulates else 1):
            if 2 * lanes <= min(most, loop.extent) and (body := 2 * body) <= _UNROLLED_BODY_COST:
                lanes *= 2
        return Vector(loop, min(lanes, 1 << (loop.extent - 1).bit_length()))
