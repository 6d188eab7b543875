"""The routine that the pool runs: finds each job's blocks, packs them and sweeps tiles across."""

from __future__ import annotations

from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from lazy.devices.cpu.function import Function
from lazy.devices.cpu.matmul.matrix import Matrix, dense, positions
from lazy.devices.cpu.matmul.packing import Panels, pack
from lazy.devices.cpu.matmul.tile import Tile, write
from lazy.devices.cpu.threads import task_function
from lazy.devices.cpu.values import I8, I64, POINTER, Value, select

PACKED_ROWS = 96  # Of the left at a time: whole tiles and lines. On Ice Lake, more is no faster.

Word = TypeVar("Word", int, Value)


class Arguments(NamedTuple, Generic[Word]):
    """A task's slots, which (size, left stride, right stride) follow per batch axis, last first."""

    left: Word
    right: Word
    out: Word
    products: Word  # Where jobs write: the output itself, or one partial output per slice.
    adds_slices: Word  # Set for the launch that adds the partial outputs up.
    matrices: Word
    rows: Word
    columns: Word
    depth: Word
    left_row_stride: Word
    left_depth_stride: Word
    right_depth_stride: Word
    right_column_stride: Word
    block_rows: Word
    block_columns: Word
    block_depth: Word
    slice_depth: Word
    slices: Word
    jobs: Word
    packs_left: Word
    packed_left_offset: Word  # Bytes into a thread's scratch, which starts with the packed right.
    spare_tile_offset: Word
    batch_axes: Word


ADDRESS_SLOTS = 4


def generate_task(tile: Tile) -> Function:
    function = task_function()
    block, first, stop, scratch = function.parameters
    types = [POINTER] * ADDRESS_SLOTS + [I64] * (len(Arguments._fields) - ADDRESS_SLOTS)
    given = Arguments(*(function.argument(block, *slot) for slot in enumerate(types)))
    with function.when(given.adds_slices.equals(0)), function.loop(first, stop) as job:
        _multiply_block(tile, given, *_locate(tile, given, block, job), scratch)
    with function.when(given.adds_slices.differs(0)):
        _add_slices(tile, given, first, stop)
    return function


def _locate(
    tile: Tile, given: Arguments[Value], block: Value, job: Value
) -> tuple[Matrix, Matrix, Matrix]:
    """The parts of the left, the right and the output that belong to a job."""
    function, element = job.function, tile.vector.element
    job, column = _split(job, given.columns, given.block_columns)
    job, row = _split(job, given.rows, given.block_rows)
    matrix, slice_ = job % given.matrices, job // given.matrices

    left_start, right_start, rest = map(function.variable, (given.left, given.right, matrix))
    with function.loop(0, given.batch_axes) as axis:
        triple = function.address(block, I64, axis * 3 + len(given))
        size, *strides = (function.argument(triple, slot, I64) for slot in range(3))
        for start, stride in zip((left_start, right_start), strides, strict=True):
            start.set(function.address(start.get(), element, rest.get() % size * stride))
        rest.set(rest.get() // size)

    left_strides = given.left_row_stride, given.left_depth_stride
    right_strides = given.right_depth_stride, given.right_column_stride
    left = Matrix(element, left_start.get(), given.rows, given.depth, *left_strides)
    right = Matrix(element, right_start.get(), given.depth, given.columns, *right_strides)
    out_start = function.address(given.products, element, job * given.rows * given.columns)
    out = dense(element, out_start, given.rows, given.columns)
    step = slice_ * given.slice_depth
    return (
        left.row_block(row, given.block_rows).column_block(step, given.slice_depth),
        right.row_block(step, given.slice_depth).column_block(column, given.block_columns),
        out.row_block(row, given.block_rows).column_block(column, given.block_columns),
    )


def _split(job: Value, size: Value, block: Value) -> tuple[Value, Value]:
    """Takes one axis off a job's number: gives the rest, and where the job starts on that axis."""
    blocks = (size + block - 1) // block
    return job // blocks, job % blocks * block


def _multiply_block(
    tile: Tile, given: Arguments[Value], left: Matrix, right: Matrix, out: Matrix, scratch: Value
) -> None:
    """The packed right stays in L2 while each strip of the left passes over all its panels."""
    function = scratch.function
    packed_left = function.address(scratch, I8, given.packed_left_offset)
    spare = function.address(scratch, I8, given.spare_tile_offset)
    packs_left = given.packs_left.differs(0)
    with function.loop(0, right.rows, given.block_depth) as step:
        right_block = right.row_block(step, given.block_depth)
        left_block = left.column_block(step, given.block_depth)
        panels = Panels(tile.vector, scratch, right_block.rows, tile.columns)
        strips = Panels(tile.vector, packed_left, right_block.rows, tile.rows)
        pack(right_block, panels)
        with function.loop(0, out.rows, tile.rows) as row:
            with function.when(packs_left & (row % PACKED_ROWS).equals(0)):
                pack(left_block.row_block(row, PACKED_ROWS).transposed(), strips)
            packed = strips.panel(row % PACKED_ROWS).transposed()
            strip = _either(packs_left, packed, left_block.row_block(row, tile.rows))
            with function.loop(0, out.columns, tile.columns) as column:
                corner = out.row_block(row, tile.rows).column_block(column, tile.columns)
                sums = tile.multiply(strip, panels.panel(column), corner)
                tile.store(sums, corner, step > 0, spare)


def _either(condition: Value, chosen: Matrix, otherwise: Matrix) -> Matrix:
    return replace(
        otherwise,
        start=select(condition, chosen.start, otherwise.start),
        row_stride=select(condition, chosen.row_stride, otherwise.row_stride),
        column_stride=select(condition, chosen.column_stride, otherwise.column_stride),
    )


def _add_slices(tile: Tile, given: Arguments[Value], start: Value, stop: Value) -> None:
    function, vector = start.function, tile.vector
    size = given.matrices * given.rows * given.columns
    partials = dense(vector.element, given.products, given.slices, size)
    with function.loop(start, stop, vector.lanes) as first:
        mask = positions(first, vector.lanes) < stop
        total = function.variable(function.constant(vector, 0))
        with function.loop(0, given.slices) as slice_:
            total.set(total.get() + function.load(vector, partials.at(slice_, first), mask))
        write(total.get(), function.address(given.out, vector, first), mask)
