"""Plans one product's arguments and workspace, and launches its tasks."""

from __future__ import annotations

import itertools
import math

from lazy.devices.cpu import formats
from lazy.devices.cpu.batch import Pass, Patch
from lazy.devices.cpu.matmul.blocking import choose_blocking
from lazy.devices.cpu.matmul.matrix import LINE_BYTES
from lazy.devices.cpu.matmul.task import PACKED_ROWS, Arguments, generate_task
from lazy.devices.cpu.target import Target
from lazy.fusion.ir import Matmul

_ADDS_SLICES = Arguments._fields.index("adds_slices")


class Multiplier:
    """Multiplies (*batch, rows, depth) by (*batch, depth, columns) into a contiguous output.

    Strides count elements, and may be zero or negative. Sizes and strides are run-time arguments,
    so all products with the same `description` share one routine.
    """

    def __init__(self, work: Matmul, target: Target, threads: int) -> None:
        self._work, element = work, formats.register_type(work.dtype)
        batch, rows, columns, depth = work.batch, work.rows, work.columns, work.depth
        left_strides, right_strides = work.left.strides, work.right.strides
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
        self._words = [*arguments, *(word for axis in reversed(axes) for word in axis)]

    def generate(self) -> list[str]:
        return [str(generate_task(self._blocking.tile))]

    def passes(self, routine: int) -> list[Pass]:
        work, tasks, is_sliced = self._work, self._blocking.tasks, self._blocking.slices > 1
        out, workspace = 2, 3
        patches = [
            Patch(0, 0),
            Patch(1, 1),
            Patch(2, out),
            Patch(3, workspace if is_sliced else out),
        ]
        words, scalars = list(self._words), itertools.count(workspace + 1)
        for word, operand in enumerate((work.left, work.right)):
            words[word] = operand.start * work.dtype.itemsize
            for weight in operand.argument_weights:
                patches.append(Patch(word, next(scalars), weight * work.dtype.itemsize))
        passes = [
            Pass(
                routine,
                tasks,
                self._blocking.jobs,
                1,
                words,
                patches,
                self._partials_bytes,
                self._scratch_bytes,
            )
        ]
        if is_sliced:
            words = [*words[:_ADDS_SLICES], 1, *words[_ADDS_SLICES + 1 :]]
            passes.append(
                Pass(
                    routine,
                    min(tasks, self._threads),
                    math.prod(work.batch) * work.rows * work.columns,
                    1,
                    words,
                    patches,
                )
            )
        return passes
