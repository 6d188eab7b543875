"""The device contract on a WebGPU adapter."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from numpy.typing import NDArray

from lazy.devices.contract import DeviceError, Launcher
from lazy.devices.webgpu import adapters
from lazy.devices.webgpu.capabilities import FLOAT64, INT64, Capabilities
from lazy.devices.webgpu.commands import Queue
from lazy.devices.webgpu.dialect import Wgsl
from lazy.devices.webgpu.formats import LEAST_ITEMSIZE
from lazy.devices.webgpu.launchers import WebGpuKernelLauncher, WebGpuMatmulLauncher
from lazy.devices.webgpu.memory import DeviceBuffer, WebGpuMemory
from lazy.fusion.ir.kernels import Kernel, Matmul
from lazy.fusion.ir.work import Work
from lazy.fusion.limits import Limits
from lazy.graph.node import Buffer, Node


class WebGpuDevice:
    library = None

    def __init__(
        self,
        name: str,
        adapter: Any,
        limits: Mapping[str, int] | None = None,
        features: Collection[str] = (INT64, FLOAT64),
    ) -> None:
        """Has the adapter's own limits, apart from those given, and the features that it offers."""
        info = adapter.info
        self.description = f"{info['device']} on {info['backend_type']}, {info['description']}"
        self.is_software: bool = info["adapter_type"] == "CPU"
        try:
            gpu = adapter.request_device_sync(
                required_features=[each for each in features if each in adapter.features],
                required_limits=dict(limits or {}),
            )
        except RuntimeError as error:
            raise DeviceError(
                f"{info['device']} did not open ({error}); update its driver"
            ) from None
        adapters.abandon_after_fork(gpu)
        self.capabilities = Capabilities.of(gpu.features, gpu.limits, info["backend_type"])
        self.dialect = Wgsl(self.capabilities)
        self.queue = Queue(gpu, self.capabilities)
        self.memory = WebGpuMemory(name, self.queue, self.capabilities)
        # The costs are estimates for a mid-range GPU. None has been measured on one.
        self.limits = Limits(
            kernel_length=200,
            scratch_bytes=self.dialect.scratch_bytes,
            cache_bytes=32 << 10,
            parallel_rows=256,
            launch_cost=30_000,
            byte_cost=3,
            splits_segments=True,
            row_steps=16_384,
            bindings=self.capabilities.bindings - 1,  # A scatter binds its sorted updates too.
            binding_bytes=self.capabilities.part_bytes,
            least_itemsize=LEAST_ITEMSIZE,
        )

    def refusal(self, node: Node) -> str | None:
        return self.capabilities.refusal(node)

    def receive(self, array: NDArray[Any]) -> Buffer:
        self.capabilities.require(array.dtype)
        buffer = DeviceBuffer(array.size, array.dtype, self.memory)
        buffer.fill(array)
        return buffer

    def prepare(self, work: Work) -> Launcher:
        if isinstance(work, Kernel):
            return WebGpuKernelLauncher(work, self.dialect, self.memory)
        assert isinstance(work, Matmul)
        return WebGpuMatmulLauncher(work, self.dialect, self.memory)

    def submit(self) -> None:
        self.queue.submit()

    def wait(self) -> None:
        self.queue.wait()


def open_device(name: str) -> WebGpuDevice:
    return WebGpuDevice(name, adapters.adapter_named(name))


def adapter_names() -> list[str]:
    """The names that `open_device` accepts here, real GPUs first."""
    try:
        count = len(adapters.adapters())
    except DeviceError:
        return []
    return [f"webgpu:{number}" if number else "webgpu" for number in range(count)]
