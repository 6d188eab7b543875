"""Estimates the instructions that a kernel takes with one loop or another in vector lanes."""

from __future__ import annotations

import math
from typing import TypeAlias

from lazy.fusion.grouping.anchors import cost_of
from lazy.fusion.ir.index import Quotient, Remainder, loop_weights
from lazy.fusion.ir.kernels import Apply, Kernel, Load, Reduce, Role, Stage, Store, trips
from lazy.fusion.ir.segments import SegmentReduce
from lazy.fusion.ir.terms import Loop, Term, walk
from lazy.graph.sizes import typical

# From latencies and throughputs on Ice Lake and Zen 3.
_SCATTERED_LANE_COST = 1.5
_TRANSPOSED_COST = 5
_FOLD_LANES_COST = 50  # A chain of shuffles, during which little else can run.
_DIVISION_COST = 4
# Distances between lanes at which loading all that lies between them beats a gather.
NEAR_STEPS = frozenset({-4, -3, -2, -1, 2, 3, 4})
MOST_INTERLEAVED = 4  # Dense rows up to this long are shuffled straight out of whole vectors.


Placed: TypeAlias = list[tuple[Term, tuple[Loop, ...]]]  # Each term with the loops around it.


def is_transposable(access: Load | Store, vector: Loop, along: Loop) -> bool:
    """Whether an access is strided across lanes but contiguous along the loop `along`."""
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


class Costs:
    def __init__(self, kernel: Kernel, lanes: int) -> None:
        self.kernel, self.lanes = kernel, lanes
        self.carried = {load for stage in kernel.stages for load in carried_loads(stage)}

    def total(self, placed: Placed, vector: Loop | None) -> float:
        total = 0.0
        for term, loops in placed:
            if isinstance(term, SegmentReduce) and vector in term.place_loops.union(term.over):
                return math.inf  # All lanes must take the same number of steps.
            if isinstance(term, Reduce):
                total += typical(trips(loops)) * _FOLD_LANES_COST * (vector in term.over)
                loops += term.over
            runs = typical(trips(loops))
            if vector is not None and vector in loops:
                extent = typical(vector.extent)
                runs = runs // extent * -(-extent // self.lanes)
            total += runs * self.once(term, loops, vector)
        return total

    def once(self, term: Term, loops: tuple[Loop, ...], vector: Loop | None) -> float:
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
                length = typical(loops[-1].extent)
                is_dense = step == length <= MOST_INTERLEAVED
                return _TRANSPOSED_COST * (1 if is_dense else 1 + -length % self.lanes / length)
            if isinstance(term, Load) and step in NEAR_STEPS:
                return 2 * abs(step)
            return _SCATTERED_LANE_COST * min(self.lanes, max(4, typical(vector.extent)))
        if isinstance(term, Apply):
            return cost_of(term.op)
        return (
            _DIVISION_COST if isinstance(term, Quotient | Remainder) else isinstance(term, Reduce)
        )
