"""Where a chain's arrays lie at some lengths, as words that follow the driver's registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lazy.devices.cpu.chains.code import ChainCode, is_packed, pitch_of
from lazy.devices.cpu.chains.cuts import Extent, choose_cuts
from lazy.devices.cpu.chains.program import (
    HEIGHT,
    MATRIX,
    POSITION,
    ROW,
    SCRATCH,
    SLICE,
    Register,
    Word,
    operand,
    register,
)
from lazy.devices.cpu.chains.routines import MatrixWords
from lazy.devices.cpu.target import LINE_BYTES
from lazy.fusion.ir.kernels import Array, Role

_CALL_BYTES = 32 << 10  # The arguments of the longest kernel are fewer.
_OVERREAD_BYTES = 256  # A tile reads whole panels of a right that lies in scratch.


class _Space:
    """Hands out whole cache lines."""

    def __init__(self) -> None:
        self.nbytes = 0

    def take(self, nbytes: int) -> int:
        start, self.nbytes = self.nbytes, self.nbytes + nbytes + -nbytes % LINE_BYTES
        return start


class ChainWorkspace:
    """It has a part that all threads share, and then each thread's own."""

    def __init__(self, code: ChainCode, number: Callable[[int], int], threads: int) -> None:
        self._code, self._number, self._chain = code, number, (chain := code.chain)
        self.matmuls = {n: chain.links[n].matmul.at(number, None) for n in code.tiles}
        self._pitches = {array: number(pitch) for array, pitch in code.pitches.items()}
        row_bytes = {
            array: pitch * array.dtype.itemsize
            for array, pitch in self._pitches.items()
            if array not in code.overwritten
        }
        sum_bytes = {
            n: number(x.outputs[0].nbytes) for n, x in enumerate(chain.links) if x.sums_rows
        }
        self.extent = Extent(
            number(chain.matrices),
            number(chain.rows),
            chain.grain,
            sum(row_bytes.values()),
            sum(sum_bytes.values()),
            number(chain.multiply_adds),
            chain.mask is not None,
        )
        self.cuts = height, slices, _ = choose_cuts(self.extent, threads)

        self.own, self.shared = own, _ = _Space(), _Space()
        own.take(8 * (len(Register) + 2 * len(chain.links)))
        self.call_offset = own.take(_CALL_BYTES)
        self.offsets = {array: own.take(nbytes * height) for array, nbytes in row_bytes.items()}
        for new, old in code.overwritten.items():
            self.offsets[new] = self.offsets[old]
        own.take(_OVERREAD_BYTES)
        kernels = (number(each.scratch_bytes) for each in code.kernels.values())
        self.row_scratch = SCRATCH + own.take(max(kernels, default=0))
        self._tables = {array: self._in_shared(number(array.nbytes)) for array in code.tables}
        self.partials = {n: self._in_shared(slices * x) for n, x in sum_bytes.items() if slices > 1}
        self.packed = {n: self._for_packed(n) for n in self.matmuls if is_packed(chain.links[n])}
        # A left of halves is widened for its tiles. Its rows there are the chain's.
        self.widened_pitches = {
            n: pitch_of(work.rows if n in sum_bytes else work.depth, work.dtype.itemsize)
            for n, work in self.matmuls.items()
            if work.left.narrow is not None
        }
        widened = (x * self.matmuls[n].dtype.itemsize for n, x in self.widened_pitches.items())
        self.widened = SCRATCH + own.take(height * max(widened, default=0))

    def _in_shared(self, nbytes: int) -> Word:
        return operand(len(self._chain.inputs) + len(self._chain.outputs)) + self.shared.take(
            nbytes
        )

    def _for_packed(self, n: int) -> Word:
        """The jobs of one matrix share its packed right. A job that is alone packs its own."""
        work = self.matmuls[n]
        columns = work.columns + -work.columns % self._code.tiles[n].columns
        if self._chain.links[n].sums_rows:
            return SCRATCH + self.own.take(self.cuts.block_rows * columns * work.dtype.itemsize)
        nbytes = work.depth * columns * work.dtype.itemsize
        if self.cuts.slices == 1:
            return SCRATCH + self.own.take(nbytes)
        return self._in_shared(self.extent.matrices * nbytes) + MATRIX * nbytes

    def address(self, array: Array) -> Word:
        """For one in scratch, where it would start if the whole of it lay around the block."""
        if array.role is not Role.SCRATCH:
            return operand(array.slot + len(self._chain.inputs) * (array.role is Role.OUTPUT))
        if array in self._tables:
            return self._tables[array]
        before = POSITION * -(self._pitches[array] * array.dtype.itemsize)
        return SCRATCH + self.offsets[array] + before

    def argument(self, slot: int) -> Word:
        chain = self._chain
        if slot >= chain.arguments:
            return register(len(Register) + slot - chain.arguments)
        return operand(len(chain.inputs) + len(chain.outputs) + 1 + slot)

    def operand(self, n: int, side: int) -> MatrixWords[Word | int]:
        """What a block needs of a matmul's operand."""
        link, work = self._chain.links[n], self.matmuls[n]
        array, layout = link.inputs[side], (work.left, work.right)[side]
        shape: list[Word | int] = [*(work.rows, work.depth, work.columns)[side : side + 2]]
        # Which of its axes runs along the chain's rows, if any does.
        axis = (1, 0)[side] if link.sums_rows else (0, None)[side]
        if axis is not None:
            shape[axis] = HEIGHT
        if array.role is Role.SCRATCH:
            strides = (1, self._pitches[array]) if axis else (self._pitches[array], 1)
            return MatrixWords._make((SCRATCH + self.offsets[array], *shape, *strides))
        *batch, down, across = layout.strides
        offset = _batch_offset(work.batch, batch) + layout.start
        slots = link.arguments[len(work.left.argument_weights) * side :]
        for slot, weight in zip(slots, layout.argument_weights, strict=False):
            offset += self.argument(slot) * weight
        if axis is not None:
            offset += ROW * (down, across)[axis]
        start = self.address(array) + offset * array.dtype.itemsize
        return MatrixWords._make((start, *shape, down, across))

    def product(self, n: int) -> tuple[Word, int]:
        """Where a block writes or adds a matmul's product, and the pitch of the rows there."""
        link, work = self._chain.links[n], self.matmuls[n]
        (array,), row_bytes = link.outputs, work.columns * work.dtype.itemsize
        if array.role is Role.SCRATCH:
            return SCRATCH + self.offsets[array], self._pitches[array]
        start = self.address(array)
        if not link.sums_rows:
            return start + POSITION * row_bytes, work.columns
        if n in self.partials:
            start = self.partials[n] + SLICE * self._number(array.nbytes)
        return start + MATRIX * (work.rows * row_bytes), work.columns


def _batch_offset(batch: Sequence[int], strides: Sequence[int]) -> Word:
    """Each axis adds its stride for each turn, and takes back what the axis inside it has added."""
    offset = Word()
    for axis, stride in enumerate(strides):
        inner = batch[axis + 1] * strides[axis + 1] if axis + 1 < len(batch) else 0
        offset += register(Register.MATRIX, math.prod(batch[axis + 1 :])) * (stride - inner)
    return offset
