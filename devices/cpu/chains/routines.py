"""What the driver calls beside a chain's kernels. Sizes are arguments, so chains share these."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from lazy.devices.cpu.codegen.formats import memory_type, unpack
from lazy.devices.cpu.llvm.function import Function
from lazy.devices.cpu.llvm.values import I64, POINTER, Type, Value, greater, lesser, select
from lazy.devices.cpu.matmul.matrix import Matrix, dense, either, positions
from lazy.devices.cpu.matmul.packing import Panels, pack
from lazy.devices.cpu.matmul.tile import Tile
from lazy.devices.cpu.runtime.tasks import task_function
from lazy.devices.cpu.target import Target
from lazy.graph.dtypes import DType

Field = TypeVar("Field")


class MatrixWords(NamedTuple, Generic[Field]):
    """A strided matrix, as the first arguments of a routine. Its strides count elements."""

    start: Field
    rows: Field
    columns: Field
    row_stride: Field
    column_stride: Field

    def transposed(self) -> MatrixWords[Field]:
        return MatrixWords(self.start, self.columns, self.rows, self.column_stride, self.row_stride)


class ProductWords(NamedTuple, Generic[Field]):
    """The arguments of `multiplying`. The addresses are those of row, step and column zero."""

    left: Field
    right: Field
    out: Field
    left_row_stride: Field
    left_depth_stride: Field
    right_depth_stride: Field
    right_panel_stride: Field  # For each column before a panel.
    out_row_stride: Field
    first_row: Field
    stop_row: Field
    first_step: Field
    stop_step: Field
    first_column: Field
    stop_column: Field
    block_depth: Field
    block_columns: Field
    adds: Field


def multiplying(tile: Tile) -> Function:
    """Sweeps tiles over a product, a block of the right at a time. With no depth, it is zero."""
    function, element = task_function(), tile.vector.element
    given = ProductWords(*_arguments(function, 3, len(ProductWords._fields)))
    spare, one = function.stack_array(element, tile.rows * tile.columns), given.adds.like(1)
    left_strides = given.left_row_stride, given.left_depth_stride
    left = Matrix(element, given.left, given.stop_row, given.stop_step, *left_strides)
    out = Matrix(element, given.out, given.stop_row, given.stop_column, given.out_row_stride, one)
    steps = given.first_step, greater(given.stop_step, given.first_step + 1), given.block_depth
    with (
        function.loop(given.first_column, given.stop_column, given.block_columns) as first,
        function.loop(*steps) as step,
        function.loop(given.first_row, given.stop_row, tile.rows) as row,
    ):
        strip = left.row_block(row, tile.rows).column_block(step, given.block_depth)
        stop = lesser(first + given.block_columns, given.stop_column)
        with function.loop(first, stop, tile.columns) as column:
            offset = column * given.right_panel_stride + step * given.right_depth_stride
            start, width = function.address(given.right, element, offset), one.like(tile.columns)
            panel = Matrix(element, start, strip.columns, width, given.right_depth_stride, one)
            piece = out.row_block(row, tile.rows).column_block(column, tile.columns)
            adds = given.adds.differs(0) | (step > given.first_step)
            tile.store(tile.multiply(strip, panel, piece, None), piece, adds, spare)
    return function


def packing(tile: Tile, half: DType | None, target: Target) -> Function:
    """Packs a range of a block's columns, from the start of a panel. Its scratch takes them all."""
    function = task_function()
    _, first, stop, packed = function.parameters
    block = _block(function, tile.vector.element, half, target)
    with function.when(first < block.columns):
        start = function.address(packed, tile.vector, first * block.rows)
        panels = Panels(tile.vector, start, block.rows, tile.columns)
        pack(block.column_block(first, stop - first), panels)
    return function


def widening(vector: Type, half: DType, target: Target) -> Function:
    """Copies a range of a block's columns to its scratch, whose pitch is its last argument."""
    function, lanes = task_function(), vector.lanes
    words, first, stop, copy = function.parameters
    block = _block(function, vector.element, half, target)
    pitch = function.argument(words, len(MatrixWords._fields), I64)
    wide = dense(vector.element, copy, block.rows, pitch)
    whole = first + ((stop - first) & -lanes) * block.column_stride.equals(1).to(I64)
    with function.loop(0, block.rows) as row:
        for start, end, count in ((first, whole, lanes), (whole, stop, 1)):
            with function.loop(start, end, count) as column:
                function.store(block.load(block.at(row, column), count), wide.at(row, column))
    return function


def measuring(vector: Type, half: DType | None, target: Target) -> Function:
    """Leaves the greatest magnitude in a block at its scratch. That is a NaN if any is."""
    function, lanes = task_function(), vector.lanes
    block, bits = _block(function, vector.element, half, target), Type("i", vector.bits)
    block = _along_memory(block)
    largest = function.variable(function.constant(bits.times(lanes), 0))

    def note(values: Value) -> None:
        largest.set(greater(abs(values).view(bits), largest.get()))

    whole = (block.columns & -lanes) * block.column_stride.equals(1).to(I64)
    with function.loop(0, block.rows) as row:
        with function.loop(0, whole, lanes) as column:
            note(block.load(block.at(row, column), lanes))
        with function.loop(whole, block.columns) as column:
            note(block.load(block.at(row, column), 1))
    found = functools.reduce(greater, map(largest.get().lane, range(lanes)))
    function.store(found.to(I64), function.parameters[3])
    return function


def adding(vector: Type) -> Function:
    """A task, which adds up a range of the slices' partial sums, in order."""
    function = task_function()
    _, start, stop, _ = function.parameters
    source, out, slices, size = _arguments(function, 2, 4)
    partials = dense(vector.element, source, slices, size)
    with function.loop(start, stop, vector.lanes) as first:
        mask = positions(first, vector.lanes) < stop
        total = function.variable(function.constant(vector, 0))
        with function.loop(0, slices) as slice_:
            total.set(total.get() + function.load(vector, partials.at(slice_, first), mask))
        function.store(total.get(), function.address(out, vector, first), mask)
    return function


def _arguments(function: Function, addresses: int, count: int) -> list[Value]:
    types = [POINTER] * addresses + [I64] * (count - addresses)
    return [function.argument(function.parameters[0], *each) for each in enumerate(types)]


def _block(function: Function, element: Type, half: DType | None, target: Target) -> Matrix:
    start, rows, columns, *strides = _arguments(function, 1, len(MatrixWords._fields))
    if half is None:
        return Matrix(element, start, rows, columns, *strides)  # type: ignore[arg-type]
    widen = functools.partial(unpack, dtype=half, target=target)
    return Matrix(memory_type(half), start, rows, columns, strides[0], strides[1], widen)


def _along_memory(block: Matrix) -> Matrix:
    """The block, or its transpose if that has contiguous rows."""
    flipped, is_flipped = block.transposed(), block.row_stride.equals(1)
    rows = select(is_flipped, flipped.rows, block.rows)
    columns = select(is_flipped, flipped.columns, block.columns)
    return replace(either(is_flipped, flipped, block), rows=rows, columns=columns)
