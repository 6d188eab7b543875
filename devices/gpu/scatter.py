"""Scatters in parallel, with no atomics, so that every run gives the same bits.

Updates are sorted by target and then by turn. One thread then applies each target's run of them in
order, as NumPy does. Among many updates, threads share a long run a block at a time.
"""

from __future__ import annotations

from dataclasses import replace

from lazy.devices.gpu import reach, teams
from lazy.devices.gpu.dialect import Code, Dialect, index_dtype
from lazy.devices.gpu.rows import row_dispatches
from lazy.devices.gpu.runs import Runs, entry
from lazy.devices.gpu.shaders import Dispatch
from lazy.devices.gpu.values import largest_index
from lazy.fusion.ir.kernels import Array, Kernel, Position, Role, Stage, Store, flattened, trips
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.graph.primitives.indexing import LONGEST_SERIAL_SUM

# Neither constant has been measured on a GPU.
# Up to this many updates, taking them in turn is faster than sorting them.
_MOST_UNSORTED = 64
# Merging more runs at once takes fewer dispatches, and more searches in each.
_MERGED_RUNS = 8


def is_scatter(kernel: Kernel) -> bool:
    """Whether a kernel stores, in turn, to an array that is filled already."""
    is_filled = kernel.in_place or len({each.array for each in kernel.stores}) < len(kernel.stores)
    return is_filled and not kernel.domain


def scatter_dispatches(kernel: Kernel, dialect: Dialect) -> tuple[list[Dispatch], list[Array]]:
    """The dispatches, and the workspace that they use."""
    *copy, write = kernel.stages
    dispatches = list(row_dispatches(replace(kernel, stages=(*copy,)), dialect)) if copy else []
    count, (store,) = trips(write.serial), write.stores
    # Unsorted, a sum would be rounded to its dtype after each update.
    if count <= (1 if store.adds and store.array.dtype in dtypes.HALVES else _MOST_UNSORTED):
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
    updates, more = _updates(kernel, entries, dialect)
    return [*dispatches, *updates], [*workspace, *more]


def _listing(kernel: Kernel, write: Stage, entries: Array) -> Kernel:
    turn = flattened(write.serial)
    stores = tuple(
        Store(entries, turn * 2 + half, Position(value, entries.dtype), False)
        for half, value in enumerate([write.stores[0].offset - write.within_target, turn])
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
        target, turn = entry(code, source, own)
        first = code.let(index, f"{own} - {own} % (phase * {number(_MERGED_RUNS)})")
        place = code.variable(index, first)
        with code.loop(number(0), number(_MERGED_RUNS), 1, _MERGED_RUNS) as run:
            start = code.let(index, f"{first} + {run} * phase")
            low, end = code.variable(index, start), code.let(index, f"{start} + phase")
            high = code.variable(index, code.apply(Op.MINIMUM, index, end, number(count)))
            code.count_iterations(count.bit_length() + 1)
            with code.block(f"while ({low} < {high})"):
                middle = code.let(index, f"({low} + {high}) / {number(2)}")
                other, its_turn = entry(code, source, middle)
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


def _updates(
    kernel: Kernel, entries: Array, dialect: Dialect
) -> tuple[list[Dispatch], list[Array]]:
    """The dispatches that apply the sorted updates, and the further workspace that they use."""
    write = kernel.stages[-1]
    (store,), count = write.stores, trips(write.serial)
    is_long = store.adds and count > LONGEST_SERIAL_SUM
    block = 1 << count.bit_length() // 2 if is_long else count
    first = Runs(write, entries, block, dialect).start()
    while first.iterations > dialect.most_iterations and block > 1:
        block //= 2
        first = Runs(write, entries, block, dialect).start()
    codes, workspace = [(first, count)], []
    if block < count:
        blocks, dtype = -(-count // block), dtypes.accumulator(store.array.dtype)
        workspace.append(totals := Array(Role.OUTPUT, 3, dtype, blocks * trips(write.parallel)))
        codes.append((Runs(write, entries, block, dialect).continuations(totals), blocks))
        codes.append((Runs(write, entries, block, dialect).finish(totals), blocks))
    reaches = reach.reaches(reach.accesses_in(write.stores), {})
    if not dialect.can_bind({**reaches, entries: [range(entries.size)]}):
        raise reach.UnbindableError
    reaches |= {array: [range(array.size)] for array in (entries, *workspace)}
    return [
        code.dispatch(-(-rows * trips(write.parallel) // code.threads), kernel.arguments, reaches)
        for code, rows in codes
    ], workspace
