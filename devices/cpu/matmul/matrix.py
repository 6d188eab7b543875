"""A strided matrix as generated code sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from lazy.devices.cpu.llvm.function import function_of
from lazy.devices.cpu.llvm.values import I64, Type, Value, lesser, select
from lazy.devices.cpu.target import LINE_BYTES


@dataclass(frozen=True)
class Matrix:
    """A strided matrix in generated code. Its strides count elements."""

    element: Type
    start: Value
    rows: Value
    columns: Value
    row_stride: Value
    column_stride: Value
    widen: Callable[..., Value] | None = None  # From what is stored to what a tile multiplies.
    partner: Value | None = None  # The offset of the other half of a pair, if it lies apart.

    def load(self, address: Value, lanes: int, mask: Value | None = None) -> Value:
        function, addresses = function_of(self.start), [address]
        if self.partner is not None:
            addresses.append(function.address(address, self.element, self.partner))
        stored = [function.load(self.element.times(lanes), each, mask) for each in addresses]
        return self.widen(*stored) if self.widen else stored[0]

    def at(self, row: Value | int, column: Value | int) -> Value:
        """An element's address; a vector of positions gives a vector of addresses."""
        offset = self.row_stride * row + self.column_stride * column
        return function_of(self.start).address(self.start, self.element, offset)

    def row_start(self, row: Value) -> Value:
        return self.at(row, 0)

    def column_offset(self, column: Value) -> Value:
        return column * self.column_stride

    def row_block(self, first: Value, most: Value | int) -> Matrix:
        return replace(self, start=self.at(first, 0), rows=lesser(self.rows - first, most))

    def column_block(self, first: Value, most: Value | int) -> Matrix:
        return replace(self, start=self.at(0, first), columns=lesser(self.columns - first, most))

    def transposed(self) -> Matrix:
        lengths, strides = (self.columns, self.rows), (self.column_stride, self.row_stride)
        return Matrix(self.element, self.start, *lengths, *strides, self.widen, self.partner)

    def prefetch(self, row: Value | int, column: Value | int, count: int, level: int) -> None:
        """Asks for `count` adjacent elements, which may lie outside the matrix."""
        function, first = function_of(self.start), self.at(row, column)
        for offset in range(0, count, LINE_BYTES * 8 // self.element.bits):
            function.prefetch(function.address(first, self.element, offset), level)


def dense(element: Type, start: Value, rows: Value, columns: Value | int) -> Matrix:
    width = rows.like(columns)
    return Matrix(element, start, rows, width, width, rows.like(1))


def either(condition: Value, chosen: Matrix, otherwise: Matrix) -> Matrix:
    """One of two matrices that have the same shape."""
    return replace(
        otherwise,
        start=select(condition, chosen.start, otherwise.start),
        row_stride=select(condition, chosen.row_stride, otherwise.row_stride),
        column_stride=select(condition, chosen.column_stride, otherwise.column_stride),
    )


def positions(first: Value, lanes: int) -> Value:
    """The vector `first, first + 1, ...`."""
    return first + first.function.constants(I64, range(lanes))
