"""`checkpoint`: trades time for memory in the backward pass, where the user says so."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from lazy import trees
from lazy.graph import build
from lazy.graph.node import Clock
from lazy.graph.ops import Op
from lazy.handle.state import stamped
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
        began = Clock.ticks
        mark, result = Checkpoint(began), function(*args, **kwargs)
        for leaf in trees.leaves(result):
            if isinstance(leaf, Tensor) and leaf.requires_grad and not leaf._is_variable:
                node = leaf._node
                if node.buffer is None and node.serial > began:
                    # In place, so that the results stay the views that they were.
                    leaf._hold(stamped(build.mark(Op.IDENTITY, node, mark)))
        return result

    return call
