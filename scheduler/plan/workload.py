"""Counts the bytes that one launch of a step must move, and its arithmetic."""

from __future__ import annotations

import functools
import math
from collections import Counter
from typing import NamedTuple

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import (
    Apply,
    Array,
    Kernel,
    Load,
    Matmul,
    Primitive,
    Reduce,
    Role,
    Store,
    trips,
)
from lazy.fusion.ir.recurrence import Recurrence
from lazy.fusion.ir.resized import Resized
from lazy.fusion.ir.stored import StoredKernel
from lazy.fusion.ir.terms import walk
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, Op
from lazy.graph.sizes import smaller, typical
from lazy.scheduler.plan.records import Plan, Step


class Workload(NamedTuple):
    bytes_moved: int  # Each element read or written counts once, as if caches were perfect.
    flops: int  # Any op on one element counts once, be it an addition or an `exp`.


def workload_of(plan: Plan, step: Step) -> Workload:
    work = step.work
    sizes = [plan.slots[slot].nbytes for slot in step.inputs + step.outputs]
    copied = 2 * sizes[0] if plan.copies_base(step) else 0
    if isinstance(work, Kernel):
        moved, flops = workload_of_kernel(work)
        return Workload(moved + copied, flops)
    flops = 0
    if isinstance(work, Recurrence):
        return _of_recurrence(work)
    if isinstance(work, Matmul):
        flops = 2 * math.prod(work.batch) * work.rows * work.columns * work.depth
        flops += workload_of_kernel(work.epilogue).flops if work.epilogue else 0
        # An operand may be a small part of its array.
        for which, length in enumerate((work.rows, work.columns)):
            read = math.prod(work.batch) * length * work.depth * work.dtype.itemsize
            sizes[which] = min(sizes[which], read)
        # So may what its epilogue reads, such as one entry of a sequence.
        products = math.prod(work.batch) * work.rows * work.columns
        for which, slot in enumerate(step.inputs[2:], 2):
            sizes[which] = smaller(sizes[which], products * plan.slots[slot].dtype.itemsize)
    elif isinstance(work, Chain):
        kernels = (link.work for link in work.links if isinstance(link.work, Kernel))
        flops = 2 * work.multiply_adds + sum(workload_of_kernel(each).flops for each in kernels)
    elif isinstance(work, Primitive):
        if work.is_view or work.op in CONSTANTS:
            return Workload(0, 0)
        if work.in_place:
            sizes[0], sizes[-1] = copied, sizes[1]
        elif work.op in (Op.SLICE, Op.GATHER):
            sizes[0] = min(sizes[0], sizes[-1])
        flops = _primitive_flops(work)
    return Workload(sum(sizes), flops)


def _of_recurrence(work: Recurrence) -> Workload:
    touched: Counter[int] = Counter()
    for op, operands, _, place in work.statements:
        if op in (Op.DATA, Op.GATHER, Op.SCATTER):
            touched[place.array] += work.turns if len(operands) > (op is Op.SCATTER) else 1
    arrays = (*work.inputs, *work.outputs)
    moved = (
        min(n, math.prod(arrays[k].shape)) * arrays[k].dtype.itemsize for k, n in touched.items()
    )
    return Workload(sum(moved), work.turns * work.operations)


def _primitive_flops(work: Primitive) -> int:
    if work.op is Op.MATMUL:
        return 2 * math.prod(work.shape) * work.input_shapes[0][-1]
    counts = work.op in (Op.REDUCE, Op.CUMSUM, Op.SEGMENTS) or (
        work.op in ELEMENTWISE and work.op is not Op.CAST
    )
    return math.prod(work.input_shapes[0]) if counts else 0


def workload_of_kernel(kernel: Kernel) -> Workload:
    if isinstance(kernel, StoredKernel):
        return Workload(*kernel.workload)
    if isinstance(kernel, Resized):
        return Workload(*kernel.lengths.of(_counted(kernel.general)))
    return Workload(*map(typical, _counted(kernel)))


@functools.lru_cache(maxsize=1024)
def _counted(kernel: Kernel) -> Workload:
    touched: Counter[Array] = Counter()
    flops = 0
    for term in walk(kernel.stores):
        if isinstance(term, Load | Store) and term.array.role is not Role.SCRATCH:
            touched[term.array] += trips(term.loops)
        if isinstance(term, Reduce):
            flops += trips(term.loops.union(term.over))
        elif isinstance(term, Apply) and term.op is not Op.CAST:
            flops += trips(term.loops)
    moved = (smaller(count, array.size) * array.dtype.itemsize for array, count in touched.items())
    return Workload(sum(moved), flops)
