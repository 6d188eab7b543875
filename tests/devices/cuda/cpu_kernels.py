"""Builds CUDA source with g++, and runs it on the CPU in both orders of its threads."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from tests.optional import missing

HERE = Path(__file__).parent
_COMMON = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-ffp-contract=off", f"-I{HERE}"]
_UNDEFINED = "signed-integer-overflow,integer-divide-by-zero,shift,float-cast-overflow"
_CHECKS = [
    f"-fsanitize=kernel-address,bounds,alignment,{_UNDEFINED}",
    "--param=asan-instrumentation-with-call-threshold=0",
]
_one_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    """A kernel did something whose result a GPU does not define."""


class _Span(ctypes.Structure):
    _fields_ = (("begin", ctypes.c_void_p), ("end", ctypes.c_void_p))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("run_thread", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("buffers", ctypes.POINTER(_Span)),
        ("buffer_count", ctypes.c_int),
        ("shared", _Span),
        ("grid", ctypes.c_uint * 3),
        ("threads", ctypes.c_int),
        ("cooperates", ctypes.c_bool),
        ("reversed", ctypes.c_bool),
    )


def require_compiler():
    if not shutil.which("g++"):
        missing("needs g++")


def _build(source, options):
    require_compiler()
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        command = [*_COMMON, *options, "-o", library, "-x", "c++", "-"]
        result = subprocess.run(command, input=source, capture_output=True, text=True)
        assert result.returncode == 0, f"{result.stderr}\n{source}"
        return library.read_bytes()


def _load(image, mode=ctypes.RTLD_LOCAL):
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(image)
        file.flush()
        return ctypes.CDLL(file.name, mode)


@functools.cache
def _scheduler():
    # A fortified longjmp refuses to jump to another stack. Kernels find libm through this library.
    options = ["-O2", "-U_FORTIFY_SOURCE", "-Wl,--no-as-needed", "-lm"]
    library = _load(_build((HERE / "scheduler.cpp").read_text(), options), ctypes.RTLD_GLOBAL)
    library.run_grid.restype = ctypes.c_char_p
    return library


def build(source, entry_point):
    whole = f'#include "cuda_on_cpu.h"\n{source}\nEXPORT({entry_point})\n'
    return _build(whole, ["-Og", "-nostdlib", "-fno-exceptions", *_CHECKS])


class CpuKernel:
    def __init__(self, image):
        self._scheduler = _scheduler()
        self._library = _load(image)
        self._cooperates = b"wait_for_block" in image or b"exchange_in_warp" in image
        self._kinds = ctypes.c_char_p.in_dll(self._library, "parameter_kinds").value.decode()
        self._sizes = ctypes.c_char_p.in_dll(self._library, "parameter_sizes").value

    def launch(self, grid, threads, arguments):
        """A pointer is given as `(the bytes of its allocation, address)`, and a value as bytes."""
        buffers, written, values = [], [], []
        for argument, kind, size in zip(arguments, self._kinds, self._sizes, strict=True):
            assert isinstance(argument, bytes) == (kind == "v"), (
                "a value and a pointer are mixed up"
            )
            if kind != "v":
                memory, address = argument
                buffers.append(_Span(memory.ctypes.data, memory.ctypes.data + memory.size))
                written += [memory] if kind == "w" else []
                argument = bytes(ctypes.c_void_p(address))
            assert len(argument) == size, f"{len(argument)} bytes for a parameter of {size}"
            values.append(ctypes.create_string_buffer(argument))

        launch = _Launch(
            ctypes.cast(self._library.run_thread, ctypes.c_void_p),
            (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values)),
            (_Span * len(buffers))(*buffers),
            len(buffers),
            _Span.in_dll(self._library, "shared_memory"),
            (ctypes.c_uint * 3)(*grid),
            threads,
            self._cooperates,
        )
        before = [memory.copy() for memory in written]
        self._run(launch, reverse=False)
        forward = [memory.copy() for memory in written]
        for memory, contents in zip(written, before, strict=True):
            memory[:] = contents
        self._run(launch, reverse=True)
        if not all(map(np.array_equal, written, forward)):
            raise KernelFault("the result depends on the order of the threads")

    def _run(self, launch, reverse):
        launch.reversed = reverse
        with _one_at_a_time:
            complaint = self._scheduler.run_grid(ctypes.byref(launch))
        if complaint:
            raise KernelFault(complaint.decode())
