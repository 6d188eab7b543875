"""Measures what this machine can do at best: its rate of multiply-adds, and its bandwidth."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import lazy
from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.llvm.values import F32, POINTER, fma
from lazy.devices.cpu.runtime.table import Pass, Patch
from lazy.devices.cpu.runtime.tasks import task_function
from lazy.devices.registry import device_named

TURNS = 2_000_000
SUMS = 12  # Enough to hide the latency of a multiply-add, and few enough for sixteen registers.
STREAMED_ELEMENTS = 64 << 20


class Machine(NamedTuple):
    gigaflops: float  # In float32.
    gigabytes: float  # Read and written each second.


class _OnePass(NamedTuple):
    only: Pass

    def passes(self) -> list[Pass]:
        return [self.only]


def least_seconds(run: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return min(times)


def peak_gigaflops() -> float:
    """Every thread multiplies and adds in registers, and touches no memory."""
    cpu: Any = device_named("cpu")
    vector, function = F32.times(cpu.target.vector_bytes // 4), task_function()
    block, first, stop, _ = function.parameters
    values = function.argument(block, 0, POINTER)
    places = [function.address(values, F32, n * vector.lanes) for n in range(SUMS)]
    factor = function.load(vector, values)
    sums = [function.variable(function.load(vector, place)) for place in places]
    with function.loop(first, stop):
        for total in sums:
            total.set(fma(factor, factor, total.get()))
    for total, place in zip(sums, places, strict=True):
        function.store(total.get(), place)
    (routine,) = compiler.load_all([compiler.Source(str(function), lambda: function)], cpu.target)
    threads, zeros = cpu.pool.size, np.zeros(SUMS * vector.lanes, np.float32)
    work = _OnePass(Pass(routine.address, threads, TURNS * threads, 1, [0], [Patch(0, 0)]))
    batch, address = cpu.table([(work, [0], [], [], 0)]), np.uint64(zeros.ctypes.data).tobytes()
    seconds = least_seconds(lambda: batch.run(address, b""), 50)
    return float(2 * vector.lanes * SUMS * TURNS * threads / seconds / 1e9)


def peak_gigabytes() -> float:
    """The best of reading an array far larger than the caches, and of copying it."""
    with lazy.use_device("cpu"):
        x = lazy.asarray(np.ones(STREAMED_ELEMENTS, np.float32))
        reading = least_seconds(lambda: x.sum().realize(), 8)
        copying = least_seconds(lambda: (-x).realize(), 8)
    return 4 * STREAMED_ELEMENTS / min(reading, copying / 2) / 1e9


def measure_machine() -> Machine:
    return Machine(peak_gigaflops(), peak_gigabytes())
