"""The timings, each of which runs in a new process.

This imports no more of lazy than a script does, so that a first run pays for all the rest.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import lazy
from benchmarks.textbook import PROGRAMS
from benchmarks.textbook.program import converted


class Timed(NamedTuple):
    seconds: float
    results: list[np.ndarray]


def start() -> None:
    """Returns once the process has imported this module, which no time limit should count."""


def timed(run: Callable[..., list[np.ndarray]], *arguments: Any) -> Timed:
    started = time.perf_counter()
    results = run(*arguments)
    return Timed(time.perf_counter() - started, results)


def module_for(keeps_numpy: bool) -> ModuleType:
    return np if keeps_numpy else lazy


def numpy_run(name: str, inputs: tuple[Any, ...]) -> Timed:
    return timed(PROGRAMS[name].results, np, converted(inputs, np.copy))


def first_run(name: str, inputs: tuple[Any, ...], keeps_numpy: bool) -> Timed:
    """From NumPy's arrays to NumPy's arrays."""
    module = module_for(keeps_numpy)
    return timed(lambda: PROGRAMS[name].results(module, converted(inputs, lazy.asarray)))


def warm_run(name: str, inputs: tuple[Any, ...], keeps_numpy: bool) -> Timed:
    """From tensors to NumPy's arrays. The inputs are copied beforehand, as they are for NumPy."""
    tensors = converted(inputs, lambda array: lazy.asarray(array).realize())
    return timed(PROGRAMS[name].results, module_for(keeps_numpy), tensors)
