"""Pauses Python's cycle collector while a large graph or plan is built."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def with_collector_paused(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that makes many objects and few cycles.

    Its allocations would set off passes over the whole heap, which find nothing and grow slower
    for each object as the heap outgrows the caches: a third of a step with 2,000 parameters.
    """

    @functools.wraps(function)
    def paused(*args: P.args, **kwargs: P.kwargs) -> T:
        if not gc.isenabled():
            return function(*args, **kwargs)
        try:
            gc.disable()
            return function(*args, **kwargs)
        finally:
            gc.enable()

    return paused
