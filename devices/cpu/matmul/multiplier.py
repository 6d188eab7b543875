"""Plans one product's arguments and workspace, and describes its launch."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from lazy.devices.cpu.codegen import formats
from lazy.devices.cpu.kernel_code import KernelCode
from lazy.devices.cpu.llvm.compiler import Source
from lazy.devices.cpu.matmul.arguments import MatmulArguments, RightIs
from lazy.devices.cpu.matmul.blocking import Problem, choose_blocking
from lazy.devices.cpu.matmul.prologue import CHUNK_DEPTH
from lazy.devices.cpu.matmul.reading import Reading, reading_of
from lazy.devices.cpu.matmul.registers import dot_for
from lazy.devices.cpu.matmul.tile import Tile
from lazy.devices.cpu.runtime.table import Pass, Patch
from lazy.devices.cpu.schedule.sizes import SizeHistory
from lazy.devices.cpu.target import LINE_BYTES, Target
from lazy.fusion.ir.kernels import Matmul, Strided
from lazy.graph.sizes import Lengths, typical

_SLOT = MatmulArguments._fields.index
_SIDES = "left", "right"


class Multiplier:
    """Multiplies (*batch, rows, depth) by (*batch, depth, columns) into a contiguous output.

    Strides count elements, and may be zero or negative. Sizes and strides are run-time arguments,
    so all products with the same tile and the same readings of their operands share one routine.
    """

    def __init__(self, work: Matmul, target: Target, threads: int) -> None:
        self._general, self._target, self._threads = work, target, threads
        kernel, operands = work.epilogue, (work.left, work.right)
        self.epilogue = KernelCode(kernel, target, held=kernel.inputs[-1]) if kernel else None
        self._prologues = {
            side: KernelCode(each.prologue, target, held=each.prologue.outputs[0])
            for side, each in zip(_SIDES, operands, strict=True)
            if each.prologue
        }
        has_pairs = work.depth % 2 == 0 and not self._prologues
        self._dot = dot_for(work.left.narrow, work.right.narrow, target) if has_pairs else None
        self._readings: list[Reading] = [
            reading_of(each, axis, bool(self._dot))
            for each, axis in zip(operands, (-1, -2), strict=True)
        ]
        self._plan(typical, None)

    def at(self, lengths: Lengths) -> Multiplier:
        """The same routines, for a product whose sizes vary."""
        other = copy.copy(self)
        other._plan(lengths.__getitem__, self._blocking.tile)
        return other

    def _plan(self, number: Callable[[int], int], tile: Tile | None) -> None:
        kernel = self._general.epilogue
        self._work = work = self._general.at(number, kernel)
        self._size, self._number = math.prod(work.batch) * work.rows * work.columns, number
        dtypes = [array.dtype for array in kernel.outputs] if kernel else [work.dtype]
        self.outputs = [(self._size, dtype) for dtype in dtypes]
        left, right = map(Reading.in_pairs, self._readings, (work.left, work.right), (-1, -2))
        rows, depth = work.rows, work.depth // (2 if self._dot else 1)
        axes = list(zip(work.batch, left.strides[:-2], right.strides[:-2], strict=True))
        # Evenly spaced matrices that share their right operand are one tall matrix.
        while axes and axes[-1][1:] == (rows * left.strides[-2], 0) and not left.is_nested:
            rows *= axes.pop()[0]
        matrices, jumps = math.prod(size for size, _, _ in axes), left.jumps + right.jumps
        self._axes = list(itertools.chain(*axes[::-1], *itertools.chain(*jumps)))
        problem = Problem(
            formats.register_type(work.dtype),
            *(matrices, rows, work.columns, depth),
            *(left.strides[-2], left.strides[-1], right.strides[-2], right.strides[-1]),
            self.epilogue.cost / typical(kernel.rows) if kernel and self.epilogue else 0,
            self._readings[0],
            self._dot,
        )
        self._blocking = blocking = choose_blocking(problem, self._target, self._threads, tile)
        packed_left, spare_tile, held, table, chunk = self._lay_out_workspace()
        self.layout = blocking.slices > 1, len(axes)
        width = work.columns + -work.columns % blocking.tile.columns
        is_fixed = matrices == 1 and not (right.argument_weights or right.prologue)
        # Packing a nested right takes scratch, which a launch that only packs does not have.
        self.packed_bytes = self._room(depth * width) if is_fixed and not right.is_nested else 0
        self._arguments = MatmulArguments._make([0] * len(MatmulArguments._fields))._replace(
            left=left.start * self._itemsize(left),
            right=right.start * self._itemsize(right),
            matrices=matrices,
            rows=rows,
            columns=work.columns,
            depth=depth,
            left_row_stride=left.strides[-2],
            left_depth_stride=left.strides[-1],
            right_depth_stride=right.strides[-2],
            right_column_stride=right.strides[-1],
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
            chunk_offset=chunk,
            batch_axes=len(axes),
            row_jumps=len(jumps[0]),
            left_depth_jumps=len(jumps[1]),
            right_depth_jumps=len(jumps[2]),
            column_jumps=len(jumps[3]),
            streams_word=len(MatmulArguments._fields) + len(self._axes),
        )

    def _lay_out_workspace(self) -> list[int]:
        """Gives where each part of a thread's scratch begins, after the packed right."""
        blocking, work, tile = self._blocking, self._work, self._blocking.tile
        is_nested = work.left.is_nested or work.right.is_nested
        elements = [
            blocking.packed_depth * blocking.block_columns,
            blocking.packed_left_elements,
            tile.rows * tile.columns,
            blocking.held_elements,
            blocking.packed_depth * 8 // work.dtype.itemsize if is_nested else 0,
            CHUNK_DEPTH * tile.columns if work.right.prologue else 0,
        ]
        *starts, self._scratch_bytes = itertools.accumulate(map(self._room, elements))
        self._partials_bytes = self._room(blocking.slices * self._size * (blocking.slices > 1))
        scratches = self._threads if blocking.tasks > 1 else 1
        self.workspace_bytes = self._partials_bytes + scratches * self._scratch_bytes
        return starts

    def _room(self, elements: int) -> int:
        return -(-elements * self._work.dtype.itemsize // LINE_BYTES) * LINE_BYTES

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
        return (self._work.dtype if operand.narrow is None else operand.narrow).itemsize

    def sources(self, history: SizeHistory) -> list[Source]:
        """The matmul's routine, and then its epilogue's and its prologues'."""
        tile, readings = self._blocking.tile, self._readings

        def generate() -> str:
            from lazy.devices.cpu.matmul.task import task_text  # As for a kernel's generator.

            return task_text(tile, readings, self._target)

        codes = filter(None, [self.epilogue, *self._prologues.values()])
        return [Source(f"matmul {tile} {readings}", generate), *(n.source(history) for n in codes)]

    def passes(self, routine: int, *kernels: int) -> list[Pass]:
        work, blocking, kernel = self._work, self._blocking, self._work.epilogue
        block, routines = _ArgumentBlock([*self._arguments, *self._axes]), iter(kernels)
        inputs, first_output = itertools.count(2), work.input_count
        workspace = first_output + len(self.outputs)
        scalars, out = itertools.count(workspace + 1), workspace if kernel else first_output
        block.patch("out", out)
        block.patch("products", workspace if blocking.slices > 1 else out)
        for which, (side, operand) in enumerate(zip(_SIDES, (work.left, work.right), strict=True)):
            if not operand.prologue:
                block.patch(side, which)
            for weight in operand.argument_weights:
                block.patch(side, next(scalars), weight * self._itemsize(operand))

        if kernel and self.epilogue:
            given, outputs = _take(inputs, kernel.inputs[:-1]), range(first_output, workspace)
            arrays = zip([*given, *outputs], kernel.inputs[:-1] + kernel.outputs, strict=True)
            streams = [(n, array) for n, array in arrays if array.size == kernel.rows]
            block.set(epilogue=next(routines), streams=len(streams))
            for number, array in streams:
                block.extend([number], [array.dtype.itemsize])
            operands = [*given, None, *outputs, *_take(scalars, kernel.arguments)]
            block.extend(operands, map(self._number, self.epilogue.words))
        for side, code in self._prologues.items():
            kernel = getattr(work, side).prologue
            block.set(**{f"{side}_prologue": next(routines), f"{side}_word": len(block.words)})
            given = [_SIDES.index(side), *_take(inputs, kernel.inputs[1:])]
            block.extend([*given, None, *_take(scalars, kernel.arguments)], code.words)

        words, patches, scratch = block.words, block.patches, self._scratch_bytes
        shares = blocking.tasks, blocking.jobs, 1
        passes = [Pass(routine, *shares, words, patches, self._partials_bytes, scratch)]
        if blocking.slices > 1:
            adding = words.copy()
            adding[_SLOT("adds_slices")] = 1
            tasks = min(blocking.tasks, self._threads)
            passes.append(Pass(routine, tasks, self._size, 1, adding, patches))
        return passes


class _ArgumentBlock:
    """The words of an argument block, and the operands of the launch that are added to them."""

    def __init__(self, words: list[int]) -> None:
        self.words, self.patches = words, list[Patch]()

    def set(self, **values: int) -> None:
        for name, value in values.items():
            self.words[_SLOT(name)] = value

    def patch(self, name: str, operand: int, weight: int = 1) -> None:
        self.patches.append(Patch(_SLOT(name), operand, weight))

    def extend(self, operands: Sequence[int | None], numbers: Iterable[int]) -> None:
        """None keeps the slot of an array that the matmul holds."""
        places = enumerate(operands, len(self.words))
        self.patches += [Patch(word, operand) for word, operand in places if operand is not None]
        self.words += [*[0] * len(operands), *numbers]


def _take(numbers: Iterator[int], items: Sequence[object]) -> list[int]:
    return [next(numbers) for _ in items]
