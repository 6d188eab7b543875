"""Runs a library call on arrays in main memory: whole if there is room, and else in blocks."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.devices.disk import DiskBuffer
from lazy.devices.host import PooledBuffer, made_room_for
from lazy.devices.shortage import retried
from lazy.devices.streaming import keep_up
from lazy.fusion.ir.kernels import Call
from lazy.graph import dtypes
from lazy.graph.calls import ArrayType, Streaming
from lazy.graph.node import Buffer
from lazy.graph.primitives.basics import with_length
from lazy.graph.primitives.record import Needs

_BLOCK_BYTES = 1 << 20  # The scratch of a block that takes far longer than Python does to start it.
_ABOVE_LEAST = 1.25  # Where an input that is needed whole takes most, smaller blocks gain nothing.


class _Cut(NamedTuple):
    axis: int
    length: int  # Of a block.
    needs: Needs


class Blocks(NamedTuple):
    """How a call runs in the least memory."""

    cuts: tuple[_Cut, ...]
    scratch_bytes: int
    streaming: Streaming | None  # If a block is one row, which is still too long to run whole.

    def bytes_in_memory(self, *, is_on_disk: bool) -> int:
        """A streamed call's work array lies where its result does."""
        work_bytes = self.streaming.work_bytes if self.streaming and not is_on_disk else 0
        return self.scratch_bytes + work_bytes


@functools.lru_cache(maxsize=1024)
def blocks_of(work: Call) -> Blocks:
    if work.scratch_bytes <= _BLOCK_BYTES:
        return Blocks((), work.scratch_bytes, None)
    shapes, rank = [each.shape for each in work.inputs], min(len(x.shape) for x in work.outputs)
    found = ((axis, work.routine.block_needs(axis, shapes)) for axis in range(rank))
    finest = [_Cut(axis, 1, needs) for axis, needs in found if needs]
    row = functools.reduce(_block, finest, work)
    streaming = work.routine.streaming(row.inputs)
    if streaming and max(_BLOCK_BYTES, sum(streaming)) < row.scratch_bytes:
        return Blocks(tuple(finest), streaming.scratch_bytes, streaming)
    most, cuts = max(_BLOCK_BYTES, _ABOVE_LEAST * row.scratch_bytes), []
    for cut in finest:
        while (length := work.outputs[0].shape[cut.axis]) > 1 and work.scratch_bytes > most:
            work = _block(work, cut._replace(length=-(-length // 2)))
        cuts.append(cut._replace(length=length))
    return Blocks(tuple(cuts), work.scratch_bytes, None)


def _block(work: Call, cut: _Cut) -> Call:
    def part(whole: ArrayType, axis: int | None) -> ArrayType:
        shape = whole.shape if axis is None else with_length(whole.shape, axis, cut.length)
        return ArrayType(shape, whole.dtype)

    outputs = tuple(part(each, cut.axis) for each in work.outputs)
    return replace(work, inputs=tuple(map(part, work.inputs, cut.needs)), outputs=outputs)


@dataclass(frozen=True)
class CallLauncher:
    work: Call
    device: str
    workspace_bytes = 0  # The library allocates its scratch itself.

    def compile(self) -> bool:
        return False

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> list[Buffer]:
        types = self.work.outputs
        results: list[Buffer] = [
            PooledBuffer(math.prod(n.shape), n.dtype, self.device) for n in types
        ]
        self.fill(results, inputs)
        return results

    def fill(
        self, results: Sequence[Buffer], inputs: Sequence[Buffer], spill_dir: str = ""
    ) -> None:
        work, buffers, arrays = self.work, iter(inputs), []
        for shape, dtype in work.inputs:
            arrays.append(next(buffers).view(shape) if math.prod(shape) else np.empty(shape, dtype))
        targets = [each.view(n.shape) for each, n in zip(results, work.outputs, strict=True)]
        run_call(work, arrays, targets, spill_dir)


def run_call(
    work: Call, inputs: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]], spill_dir: str = ""
) -> None:
    """With a `spill_dir`, a streamed call has its work array there."""
    arrays = [each.view() for each in inputs]
    for array in arrays:
        array.flags.writeable = False
    with np.errstate(all="ignore"):
        if made_room_for(work.scratch_bytes):
            _run_whole(work, arrays, targets)
        else:
            _run_in_blocks(work, arrays, targets, spill_dir)


def _run_whole(work: Call, arrays: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]]) -> None:
    if work.positions is None:
        return retried(work.routine.run_into, targets[0], *arrays)
    found = retried(work.routine.run, np, *arrays)
    for target, position in zip(targets, work.positions, strict=True):
        np.copyto(target, np.asarray(found[position]).reshape(target.shape), "unsafe")


def _run_in_blocks(
    work: Call, arrays: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]], spill_dir: str
) -> None:
    cuts, scratch_bytes, streaming = blocks_of(work)
    run: Callable[..., None] = functools.partial(_run_whole, work)
    if streaming:
        size = streaming.work_bytes
        new = (
            functools.partial(DiskBuffer, folder=spill_dir) if spill_dir and size else PooledBuffer
        )
        run = functools.partial(_run_streamed, work, new(size, dtypes.uint8).view((size,)))
    made_room_for(scratch_bytes)
    starts = (range(0, targets[0].shape[cut.axis], cut.length) for cut in cuts)
    for corner in itertools.product(*starts):
        given, results = arrays, targets
        for (axis, length, needs), start in zip(cuts, corner, strict=True):
            span = slice(start, start + length)
            given = [_part(x, along, span) for x, along in zip(given, needs, strict=True)]
            results = [_part(each, axis, span) for each in results]
        run(given, results)
        keep_up()


def _run_streamed(
    work: Call, room: NDArray[Any], rows: Sequence[NDArray[Any]], targets: Sequence[NDArray[Any]]
) -> None:
    work.routine.stream_into(targets[0].reshape(-1), room, *(each.reshape(-1) for each in rows))


def _part(array: NDArray[Any], axis: int | None, span: slice) -> NDArray[Any]:
    return array if axis is None else array[(*[slice(None)] * axis, span)]
