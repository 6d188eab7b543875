"""Times the first run of the wave equation, written in five ways, and the planning of deep models.

Each figure is from a new process with an empty cache.
"""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy

import lazy
from benchmarks.command import run_chosen

TIMED = "import sys; from benchmarks import rolling; print(rolling.{}(*sys.argv[1:]))"
SIDE, STEPS = 256, 2000
INSIDE = (slice(1, -1), slice(1, -1))


def laplacian(u: Any) -> Any:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[INSIDE]


def rotating(np: ModuleType, u: Any, then: Callable[[Any, int], None] | None = None) -> Any:
    old, new = u.copy(), np.zeros_like(u)
    for step in range(STEPS):
        new[INSIDE] = 2 * u[INSIDE] - old[INSIDE] + 0.2 * laplacian(u)
        if then:
            then(new, step)
        old, u, new = u, new, old
    return u


def copying(np: ModuleType, u: Any) -> Any:
    old, new = u.copy(), np.zeros_like(u)
    for _ in range(STEPS):
        new[INSIDE] = 2 * u[INSIDE] - old[INSIDE] + 0.2 * laplacian(u)
        old[:], u = u, new.copy()
    return u


def adding(np: ModuleType, u: Any) -> Any:
    speed = np.zeros_like(u)
    for _ in range(STEPS):
        speed[INSIDE] += 0.2 * laplacian(u)
        u += speed
    return u


def reflect(u: Any, step: int) -> None:
    u[0], u[-1] = u[1], u[-2]
    u[:, 0] = u[:, -1] = 0


def drive(u: Any, step: int) -> None:
    u[SIDE // 2, SIDE // 2] += math.sin(0.1 * step)


WAYS: dict[str, Callable[[ModuleType, Any], Any]] = {
    "three rotating buffers": rotating,
    "copy()": copying,
    "+= in place": adding,
    "boundary rows": lambda np, u: rotating(np, u, reflect),
    "a source term": lambda np, u: rotating(np, u, drive),
}


def wave_seconds(way: str, engine: str) -> float:
    np, started = lazy if engine == "lazy" else numpy, time.perf_counter()
    x = np.linspace(-1, 1, SIDE)
    numpy.asarray(WAYS[way](np, np.exp(-30 * (x[:, None] ** 2 + x**2))))
    return time.perf_counter() - started


def planning_seconds(use: str, depth: str) -> float:
    def planned(layers: int) -> float:
        blocks = (lazy.nn.TransformerEncoderLayer(128, 4, 512, 0) for _ in range(layers))
        model, x = lazy.nn.Sequential(*blocks), lazy.ones((64, 4, 128), lazy.float32).realize()
        lazy.realize(model.parameters())
        if use == "training":
            (result := model(x).sum()).backward()
        else:
            with lazy.no_grad():
                result = model(x)
        started = time.thread_time()
        lazy.explain(result)
        return time.thread_time() - started

    with lazy.use_device("cpu"):
        planned(1)  # It imports the planner.
        return planned(int(depth))


def measured(function: str, *arguments: str) -> float:
    # The timed process imports this module, and must not pay for these.
    from benchmarks.compare import BEST_CONDITIONS
    from benchmarks.overhead import in_new_process

    with tempfile.TemporaryDirectory() as empty:
        code = TIMED.format(function)
        return in_new_process(code, *arguments, LAZY_CACHE_DIR=empty, **BEST_CONDITIONS)


def waves() -> None:
    print("| Written with | NumPy, s | First run, s | Speed |\n|---|--:|--:|--:|")
    for way in WAYS:
        theirs, ours = (measured("wave_seconds", way, engine) for engine in ("numpy", "lazy"))
        print(f"| {way} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.2f} |", flush=True)


def layers() -> None:
    print("| Planning, s | 2 layers | 10 | 30 |\n|---|--:|--:|--:|")
    for use in ("inference", "training"):
        times = (measured("planning_seconds", use, depth) for depth in ("2", "10", "30"))
        print(f"| {use} |", *(f"{seconds:.2f} |" for seconds in times), flush=True)


if __name__ == "__main__":
    run_chosen("rolling", __doc__, [waves, layers])
