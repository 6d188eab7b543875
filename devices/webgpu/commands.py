"""Records dispatches, and hands them to the GPU in batches."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from lazy.devices.webgpu.adapters import check_process
from lazy.devices.webgpu.capabilities import Capabilities

# Holds the uniform blocks of one batch. A full one is submitted, so the GPU starts on long plans.
_UNIFORM_BYTES = 64 << 10


@dataclass(frozen=True)
class Pipeline:
    compiled: Any
    layout: Any


class Queue:
    """The one way to a wgpu device. Buffers here are wgpu's own."""

    def __init__(self, gpu: Any, capabilities: Capabilities) -> None:
        self._gpu, self._capabilities = gpu, capabilities
        self.lock = threading.RLock()
        self._uniforms = gpu.create_buffer(size=_UNIFORM_BYTES, usage="UNIFORM|COPY_DST")
        # The batch: its commands, their uniform blocks, and the buffers that they use.
        self._commands: list[tuple[Pipeline, Any, int]] = []
        self._blocks = bytearray()
        self._in_use: set[Any] = set()
        # A pipeline lives for as long as a cached plan launches it.
        self.pipelines = weakref.WeakValueDictionary[str, Pipeline]()
        self.submissions = 0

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
        return self._gpu.create_buffer(size=nbytes, usage="STORAGE|COPY_SRC|COPY_DST")

    def dispatch(
        self, pipeline: Pipeline, buffers: Sequence[Any], block: bytes, groups: int
    ) -> None:
        check_process()
        with self.lock:
            if len(self._blocks) + len(block) > _UNIFORM_BYTES:
                self.submit()
            uniform = {"buffer": self._uniforms, "offset": len(self._blocks), "size": len(block)}
            entries = [
                {"binding": n, "resource": each} for n, each in enumerate([uniform, *buffers])
            ]
            bound = self._gpu.create_bind_group(layout=pipeline.layout, entries=entries)
            self._blocks += block + bytes(-len(block) % self._capabilities.uniform_alignment)
            self._commands.append((pipeline, bound, groups))
            self._in_use.update(buffers)

    def submit(self) -> None:
        check_process()
        with self.lock:
            if not self._commands:
                return
            commands, blocks = self._commands, self._blocks
            self._commands, self._blocks, self._in_use = [], bytearray(), set()
            encoder = self._gpu.create_command_encoder()
            recorder = encoder.begin_compute_pass()
            for pipeline, bound, groups in commands:
                recorder.set_pipeline(pipeline.compiled)
                recorder.set_bind_group(0, bound)
                height = -(-groups // self._capabilities.groups_per_axis)
                recorder.dispatch_workgroups(-(-groups // height), height)
            recorder.end()
            self._gpu.queue.write_buffer(self._uniforms, 0, blocks)
            self._gpu.queue.submit([encoder.finish()])
            self.submissions += 1

    def wait(self) -> None:
        self.submit()
        self._gpu.queue.on_submitted_work_done_sync()

    def write(self, buffer: Any, data: NDArray[Any]) -> None:
        check_process()
        with self.lock:
            if buffer in self._in_use:  # A write would overtake the commands still recorded here.
                self.submit()
            self._gpu.queue.write_buffer(buffer, 0, data)

    def read(self, buffer: Any, nbytes: int) -> memoryview:
        self.submit()
        return memoryview(self._gpu.queue.read_buffer(buffer, 0, nbytes))
