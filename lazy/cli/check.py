"""Compares a device's answers with NumPy's, and its speed with its own copy bandwidth."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import lazy
from lazy.devices.contract import DeviceError
from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.graph import dtypes
from lazy.tensor import Tensor

# Called with NumPy or lazy, and a matrix.
Program = Callable[[Any, Any], Any]

_SHAPE = (259, 1031)  # Past a workgroup and a vector each way, with a tail.
_TOLERANCE = 1e-4  # Of the largest value.
_ROWS = np.arange(1000, dtype=np.int32) * 7 % _SHAPE[0]


def _softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def _scatter_add(xp: Any, x: Any) -> Any:
    if xp is lazy:
        return lazy.scatter_add(x, _ROWS, x[_ROWS])
    np.add.at(total := x.copy(), _ROWS, x[_ROWS])
    return total


# One of each way in which a kernel is mapped to a device.
BRIEF: dict[str, Program] = {
    "elementwise": lambda xp, x: xp.tanh(x * 2 + x[0]) * xp.sqrt(abs(x)),
    "softmax": _softmax,
    "column sums": lambda xp, x: (x * x).sum(0),
    "matmul": lambda xp, x: x @ x.T,
    "gather and scatter": _scatter_add,
    "NaN": lambda xp, x: xp.maximum(xp.log(x) * 0, x),
}
FULL: dict[str, Program] = BRIEF | {
    "total": lambda xp, x: abs(x).sum(),
    "views": lambda xp, x: xp.concat([x.T[::-2], xp.pad(x.T, ((1, 2), (0, 0)))]),
    "scan": lambda xp, x: x.cumsum(1),
    "argmax": lambda xp, x: x.argmax(1),
    "math functions": lambda xp, x: xp.sin(x) + xp.expm1(x) + xp.log1p(abs(x)) + abs(x) ** x[0, 0],
    **{
        f"{dtype} arithmetic": lambda xp, x, dtype=dtype: (
            (y := (abs(x) * 9).astype(dtype)) * y + y[0]
        )
        for dtype in sorted(dtypes.ALL, key=str)
    },
}
# With the bytes that each must move, as a multiple of its input's.
TIMED: dict[str, tuple[Program, int]] = {
    "copy": (lambda xp, x: x * 1.0, 2),
    "elementwise": (lambda xp, x: xp.tanh(x * 2 + x[0]) * x, 2),
    "softmax": (_softmax, 2),
    "row sums": (lambda xp, x: x.sum(1), 1),
    "column sums": (lambda xp, x: x.sum(0), 1),
}


def verdicts(device: str, programs: dict[str, Program]) -> Iterator[tuple[str, bool | str]]:
    """For each program, whether the device agrees, or why it cannot run it."""
    x = np.random.default_rng(0).standard_normal(_SHAPE, np.float32)
    for name, program in programs.items():
        with np.errstate(all="ignore"):
            expected = np.asarray(program(np, x)).astype(np.float64)
        try:
            with lazy.use_device(device):
                actual = program(lazy, lazy.asarray(x)).numpy().astype(np.float64)
        except DeviceError as error:
            yield name, str(error)
            continue
        allowed = _TOLERANCE * np.nanmax(abs(expected))
        yield (
            name,
            actual.shape == expected.shape and np.allclose(actual, expected, 0, allowed, True),
        )


def timing_input(device: str) -> Tensor:
    """A square matrix that is past the device's caches."""
    side = 2048 if device in HOST_DEVICES or device_named(device).is_software else 4096
    return lazy.asarray(np.ones((side, side), np.float32), device=device).realize()


def seconds(build: Callable[[], Tensor], repeats: int = 3) -> float:
    """The least time that the launches take, after a first run that compiles."""
    build().realize()
    least = math.inf
    for _ in range(repeats):
        with lazy.profile() as profile:
            build().realize()
        least = min(least, sum(event.seconds for event in profile.events))
    return least


def report(device: str) -> bool:
    """Prints the full check, and gives whether every answer was right."""
    print(f"{device}: {device_named(device).description}")
    started, wrong = time.perf_counter(), 0
    for name, verdict in verdicts(device, FULL):
        wrong += not verdict
        if verdict is not True:
            print(f"  {name}: {f'unsupported: {verdict}' if verdict else 'WRONG'}")
    print(f"  {wrong} wrong of {len(FULL)} programs, in {time.perf_counter() - started:.1f} s")

    x, speeds = timing_input(device), {}
    for name, (program, traffic) in TIMED.items():
        speeds[name] = traffic * x.nbytes / seconds(lambda: program(lazy, x))  # noqa: B023
        share = speeds[name] / speeds["copy"]
        print(f"  {name:12} {speeds[name] / 1e9:7.1f} GB/s  {share:4.0%} of copy")
    return not wrong
