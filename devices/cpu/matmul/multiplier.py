"""Plans one product's arguments and workspace, and describes its launch."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable

from lazy.devices.cpu.codegen import formats
from lazy.devices.cpu.kernel_code import KernelCode
from lazy.devices.cpu.llvm.compiler import Source
from lazy.devices.cpu.matmul.arguments import MatmulArguments, Reading, RightIs
from lazy.devices.cpu.matmul.blocking import Problem, choose_blocking
from lazy.devices.cpu.matmul.matrix import LINE_BYTES
from lazy.devices.cpu.matmul.tile import Tile
from lazy.devices.cpu.runtime.table import Pass, Patch
from lazy.devices.cpu.schedule.sizes import SizeHistory
from lazy.devices.cpu.target import Target
from lazy.fusion.ir.kernels import Matmul, Strided
from lazy.graph.sizes import Lengths, typical

_SLOT = MatmulArguments._fields.index


class Multiplier:
    """Multiplies (*batch, rows, depth) by (*batch, depth, columns) into a contiguous output.

    Strides count elements, and may be zero or negative. Sizes and strides are run-time arguments,
    so all products with the same tile and operand dtypes share one routine.
    """

    def __init__(self, work: Matmul, target: Target, threads: int) -> None:
        self._general, self._target, self._threads = work, target, threads
        kernel = work.epilogue
        self.epilogue = KernelCode(kernel, target, is_epilogue=True) if kernel else None
        self._plan(typical, None)

    def at(self, lengths: Lengths) -> Multiplier:
        """The same routines, for a product whose sizes vary."""
        other = copy.copy(self)
        other._plan(lengths.__getitem__, self._blocking.tile)
        return other

    def _plan(self, number: Callable[[int], int], tile: Tile | None) -> None:
        target, threads, kernel = self._target, self._threads, self._general.epilogue
        self._work = work = self._general.at(number, kernel)
        self._size, self._number = math.prod(work.batch) * work.rows * work.columns, number
        dtypes = [array.dtype for array in kernel.outputs] if kernel else [work.dtype]
        self.outputs = [(self._size, dtype) for dtype in dtypes]
        element, rows = formats.register_type(work.dtype), work.rows
        *left_batch, row_stride, depth_stride = work.left.strides
        axes = list(zip(work.batch, left_batch, work.right.strides[:-2], strict=True))
        # Evenly spaced matrices that share their right operand are one tall matrix.
        while axes and axes[-1][1:] == (rows * row_stride, 0) and not work.left.is_nested:
            rows *= axes.pop()[0]
        matrices, jumps = math.prod(size for size, _, _ in axes), work.left.jumps + work.right.jumps
        self._axes = list(itertools.chain(*axes[::-1], *itertools.chain(*jumps)))
        self._readings = left, right = [
            Reading(n.half, n.is_nested) for n in (work.left, work.right)
        ]
        strides = (row_stride, depth_stride, work.right.strides[-2], work.right.strides[-1])
        finish_cost = self.epilogue.cost / typical(kernel.rows) if kernel and self.epilogue else 0
        problem = Problem(
            element, matrices, rows, work.columns, work.depth, *strides, finish_cost, left
        )
        self._blocking = blocking = choose_blocking(problem, target, threads, tile)

        def room(elements: int) -> int:
            return -(-elements * work.dtype.itemsize // LINE_BYTES) * LINE_BYTES

        parts = [
            room(blocking.packed_depth * blocking.block_columns),
            room(blocking.packed_left_elements),
            room(blocking.tile.rows * blocking.tile.columns),
            room(blocking.held_elements),
            room(
                blocking.packed_depth
                * 8
                // work.dtype.itemsize
                * (left.is_nested or right.is_nested)
            ),
        ]
        packed_left, spare_tile, held, table, self._scratch_bytes = itertools.accumulate(parts)
        self.layout = blocking.slices > 1, len(axes)
        self._partials_bytes = room(blocking.slices * self._size if blocking.slices > 1 else 0)
        scratches = threads if blocking.tasks > 1 else 1
        self.workspace_bytes = self._partials_bytes + scratches * self._scratch_bytes
        width = work.columns + -work.columns % blocking.tile.columns
        is_fixed = matrices == 1 and not work.right.argument_weights
        self.packed_bytes = room(work.depth * width) if is_fixed else 0
        self._arguments = MatmulArguments(
            left=work.left.start * self._itemsize(work.left),
            right=work.right.start * self._itemsize(work.right),
            out=0,
            products=0,
            epilogue=0,
            adds_slices=0,
            matrices=matrices,
            rows=rows,
            columns=work.columns,
            depth=work.depth,
            left_row_stride=row_stride,
            left_depth_stride=depth_stride,
            right_depth_stride=work.right.strides[-2],
            right_column_stride=work.right.strides[-1],
            block_rows=blocking.block_rows,
            block_columns=blocking.block_columns,
            block_depth=blocking.block_depth,
            packed_depth=blocking.packed_depth,
            slice_depth=blocking.slice_depth,
            slices=blocking.slices,
            left_is=blocking.left_is,
            right_is=RightIs.PACKED_BY_JOB,
            packed_left_offset=packed_left,
            spare_tile_offset=spare_tile,
            held_offset=held if blocking.held_elements else 0,
            table_offset=table,
            batch_axes=len(axes),
            row_jumps=len(jumps[0]),
            left_depth_jumps=len(jumps[1]),
            right_depth_jumps=len(jumps[2]),
            column_jumps=len(jumps[3]),
            streams_word=len(MatmulArguments._fields) + len(self._axes),
            streams=0,
        )

    def prepacked(self) -> Multiplier:
        """The same product, given what `packing` made of its right in place of that."""
        other = copy.copy(self)
        other._arguments = self._arguments._replace(right=0, right_is=RightIs.PACKED_ALREADY)
        return other

    def packing(self, routine: int) -> Pass:
        """Its one input is the right, and its output has `packed_bytes`."""
        blocking = self._blocking
        arguments = self._arguments._replace(rows=1, right_is=RightIs.ONLY_PACKED)
        jobs = blocking.slices * -(-self._work.columns // blocking.block_columns)
        words = [*arguments, *self._axes]
        patches = [Patch(_SLOT("right"), 0), Patch(_SLOT("out"), 1)]
        return Pass(routine, min(jobs, blocking.tasks), jobs, 1, words, patches)

    def _itemsize(self, operand: Strided) -> int:
        return (self._work.dtype if operand.half is None else operand.half).itemsize

    def sources(self, history: SizeHistory) -> list[Source]:
        tile, readings = self._blocking.tile, self._readings

        def generate() -> str:
            from lazy.devices.cpu.matmul.task import task_text  # As for a kernel's generator.

            return task_text(tile, readings, self._target)

        own = Source(f"matmul {tile} {readings}", generate)
        return [own, self.epilogue.source(history)] if self.epilogue else [own]

    def passes(self, routine: int, epilogue: int = 0) -> list[Pass]:
        work, blocking, kernel = self._work, self._blocking, self._work.epilogue
        arrays = (*kernel.inputs[:-1], *kernel.outputs) if kernel else ()
        workspace = 2 + (len(arrays) or 1)  # The operands before it are the inputs and outputs.
        scalars, out = itertools.count(workspace + 1), workspace if kernel else 2
        patches = [Patch(_SLOT("left"), 0), Patch(_SLOT("right"), 1), Patch(_SLOT("out"), out)]
        patches.append(Patch(_SLOT("products"), workspace if blocking.slices > 1 else out))
        for side, operand in (("left", work.left), ("right", work.right)):
            for weight in operand.argument_weights:
                patches.append(Patch(_SLOT(side), next(scalars), weight * self._itemsize(operand)))
        streams = [n for n, array in enumerate(arrays) if kernel and array.size == kernel.rows]
        arguments = self._arguments._replace(epilogue=epilogue, streams=len(streams))
        words = [*arguments, *self._axes]

        def append(operand: int) -> None:
            patches.append(Patch(len(words), operand))
            words.append(0)

        for number in streams:
            append(2 + number)
            words.append(arrays[number].dtype.itemsize)
        if kernel and self.epilogue:
            for number in range(len(arrays)):
                if number == len(kernel.inputs) - 1:
                    words.append(0)  # The product's slot.
                append(2 + number)
            for _ in kernel.arguments:
                append(next(scalars))
            words += map(self._number, self.epilogue.words)

        scratch = self._partials_bytes, self._scratch_bytes
        passes = [Pass(routine, blocking.tasks, blocking.jobs, 1, words, patches, *scratch)]
        if blocking.slices > 1:
            adding = words.copy()
            adding[_SLOT("adds_slices")] = 1
            tasks = min(blocking.tasks, self._threads)
            passes.append(Pass(routine, tasks, self._size, 1, adding, patches))
        return passes
