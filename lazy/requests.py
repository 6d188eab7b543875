"""Realizes or explains several tensors at once."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from lazy import trees
from lazy.graph.node import Node
from lazy.scheduler.diagnostics.nans import debug_nans
from lazy.scheduler.diagnostics.profiler import profile
from lazy.scheduler.lock import lock
from lazy.scheduler.realize import in_turn, wait_for
from lazy.scheduler.realize import realize as realize_nodes
from lazy.tensor import Tensor

if TYPE_CHECKING:
    from lazy.viz.explanation import Explanation

__all__ = ["debug_nans", "explain", "profile", "realize"]


def realize(*tensors: Any) -> None:
    """Computes the tensors in nested lists, tuples and dicts with one plan, and waits."""
    nodes = _nodes(tensors)
    realize_nodes(nodes)
    wait_for(nodes)


def explain(*tensors: Any) -> Explanation:
    """What `realize` would run for the same tensors. Nothing runs, and nothing is compiled.

    Given a jitted function instead, it is what a call like the latest one would run, or why such a
    call is not replayed.
    """
    # Imported here, so that `realize` does not wait for them.
    from lazy.scheduler.attempts import plans_for
    from lazy.scheduler.diagnostics.report.gather import report_on
    from lazy.transforms.replay.function import Jitted
    from lazy.viz.explanation import Explanation

    only = tensors[0] if len(tensors) == 1 else None
    function = only.__func__ if isinstance(only, types.MethodType) else only
    with lock:
        if isinstance(function, Jitted):
            scheduled, reason = function.explained()
            return Explanation(report_on(scheduled), reason)
        if callable(only):
            raise TypeError(
                f"explain takes tensors or a jitted function, not a {type(only).__name__}; "
                "call it, and explain what it returns"
            )
        return Explanation(report_on(in_turn(plans_for, _nodes(tensors))))


def _nodes(tree: Any) -> list[Node]:
    nodes = []
    for leaf in trees.leaves(tree):
        if isinstance(leaf, Tensor):
            nodes.append(leaf._node)
        elif hasattr(leaf, "__lazy_node__"):  # A tensor of `lazy.torch`.
            nodes.append(leaf.__lazy_node__())
        elif isinstance(leaf, Iterator):
            nodes += _nodes(list(leaf))
        elif not isinstance(leaf, int | float | complex | str | np.ndarray | np.generic):
            raise TypeError(
                f"expected tensors in lists, tuples or dicts, not {type(leaf).__name__}"
            )
    return nodes
