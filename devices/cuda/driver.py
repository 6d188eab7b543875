"""Finds CuPy and the driver, and makes one GPU current for the calls that follow."""

from __future__ import annotations

import ctypes
import importlib
import math
import os
import sys
from typing import Any

from lazy.devices import shortage
from lazy.devices.ceilings import ceiling_of
from lazy.devices.contract import DeviceError, Sized
from lazy.devices.usage import Account, Usage

INSTALL = "run pip install '.[cuda]' in the project's folder"
_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# Values of cudaError_t.
_NOT_INITIALIZED, _OLD_DRIVER, _NO_DEVICE = 3, 35, 100
FORKED = (
    "CUDA was started before this process was forked, and does not survive a fork; "
    "start processes with multiprocessing's 'spawn' method"
)


def load_cupy() -> Any:
    """The `cupy` module. It takes a second to import, so the driver is looked for first."""
    try:
        ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        raise DeviceError(
            f"no NVIDIA driver was found ({_DRIVER_LIBRARY}); "
            f"it takes an NVIDIA GPU, its driver and CuPy: {INSTALL}"
        ) from None
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(f"CuPy cannot be imported; {INSTALL}") from error


def count_gpus(cupy: Any) -> int:
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        advice = {
            _NOT_INITIALIZED: f"the driver did not start. Perhaps {FORKED}",
            _OLD_DRIVER: "the NVIDIA driver is too old for this CuPy; update it, or install "
            "CuPy for the driver's CUDA version, as in pip install 'cupy-cuda12x[ctk]'",
            _NO_DEVICE: "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
        }
        raise DeviceError(advice.get(error.status, f"the driver reports {error}")) from error


class Gpu(Account):
    """Inside `with gpu:`, CuPy allocates and launches on this GPU's stream, from any thread.

    Everything goes through that one stream, so a block that returns to the pool can be reused at
    once: its next writer is queued behind its last reader.
    """

    _BLOCK_BYTES = 512  # CuPy's pool rounds every size up to a multiple.

    def __init__(self, cupy: Any, name: str) -> None:
        super().__init__()
        self.cupy, self.name = cupy, name
        self.index = int(name.partition(":")[2] or 0)
        if self.index >= (count := count_gpus(cupy)):
            raise DeviceError(f"the driver sees {count} GPU(s), numbered from 0")
        self.device = cupy.cuda.Device(self.index)
        self._pool = cupy.get_default_memory_pool()
        self._process = os.getpid()
        try:
            with self.device:
                # A blocking stream, which keeps in order with other libraries' default stream.
                self.stream = cupy.cuda.Stream()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise DeviceError(f"the GPU did not start ({error}); see nvidia-smi") from error
        shortage.pools.add(self)

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the GPU."""
        return os.getpid() != self._process

    def __enter__(self) -> None:
        if self.is_inherited:
            raise DeviceError(FORKED)
        self.device.__enter__()
        self.stream.__enter__()

    def __exit__(self, *exception: object) -> None:
        self.stream.__exit__(*exception)
        self.device.__exit__(*exception)

    def describe(self) -> str:
        runtime = self.cupy.cuda.runtime
        model = runtime.getDeviceProperties(self.index)["name"].decode()
        major, minor = divmod(runtime.driverGetVersion() // 10, 100)
        return f"{model}, sm_{self.device.compute_capability}, CUDA {major}.{minor} driver"

    def allocate(self, nbytes: int, owner: object) -> Any:
        """A `MemoryPointer` to pooled memory, counted while its owner lives. Needs `with gpu`."""
        room = self.in_blocks(nbytes)
        if (ceiling := ceiling_of(self.name)) is not None:
            self.limit_pool(ceiling - room)
        memory = self._pool.malloc(nbytes)  # It frees its own blocks before it gives up.
        Usage.count(owner, self, nbytes, room)
        return memory

    def in_blocks(self, nbytes: int) -> int:
        return -(-nbytes // self._BLOCK_BYTES) * self._BLOCK_BYTES

    def room_for(self, array: Sized) -> int:
        return self.in_blocks(math.prod(array.shape) * array.dtype.itemsize)

    def limit_pool(self, ceiling: int | None) -> None:
        """CuPy's pool can only give up all of its free blocks at once."""
        if ceiling is None:
            return
        with self:
            if self._pool.free_bytes() > max(0, ceiling - self.held_bytes()):
                self._pool.free_all_blocks()

    def obtainable_bytes(self) -> int:
        with self:
            unclaimed, _ = self.cupy.cuda.runtime.memGetInfo()
            free: int = unclaimed + self._pool.free_bytes()
            if limit := self._pool.get_limit():
                free = min(free, max(0, limit - self._pool.used_bytes()))
            return free

    def wait(self) -> None:
        with self:
            self.stream.synchronize()
