"""Scatters in parallel, with the result of applying the updates one after another.

Updates are sorted by target and then by turn. One thread then applies each target's run of them in
order, so there are no atomics, and float sums have NumPy's bits.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from lazy.devices.gpu import reach, teams
from lazy.devices.gpu.dialect import Code, Dialect, index_dtype
from lazy.devices.gpu.loops import Loops
from lazy.devices.gpu.rows import row_dispatches
from lazy.devices.gpu.shaders import Dispatch
from lazy.devices.gpu.values import ThreadScope, Values, largest_index, whole
from lazy.fusion.ir.index import Index, as_index
from lazy.fusion.ir.kernels import Array, Kernel, Position, Role, Stage, Store, trips
from lazy.graph.ops import Op

# Neither constant has been measured on a GPU.
# Up to this many updates, taking them in turn is faster than sorting them.
_MOST_UNSORTED = 64
# Merging more runs at once takes fewer dispatches, and more searches in each.
_MERGED_RUNS = 8


def is_scatter(kernel: Kernel) -> bool:
    """Whether a kernel is a scatter: only that stores an array twice, its base and then updates."""
    return len({store.array for store in kernel.stores}) < len(kernel.stores)


def scatter_dispatches(kernel: Kernel, dialect: Dialect) -> tuple[list[Dispatch], list[Array]]:
    """The dispatches, and the workspace that they use."""
    copy, write = kernel.stages
    dispatches = list(row_dispatches(replace(kernel, stages=(copy,)), dialect))
    count = trips(write.serial)
    if count <= _MOST_UNSORTED:
        return [*dispatches, *row_dispatches(replace(kernel, stages=(write,)), dialect)], []

    # An entry is two elements: the offset of an update's target, and its turn.
    largest = max(2 * _MERGED_RUNS * count, count * trips(write.parallel))
    index = index_dtype(max(largest, largest_index(write.stores)), dialect)
    workspace = [Array(Role.OUTPUT, slot, index, 2 * count) for slot in (1, 2)]
    entries, spare = workspace
    dispatches += row_dispatches(_listing(kernel, write, entries), dialect)
    merge, run = _merge(entries, dialect), 1
    while run < count:
        dispatches.append(replace(merge, arrays=(entries, spare), phase=run))
        entries, spare, run = spare, entries, run * _MERGED_RUNS
    return [*dispatches, *_updates(kernel, write, entries, dialect)], workspace


def _within_target(write: Stage) -> Index:
    """The part of the offset that does not depend on the update."""
    offset = write.stores[0].offset
    return sum((as_index(loop) * offset.weight_of(loop) for loop in write.parallel), as_index(0))


def _listing(kernel: Kernel, write: Stage, entries: Array) -> Kernel:
    turn = as_index(0)
    for loop in write.serial:
        turn = turn * loop.extent + as_index(loop)
    stores = tuple(
        Store(entries, turn * 2 + half, Position(value, entries.dtype), False)
        for half, value in enumerate([write.stores[0].offset - _within_target(write), turn])
    )
    return replace(kernel, domain=write.serial, stages=(Stage((), (), stores),), outputs=(entries,))


def _merge(entries: Array, dialect: Dialect) -> Dispatch:
    """Merges sorted runs of length `phase`: each entry counts those that belong before it."""
    source, merged = replace(entries, role=Role.INPUT, slot=0), replace(entries, slot=0)
    count, index = entries.size // 2, entries.dtype
    code = Code(dialect, teams.group_size(count, dialect), index)
    number = code.number
    own = code.let(index, f"group * {number(code.threads)} + thread")
    with code.when(f"{own} < {number(count)}"):
        target, turn = _entry(code, source, own)
        first = code.let(index, f"{own} - {own} % (phase * {number(_MERGED_RUNS)})")
        place = code.variable(index, first)
        with code.loop(number(0), number(_MERGED_RUNS), 1, _MERGED_RUNS) as run:
            start = code.let(index, f"{first} + {run} * phase")
            low, end = code.variable(index, start), code.let(index, f"{start} + phase")
            high = code.variable(index, code.apply(Op.MINIMUM, index, end, number(count)))
            code.count_iterations(count.bit_length() + 1)
            with code.block(f"while ({low} < {high})"):
                middle = code.let(index, f"({low} + {high}) / {number(2)}")
                other, its_turn = _entry(code, source, middle)
                with code.when(
                    f"{other} < {target} || ({other} == {target} && {its_turn} < {turn})"
                ):
                    code.assign(low, f"{middle} + {number(1)}")
                with code.block("else"):
                    code.assign(high, middle)
            code.assign(place, f"{place} + {low} - {start}")
        code.store(merged, code.let(index, f"{place} * {number(2)}"), [target, turn])
    reaches = {array: [range(array.size)] for array in (source, merged)}
    if not dialect.can_bind(reaches):
        raise reach.UnbindableError
    return code.dispatch(-(-count // code.threads), (), reaches)


def _updates(kernel: Kernel, write: Stage, entries: Array, dialect: Dialect) -> Iterator[Dispatch]:
    """Applies the sorted updates, in as many windows as the limit on a thread's loops calls for."""
    count, length = trips(write.serial), trips(write.parallel)
    reaches = {**reach.reaches(reach.accesses_in(write.stores), {}), entries: [range(entries.size)]}
    if not dialect.can_bind(reaches):
        raise reach.UnbindableError
    window = count
    while (code := _window(write, entries, window, dialect)).iterations > dialect.most_iterations:
        window = -(-window // 2)
    dispatch = code.dispatch(-(-window * length // code.threads), kernel.arguments, reaches)
    return (replace(dispatch, phase=start) for start in range(0, count, window))


def _window(write: Stage, entries: Array, window: int, dialect: Dialect) -> Code:
    """Applies the entries from `phase` on. The thread at the start of a run does all of it."""
    (store,), length, index = write.stores, trips(write.parallel), entries.dtype
    code = Code(dialect, teams.group_size(window * length, dialect), index)
    values, number = Values(code), code.number
    flat = code.let(index, f"group * {number(code.threads)} + thread")
    own = code.let(index, f"phase + {flat} / {number(length)}")
    end = code.let(index, f"phase + {number(window)}")
    end = code.apply(Op.MINIMUM, index, end, number(trips(write.serial)))

    def value_at(turn: str) -> str:
        inner = values.entering(whole(write.serial), turn, scope)
        Loops(values).define([store.value], inner)
        return inner.names[store.value]

    def target_beside(step: int, bound: Op, limit: str) -> str:
        beside = code.apply(bound, index, code.let(index, f"{own} + {number(step)}"), limit)
        return _entry(code, entries, beside)[0]

    with code.when(f"{own} < {end}"):
        column = code.let(index, f"{flat} % {number(length)}")
        scope = values.entering(whole(write.parallel), column, ThreadScope())
        target, turn = _entry(code, entries, own)
        offset = code.let(index, f"{target} + {values.index(_within_target(write), scope)}")
        if not store.adds:  # Only the last write of a run matters.
            last = code.let(index, f"{end} - {number(1)}")
            with code.when(f"{own} == {last} || {target_beside(1, Op.MINIMUM, last)} != {target}"):
                code.store(store.array, offset, [value_at(turn)])
            return code
        with code.when(f"{own} == phase || {target_beside(-1, Op.MAXIMUM, 'phase')} != {target}"):
            dtype = store.array.dtype
            total = code.variable(dtype, code.load(store.array, offset)[0])
            with code.loop(own, end, 1, window) as position:
                other, turn = _entry(code, entries, position)
                with code.when(f"{other} != {target}"):
                    code.line("break;")
                code.assign(total, code.apply(Op.ADD, dtype, total, value_at(turn)))
            code.store(store.array, offset, [total])
    return code


def _entry(code: Code, entries: Array, position: str) -> list[str]:
    return code.load(entries, code.let(code.index, f"{position} * {code.number(2)}"), 2)
