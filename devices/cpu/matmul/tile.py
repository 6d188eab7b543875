"""Multiplies a few rows by one packed panel, with every sum in a register."""

from __future__ import annotations

from dataclasses import dataclass

from lazy.devices.cpu.llvm.function import function_of
from lazy.devices.cpu.llvm.values import Type, Value, lesser
from lazy.devices.cpu.matmul.matrix import Matrix, dense, positions
from lazy.devices.cpu.matmul.nested import TabledStrip
from lazy.devices.cpu.matmul.registers import Dot, multiply_add
from lazy.devices.cpu.target import LINE_BYTES

MOST_ROWS = 8
_PANEL_ROWS_AHEAD = 8  # Measured on Ice Lake.


@dataclass(frozen=True)
class Tile:
    """A piece of the output, `rows` high and `vectors` wide, that fits in the registers."""

    vector: Type
    rows: int
    vectors: int
    dot: Dot | None = None

    @property
    def columns(self) -> int:
        return self.vectors * self.vector.lanes

    @property
    def steps_per_turn(self) -> int:
        """The depth steps in a turn of the loop, which reads a cache line of each left row."""
        return LINE_BYTES * 8 // self.vector.bits

    @property
    def band_rows(self) -> int:
        """A transposed left is fetched so many rows at a time: whole tiles, and whole lines."""
        return self.rows * self.steps_per_turn

    def multiply(
        self, strip: Matrix | TabledStrip, panel: Matrix, out: Matrix, upcoming: Matrix | None
    ) -> list[list[Value]]:
        """The tile's sums, by row. Those beyond the edges of `out` mean nothing.

        Meanwhile it fetches `out`, and one column of `upcoming` in each turn.
        """
        function, lanes, depth = function_of(out.start), self.vector.lanes, panel.rows
        zero = function.constant(self.vector, 0)
        sums = [[function.variable(zero) for _ in range(self.vectors)] for _ in range(self.rows)]
        # A short strip repeats its last row, so that the loop needs no masks.
        starts = [strip.row_start(lesser(row, strip.rows - 1)) for row in range(self.rows)]
        with function.loop(0, depth, self.steps_per_turn) as first:
            # Spread out, since a burst would stall the loads that the sums wait for.
            turn = first // self.steps_per_turn
            out.prefetch(lesser(turn, self.rows - 1), 0, self.columns, level=2)
            if upcoming:
                for row in range(self.rows):
                    upcoming.prefetch(row, turn, 1, level=2)
            with function.loop(first, lesser(first + self.steps_per_turn, depth)) as step:
                if self.columns > self.steps_per_turn:  # The hardware keeps up with a line a step.
                    panel.prefetch(step + _PANEL_ROWS_AHEAD, 0, self.columns, level=1)
                rights = [
                    function.load(self.vector, panel.at(step, column))
                    for column in range(0, self.columns, lanes)
                ]
                offset = strip.column_offset(step)
                for start, totals in zip(starts, sums, strict=True):
                    address = function.address(start, strip.element, offset)
                    left = function.load(strip.element, address).splat(lanes)
                    for right, total in zip(rights, totals, strict=True):
                        total.set(multiply_add(left, right, total.get(), self.dot))
        return [[total.get() for total in totals] for totals in sums]

    def store(self, sums: list[list[Value]], out: Matrix, adds: Value, spare: Value) -> None:
        """Writes the sums, or adds them to `out`. A partial tile passes through `spare`."""
        function, lanes = function_of(out.start), self.vector.lanes
        placed = [
            (total, row, vector * lanes)
            for row, totals in enumerate(sums)
            for vector, total in enumerate(totals)
        ]
        is_whole = out.rows.equals(self.rows) & out.columns.equals(self.columns)
        with function.when(is_whole & ~adds):
            for total, row, column in placed:
                function.store(total, out.at(row, column))
        with function.when(is_whole & adds):
            for total, row, column in placed:
                address = out.at(row, column)
                function.store(function.load(self.vector, address) + total, address)
        with function.when(~is_whole):
            spilled = dense(out.element, spare, out.rows, self.columns)
            for total, row, column in placed:
                function.store(total, spilled.at(row, column))
            with function.loop(0, out.columns, lanes) as first:
                mask = positions(first, lanes) < out.columns
                # A read that overlaps the last row's masked write waits for it, even if it is off.
                with function.when(adds), function.loop(0, out.rows) as line:
                    earlier = function.load(self.vector, out.at(line, first), mask)
                    total = earlier + function.load(self.vector, spilled.at(line, first))
                    function.store(total, spilled.at(line, first))
                with function.loop(0, out.rows) as line:
                    total = function.load(self.vector, spilled.at(line, first))
                    function.store(total, out.at(line, first), mask)
