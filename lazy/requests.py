"""Realizes or explains several tensors at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lazy import trees
from lazy.graph.node import Node
from lazy.scheduler.explain import explain_nodes
from lazy.scheduler.nans import debug_nans
from lazy.scheduler.profiler import profile
from lazy.scheduler.realize import realize as realize_nodes
from lazy.scheduler.realize import wait_for
from lazy.tensor import Tensor
from lazy.viz.explanation import Explanation

__all__ = ["debug_nans", "explain", "profile", "realize"]


def realize(*tensors: Any) -> None:
    """Computes the tensors in nested lists, tuples and dicts with one plan, and waits."""
    nodes = _nodes(tensors)
    realize_nodes(nodes)
    wait_for(nodes)


def explain(*tensors: Any) -> Explanation:
    """What `realize` would run for the same tensors. Nothing runs, and nothing is compiled."""
    return Explanation(explain_nodes(_nodes(tensors)))


def _nodes(tree: Any) -> list[Node]:
    nodes = []
    for leaf in trees.leaves(tree):
        if isinstance(leaf, Tensor):
            nodes.append(leaf._node)
        elif isinstance(leaf, Iterator):
            nodes += _nodes(list(leaf))
        elif not isinstance(leaf, int | float | str | np.ndarray | np.generic):
            raise TypeError(
                f"expected tensors in lists, tuples or dicts, not {type(leaf).__name__}"
            )
    return nodes
