"""The device contract on an NVIDIA GPU."""

from __future__ import annotations

import functools
from typing import Any

from numpy.typing import NDArray

from lazy.devices.contract import DeviceError, Launcher
from lazy.devices.cuda import buffers, calls, driver, matmul
from lazy.devices.cuda.compiler import Functions
from lazy.devices.cuda.dialect import CudaDialect
from lazy.devices.cuda.launcher import CudaKernelLauncher
from lazy.devices.cuda.packing import Packer
from lazy.fusion.ir.kernels import Call, Kernel, Matmul
from lazy.fusion.ir.work import Work
from lazy.fusion.limits import Limits
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Buffer, Node, Shape
from lazy.graph.ops import PRODUCTS

# DLPack's device types for ordinary and for managed CUDA memory.
_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13


class CudaDevice:
    is_software = False
    # Estimated from data sheets. None of these has been measured on a GPU.
    limits = Limits(
        kernel_length=256,
        scratch_bytes=CudaDialect.scratch_bytes // 2,  # In shared memory, a half takes a float.
        cache_bytes=32 << 10,
        parallel_rows=128,
        launch_cost=1_000_000,
        byte_cost=10,
        splits_segments=True,
        bindings=128,
        multiplies_halves=True,
    )

    def __init__(self, name: str, cupy: Any) -> None:
        self.gpu = driver.Gpu(cupy, name)
        self.memory = self.gpu
        self.description = self.gpu.describe()
        self.functions = Functions(self.gpu)

    def refusal(self, node: Node) -> str | None:
        if self.gpu.is_inherited:
            return driver.FORKED
        if node.op not in PRODUCTS or node.dtype not in dtypes.FLOATS:
            return None
        return self._cublas_complaint

    @functools.cached_property
    def _cublas_complaint(self) -> str | None:
        try:
            matmul.load_cublas(self.gpu)
        except DeviceError as error:
            return str(error)
        return None

    @functools.cached_property
    def library(self) -> Any:
        """CuPy, if its own kernels and libraries work here. Else library calls run on the host."""
        return self.gpu.cupy if calls.can_run_routines(self.gpu) else None

    def receive(self, array: NDArray[Any]) -> Buffer:
        return buffers.upload(self.gpu, array)

    def adopt(self, foreign: Any) -> tuple[Buffer, Shape, DType]:
        """Another library's array, by DLPack. It is copied only if strided or misaligned."""
        kind, _ = foreign.__dlpack_device__()
        if kind not in (_DLPACK_CUDA, _DLPACK_MANAGED):
            raise DeviceError(f"the array is not in CUDA memory, but on DLPack device type {kind}")
        with self.gpu:
            array = self.gpu.cupy.from_dlpack(foreign)
        if (owner := array.data.device_id) != self.gpu.index:
            raise DeviceError(f"the array is on cuda:{owner}, and not on {self.gpu.name}")
        shape, dtype = tuple(array.shape), dtypes.as_dtype(array.dtype)
        borrowed = buffers.BorrowedBuffer(self.gpu, array.data, array.size, dtype)
        is_usable = array.flags.c_contiguous and array.data.ptr % buffers.ALIGNMENT == 0
        if is_usable or not array.size:
            return borrowed, shape, dtype
        part = dtypes.real_of(dtype)
        if array.data.ptr % part.itemsize:
            raise DeviceError(f"the array's address is not aligned for {dtype}; copy it first")
        # Kernels know only real dtypes, so the parts of a complex number are one more axis.
        strides = [*(stride // part.itemsize for stride in array.strides), 1]
        parts = (*shape, dtype.itemsize // part.itemsize)
        packer = Packer(parts, strides, part, part, self.functions)
        packer.compile()
        packed = packer(borrowed.memory)
        packed.dtype = dtype
        return packed, shape, dtype

    def prepare(self, work: Work) -> Launcher:
        if isinstance(work, Call):
            return calls.CudaCallLauncher(work, self.gpu)
        if isinstance(work, Kernel):
            return CudaKernelLauncher(work, self.functions)
        assert isinstance(work, Matmul)
        return matmul.CudaMatmulLauncher(work, self.functions)

    def submit(self) -> None:
        """The driver starts each launch as it is made."""

    def wait(self) -> None:
        self.gpu.wait()


def open_device(name: str) -> CudaDevice:
    return CudaDevice(name, driver.load_cupy())


def adapter_names() -> list[str]:
    """A name for each GPU that the driver sees."""
    try:
        count = driver.count_gpus(driver.load_cupy())
    except DeviceError:
        return []
    return [f"cuda:{index}" if index else "cuda" for index in range(count)]
