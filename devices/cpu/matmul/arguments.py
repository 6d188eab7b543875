"""The matmul routine's argument block, for the code that fills it and the code that reads it."""

from __future__ import annotations

from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from lazy.devices.cpu.llvm.values import Value

Word = TypeVar("Word", int, Value)


class LeftIs(IntEnum):
    """How a tile gets its rows of the left operand."""

    IN_PLACE = 0
    COPIED = 1  # A strip at a time, since its rows or its steps would evict each other from L1.
    PACKED = 2  # A band of strips at a time, since each step in depth would jump to a new line.


class RightIs(IntEnum):
    """When the right operand is packed. A loop that multiplies by one constant packs it once."""

    PACKED_BY_JOB = 0  # A block at a time, into the thread's scratch.
    ONLY_PACKED = 1  # The launch packs all its blocks into `out`, and multiplies nothing.
    PACKED_ALREADY = 2  # `right` is what such a launch left.


class MatmulArguments(NamedTuple, Generic[Word]):
    """The fixed words at the start of a matmul routine's argument block.

    After these come (size, left stride, right stride) for each batch axis, last first; (period,
    distance) for each jump of the operands' nested axes; (address, itemsize) for each array that
    the epilogue streams; and the blocks of the epilogue and the prologues.
    """

    left: Word
    right: Word
    out: Word  # With an epilogue, where the partial outputs are added up.
    products: Word  # Where jobs write: the output itself, or one partial output per slice.
    epilogue: Word  # A routine, or zero.
    left_prologue: Word
    right_prologue: Word
    adds_slices: Word  # Set for the launch that adds the partial outputs up.
    matrices: Word
    rows: Word
    columns: Word
    depth: Word
    left_row_stride: Word
    left_depth_stride: Word
    right_depth_stride: Word
    right_column_stride: Word
    block_rows: Word
    block_columns: Word
    block_depth: Word
    packed_depth: Word
    slice_depth: Word
    slices: Word
    left_is: Word
    right_is: Word
    packed_left_offset: Word  # Bytes into a thread's scratch, which starts with the packed right.
    spare_tile_offset: Word
    held_offset: Word  # Of the sums that wait for the epilogue, or zero if jobs write them out.
    table_offset: Word  # Of the offsets along the depth of a nested operand.
    chunk_offset: Word  # Of what the right's prologue has computed.
    batch_axes: Word
    row_jumps: Word
    left_depth_jumps: Word
    right_depth_jumps: Word
    column_jumps: Word
    streams_word: Word
    streams: Word
    left_word: Word  # Where its prologue's block begins.
    right_word: Word


ADDRESS_SLOTS = 7
