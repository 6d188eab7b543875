"""Compiles the dispatches of a kernel or a matmul, and queues them for each launch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from lazy.devices.contract import Commit
from lazy.devices.gpu.mapping import map_kernel
from lazy.devices.gpu.reach import UnbindableError
from lazy.devices.gpu.shaders import Dispatch
from lazy.devices.webgpu import bindings, parameters
from lazy.devices.webgpu.commands import Pipeline
from lazy.devices.webgpu.dialect import Wgsl
from lazy.devices.webgpu.matmul import Product
from lazy.devices.webgpu.memory import DeviceBuffer, WebGpuMemory
from lazy.devices.webgpu.sliding import Starts
from lazy.fusion.ir.kernels import Array, Kernel, Matmul, Role
from lazy.graph.node import Buffer


class _Compiled:
    """Dispatches with their pipelines, and the part of an array behind each of their bindings."""

    def __init__(self, dispatches: Iterable[Dispatch], memory: WebGpuMemory) -> None:
        self._queue, self.is_new = memory.queue, False
        self._steps = []
        for dispatch in dispatches:
            shader = dispatch.shader
            passed = dict(zip(shader.bindings, dispatch.arrays, strict=True))
            parts = bindings.bound_parts(shader, memory.capabilities)
            self.is_new |= dispatch.source not in self._queue.pipelines
            pipeline = self._queue.compile(dispatch.source, [each.written for each, _ in parts])
            self._steps.append((dispatch, pipeline, [(passed[each], part) for each, part in parts]))

    def run(
        self, inputs: Sequence[Buffer], outputs: Sequence[DeviceBuffer], arguments: Sequence[bytes]
    ) -> None:
        for each in self.bound(inputs, outputs, arguments):
            self._queue.dispatch(*each)

    def bound(
        self, inputs: Sequence[Buffer], outputs: Sequence[DeviceBuffer], arguments: Sequence[bytes]
    ) -> Iterator[tuple[Pipeline, tuple[Any, ...], bytes, int]]:
        buffers = {Role.INPUT: _on_device(inputs), Role.OUTPUT: outputs}
        for dispatch, pipeline, parts in self._steps:
            bound = [buffers[array.role][array.slot].parts[part] for array, part in parts]
            block = parameters.block(dispatch.phase, dispatch.shader.arguments, arguments)
            yield pipeline, tuple(bound), block, dispatch.groups


class WebGpuKernelLauncher:
    def __init__(self, kernel: Kernel, dialect: Wgsl, memory: WebGpuMemory) -> None:
        self._outputs, self._dialect, self._memory = kernel.outputs, dialect, memory
        self._starts: Starts | None = None
        self._variants: dict[tuple[range, ...], _Compiled] = {}
        try:
            self._mapped = map_kernel(kernel, dialect)
        except UnbindableError:
            self._starts = starts = Starts(kernel, memory.capabilities)
            self._mapped = map_kernel(starts.narrowed_to(starts.stretches(None)), dialect)
        workspace = self._mapped.workspace
        self.workspace_bytes = sum(each.size * dialect.itemsize(each.dtype) for each in workspace)

    def compile(self) -> bool:
        return self._variant(None).is_new

    def code(self) -> str:
        return "\n".join(dispatch.source for dispatch in self._mapped.dispatches)

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        outputs, workspace = self._new(self._outputs), self._new(self._mapped.workspace)
        self._variant(arguments).run(inputs, outputs + workspace, arguments)
        return outputs

    def write(
        self, inputs: Sequence[Buffer], arguments: Sequence[bytes], target: Buffer, commit: Commit
    ) -> None:
        outputs = [*_on_device([target]), *self._new(self._mapped.workspace)]
        dispatches = self._variant(arguments).bound(inputs, outputs, arguments)
        commit([self._memory.queue.dispatching(dispatches)])

    def _variant(self, arguments: Sequence[bytes] | None) -> _Compiled:
        starts, mapped = self._starts, self._mapped
        key = starts.stretches(arguments) if starts else ()
        if key not in self._variants:
            mapped = map_kernel(starts.narrowed_to(key), self._dialect) if starts else mapped
            self._variants[key] = _Compiled(mapped.dispatches, self._memory)
        return self._variants[key]

    def _new(self, arrays: Sequence[Array]) -> list[DeviceBuffer]:
        return [DeviceBuffer(array.size, array.dtype, self._memory) for array in arrays]


class WebGpuMatmulLauncher:
    workspace_bytes = 0

    def __init__(self, work: Matmul, dialect: Wgsl, memory: WebGpuMemory) -> None:
        self._product, self._memory = Product(work, dialect), memory
        self._part = memory.capabilities.part_size(work.dtype)
        self._variants: dict[tuple[range, ...], _Compiled] = {}

    def compile(self) -> bool:
        return self._variant([0, 0], [0, 0]).is_new

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        array, lowest = self._product.output, self._product.lowest_offsets(arguments)
        compiled = self._variant(lowest, [buffer.size for buffer in _on_device(inputs)])
        outputs = [DeviceBuffer(array.size, array.dtype, self._memory)]
        compiled.run(inputs, outputs, [each.to_bytes(8, "little") for each in lowest])
        return outputs

    def _variant(self, lowest: Sequence[int], sizes: Sequence[int]) -> _Compiled:
        """The compiled matmul for the parts in which its operands begin.

        An operand that slides has a variant for each part in which it may begin.
        """
        part, product = self._part, self._product
        key = tuple(
            range(low - low % part, max(size, part)) if slides else range(0)
            for low, size, slides in zip(lowest, sizes, product.sliding, strict=True)
        )
        if key not in self._variants:
            self._variants[key] = _Compiled(product.dispatches(key, part), self._memory)
        return self._variants[key]


def _on_device(buffers: Sequence[Buffer]) -> Sequence[DeviceBuffer]:
    """The buffers as this device's own. The plan has copied every input here."""
    return cast("Sequence[DeviceBuffer]", buffers)
