"""Gives a scatter that adds many narrow floats to one place its totals in float64, in scratch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lazy.fusion.ir.index import Index, as_index, loop_weights
from lazy.fusion.ir.kernels import (
    Apply,
    Array,
    Clamped,
    Constant,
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
from lazy.graph import dtypes
from lazy.graph.build import index_dtype
from lazy.graph.dtypes import DType
from lazy.graph.node import encode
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
    out = write.stores[0].array
    if (wide := dtype_of_totals(kernel) if dtype is None else dtype) == out.dtype:
        return kernel
    is_by_element = typical(out.size) <= typical(trips(write.serial + write.parallel))
    stages, scratch = (_by_element if is_by_element else _by_update)(write, wide)
    return replace(kernel, stages=(*earlier, *stages), scratch=scratch)


def _by_element(write: Stage, wide: DType) -> tuple[list[Stage], tuple[Array, ...]]:
    store, out = write.stores[0], write.stores[0].array
    totals, everywhere = Array(Role.SCRATCH, 0, wide, out.size), Loop((1,), out.size)
    loops, place = (everywhere,) if out.size != 1 else (), as_index(everywhere)
    start = Store(totals, place, _cast(Load(out, place, None), wide), False)
    add = Store(totals, store.offset, _cast(store.value, wide), True)
    finish = Store(out, place, _cast(Load(totals, place, None), out.dtype), False)
    stages = [
        Stage((), loops, (start,)),
        replace(write, stores=(add,)),
        Stage((), loops, (finish,)),
    ]
    return stages, (totals,)


def _by_update(write: Stage, wide: DType) -> tuple[list[Stage], tuple[Array, ...]]:
    """The updates of one target share the total of the last of them.

    Those that have a target to themselves share a spare total, which stays in cache.
    """
    store, out = write.stores[0], write.stores[0].array
    target, count, width = _target_number(write), trips(write.serial), trips(write.parallel)
    counter, turn = index_dtype(count + 1), flattened(write.serial)
    totals = Array(Role.SCRATCH, 0, wide, (count + 1) * width)
    lasts = Array(Role.SCRATCH, 1, counter, target.high + 1)
    is_open, is_first = (Array(Role.SCRATCH, slot, dtypes.bool_, count) for slot in (2, 3))
    yes, no = (Constant(bytes([flag]), dtypes.bool_) for flag in (1, 0))
    own, last = Position(turn, counter), Load(lasts, target, None)
    shared = as_index(Clamped(last, 0, count - 1))
    number = Store(lasts, target, own, False), Store(is_open, turn, yes, False)
    claim = (
        Store(is_first, turn, Load(is_open, shared, None), False),
        Store(is_open, shared, no, False),
    )

    begins = Load(is_first, turn, None)
    is_alone = Apply(Op.AND, (begins, Apply(Op.EQUAL, (last, own), dtypes.bool_)), dtypes.bool_)
    beyond = Constant(encode(dtypes.extremes(counter)[1], counter), counter)
    row = as_index(Clamped(Apply(Op.WHERE, (is_alone, beyond, last), counter), 0, count))
    place = row * width + flattened(write.parallel)
    olds = _cast(Load(out, store.offset, None), wide), Load(totals, place, None)
    total = Apply(Op.ADD, (Apply(Op.WHERE, (begins, *olds), wide), _cast(store.value, wide)), wide)
    add = (
        Store(totals, place, total, False),
        Store(out, store.offset, _cast(total, out.dtype), False),
    )
    stages = [Stage(write.serial, (), number), Stage(write.serial, (), claim)]
    return [*stages, replace(write, stores=add)], (totals, lasts, is_open, is_first)


def _target_number(write: Stage) -> Index:
    """Numbers the rows that a scatter can update."""
    start = write.stores[0].offset - write.within_target
    return start.separated(gcd(*start.weights) or 1)[0]


def _cast(value: Expr, dtype: DType) -> Expr:
    return Apply(Op.CAST, (value,), dtype)
