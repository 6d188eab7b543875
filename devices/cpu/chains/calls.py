"""Lists the passes of a chain's launch, and the calls that its driver makes in them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from lazy.devices.cpu.chains.code import DRIVER, ChainCode, RoutineName
from lazy.devices.cpu.chains.program import (
    IN_VIEW,
    LINE_COLUMNS,
    SCRATCH,
    SLICE,
    DriverWords,
    Register,
    TaskCall,
    Word,
    append_call,
    append_words,
    register,
)
from lazy.devices.cpu.chains.routines import ProductWords
from lazy.devices.cpu.chains.workspace import ChainWorkspace
from lazy.devices.cpu.matmul.blocking import BLOCK_DEPTH
from lazy.devices.cpu.runtime.table import Pass, Patch
from lazy.devices.cpu.runtime.tasks import most_tasks
from lazy.fusion.ir.chains import Mask, MatmulAxis

# Measured on Zen 3.
_RIGHT_BLOCK_BYTES = 64 << 10  # The strips of a block pass over this much of a right at a time.
_LEAST_TASK_ELEMENTS = 1 << 15


class ChainCalls:
    def __init__(
        self,
        code: ChainCode,
        space: ChainWorkspace,
        number: Callable[[int], int],
        threads: int,
        routines: Mapping[RoutineName, int],
    ) -> None:
        """`routines` has the address of each."""
        self._code, self._space, self._number, self._threads = code, space, number, threads
        self._routines, self._links = routines, code.chain.all_links

    def passes(self) -> list[Pass]:
        chain, space = self._code.chain, self._space
        sums = [n for n in space.matmuls if self._links[n].sums_rows]
        each_job = [self._packing(n) for n in space.matmuls if n not in sums]
        passes, bounds, check = list[Pass](), list[TaskCall](), list[TaskCall]()
        if space.cuts.slices > 1:
            passes.append(self._driven(range(0), [each_job, [], [], [], []]))
            each_job = []
        if chain.mask:
            surveying, bounding, checking = range(len(chain.links), len(self._links))
            passes.append(self._survey(surveying, chain.mask))
            bounds.append(self._kernel(bounding))
            for slot, (n, side) in enumerate(chain.mask.measured, len(Register)):
                is_alike_in_all_blocks = side == 1 and n not in sums
                call = self._measuring(n, side, slot)
                (each_job if is_alike_in_all_blocks else check).append(call)
            check.append(self._kernel(checking))
        rows = [call for n in range(len(chain.links)) if n not in sums for call in self._link(n)]
        adding = [call for n in sums for call in self._link(n)]
        zeroing = [self._multiplying(n, is_zeroing=True) for n in sums]
        for blocks in space.cuts.rounds:
            first = each_job if blocks.start else each_job + zeroing
            passes.append(self._driven(blocks, [first, bounds, rows, check, adding]))
        return passes + [self._adding(n) for n in space.partials]

    def _driven(self, blocks: range, sections: Sequence[list[TaskCall]]) -> Pass:
        words, patches, starts = [0] * len(DriverWords._fields), list[Patch](), []
        for calls in sections:
            starts.append(len(words))
            for call in calls:
                append_call(call, words, patches)
        space, mask, (height, slices, _) = self._space, self._code.chain.mask, self._space.cuts
        columns, offsets = 0, [0, 0, 0]
        if mask:
            columns = self._number(mask.columns)
            offsets = [space.offsets[each] for each in mask.bounds.outputs + mask.check.outputs]
        panel = max(LINE_COLUMNS, *(tile.columns for tile in self._code.tiles.values()))
        cuts = space.extent.rows, height, slices, blocks.start, blocks.stop, columns, panel
        words[: len(DriverWords._fields)] = *cuts, space.call_offset, *offsets, *starts, len(words)
        jobs, scratch = space.extent.matrices * slices, (space.shared.nbytes, space.own.nbytes)
        return Pass(self._routines[DRIVER], self._tasks(jobs), jobs, 1, words, patches, *scratch)

    def _survey(self, n: int, mask: Mask) -> Pass:
        rows, columns = map(self._number, (mask.survey.kernel.rows, mask.columns))
        routine = self._routines["kernel", n, 0]
        return self._plain(routine, rows, columns, self._kernel_words(n))

    def _adding(self, n: int) -> Pass:
        space, (out,) = self._space, self._links[n].outputs
        size, slices = self._number(out.size), space.cuts.slices
        words = space.partials[n], space.address(out), slices, size
        return self._plain(self._routines["adding", n, 0], size, slices, words)

    def _plain(self, routine: int, positions: int, each: int, given: Sequence[Word | int]) -> Pass:
        """A pass with no driver, in which a position has `each` elements."""
        words, patches = list[int](), list[Patch]()
        append_words(given, words, patches)
        tasks = self._tasks(min(positions, positions * each // _LEAST_TASK_ELEMENTS))
        return Pass(routine, tasks, positions, 1, words, patches)

    def _tasks(self, most: int) -> int:
        return max(1, min(most, most_tasks(self._threads)))

    def _link(self, n: int) -> Iterator[TaskCall]:
        if n in self._space.widened_pitches:
            yield self._widening(n)
        if self._links[n].sums_rows and n in self._space.packed:
            yield self._packing(n)
        yield self._multiplying(n) if n in self._space.matmuls else self._kernel(n)

    def _kernel_words(self, n: int) -> list[Word | int]:
        link = self._links[n]
        return [
            *map(self._space.address, link.inputs + link.outputs),
            *map(self._space.argument, link.arguments),
            *map(self._number, self._code.kernels[n].words),
            *(IN_VIEW if link.narrowed else ()),
        ]

    def _kernel(self, n: int) -> TaskCall:
        space, routine = self._space, self._routines["kernel", n, 0]
        rows = space.extent.matrices * space.extent.rows
        height = rows // self._number(self._links[n].kernel.rows)  # Of each of its own rows.
        first = register(Register.POSITION, height)
        stop = first + register(Register.HEIGHT, height)
        return TaskCall(routine, self._kernel_words(n), first, stop, space.row_scratch)

    def _packing(self, n: int) -> TaskCall:
        """The slices of a matrix each pack a share of its right."""
        space, panel = self._space, self._code.tiles[n].columns
        slices = 1 if self._links[n].sums_rows else space.cuts.slices
        share = -(-space.matmuls[n].columns // (panel * slices)) * panel
        first, routine = SLICE * (share if slices > 1 else 0), self._routines["packing", n, 0]
        return TaskCall(routine, space.operand(n, 1), first, first + share, space.packed[n])

    def _widening(self, n: int) -> TaskCall:
        space, link, left = self._space, self._links[n], self._space.operand(n, 0)
        left = left.transposed() if link.sums_rows else left
        is_narrowed = link.narrowed in (MatmulAxis.ROWS, MatmulAxis.DEPTH)
        first, stop = IN_VIEW if is_narrowed else (0, left.columns)
        words = [*left, space.widened_pitches[n]]
        return TaskCall(self._routines["widening", n, 0], words, first, stop, space.widened)

    def _measuring(self, n: int, side: int, slot: int) -> TaskCall:
        routine = self._routines["measuring", n, side]
        return TaskCall(routine, self._space.operand(n, side), scratch=SCRATCH + 8 * slot)

    def _multiplying(self, n: int, *, is_zeroing: bool = False) -> TaskCall:
        space, link, panel = self._space, self._links[n], self._code.tiles[n].columns
        work, left, right = space.matmuls[n], space.operand(n, 0), space.operand(n, 1)
        if pitch := space.widened_pitches.get(n):
            down, across = (1, pitch) if link.sums_rows else (pitch, 1)
            left = left._replace(start=space.widened, row_stride=down, column_stride=across)
        right_strides = (panel, right.rows) if n in space.packed else (right.row_stride, 1)
        ranges: dict[MatmulAxis, tuple[Word | int, ...]] = {
            MatmulAxis.ROWS: (0, left.rows),
            MatmulAxis.DEPTH: (0, 0 if is_zeroing else left.columns),
            MatmulAxis.COLUMNS: (0, right.columns),
        }
        if isinstance(link.narrowed, MatmulAxis) and not is_zeroing:
            ranges[link.narrowed] = IN_VIEW
        depth = min(BLOCK_DEPTH, space.cuts.block_rows if link.sums_rows else work.depth)
        width = max(1, _RIGHT_BLOCK_BYTES // (depth * panel * work.dtype.itemsize)) * panel
        out, pitch = space.product(n)
        addresses = left.start, space.packed.get(n, right.start), out
        strides = left.row_stride, left.column_stride, *right_strides, pitch
        ends, adds = sum(ranges.values(), ()), int(link.sums_rows and not is_zeroing)
        words = ProductWords[Word | int]._make((*addresses, *strides, *ends, depth, width, adds))
        return TaskCall(self._routines["multiplying", n, 0], words)
