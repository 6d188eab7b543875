"""Keeps the results of planning during a search, which meets equal bodies and parts many times."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

from lazy.graph.threads import ContextVar

P = ParamSpec("P")
T = TypeVar("T")

results: ContextVar[dict[Hashable, Any] | None] = ContextVar("results", default=None)


def memoised(function: Callable[P, T]) -> Callable[P, T]:
    """For a pure function of programs and plans. It uses the dict that `results` is set to."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if (known := results.get()) is None:
            return function(*args, **kwargs)
        if not (found := known.setdefault((function, args, *kwargs.items()), [])):
            found.append(function(*args, **kwargs))
        result: T = found[0]
        return result

    return call
