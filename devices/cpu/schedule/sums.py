"""Gives a scatter that adds many narrow floats to one place its totals in float64, in scratch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lazy.fusion.ir.index import Index, as_index, loop_weights
from lazy.fusion.ir.kernels import (
    Apply,
    Array,
    Clamped,
    Expr,
    Kernel,
    Load,
    Position,
    Role,
    Stage,
    Store,
    flattened,
    trips,
)
from lazy.fusion.ir.terms import Loop
from lazy.graph.build import index_dtype
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op
from lazy.graph.primitives.indexing import total_dtype
from lazy.graph.sizes import gcd, typical


def dtype_of_totals(kernel: Kernel, number: Callable[[int], int] = typical) -> DType:
    """`number` gives the value of a size that varies."""
    write = kernel.stages[-1]
    if not (store := write.stores[0]).adds:
        return store.array.dtype
    # Turns that differ in a loop which is itself a coordinate of the target never meet.
    terms = trips(frozenset(write.serial).difference(loop_weights(store.offset)))
    return total_dtype(store.array.dtype, number(terms))


def with_wide_totals(kernel: Kernel, dtype: DType | None = None) -> Kernel:
    """The scratch has a total for each element or for each update, whichever there are fewer of."""
    *earlier, write = kernel.stages
    store, out = write.stores[0], write.stores[0].array
    if (wide := dtype_of_totals(kernel) if dtype is None else dtype) == out.dtype:
        return kernel

    updates = trips(write.serial + write.parallel)
    is_by_element = typical(out.size) <= typical(updates)
    totals = Array(Role.SCRATCH, 0, wide, out.size if is_by_element else updates)
    scratch = [totals]
    if is_by_element:
        everywhere = Loop((1,), out.size)
        visiting = Stage((), (everywhere,) if out.size != 1 else (), ())
        place, outer, inner = store.offset, as_index(everywhere), as_index(everywhere)
    else:
        # The updates of one target share the total of the last of them.
        target, count = _target_number(write), trips(write.serial)
        scratch.append(last := Array(Role.SCRATCH, 1, index_dtype(count), target.high + 1))
        turn = Position(flattened(write.serial), last.dtype)
        earlier.append(Stage(write.serial, (), (Store(last, target, turn, False),)))
        shared = as_index(Clamped(Load(last, target, None), 0, count - 1))
        place = inner = shared * trips(write.parallel) + flattened(write.parallel)
        visiting, outer = write, store.offset
    start = Store(totals, inner, _cast(Load(out, outer, None), wide), False)
    add = Store(totals, place, _cast(store.value, wide), True)
    finish = Store(out, outer, _cast(Load(totals, inner, None), out.dtype), False)
    stages = [
        replace(stage, stores=(each,))
        for stage, each in ((visiting, start), (write, add), (visiting, finish))
    ]
    return replace(kernel, stages=(*earlier, *stages), scratch=tuple(scratch))


def _target_number(write: Stage) -> Index:
    """Numbers the rows that a scatter can update."""
    start = write.stores[0].offset - write.within_target
    return start.separated(gcd(*start.weights) or 1)[0]


def _cast(value: Expr, dtype: DType) -> Expr:
    return Apply(Op.CAST, (value,), dtype)
