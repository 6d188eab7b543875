"""Copies a block of an operand into narrow dense panels, which a tile reads from top to bottom."""

from __future__ import annotations

from dataclasses import dataclass

from lazy.devices.cpu.llvm.function import function_of
from lazy.devices.cpu.llvm.shuffles import transposed
from lazy.devices.cpu.llvm.values import Type, Value, lesser
from lazy.devices.cpu.matmul.matrix import Matrix, dense, positions

_ROWS_AT_ONCE = 8  # Few enough to share one set of L1, whatever their stride.


@dataclass(frozen=True)
class Panels:
    """Consecutive `depth` by `width` matrices. The padding of the last may hold anything."""

    vector: Type
    start: Value
    depth: Value
    width: int

    def panel(self, column: Value) -> Matrix:
        """The panel that starts at a column of the block."""
        start = function_of(self.start).address(self.start, self.vector, column * self.depth)
        return dense(self.vector.element, start, self.depth, self.width)


def pack(block: Matrix, panels: Panels, *, transposes: bool = True) -> None:
    """Packs a block into panels, by copying rows, transposing columns, or else gathering."""
    function, lanes = function_of(block.start), panels.vector.lanes
    is_gathered = ~block.column_stride.equals(1)
    with function.when(~is_gathered):
        _copy(block, panels)
    if transposes:
        is_transposed = is_gathered & block.row_stride.equals(1) & (block.rows >= lanes)
        with function.when(is_transposed):
            _transpose(block, panels)
        is_gathered &= ~is_transposed
    with function.when(is_gathered):
        _gather(block, panels)


def pack_band(band: Matrix, strips: Panels, most: int) -> None:
    """Packs a band of a transposed left, which has up to `most` columns and has been prefetched."""
    function, width = function_of(band.start), strips.width
    is_whole = band.columns.equals(most) & band.column_stride.equals(1)
    with function.when(is_whole), function.loop(0, band.rows) as row:
        source, target = band.at(row, 0), strips.panel(row.like(0)).at(row, 0)
        for column in range(0, most, width):
            values = band.load(function.address(source, band.element, column), width)
            function.store(values, target)
            target = function.address(target, strips.vector, strips.depth * width)
    with function.when(~is_whole):
        pack(band, strips, transposes=False)


def copy_rows(block: Matrix, copy: Matrix, vector: Type) -> None:
    """Copies a block with contiguous rows. The copy's rows have room for a whole last vector."""
    function, whole = function_of(block.start), block.columns & -vector.lanes
    mask = positions(whole, vector.lanes) < block.columns
    with function.loop(0, block.rows) as row:
        source, target = block.at(row, 0), copy.at(row, 0)
        with function.loop(0, whole, vector.lanes) as column:
            values = block.load(function.address(source, block.element, column), vector.lanes)
            function.store(values, function.address(target, vector, column))
        with function.when(whole < block.columns):
            rest = block.load(block.at(row, whole), vector.lanes, mask)
            function.store(rest, copy.at(row, whole))


def copy_short_rows(block: Matrix, copy: Matrix, lanes: int) -> None:
    """Copies a block whose contiguous rows each fit one vector."""
    function = function_of(block.start)
    mask = positions(block.columns.like(0), lanes) < block.columns
    with function.loop(0, block.rows) as row:
        function.store(block.load(block.at(row, 0), lanes, mask), copy.at(row, 0))


def _copy(block: Matrix, panels: Panels) -> None:
    function, width = function_of(block.start), panels.width
    whole = block.columns // width * width
    with (
        function.loop(0, block.rows, _ROWS_AT_ONCE) as top,
        function.loop(0, whole, width) as column,
        function.loop(top, lesser(top + _ROWS_AT_ONCE, block.rows)) as row,
    ):
        block.prefetch(row + _ROWS_AT_ONCE, column, width, level=2)
        values = block.load(block.at(row, column), width)
        function.store(values, panels.panel(column).at(row, 0))
    with function.when(whole < block.columns):
        copy_rows(block.column_block(whole, width), panels.panel(whole), panels.vector)


def _transpose(block: Matrix, panels: Panels) -> None:
    function, lanes = function_of(block.start), panels.vector.lanes
    with (
        function.loop(0, block.columns, panels.width) as first,
        function.loop(0, panels.width, lanes) as offset,
        function.loop(0, block.rows, lanes) as row,
    ):
        top = lesser(row, block.rows - lanes)  # The last square overlaps the one before it.
        square = []
        for lane in range(lanes):
            column = lesser(first + offset + lane, block.columns - 1)
            square.append(block.load(block.at(top, column), lanes))
        corner = panels.panel(first).at(top, offset)
        for lane, values in enumerate(transposed(square)):
            function.store(values, function.address(corner, panels.vector, lane * panels.width))


def _gather(block: Matrix, panels: Panels) -> None:
    function = function_of(block.start)
    with (
        function.loop(0, block.columns, panels.width) as first,
        function.loop(0, block.rows) as row,
        function.loop(0, panels.width) as offset,
    ):
        column = lesser(first + offset, block.columns - 1)
        value = block.load(block.at(row, column), 1)
        function.store(value, panels.panel(first).at(row, offset))
