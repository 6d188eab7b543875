"""Calls a matmul's epilogue, a kernel of its own, on sums that have just been finished."""

from __future__ import annotations

from lazy.devices.cpu.llvm.function import function_of
from lazy.devices.cpu.llvm.values import I8, I64, POINTER, Value, select
from lazy.devices.cpu.matmul.arguments import MatmulArguments
from lazy.devices.cpu.matmul.matrix import Matrix
from lazy.devices.cpu.runtime.tasks import call_task
from lazy.devices.cpu.target import LINE_BYTES


class Epilogue:
    """Emits calls of a matmul's epilogue, whose positions count the product's elements."""

    def __init__(self, given: MatmulArguments[Value], block: Value) -> None:
        self._given, self._function = given, function_of(block)
        self._streams = function_of(block).address(block, I64, given.streams_word)
        self._block = function_of(block).address(self._streams, I64, given.streams * 2)
        self.exists = given.epilogue.differs(Value(function_of(block), POINTER, "null"))

    def run(self, sums: Matrix, position: Value) -> None:
        """Runs on each row of the sums or, if they are whole rows of the product, on all."""
        function, columns = self._function, self._given.columns
        together = select(sums.columns.equals(columns), sums.rows, 1)
        with function.loop(0, sums.rows, together) as row:
            first = position + row * columns
            # It gets the product in place of scratch, as if the whole of it lay around this row.
            product = function.address(sums.at(row, 0), sums.element, -first)
            stop = first + together * sums.columns
            call_task(self._given.epilogue, self._block, first, stop, product)

    def prefetch(self, position: Value, rows: int, columns: int) -> None:
        """Prefetches what the epilogue will read and write beside one tile."""
        function = self._function
        with function.loop(0, self._given.streams) as stream:
            pair = function.address(self._streams, I64, stream * 2)
            start, itemsize = function.argument(pair, 0, POINTER), function.argument(pair, 1, I64)
            with function.loop(0, itemsize * columns, LINE_BYTES) as offset:
                for row in range(rows):
                    place = (position + self._given.columns * row) * itemsize + offset
                    function.prefetch(function.address(start, I8, place), level=2)
