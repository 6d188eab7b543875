"""A stand-in for the parts of CuPy that the CUDA device uses, so that it runs without a GPU.

It insists on what a GPU would only punish now and then: the right device and stream are current,
arguments fit their parameters, and cuBLAS is given what its documentation allows.
"""

import ctypes
import hashlib
import itertools
import threading
import weakref
from types import SimpleNamespace

import numpy as np
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import as_strided

from lazy.devices.cuda.compiler import ENTRY_POINT
from lazy.devices.cuda.device import CudaDevice
from tests.devices.cuda import cpu_kernels

GPUS = 2
TOTAL_BYTES = 4 << 30
DLPACK_CUDA = 2


def open_emulated(name):
    """The real device on the stand-in. A name that ends in ":1" is the second GPU."""
    cpu_kernels.require_compiler()
    return CudaDevice(name, cupy)


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], [None]


_current = _Current()
_allocations = weakref.WeakSet()


def _stream_for(*device_ids):
    stream = _current.streams[-1]
    assert stream is not None, "the default stream is current"
    assert {stream.device_id, *device_ids} == {_current.devices[-1]}, "another GPU is current"
    return stream


class Device:
    compute_capability = "90"

    def __init__(self, index):
        self.id = index
        self.cublas_handle = index + 1

    def __enter__(self):
        _current.devices.append(self.id)

    def __exit__(self, *exception):
        _current.devices.pop()


class Stream:
    """Kernels run at once, but a copy to the host lands only when it is waited for."""

    _numbers = itertools.count(3)

    def __init__(self):
        self.device_id, self.ptr = _current.devices[-1], next(self._numbers)
        self.downloads, self.synchronizations = [], 0
        self._lock = threading.RLock()

    def __enter__(self):
        assert self.device_id == _current.devices[-1]
        _current.streams.append(self)

    def __exit__(self, *exception):
        _current.streams.pop()

    def synchronize(self):
        with self._lock:
            self.synchronizations += 1
            while self.downloads:
                ctypes.memmove(*self.downloads.pop())


class Memory:
    """Starts as NaN or -1, and is aligned to 16 bytes but no more."""

    def __init__(self, size):
        self.device_id = _stream_for().device_id
        room = np.full(size + 32, 0xFF, np.uint8)
        skip = (16 - room.ctypes.data) % 32
        self.bytes, self.ptr = room[skip : skip + size], room.ctypes.data + skip
        _allocations.add(self)


class MemoryPointer:
    def __init__(self, mem, offset=0):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        assert type(offset) is int
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def __sub__(self, offset):
        return self + -offset

    def _span(self, size, stream):
        assert stream is _stream_for(self.device_id)
        span = self.mem.bytes[self.ptr - self.mem.ptr :][:size]
        assert span.size == size
        return span

    def copy_from_host_async(self, mem, size, stream):
        ctypes.memmove(self._span(size, stream).ctypes.data, mem, size)

    def copy_to_host_async(self, mem, size, stream):
        stream.downloads.append((mem, self._span(size, stream).tobytes(), size))


class MemoryPool:
    _limit = 0

    def malloc(self, size):
        return MemoryPointer(Memory(size))

    def used_bytes(self):
        here = _current.devices[-1]
        return sum(each.bytes.size for each in list(_allocations) if each.device_id == here)

    def free_bytes(self):
        return 0

    def get_limit(self):
        return self._limit


class Array:
    """`cupy.ndarray`, which also stands for its own DLPack capsule."""

    def __init__(self, shape, dtype, memptr, strides=None):
        memory = memptr.mem
        self.host = np.ndarray(shape, dtype, memory.bytes, memptr.ptr - memory.ptr, strides)
        self.data = memptr

    def __getattr__(self, name):
        assert name in ("shape", "dtype", "strides", "size", "flags")
        return getattr(self.host, name)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        self.ordered = SimpleNamespace(producer=_current.streams[-1], consumer=stream)
        return self

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.data.device_id


def from_dlpack(array):
    stream = _stream_for()
    return array.__dlpack__(stream=stream.ptr, max_version=(1, 0), copy=None)


def on_launch(function):
    """A hook for tests to replace."""


class Module:
    def load(self, cubin):
        self._kernel, self._device_id = cpu_kernels.CpuKernel(cubin), _current.devices[-1]

    def get_function(self, name):
        assert name == ENTRY_POINT
        return self._launch

    def _launch(self, grid, block, args):
        on_launch(self._launch)
        assert type(grid) is type(block) is tuple
        grid, (threads,) = (*grid, 1, 1)[:3], block
        assert min(grid) > 0 and grid[0] < 2**31 and max(grid[1:]) < 2**16 and 0 < threads <= 1024
        pointers = [each for each in args if isinstance(each, MemoryPointer)]
        _stream_for(self._device_id, *(each.device_id for each in pointers))
        self._kernel.launch(grid, threads, [_argument(each) for each in args])


def _argument(value):
    if isinstance(value, MemoryPointer):
        return value.mem.bytes, value.ptr
    assert isinstance(value, np.integer)
    return value.tobytes()


class Nvrtc:
    """Its "cubin" is a shared library for this machine."""

    NVRTCError = RuntimeError

    def getVersion(self):
        """Keeps its entries in the disk cache apart from NVRTC's, and from an older emulator's."""
        files = (cpu_kernels.HERE / name for name in ("cuda_on_cpu.h", "cpu_kernels.py"))
        return "g++", hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

    def getSupportedArchs(self):
        return (75, 90)

    def createProgram(self, src, name, headers, include_names):
        return SimpleNamespace(source=src)

    def compileProgram(self, prog, options):
        prog.image = cpu_kernels.build(prog.source, ENTRY_POINT)

    def getCUBIN(self, prog):
        return prog.image

    def destroyProgram(self, prog):
        pass


def _column_major(address, dtype, count, rows, columns, leading, stride):
    assert rows <= leading < 2**31 and stride >= 0 and address % dtype.itemsize == 0
    end = address + dtype.itemsize * ((count - 1) * stride + (columns - 1) * leading + rows)
    (memory,) = (m for m in list(_allocations) if m.ptr <= address < end <= m.ptr + m.bytes.size)
    _stream_for(memory.device_id)
    elements = memory.bytes[address - memory.ptr : end - memory.ptr].view(dtype)
    strides = [step * dtype.itemsize for step in (stride, 1, leading)]
    return as_strided(elements, (count, rows, columns), strides)


# By the types of the operands, the result and the sums: the dtypes of the first two.
_GEMM_TYPES = {
    (2, 0, 68): (np.float16, np.float32),
    (14, 0, 68): (bfloat16, np.float32),
    (0, 0, 69): (np.float32, np.float32),
    (1, 1, 71): (np.float64, np.float64),
}


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB,
    beta, C, Ctype, ldc, strideC, batchCount, computeType, algo,
):  # fmt: skip
    assert handle == _current.devices[-1] + 1 and Atype == Btype and algo == -1
    given, dtype = map(np.dtype, _GEMM_TYPES[Atype, Ctype, computeType])
    scales = [np.frombuffer(ctypes.string_at(at, dtype.itemsize), dtype)[0] for at in (alpha, beta)]
    assert scales == [1, 0]
    a = _column_major(A, given, batchCount, *((k, m) if transa else (m, k)), lda, strideA)
    b = _column_major(B, given, batchCount, *((n, k) if transb else (k, n)), ldb, strideB)
    with np.errstate(all="ignore"):
        product = (a.mT if transa else a).astype(dtype) @ (b.mT if transb else b).astype(dtype)
    _column_major(C, dtype, batchCount, m, n, ldc, strideC)[...] = product


class Cuda(SimpleNamespace):
    """`cupy.cuda`."""


class Library(SimpleNamespace):
    """`cupy`, whose array functions are NumPy's on the emulated memory."""

    def __getattr__(self, name):
        _stream_for()
        return getattr(np, name)


def _flushed(x):
    if not isinstance(x, np.ndarray):
        return x
    x = x.view(np.ndarray)
    return np.where(abs(x) < np.finfo(x.dtype).tiny, x * 0, x) if x.dtype == np.float32 else x


class Flushing(np.ndarray):
    """As in CuPy's own kernels, an operator reads a float32 subnormal as zero."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        return getattr(ufunc, method)(*map(_flushed, inputs), **options)


def partition(x, *arguments, **options):
    assert not np.isnan(x).any(), "CuPy's partition has no order for NaN"
    return np.partition(x, *arguments, **options)


def irfftn(x, lengths, axes, norm):
    signal = np.fft.irfftn(x, lengths, axes, norm)
    error = abs(np.fft.rfftn(signal, lengths, axes, norm) - x)
    assert not (error > 1e-3 * abs(x).max()).any(), "cuFFT needs the spectrum of a real signal"
    return signal


pool = MemoryPool()
cupy = Library(
    ndarray=Array,
    asarray=lambda array: np.asarray(getattr(array, "host", array)).view(Flushing),
    partition=partition,
    fft=SimpleNamespace(**{n: getattr(np.fft, n) for n in np.fft.__all__} | {"irfftn": irfftn}),
    searchsorted=lambda *arrays, side: np.searchsorted(*map(_flushed, arrays), side),
    from_dlpack=from_dlpack,
    get_default_memory_pool=lambda: pool,
    cuda=Cuda(
        Device=Device,
        Stream=Stream,
        Module=Module,
        nvrtc=Nvrtc(),
        cublas=SimpleNamespace(gemmStridedBatchedEx=gemmStridedBatchedEx),
        pinned_memory=SimpleNamespace(is_memory_pinned=lambda data: False),
        runtime=SimpleNamespace(
            CUDARuntimeError=RuntimeError,
            getDeviceCount=lambda: GPUS,
            getDeviceProperties=lambda device: {"name": b"Emulated GPU"},
            driverGetVersion=lambda: 13000,
            memGetInfo=lambda: (TOTAL_BYTES - pool.used_bytes(), TOTAL_BYTES),
        ),
    ),
)
