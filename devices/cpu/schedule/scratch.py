"""Places a kernel's scratch arrays in the memory that each thread has to itself."""

from __future__ import annotations

import functools

from lazy.devices.cpu.target import LINE_BYTES
from lazy.fusion.ir.kernels import Array, Kernel, Load, Role, Store
from lazy.fusion.ir.terms import walk
from lazy.graph.sizes import at_most, larger, typical


def scratch_layout(kernel: Kernel, rows_at_once: int) -> tuple[dict[Array, int], int]:
    """Where each scratch array begins in one thread's scratch, and the size of it all.

    An array takes the place of those that no stage needs any more.
    """
    if not kernel.scratch:
        return {}, 0
    used = [
        [term.array for term in walk(stage.stores) if isinstance(term, Load | Store)]
        for stage in kernel.stages
    ]
    last = {array: number for number, arrays in enumerate(used) for array in arrays}
    places: dict[Array, tuple[int, int]] = {}
    for number, arrays in enumerate(used):
        for array in arrays:
            if array.role is Role.SCRATCH and array not in places:
                start, nbytes = 0, array.nbytes // kernel.rows * rows_at_once
                nbytes += -nbytes % LINE_BYTES
                live = (place for other, place in places.items() if last[other] >= number)
                for first, stop in sorted(live, key=lambda place: typical(place[0])):
                    if not at_most(start + nbytes, first):
                        start = larger(start, stop)
                places[array] = start, start + nbytes
    end = functools.reduce(larger, (stop for _, stop in places.values()), 0)
    return {array: start for array, (start, _) in places.items()}, end
