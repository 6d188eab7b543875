"""Chooses which loops of a kernel run across vector lanes, and how its rows become tasks.

Any loop can be the vector axis: everything nested inside it then works on whole vectors. The choice
goes to the fewest estimated instructions, and depends on shapes alone, never on the thread count.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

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


class Vector(NamedTuple):
    loop: Loop
    lanes: int  # May be several registers wide, which unrolls the loop.


Nest: TypeAlias = Stage | Reduce


@dataclass(frozen=True)
class Schedule:
    across_rows: Vector | None
    inner: dict[Nest, Vector]  # Empty if the rows are in lanes.
    chunk: int  # How much of the loop `across_rows` one piece of work covers.
    pieces: int
    cost: float


def schedule(kernel: Kernel, target: Target) -> Schedule:
    terms = walk(kernel.stores)
    used = {term.dtype for term in terms if isinstance(term, Expr)}
    widths = [dtype.itemsize for dtype in used & dtypes.FLOATS]
    chooser = _Chooser(kernel, target.vector_bytes // max([4, *widths]))

    inner: dict[Nest, Vector] = {}
    cost = sum(chooser.choose(stage, inner) for stage in kernel.stages)
    best = Schedule(None, inner, 1, kernel.rows, cost)
    for loop in kernel.domain:
        cost = sum(chooser.cost(walk(stage.stores), loop) for stage in kernel.stages)
        if cost <= best.cost:
            vector = chooser.widened(loop, terms, kernel.rows // 8)
            steps = _CHUNK_COST * kernel.rows // (cost * vector.lanes + 1)
            chunk = vector.lanes * max(1, int(steps))
            pieces = kernel.rows // loop.extent * -(-loop.extent // chunk)
            best = Schedule(vector, {}, chunk, pieces, cost)
    return best


class _Chooser:
    def __init__(self, kernel: Kernel, lanes: int) -> None:
        self.kernel, self.lanes = kernel, lanes

    def choose(self, nest: Nest, choices: dict[Nest, Vector]) -> float:
        """Vectorises one of the nest's own loops, or else the reductions in it. Gives the cost."""
        roots: Sequence[Term] = nest.stores if isinstance(nest, Stage) else [nest]
        terms = walk(roots)
        inside: dict[Nest, Vector] = {}
        shallow = walk(roots, lambda term: isinstance(term, Reduce) and term is not nest)
        reductions = {part for term in shallow for part in term.parts if isinstance(part, Reduce)}
        best = self.cost(shallow, None) + sum(self.choose(each, inside) for each in reductions)
        for loop in nest.parallel if isinstance(nest, Stage) else nest.over:
            if (cost := self.cost(terms, loop)) <= best:
                best, inside = cost, {nest: self.widened(loop, terms, loop.extent)}
        choices.update(inside)
        return best

    def cost(self, terms: Sequence[Term], vector: Loop | None) -> float:
        total = 0.0
        for term in terms:
            loops, each = term.loops, self._cost_once(term, vector)
            if isinstance(term, Reduce):
                total += trips(loops) * _FOLD_LANES_COST * (vector in term.over)
                loops = loops.union(term.over)
            runs = trips(loops)
            if vector is not None and vector in loops:
                runs = runs // vector.extent * -(-vector.extent // self.lanes)
            total += runs * each
        return total

    def _cost_once(self, term: Term, vector: Loop | None) -> float:
        if isinstance(term, Load | Store):
            if vector is None or vector not in term.offset.loops:
                return 1
            # Each lane gets a row of scratch to itself, interleaved with the others.
            interleaved = term.array.role is Role.SCRATCH and vector in self.kernel.domain
            if interleaved or loop_weights(term.offset).get(vector) == 1:
                return 1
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
