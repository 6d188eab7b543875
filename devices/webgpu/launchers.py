"""Compiles the dispatches of a kernel or a matmul, and queues them for each launch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import cast

from lazy.devices.gpu.code import Dispatch
from lazy.devices.gpu.mapping import map_kernel
from lazy.devices.webgpu import bindings, parameters
from lazy.devices.webgpu.dialect import Wgsl
from lazy.devices.webgpu.matmul import Product
from lazy.devices.webgpu.memory import DeviceBuffer, Memory
from lazy.fusion.ir import Array, Kernel, Matmul, Role
from lazy.graph.node import Buffer


class _Compiled:
    """Dispatches with their pipelines, and the part of an array behind each of their bindings."""

    def __init__(self, dispatches: Iterable[Dispatch], memory: Memory) -> None:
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
        buffers = {Role.INPUT: _on_device(inputs), Role.OUTPUT: outputs}
        for dispatch, pipeline, parts in self._steps:
            bound = [buffers[array.role][array.slot].parts[part] for array, part in parts]
            block = parameters.block(dispatch.phase, dispatch.shader.arguments, arguments)
            self._queue.dispatch(pipeline, bound, block, dispatch.groups)


class KernelLauncher:
    def __init__(self, kernel: Kernel, dialect: Wgsl, memory: Memory) -> None:
        self._outputs, self._memory = kernel.outputs, memory
        self._mapped = map_kernel(kernel, dialect)
        workspace = self._mapped.workspace
        self.workspace_bytes = sum(each.size * dialect.itemsize(each.dtype) for each in workspace)

    def compile(self) -> bool:
        self._compiled = _Compiled(self._mapped.dispatches, self._memory)
        return self._compiled.is_new

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        outputs, workspace = self._new(self._outputs), self._new(self._mapped.workspace)
        self._compiled.run(inputs, outputs + workspace, arguments)
        return outputs

    def _new(self, arrays: Sequence[Array]) -> list[DeviceBuffer]:
        return [DeviceBuffer(array.size, array.dtype, self._memory) for array in arrays]


class MatmulLauncher:
    workspace_bytes = 0

    def __init__(self, work: Matmul, dialect: Wgsl, memory: Memory) -> None:
        self._work, self._dialect, self._memory = work, dialect, memory
        self._variants: dict[tuple[int, ...], tuple[Product, _Compiled]] = {}

    def compile(self) -> bool:
        return self._variant([0, 0])[1].is_new

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        product, compiled = self._variant([buffer.size for buffer in _on_device(inputs)])
        outputs = [DeviceBuffer(product.output.size, product.output.dtype, self._memory)]
        compiled.run(inputs, outputs, product.arguments(arguments))
        return outputs

    def _variant(self, sizes: Sequence[int]) -> tuple[Product, _Compiled]:
        """An array's size matters only if it has several parts, over which an operand slides."""
        work, part = self._work, self._memory.capabilities.part_size(self._work.dtype)
        pairs = zip(sizes, (work.left, work.right), strict=True)
        key = tuple(max(size, part) if layout.argument_weights else 0 for size, layout in pairs)
        if key not in self._variants:
            product = Product(work, key, self._dialect)
            self._variants[key] = product, _Compiled(product.dispatches(), self._memory)
        return self._variants[key]


def _on_device(buffers: Sequence[Buffer]) -> Sequence[DeviceBuffer]:
    """The plan has copied every input here."""
    return cast("Sequence[DeviceBuffer]", buffers)
