"""`checkpoint`: trades time for memory in the backward pass, where the user says so."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from lazy import trees
from lazy.graph import build
from lazy.graph.node import Clock
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Checkpoint
from lazy.tensor import Tensor

P = ParamSpec("P")
T = TypeVar("T")


def checkpoint(function: Callable[P, T]) -> Callable[P, T]:
    """A function whose intermediate values are computed again for its gradient, not kept.

    It is called once, so its random draws and other effects are not repeated.
    """
    if not callable(function):
        raise TypeError(f"checkpoint takes a function or module, not {type(function).__name__}")

    @functools.wraps(function, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        mark = Checkpoint(Clock.ticks)

        def marked(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor) or leaf._node.buffer or not leaf.requires_grad:
                return leaf
            return Tensor._of(build.mark(Op.IDENTITY, leaf._node, mark))

        result: T = trees.map_leaves(marked, function(*args, **kwargs))
        return result

    return call
