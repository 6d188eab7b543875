"""The tensors that a transform passes in place of its caller's arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.graph.node import Node
from lazy.tensor import Tensor


def stand_in_for(argument: Any, node: Node) -> Tensor:
    return argument._like(node) if isinstance(argument, Tensor) else Tensor._of(node)


def write_back(argument: Any, value: Node) -> None:
    """Does to an argument what the function has done in place to its stand-in."""
    if isinstance(argument, Tensor):
        argument._assign(value)
    elif isinstance(argument, np.ndarray):
        argument[...] = Tensor._of(value)
