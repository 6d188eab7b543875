"""Lays out a chain's workspace at some lengths, and lists the calls that its driver makes."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from lazy.devices.cpu.chains.code import ChainCode, is_packed, pitch_of
from lazy.devices.cpu.chains.cuts import Extent, choose_cuts
from lazy.devices.cpu.chains.program import (
    LINE_COLUMNS,
    DriverWords,
    Register,
    TaskCall,
    Word,
    append_call,
    append_words,
    operand,
    register,
)
from lazy.devices.cpu.chains.routines import MatrixWords, ProductWords
from lazy.devices.cpu.matmul.matrix import LINE_BYTES
from lazy.devices.cpu.runtime.table import Pass, Patch
from lazy.fusion.ir.chains import MatmulAxis
from lazy.fusion.ir.kernels import Array, Role

# Measured on Zen 3.
_BLOCK_DEPTH = 256
_RIGHT_BLOCK_BYTES = 64 << 10  # The strips of a block pass over this much of a right at a time.
_TASKS_PER_THREAD = 16
_LEAST_TASK_ELEMENTS = 1 << 15
_CALL_BYTES = 8 << 10  # A kernel of the greatest length has fewer words.
_OVERREAD_BYTES = 256  # A tile reads whole panels of a right that lies in scratch.

_SCRATCH, _SLICE, _ROW, _HEIGHT = map(
    register, (Register.SCRATCH, Register.SLICE, Register.ROW, Register.HEIGHT)
)
_IN_VIEW = register(Register.START), register(Register.STOP)

Routines = Mapping[Hashable, int]  # Addresses: a kernel's by its link, others as in `ChainCode`.


class _Space:
    """Hands out whole cache lines."""

    def __init__(self) -> None:
        self.nbytes = 0

    def take(self, nbytes: int) -> int:
        start, self.nbytes = self.nbytes, self.nbytes + nbytes + -nbytes % LINE_BYTES
        return start


class ChainCalls:
    def __init__(self, code: ChainCode, number: Callable[[int], int], threads: int) -> None:
        self._code, self._number, self._threads = code, number, threads
        self._chain = chain = code.chain
        self._links = links = chain.all_links
        self._products = {n: links[n].matmul.at(number, None) for n in code.tiles}
        self._sums = [n for n in self._products if links[n].sums_rows]
        self._workspace = operand(len(chain.inputs) + len(chain.outputs))
        self._pitches = {array: number(pitch) for array, pitch in code.pitches.items()}
        row_bytes = {
            array: pitch * array.dtype.itemsize
            for array, pitch in self._pitches.items()
            if array not in code.overwritten
        }
        self._extent = Extent(
            number(chain.matrices),
            number(chain.rows),
            chain.grain,
            sum(row_bytes.values()),
            sum(number(links[n].outputs[0].nbytes) for n in self._sums),
            number(chain.multiply_adds),
            chain.mask is not None,
        )
        self._cuts = choose_cuts(self._extent, threads)
        self._lay_out(row_bytes)
        self.layout = self._cuts.slices > 1, len(self._cuts.rounds)
        self.outputs = [(number(array.size), array.dtype) for array in chain.outputs]

    def _lay_out(self, row_bytes: Mapping[Array, int]) -> None:
        """The jobs of one matrix share its packed operands. A job that is alone packs its own."""
        code, number, (height, slices, _) = self._code, self._number, self._cuts
        own, shared, matrices = _Space(), _Space(), self._extent.matrices
        own.take(8 * (len(Register) + 2 * len(self._links)))
        self._call_offset = own.take(_CALL_BYTES)
        self._offsets = {array: own.take(nbytes * height) for array, nbytes in row_bytes.items()}
        for new, old in code.overwritten.items():
            self._offsets[new] = self._offsets[old]
        own.take(_OVERREAD_BYTES)
        kernels = (number(each.scratch_bytes) for each in code.kernels.values())
        self._row_scratch = _SCRATCH + own.take(max(kernels, default=0))
        # A left of halves is widened for its tiles, with the chain's rows as its rows.
        self._widened_pitches = {
            n: pitch_of(work.rows if n in self._sums else work.depth, work.dtype.itemsize)
            for n, work in self._products.items()
            if work.left.narrow is not None
        }
        widened = (x * self._products[n].dtype.itemsize for n, x in self._widened_pitches.items())
        self._widened = _SCRATCH + own.take(height * max(widened, default=0))
        self._tables = {x: self._workspace + shared.take(number(x.nbytes)) for x in code.tables}
        self._partials = {
            n: self._workspace + shared.take(slices * number(self._links[n].outputs[0].nbytes))
            for n in (self._sums if slices > 1 else ())
        }
        self._packed: dict[int, Word] = {}
        for n, work in self._products.items():
            step_bytes = (
                work.columns + -work.columns % code.tiles[n].columns
            ) * work.dtype.itemsize
            if n in self._sums:
                if is_packed(self._links[n]):
                    self._packed[n] = _SCRATCH + own.take(height * step_bytes)
            elif slices > 1:
                start = self._workspace + shared.take(matrices * work.depth * step_bytes)
                self._packed[n] = start + register(Register.MATRIX) * (work.depth * step_bytes)
            else:
                self._packed[n] = _SCRATCH + own.take(work.depth * step_bytes)
        self._scratch = shared.nbytes, own.nbytes
        self.workspace_bytes = shared.nbytes + own.nbytes * self._threads

    def passes(self, routines: Routines) -> list[Pass]:
        chain, links, is_sliced = self._chain, self._links, self._cuts.slices > 1
        by_rows = [n for n in self._products if n not in self._sums]
        own = range(len(links))[2:-1] if chain.mask else range(len(links))
        packing = [self._packing(n, routines) for n in by_rows]
        each_job = [] if is_sliced else [*packing]
        bounds, check, passes = list[TaskCall](), list[TaskCall](), list[Pass]()
        if chain.mask:
            passes.append(self._survey(routines))
            bounds.append(self._kernel(1, routines))
            for slot, (place, side) in enumerate(chain.mask.measured, len(Register)):
                is_whole = side == 1 and own[place] in by_rows
                (each_job if is_whole else check).append(
                    self._measuring(own[place], side, slot, routines)
                )
            check.append(self._kernel(len(links) - 1, routines))
        if is_sliced:
            passes.append(self._driven(routines, range(0), [packing, [], [], [], []]))
        rows = [call for n in own if n not in self._sums for call in self._link(n, routines)]
        sums = [call for n in self._sums for call in self._link(n, routines)]
        zeroing = [self._multiplying(n, routines, is_zeroing=True) for n in self._sums]
        for blocks in self._cuts.rounds:
            first = each_job if blocks.start else each_job + zeroing
            passes.append(self._driven(routines, blocks, [first, bounds, rows, check, sums]))
        return passes + [self._adding(n, routines) for n in self._partials]

    def _driven(
        self, routines: Routines, blocks: range, sections: Sequence[list[TaskCall]]
    ) -> Pass:
        words, patches, starts = [0] * len(DriverWords._fields), list[Patch](), []
        for calls in sections:
            starts.append(len(words))
            for call in calls:
                append_call(call, words, patches)
        mask, (height, slices, _) = self._chain.mask, self._cuts
        said = (
            [self._offsets[x] for x in mask.bounds.outputs + mask.check.outputs]
            if mask
            else [0] * 3
        )
        grain = max(LINE_COLUMNS, *(tile.columns for tile in self._code.tiles.values()))
        columns = self._number(mask.columns) if mask else 0
        cuts = self._extent.rows, height, slices, blocks.start, blocks.stop, columns, grain
        words[: len(DriverWords._fields)] = *cuts, self._call_offset, *said, *starts, len(words)
        jobs = self._extent.matrices * slices
        driver = routines["driver", 0, 0]
        return Pass(driver, self._tasks(jobs), jobs, 1, words, patches, *self._scratch)

    def _tasks(self, most: int) -> int:
        return max(1, min(most, _TASKS_PER_THREAD * self._threads if self._threads > 1 else 1))

    def _link(self, n: int, routines: Routines) -> Iterator[TaskCall]:
        if n not in self._products:
            yield self._kernel(n, routines)
            return
        if n in self._widened_pitches:
            yield self._widening(n, routines)
        if n in self._sums and n in self._packed:
            yield self._packing(n, routines)
        yield self._multiplying(n, routines)

    def _survey(self, routines: Routines) -> Pass:
        assert self._chain.mask
        kernel = self._links[0].kernel
        rows, columns = map(self._number, (kernel.rows, self._chain.mask.columns))
        tasks = self._tasks(min(rows, rows * columns // _LEAST_TASK_ELEMENTS))
        return _plain_pass(routines[0], tasks, rows, self._kernel_words(0))

    def _adding(self, n: int, routines: Routines) -> Pass:
        size = self._number((out := self._links[n].outputs[0]).size)
        words: list[Word | int] = [self._partials[n], self._address(out), self._cuts.slices, size]
        tasks = self._tasks(size * self._cuts.slices // _LEAST_TASK_ELEMENTS)
        return _plain_pass(routines["adding", n, 0], tasks, size, words)

    def _address(self, array: Array) -> Word:
        """For one in scratch, where it would start if the whole of it lay around the block."""
        if array in self._tables:
            return self._tables[array]
        if array.role is not Role.SCRATCH:
            return operand(array.slot + len(self._chain.inputs) * (array.role is Role.OUTPUT))
        before = register(Register.POSITION) * (self._pitches[array] * array.dtype.itemsize)
        return _SCRATCH + self._offsets[array] + before * -1

    def _argument(self, slot: int) -> Word:
        chain = self._chain
        if slot >= chain.arguments:
            return register(len(Register) + slot - chain.arguments)
        return operand(len(chain.inputs) + len(chain.outputs) + 1 + slot)

    def _kernel_words(self, n: int) -> list[Word | int]:
        link = self._links[n]
        return [
            *map(self._address, link.inputs + link.outputs),
            *map(self._argument, link.arguments),
            *map(self._number, self._code.kernels[n].words),
            *(_IN_VIEW if link.narrowed else ()),
        ]

    def _kernel(self, n: int, routines: Routines) -> TaskCall:
        kernel = self._links[n].kernel
        height = self._extent.matrices * self._extent.rows // self._number(kernel.rows)
        first = register(Register.POSITION, height)
        stop = first + register(Register.HEIGHT, height)
        return TaskCall(routines[n], self._kernel_words(n), first, stop, self._row_scratch)

    def _operand(self, n: int, side: int) -> MatrixWords[Word | int]:
        """What the block needs of a matmul's operand."""
        link, work = self._links[n], self._products[n]
        array, layout = link.inputs[side], (work.left, work.right)[side]
        shape: list[Word | int] = [*(work.rows, work.depth, work.columns)[side : side + 2]]
        # Which of its axes runs along the chain's rows, if any does.
        axis = (1, 0)[side] if link.sums_rows else (0, None)[side]
        if axis is not None:
            shape[axis] = _HEIGHT
        if array.role is Role.SCRATCH:
            strides = (1, self._pitches[array]) if axis else (self._pitches[array], 1)
            return MatrixWords._make((_SCRATCH + self._offsets[array], *shape, *strides))
        *batch, down, across = layout.strides
        offset = _batch_offset(work.batch, batch) + layout.start
        slots = link.arguments[len(work.left.argument_weights) * side :]
        for slot, weight in zip(slots, layout.argument_weights, strict=False):
            offset += self._argument(slot) * weight
        if axis is not None:
            offset += _ROW * (down, across)[axis]
        start = self._address(array) + offset * array.dtype.itemsize
        return MatrixWords._make((start, *shape, down, across))

    def _packing(self, n: int, routines: Routines) -> TaskCall:
        columns, panel = self._products[n].columns, self._code.tiles[n].columns
        slices = 1 if n in self._sums else self._cuts.slices
        share = -(-columns // (panel * slices)) * panel
        first = _SLICE * (share if slices > 1 else 0)
        right = self._operand(n, 1)
        return TaskCall(routines["packing", n, 0], right, first, first + share, self._packed[n])

    def _widening(self, n: int, routines: Routines) -> TaskCall:
        link, left = self._links[n], self._operand(n, 0)
        left = left.transposed() if link.sums_rows else left
        is_narrowed = link.narrowed in (MatmulAxis.ROWS, MatmulAxis.DEPTH)
        first, stop = _IN_VIEW if is_narrowed else (0, left.columns)
        words = [*left, self._widened_pitches[n]]
        return TaskCall(routines["widening", n, 0], words, first, stop, self._widened)

    def _measuring(self, n: int, side: int, slot: int, routines: Routines) -> TaskCall:
        block = self._operand(n, side)
        return TaskCall(routines["measuring", n, side], block, scratch=_SCRATCH + 8 * slot)

    def _multiplying(self, n: int, routines: Routines, *, is_zeroing: bool = False) -> TaskCall:
        link, work, panel = self._links[n], self._products[n], self._code.tiles[n].columns
        left, right = self._operand(n, 0), self._operand(n, 1)
        if pitch := self._widened_pitches.get(n):
            down, across = (1, pitch) if link.sums_rows else (pitch, 1)
            left = left._replace(start=self._widened, row_stride=down, column_stride=across)
        right_strides = (panel, right.rows) if n in self._packed else (right.row_stride, 1)
        ranges: dict[MatmulAxis, tuple[Word | int, ...]] = {
            MatmulAxis.ROWS: (0, left.rows),
            MatmulAxis.DEPTH: (0, 0 if is_zeroing else left.columns),
            MatmulAxis.COLUMNS: (0, right.columns),
        }
        if isinstance(link.narrowed, MatmulAxis) and not is_zeroing:
            ranges[link.narrowed] = _IN_VIEW
        depth = min(_BLOCK_DEPTH, self._cuts.block_rows if link.sums_rows else work.depth)
        width = max(1, _RIGHT_BLOCK_BYTES // (depth * panel * work.dtype.itemsize)) * panel
        out, pitch = self._product(n)
        addresses = left.start, self._packed.get(n, right.start), out
        strides = left.row_stride, left.column_stride, *right_strides, pitch
        ends, adds = sum(ranges.values(), ()), int(link.sums_rows and not is_zeroing)
        words: ProductWords[Word | int] = ProductWords._make(
            (*addresses, *strides, *ends, depth, width, adds)
        )
        return TaskCall(routines["multiplying", n, 0], words)

    def _product(self, n: int) -> tuple[Word, int]:
        """Where a block writes or adds its product, and the distance between the rows there."""
        (array,), work = self._links[n].outputs, self._products[n]
        row_bytes = work.columns * work.dtype.itemsize
        if array.role is Role.SCRATCH:
            return _SCRATCH + self._offsets[array], self._pitches[array]
        if n not in self._sums:
            return self._address(array) + register(Register.POSITION) * row_bytes, work.columns
        start = self._address(array)
        if n in self._partials:
            start = self._partials[n] + _SLICE * self._number(array.nbytes)
        return start + register(Register.MATRIX) * (work.rows * row_bytes), work.columns


def _batch_offset(batch: Sequence[int], strides: Sequence[int]) -> Word:
    """Each axis adds its stride for each turn, and takes back what the axis inside it has added."""
    offset = Word()
    for axis, stride in enumerate(strides):
        inner = batch[axis + 1] * strides[axis + 1] if axis + 1 < len(batch) else 0
        offset += register(Register.MATRIX, math.prod(batch[axis + 1 :])) * (stride - inner)
    return offset


def _plain_pass(routine: int, tasks: int, positions: int, given: Sequence[Word | int]) -> Pass:
    words, patches = list[int](), list[Patch]()
    append_words(given, words, patches)
    return Pass(routine, tasks, positions, 1, words, patches)
