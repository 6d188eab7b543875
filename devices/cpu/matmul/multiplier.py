"""Plans one product's arguments and workspace, and launches its tasks."""

from __future__ import annotations

import ctypes
import math

from lazy.devices.cpu.compiler import Routine
from lazy.devices.cpu.function import Function
from lazy.devices.cpu.matmul.blocking import choose_blocking
from lazy.devices.cpu.matmul.matrix import LINE_BYTES
from lazy.devices.cpu.matmul.task import ADDRESS_SLOTS, PACKED_ROWS, Arguments, generate_task
from lazy.devices.cpu.target import Target
from lazy.devices.cpu.threads import ThreadPool
from lazy.devices.cpu.values import Type

_ADDS_SLICES = Arguments._fields.index("adds_slices")


class Multiplier:
    """Multiplies (*batch, rows, depth) by (*batch, depth, columns) into a contiguous output.

    Strides count elements, and may be zero or negative. Sizes and strides are run-time arguments,
    so all products with the same `description` share one routine.
    """

    def __init__(
        self,
        element: Type,
        batch: tuple[int, ...],
        rows: int,
        columns: int,
        depth: int,
        left_strides: tuple[int, ...],
        right_strides: tuple[int, ...],
        target: Target,
        threads: int,
    ) -> None:
        *left_batch, row_stride, depth_stride = left_strides
        axes = list(zip(batch, left_batch, right_strides[:-2], strict=True))
        # Evenly spaced matrices that share their right operand are one tall matrix.
        while axes and axes[-1][1:] == (rows * row_stride, 0):
            rows *= axes.pop()[0]
        matrices = math.prod(size for size, _, _ in axes)
        blocking = choose_blocking(element, matrices, rows, columns, depth, target, threads)
        tile = blocking.tile
        # A tile reads the left where it lies, unless each step in depth would jump to a new line.
        packs_left = abs(depth_stride) > max(1, abs(row_stride))

        def room(elements: int) -> int:
            return -(-elements * element.bits // 8 // LINE_BYTES) * LINE_BYTES

        packed_right = room(blocking.block_depth * blocking.block_columns)
        packed_left = room(blocking.block_depth * PACKED_ROWS) if packs_left else 0
        partials = blocking.slices * matrices * rows * columns if blocking.slices > 1 else 0
        self._blocking, self._threads = blocking, threads
        self._partials_bytes = room(partials)
        self._scratch_bytes = packed_right + packed_left + room(tile.rows * tile.columns)
        scratches = threads if blocking.tasks > 1 else 1
        self.workspace_bytes = self._partials_bytes + scratches * self._scratch_bytes
        self.description = f"matmul of {tile.rows} by {tile.vectors} of {tile.vector}"

        arguments = Arguments(
            left=0,
            right=0,
            out=0,
            products=0,
            adds_slices=0,
            matrices=matrices,
            rows=rows,
            columns=columns,
            depth=depth,
            left_row_stride=row_stride,
            left_depth_stride=depth_stride,
            right_depth_stride=right_strides[-2],
            right_column_stride=right_strides[-1],
            block_rows=blocking.block_rows,
            block_columns=blocking.block_columns,
            block_depth=blocking.block_depth,
            slice_depth=blocking.slice_depth,
            slices=blocking.slices,
            jobs=blocking.jobs,
            packs_left=int(packs_left),
            packed_left_offset=packed_right,
            spare_tile_offset=packed_right + packed_left,
            batch_axes=len(axes),
        )
        words = [*arguments, *(word for axis in reversed(axes) for word in axis)]
        self._template = (ctypes.c_uint64 * len(words))(*words)

    def generate(self) -> Function:
        return generate_task(self._blocking.tile)

    def run(
        self, pool: ThreadPool, routine: Routine, left: int, right: int, out: int, workspace: int
    ) -> None:
        """Takes addresses. The workspace is `workspace_bytes` long and starts on a cache line."""
        if pool.size > self._threads:
            raise ValueError(f"the workspace has room for {self._threads} threads, not {pool.size}")
        tasks, is_sliced = self._blocking.tasks, self._blocking.slices > 1
        arguments = type(self._template).from_buffer_copy(self._template)
        arguments[:ADDRESS_SLOTS] = [left, right, out, workspace if is_sliced else out]
        pool.run(routine, arguments, tasks, workspace + self._partials_bytes, self._scratch_bytes)
        if is_sliced:
            arguments[_ADDS_SLICES] = 1
            pool.run(routine, arguments, min(tasks, pool.size))
