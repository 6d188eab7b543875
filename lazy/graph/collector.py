"""Pauses Python's cycle collector while a large graph or plan is built."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_OBJECTS_PER_PASS = 50_000  # A token of a model with 30 layers makes about 15,000.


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


def with_collector_slowed(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls the user's code, which may run for long, with fewer passes over young objects.

    A graph that outlives a few of those brings on a pass over the whole heap.
    """
    usual = gc.get_threshold()[0]
    if not 0 < usual < _OBJECTS_PER_PASS:
        return function(*args, **kwargs)
    try:
        gc.set_threshold(_OBJECTS_PER_PASS)
        return function(*args, **kwargs)
    finally:
        gc.set_threshold(usual)
