"""The routine that the pool runs: finds each job's blocks, packs them and sweeps tiles across."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from lazy.devices.cpu.llvm.values import I8, I64, POINTER, Value, select
from lazy.devices.cpu.matmul.arguments import (
    ADDRESS_SLOTS,
    LeftIs,
    MatmulArguments,
    RightIs,
)
from lazy.devices.cpu.matmul.epilogue import Epilogue
from lazy.devices.cpu.matmul.matrix import Matrix, dense, either, positions
from lazy.devices.cpu.matmul.nested import NestedAxis, NestedMatrix, TabledStrip
from lazy.devices.cpu.matmul.packing import Panels, copy_rows, copy_short_rows, pack, pack_band
from lazy.devices.cpu.matmul.prologue import Prologue
from lazy.devices.cpu.matmul.reading import Pairs, Reading
from lazy.devices.cpu.matmul.tile import MOST_ROWS, Tile
from lazy.devices.cpu.runtime.tasks import task_function
from lazy.devices.cpu.target import Target

_Operand: TypeAlias = Matrix | NestedMatrix


def task_text(tile: Tile, readings: Sequence[Reading], target: Target) -> str:
    """The LLVM IR of the matmul routine for a register tile, and a way to read each operand."""
    return str(_Task(tile, readings, target).function)


class _Task:
    def __init__(self, tile: Tile, readings: Sequence[Reading], target: Target) -> None:
        self.tile, self.element, self.readings = tile, tile.vector.element, readings
        conversions = (each.conversion(self.element, target) for each in readings)
        self.stored, self.widen = zip(*conversions, strict=True)
        self.function = function = task_function()
        self.block, first, stop, self.scratch = function.parameters
        types = [POINTER] * ADDRESS_SLOTS + [I64] * (len(MatmulArguments._fields) - ADDRESS_SLOTS)
        self.given = MatmulArguments(
            *(function.argument(self.block, *slot) for slot in enumerate(types))
        )
        self.epilogue = Epilogue(self.given, self.block)
        with function.when(self.given.adds_slices.equals(0)), function.loop(first, stop) as job:
            self._multiply_block(*self._locate(job))
        with function.when(self.given.adds_slices.differs(0)):
            self._add_slices(first, stop)

    def _locate(self, job: Value) -> tuple[_Operand, _Operand, Matrix, Value]:
        """A job's parts of the left, the right and the output, and where in that its part lies."""
        function, element, given = self.function, self.element, self.given
        job, column = _split(job, given.columns, given.block_columns)
        job, row = _split(job, given.rows, given.block_rows)
        matrix, slice_ = job % given.matrices, job // given.matrices

        left_start, right_start, rest = map(function.variable, (given.left, given.right, matrix))
        with function.loop(0, given.batch_axes) as axis:
            triple = function.address(self.block, I64, axis * 3 + len(given))
            size, *strides = (function.argument(triple, slot, I64) for slot in range(3))
            starts = left_start, right_start
            for start, stored, stride in zip(starts, self.stored, strides, strict=True):
                start.set(function.address(start.get(), stored, rest.get() % size * stride))
            rest.set(rest.get() // size)

        left, right = self._operands(left_start.get(), right_start.get())
        out_start = function.address(given.products, element, job * given.rows * given.columns)
        out = dense(element, out_start, given.rows, given.columns)
        step = slice_ * given.slice_depth
        return (
            left.row_block(row, given.block_rows).column_block(step, given.slice_depth),
            right.row_block(step, given.slice_depth).column_block(column, given.block_columns),
            out.row_block(row, given.block_rows).column_block(column, given.block_columns),
            (job * given.rows + row) * given.columns + column,
        )

    def _operands(self, *starts: Value) -> Iterator[_Operand]:
        given, function = self.given, self.function
        shapes = (given.rows, given.depth), (given.depth, given.columns)
        strides = [
            (given.left_row_stride, given.left_depth_stride),
            (given.right_depth_stride, given.right_column_stride),
        ]
        counts = [
            (given.row_jumps, given.left_depth_jumps),
            (given.right_depth_jumps, given.column_jumps),
        ]
        word = given.batch_axes * 3 + len(given)
        for n, (start, reading) in enumerate(zip(starts, self.readings, strict=True)):
            axes = []
            for stride, count in zip(strides[n], counts[n], strict=True):
                jumps = function.address(self.block, I64, word)
                axes.append(NestedAxis(word.like(0), stride, jumps, count))
                word += count * 2
            if reading.is_nested:
                yield NestedMatrix(self.element, start, *shapes[n], *axes)
            else:
                partner = strides[n][1 - n] // 2 if reading.pairs is Pairs.APART else None
                yield Matrix(self.stored[n], start, *shapes[n], *strides[n], self.widen[n], partner)

    def _prologue(self, routine: Value, word: Value, offset: Value) -> Prologue:
        block = self.function.address(self.block, I64, word)
        return Prologue(routine, block, self._in_scratch(offset))

    def _pack(self, block: _Operand, panels: Panels, table: Value) -> None:
        given = self.given
        if isinstance(block, NestedMatrix):
            block.pack(panels, table)
        elif self.readings[1].is_computed:
            prologue = self._prologue(given.right_prologue, given.right_word, given.chunk_offset)
            prologue.pack(block, panels)
        else:
            pack(block, panels)

    def _panels(self, packed: _Operand, top: Value, position: Value) -> Panels:
        """Those of a job's right, from a depth on. Packed beforehand, such slabs lie in order."""
        function, given, tile = self.function, self.given, self.tile
        slice_, column = position // (given.rows * given.columns), position % given.columns
        width = (given.columns + tile.columns - 1) // tile.columns * tile.columns
        offset = (slice_ * given.slice_depth + top) * width + column * packed.rows
        whole = select(given.right_is.equals(RightIs.ONLY_PACKED), given.out, given.right)
        start = function.address(whole, self.element, offset)
        start = select(given.right_is.equals(RightIs.PACKED_BY_JOB), self.scratch, start)
        return Panels(tile.vector, start, packed.rows, tile.columns)

    def _multiply_block(
        self, left: _Operand, right: _Operand, out: Matrix, position: Value
    ) -> None:
        """Multiplies one block.

        The packed right stays in L2 while each strip of the left passes over all its panels.
        """
        function, given, tile = self.function, self.given, self.tile
        holds = given.held_offset.differs(0)
        held = dense(self.element, self._in_scratch(given.held_offset), out.rows, out.columns)
        out = either(holds, held, out)
        # If a strip is finished at its first visit, all strips can be held in the same place.
        shares_place = holds & (right.rows <= given.packed_depth)
        with function.loop(0, right.rows, given.packed_depth) as top:
            packed, slab = (
                right.row_block(top, given.packed_depth),
                left.column_block(top, given.packed_depth),
            )
            panels = self._panels(packed, top, position)
            table = self._in_scratch(given.table_offset)
            with function.when(given.right_is.differs(RightIs.PACKED_ALREADY)):
                self._pack(packed, panels, table)
            if isinstance(slab, NestedMatrix):  # A launch that only packs has no scratch.
                with function.when(given.right_is.differs(RightIs.ONLY_PACKED)):
                    slab.across.tabulate(slab.columns, table)
            finishes = holds & (top + packed.rows).equals(right.rows)
            rows = select(given.right_is.equals(RightIs.ONLY_PACKED), 0, out.rows)
            with function.loop(0, rows, tile.rows) as row:
                sums = out.row_block(row, tile.rows)
                sums = replace(sums, start=select(shares_place, out.start, sums.start))
                corner = position + row * given.columns
                strip_at = self._strips(slab, row, table)
                with function.loop(0, packed.rows, given.block_depth) as step:
                    strip, upcoming = strip_at(step)
                    is_last = finishes & (step + given.block_depth >= packed.rows)
                    with function.loop(0, out.columns, tile.columns) as column:
                        with function.when(is_last):
                            self.epilogue.prefetch(corner + column, tile.rows, tile.columns)
                        panel = panels.panel(column).row_block(step, given.block_depth)
                        piece = sums.column_block(column, tile.columns)
                        totals = tile.multiply(strip, panel, piece, upcoming)
                        spare = self._in_scratch(given.spare_tile_offset)
                        tile.store(totals, piece, top + step > 0, spare)
                with function.when(finishes):
                    self.epilogue.run(sums, corner)

    def _strips(
        self, slab: _Operand, row: Value, table: Value
    ) -> Callable[[Value], tuple[Matrix | TabledStrip, Matrix | None]]:
        """Gives the strip for one row of tiles, at each step in depth."""
        if isinstance(slab, Matrix):
            return functools.partial(self._strip, slab, row)
        function, strip = self.function, slab.row_block(row, self.tile.rows)
        rows = strip.down.tabulate(strip.rows, function.stack_array(I64, self.tile.rows))
        whole = functools.partial(TabledStrip, self.element, slab.start, strip.rows, rows)
        return lambda step: (whole(function.address(table, I64, step)), None)

    def _strip(self, slab: Matrix, row: Value, step: Value) -> tuple[Matrix, Matrix | None]:
        """The left for one row of tiles, and the lines to fetch meanwhile, by row and turn."""
        function, given, tile = self.function, self.given, self.tile
        room, line = self._in_scratch(given.packed_left_offset), tile.steps_per_turn
        block = slab.column_block(step, given.block_depth)
        strip = block.row_block(row, tile.rows)
        if self.readings[0].is_computed:
            where = given.left_prologue, given.left_word, given.packed_left_offset
            return self._prologue(*where).computed(strip), None
        goes_on = step + block.columns < slab.columns
        following = select(goes_on, strip.at(0, block.columns), slab.at(row + tile.rows, 0))
        upcoming = replace(strip, start=following, column_stride=strip.column_stride * line)

        is_copied = given.left_is.equals(LeftIs.COPIED)
        by_rows = dense(self.element, room, strip.rows, given.block_depth + line)
        by_steps = dense(self.element, room, strip.columns, MOST_ROWS)
        is_transposed = strip.column_stride.differs(1)
        copy = either(is_transposed, by_steps.transposed(), by_rows)
        with function.when(is_copied & ~is_transposed):
            copy_rows(strip, by_rows, tile.vector)
        with function.when(is_copied & is_transposed):
            copy_short_rows(strip.transposed(), by_steps, MOST_ROWS)

        # Each strip of a band is dense. As part of a wider one, it would overflow its sets of L1.
        # An odd depth keeps the strips, which are written side by side, in different sets.
        strips = Panels(tile.vector, room, block.columns | 1, tile.rows)
        place, is_packed = row % tile.band_rows, given.left_is.equals(LeftIs.PACKED)
        with function.when(is_packed & place.equals(0)):
            pack_band(block.row_block(row, tile.band_rows).transposed(), strips, tile.band_rows)
        packed = strips.panel(place).transposed()
        unpacked = copy if strip.widen else either(is_copied, copy, strip)
        upcoming = either(block.row_stride.equals(1), self._next_band(block, row), upcoming)
        return either(is_packed, packed, unpacked), upcoming

    def _next_band(self, block: Matrix, row: Value) -> Matrix:
        """One strip's share of fetching the next band of a transposed left: a step in each turn."""
        tile, line, place = self.tile, self.tile.steps_per_turn, row % self.tile.band_rows
        below, step = row - place + tile.band_rows, place // tile.rows * block.columns // line
        start = select(below < block.rows, block.at(below, step), block.at(0, block.columns + step))
        return replace(block, start=start, row_stride=block.row_stride * line)

    def _in_scratch(self, offset: Value) -> Value:
        return self.function.address(self.scratch, I8, offset)

    def _add_slices(self, start: Value, stop: Value) -> None:
        function, given, vector = self.function, self.given, self.tile.vector
        size = given.matrices * given.rows * given.columns
        partials = dense(self.element, given.products, given.slices, size)
        with function.loop(start, stop, vector.lanes) as first:
            mask = positions(first, vector.lanes) < stop
            total = function.variable(function.constant(vector, 0))
            with function.loop(0, given.slices) as slice_:
                total.set(total.get() + function.load(vector, partials.at(slice_, first), mask))
            function.store(total.get(), function.address(given.out, vector, first), mask)
        with function.when(self.epilogue.exists):
            totals = function.address(given.out, vector, start)
            self.epilogue.run(dense(self.element, totals, start.like(1), stop - start), start)


def _split(job: Value, size: Value, block: Value) -> tuple[Value, Value]:
    """Takes one axis off a job's number: gives the rest, and where the job starts on that axis."""
    blocks = (size + block - 1) // block
    return job // blocks, job % blocks * block
