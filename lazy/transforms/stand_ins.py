"""The tensors that a transform passes in place of its caller's arguments."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.graph.node import Node
from lazy.interop.overlap import share_elements
from lazy.tensor import Tensor


def stand_in_for(argument: Any, node: Node) -> Tensor:
    """It is a scalar, or is stored in some order, as the argument is."""
    tensor = argument._like(node) if isinstance(argument, Tensor) else Tensor._of(node)
    if isinstance(argument, np.ndarray):
        tensor._as_array()
    return tensor._ordered_like(argument)


def write_back(values: Iterable[tuple[Any, Node]]) -> None:
    """Does to some arguments what the function has done in place to their stand-ins."""
    if not (written := list(values)):
        return
    tensors = [each for each, _ in written if isinstance(each, Tensor)]
    arrays = [each for each, _ in written if isinstance(each, np.ndarray)]
    if share_elements(tensors) or _share_memory(arrays):
        raise ValueError(
            "the function wrote to two arguments that share elements, so one write would undo "
            "the other; pass their base once, and take the views inside"
        )
    for argument, value in written:
        if isinstance(argument, Tensor):
            argument._assign(value)
        elif isinstance(argument, np.ndarray):
            argument[...] = Tensor._of(value)


def _share_memory(arrays: Iterable[NDArray[Any]]) -> bool:
    families: dict[int, list[NDArray[Any]]] = {}
    for each in arrays:
        families.setdefault(id(each if each.base is None else each.base), []).append(each)
    pairs = (pair for each in families.values() for pair in itertools.combinations(each, 2))
    return any(itertools.starmap(np.shares_memory, pairs))
