"""Reads an operand whose rows or columns are each several axes, as a matrix of windows has.

A left is read in place, through tables of offsets. A right is packed a run at a time. So the
patches of a convolution are never stored (Dukhan, "The Indirect Convolution Algorithm", 2019).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from lazy.devices.cpu.llvm.function import function_of
from lazy.devices.cpu.llvm.values import I64, Type, Value, lesser, select
from lazy.devices.cpu.matmul.matrix import positions
from lazy.devices.cpu.matmul.packing import Panels


@dataclass(frozen=True)
class NestedAxis:
    """Places along an axis, from `first` on. Each is a stride from the last, but for the jumps."""

    first: Value
    stride: Value
    jumps: Value  # Points at a period and a distance for each.
    count: Value

    def after(self, places: Value) -> NestedAxis:
        return replace(self, first=self.first + places)

    def run(self, place: Value, stop: Value) -> tuple[Value, Value]:
        """A place's offset, and where the evenly strided run that it is in ends."""
        function, index = function_of(place), self.first + place
        offset, end = function.variable(index * self.stride), function.variable(stop)
        with function.loop(0, self.count * 2, 2) as word:
            pair = function.address(self.jumps, I64, word)
            period, distance = (function.argument(pair, slot, I64) for slot in range(2))
            periods = (index.unsigned() // period.unsigned()).to(I64)
            offset.set(offset.get() + periods * distance)
            end.set(lesser(end.get(), (periods + 1) * period - self.first))
        return offset.get(), end.get()

    def tabulate(self, count: Value, table: Value) -> Value:
        """Fills a table with the offsets of so many places."""
        function = function_of(table)
        done = function.variable(count.like(0))
        with function.repeat_while(lambda: done.get() < count):
            start = done.get()
            offset, end = self.run(start, count)
            with function.loop(start, end) as place:
                entry = function.address(table, I64, place)
                function.store(offset + (place - start) * self.stride, entry)
            done.set(end)
        return table


@dataclass(frozen=True)
class NestedMatrix:
    element: Type
    start: Value
    rows: Value
    columns: Value
    down: NestedAxis
    across: NestedAxis

    def row_block(self, first: Value, most: Value | int) -> NestedMatrix:
        return replace(self, down=self.down.after(first), rows=lesser(self.rows - first, most))

    def column_block(self, first: Value, most: Value | int) -> NestedMatrix:
        columns = lesser(self.columns - first, most)
        return replace(self, across=self.across.after(first), columns=columns)

    def pack(self, panels: Panels, table: Value) -> None:
        """Its columns have a stride of one. `table` has room for the offsets of its rows."""
        function, width = function_of(self.start), panels.width
        vector = self.element.times(width)
        self.down.tabulate(self.rows, table)
        done = function.variable(self.columns.like(0))
        with function.repeat_while(lambda: done.get() < self.columns):
            column = done.get()
            corner = column - column % width
            offset, end = self.across.run(column, lesser(corner + width, self.columns))
            start = function.address(self.start, self.element, offset - (column - corner))
            lanes, is_whole = positions(corner, width), (end - column).equals(width)
            mask, panel = (lanes >= column) & (lanes < end), panels.panel(corner)

            def source(row: Value, start: Value = start) -> Value:
                return function.address(start, self.element, _entry(table, row))

            with function.when(is_whole), function.loop(0, self.rows) as row:
                function.store(function.load(vector, source(row)), panel.at(row, 0))
            with function.when(~is_whole), function.loop(0, self.rows) as row:
                earlier = function.load(vector, panel.at(row, 0))
                values = select(mask, function.load(vector, source(row), mask), earlier)
                function.store(values, panel.at(row, 0))
            done.set(end)


@dataclass(frozen=True)
class TabledStrip:
    """A few rows of a nested left, with a table of offsets for them and one for their columns."""

    element: Type
    start: Value
    rows: Value
    row_table: Value
    column_table: Value

    def row_start(self, row: Value) -> Value:
        return function_of(row).address(self.start, self.element, _entry(self.row_table, row))

    def column_offset(self, column: Value) -> Value:
        return _entry(self.column_table, column)


def _entry(table: Value, place: Value) -> Value:
    return function_of(table).load(I64, function_of(table).address(table, I64, place))
