"""Calls an operand's prologue, a kernel of its own, for the block that is about to be packed."""

from __future__ import annotations

from dataclasses import dataclass, replace

from lazy.devices.cpu.llvm.function import function_of
from lazy.devices.cpu.llvm.values import I64, Value, select
from lazy.devices.cpu.matmul.matrix import Matrix, dense, either
from lazy.devices.cpu.matmul.packing import Panels, pack
from lazy.devices.cpu.runtime.tasks import call_task

# A chunk is as large as a panel this deep, and so stays in L1 until it is packed.
CHUNK_DEPTH = 256
_CHUNK_PANELS = 16  # Its width where rows are contiguous. It is then as much less deep.


@dataclass(frozen=True)
class Prologue:
    """The matrices given to it lie in an array that is never stored, and begins at address zero."""

    routine: Value
    block: Value
    room: Value

    def computed(self, block: Matrix) -> Matrix:
        """A dense copy of a block whose rows are contiguous, or else whose columns are."""
        function, is_flipped = function_of(self.room), block.column_stride.differs(1)
        lines = either(is_flipped, block.transposed(), block)
        count = select(is_flipped, block.columns, block.rows)
        copy = dense(block.element, self.room, count, select(is_flipped, block.rows, block.columns))
        with function.loop(0, count) as line:
            address = function.emit(I64, f"ptrtoint {lines.at(line, 0)} to i64")
            first = address // (block.element.bits // 8)
            # It gets its output in place of scratch, as if the whole of it lay around this line.
            output = function.address(copy.at(line, 0), block.element, -first)
            call_task(self.routine, self.block, first, first + copy.columns, output)
        copy = either(is_flipped, copy.transposed(), copy)
        return replace(copy, rows=block.rows, columns=block.columns, widen=block.widen)

    def pack(self, block: Matrix, panels: Panels) -> None:
        function, is_flipped = function_of(self.room), block.column_stride.differs(1)
        wide = select(is_flipped, block.rows.like(1), _CHUNK_PANELS)
        depth, width = block.rows.like(CHUNK_DEPTH) // wide, wide * panels.width
        with (
            function.loop(0, block.columns, width) as column,
            function.loop(0, block.rows, depth) as top,
        ):
            chunk = self.computed(block.row_block(top, depth).column_block(column, width))
            pack(chunk, replace(panels, start=panels.panel(column).at(top, 0)))
