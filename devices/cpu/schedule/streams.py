"""Plans the traffic of a kernel's arrays: what to fetch early and what to bypass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lazy.fusion.ir.index import loop_weights
from lazy.fusion.ir.kernels import Array, Kernel, Load, Role, Stage
from lazy.fusion.ir.terms import walk
from lazy.graph.sizes import typical

# Measured on Ice Lake, with 1.25 MB of L2 a core. Hardware prefetch stops at each 4 KB page.
_LEAST_DISTANCE_BYTES = 2048
_MOST_DISTANCE_BYTES = 256 << 10
_BOX_ROWS_AHEAD = 3
# The next kernel would find little of such an output in any cache.
_LEAST_BYPASSING_BYTES = 16 << 20


class Streams(NamedTuple):
    # How many bytes ahead each stage fetches, beside one of its loads from each array.
    prefetched: dict[Stage, dict[Load, int]]
    # Outputs written straight to memory, which spares reading the lines that they replace.
    bypassing: frozenset[Array]


def plan_streams(kernel: Kernel, stage_costs: Sequence[float]) -> Streams:
    """Chooses the inputs to prefetch, and the outputs to write past the cache.

    Of several stages that read an input, the busiest fetches its next row as it works on this one.
    """
    prefetched: dict[Stage, dict[Load, int]] = {}
    read: set[Array] = set()
    for _, stage in sorted(zip(stage_costs, kernel.stages, strict=True), key=lambda each: -each[0]):
        loads = [term for term in walk(stage.stores) if isinstance(term, Load)]
        streamed = {
            load.array: load
            for load in loads
            if load.array.role is Role.INPUT and load.array not in read
            if load.loops.issuperset(kernel.domain)
        }
        prefetched[stage] = {load: _distance(load, stage, kernel) for load in streamed.values()}
        read |= {load.array for load in loads}
    large = frozenset(
        array for array in kernel.outputs if typical(array.nbytes) >= _LEAST_BYPASSING_BYTES
    )
    revisited = read.union(
        store.array for stage in kernel.stages if stage.serial for store in stage.stores
    )
    return Streams(prefetched, frozenset() if kernel.in_place else large - revisited)


def _distance(load: Load, stage: Stage, kernel: Kernel) -> int:
    if len(stage.parallel) > 1:
        step = typical(loop_weights(load.offset).get(stage.parallel[-2], 0))
        if step > typical(stage.parallel[-1].extent):  # It reads a box of the array.
            pitch = step * load.dtype.itemsize
            return max(_BOX_ROWS_AHEAD, -(-_LEAST_DISTANCE_BYTES // pitch)) * pitch
    row_bytes = typical(load.array.nbytes) // typical(kernel.rows)
    readers = {number for number, _ in kernel.accesses[load.array.role, load.array.slot]}
    is_reread = len(readers) > 1 and row_bytes <= _MOST_DISTANCE_BYTES
    return max(_LEAST_DISTANCE_BYTES, row_bytes if is_reread else 0)
