"""Records dispatches, and hands them to the GPU in batches."""

from __future__ import annotations

import contextlib
import operator
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from lazy.devices.background import map_in_background
from lazy.devices.webgpu.adapters import check_process
from lazy.devices.webgpu.capabilities import Capabilities

_UNIFORM_BYTES = 64 << 10  # Holds the uniform blocks of one batch.
_COMMANDS_PER_BATCH = 256  # So many are submitted at once, so the GPU starts on long plans.
# wgpu keeps a copy of each upload until the next submission. Even the smallest takes some room.
_MOST_STAGED_BYTES, _LEAST_COPY_BYTES = 16 << 20, 16 << 10


@dataclass(frozen=True)
class Pipeline:
    compiled: Any
    layout: Any


class _Command(NamedTuple):
    pipeline: Pipeline
    buffers: tuple[Any, ...]
    block: bytes
    groups: int


@contextlib.contextmanager
def _allocating(nbytes: int) -> Iterator[None]:
    """Raises `MemoryError` for a lack of memory, which wgpu reports as a validation error."""
    try:
        yield
    except Exception as error:
        if "Not enough memory left" not in str(error):
            raise
        raise MemoryError(f"WebGPU cannot allocate {nbytes:,} bytes") from None


class Queue:
    """The one way to a wgpu device. Buffers here are wgpu's own."""

    def __init__(self, gpu: Any, capabilities: Capabilities) -> None:
        self._gpu, self._capabilities = gpu, capabilities
        self._submitting = threading.RLock()
        self._uniforms = gpu.create_buffer(size=_UNIFORM_BYTES, usage="UNIFORM|COPY_DST")
        self._commands: list[_Command] = []
        # A pipeline lives for as long as a cached plan launches it.
        self.pipelines = weakref.WeakValueDictionary[str, Pipeline]()
        self.submissions = self._staged_bytes = 0

    def compile(self, source: str, written: Sequence[bool]) -> Pipeline:
        """`written` says, for each storage binding, whether the shader writes it."""
        check_process()
        if pipeline := self.pipelines.get(source):
            return pipeline
        kinds = ["uniform", *("storage" if each else "read-only-storage" for each in written)]
        layout = self._gpu.create_bind_group_layout(
            entries=[
                {"binding": number, "visibility": "COMPUTE", "buffer": {"type": kind}}
                for number, kind in enumerate(kinds)
            ]
        )
        compiled = self._gpu.create_compute_pipeline(
            layout=self._gpu.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": self._gpu.create_shader_module(code=source), "entry_point": "main"},
        )
        return self.pipelines.setdefault(source, Pipeline(compiled, layout))

    def allocate(self, nbytes: int) -> Any:
        with _allocating(nbytes):
            return self._gpu.create_buffer(size=nbytes, usage="STORAGE|COPY_SRC|COPY_DST")

    def dispatch(
        self, pipeline: Pipeline, buffers: Sequence[Any], block: bytes, groups: int
    ) -> None:
        check_process()
        self._commands.append(_Command(pipeline, tuple(buffers), block, groups))
        if len(self._commands) >= _COMMANDS_PER_BATCH:
            self.submit()

    def dispatching(self, dispatches: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
        """A C function and its argument, whose one call does `dispatch` for each of these."""
        check_process()
        return self._commands.extend, [_Command(*each) for each in dispatches]

    def submit(self) -> None:
        check_process()
        if self._commands:
            map_in_background(operator.call, [self._submit_all])

    def _submit_all(self) -> None:
        """Commands stay listed until the GPU has them, so nothing that looks can overtake them."""
        with self._submitting:
            while self._commands:
                batch, blocks = self._next_batch()
                try:
                    self._submit(batch, blocks)
                finally:
                    del self._commands[: len(batch)]

    def _next_batch(self) -> tuple[list[tuple[_Command, int]], bytearray]:
        """The first commands, each with the offset of its block, and those blocks."""
        batch: list[tuple[_Command, int]] = []
        blocks = bytearray()
        for command in self._commands.copy():
            if batch and len(blocks) + len(command.block) > _UNIFORM_BYTES:
                break
            batch.append((command, len(blocks)))
            blocks += command.block
            blocks += bytes(-len(blocks) % self._capabilities.uniform_alignment)
        return batch, blocks

    def _submit(self, batch: Sequence[tuple[_Command, int]], blocks: bytearray) -> None:
        encoder = self._gpu.create_command_encoder()
        recorder, bindings = encoder.begin_compute_pass(), []
        for (pipeline, buffers, block, groups), offset in batch:
            uniform = {"buffer": self._uniforms, "offset": offset, "size": len(block)}
            entries = [
                {"binding": n, "resource": each} for n, each in enumerate([uniform, *buffers])
            ]
            bindings.append(self._gpu.create_bind_group(layout=pipeline.layout, entries=entries))
            recorder.set_pipeline(pipeline.compiled)
            recorder.set_bind_group(0, bindings[-1])
            height = -(-groups // self._capabilities.groups_per_axis)
            recorder.dispatch_workgroups(-(-groups // height), height)
        recorder.end()
        self._gpu.queue.write_buffer(self._uniforms, 0, blocks)
        self._hand_over(encoder.finish())

    def _hand_over(self, *encoded: Any) -> None:
        """Starts the uploads so far, and then any encoded commands."""
        self._gpu.queue.submit(encoded)
        self.submissions, self._staged_bytes = self.submissions + 1, 0

    def wait(self) -> None:
        self.submit()
        if self._staged_bytes:
            self._hand_over()
        self._gpu.queue.on_submitted_work_done_sync()

    def write(self, buffer: Any, data: NDArray[Any]) -> None:
        check_process()
        if any(buffer in each.buffers for each in self._commands.copy()):
            self.submit()  # The write would overtake those commands.
        self._gpu.queue.write_buffer(buffer, 0, data)
        self._staged_bytes += max(data.nbytes, _LEAST_COPY_BYTES)
        if self._staged_bytes >= _MOST_STAGED_BYTES:
            self._hand_over()

    def read(self, buffer: Any, nbytes: int) -> memoryview:
        self.submit()
        with _allocating(nbytes):
            return memoryview(self._gpu.queue.read_buffer(buffer, 0, nbytes))
