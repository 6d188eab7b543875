"""The tensors that a transform passes in place of its caller's arguments."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.functions.floats import array_equal
from lazy.graph.node import Node
from lazy.interop.overlap import share_elements
from lazy.semantics.conversion import to_host
from lazy.tensor import Tensor


def stand_in_for(argument: Any, node: Node) -> Tensor:
    """It is a scalar, or is stored in some order, as the argument is."""
    tensor = argument._like(node) if isinstance(argument, Tensor) else Tensor._of(node)
    if isinstance(argument, np.ndarray):
        tensor._as_array()
    return tensor._ordered_like(argument)


class ArgumentWrite(NamedTuple):
    argument: Any
    old: Node  # Its value when the call began.
    new: Node  # That of its stand-in now.


def write_back(writes: Iterable[ArgumentWrite]) -> None:
    """Does to some arguments what the function has done in place to their stand-ins."""
    if not (written := list(writes)):
        return
    tensors = [each for each, *_ in written if isinstance(each, Tensor)]
    arrays = [each for each, *_ in written if isinstance(each, np.ndarray)]
    if share_elements(tensors) or _share_memory(arrays):
        raise ValueError(
            "the function wrote to two arguments that share elements, so one write would undo "
            "the other; pass their base once, and take the views inside"
        )
    if any(_has_changed(each.argument, each.old) for each in written):
        raise ValueError(
            "the function wrote to an argument, and to its elements under another name too, so "
            "one write would undo the other; write only through the argument"
        )
    for argument, _, new in written:
        if isinstance(argument, Tensor):
            argument._assign(new)
        elif isinstance(argument, np.ndarray):
            argument[...] = Tensor._of(new)


def _has_changed(argument: Any, old: Node) -> bool:
    """A view gets a new node for a write to any part of its base, so the values decide."""
    if isinstance(argument, np.ndarray):
        return not np.array_equal(argument, to_host(old), equal_nan=True)
    if not isinstance(argument, Tensor) or argument._node is old:
        return False
    return not array_equal(argument, Tensor._of(old), equal_nan=True)


def _share_memory(arrays: Iterable[NDArray[Any]]) -> bool:
    families: dict[int, list[NDArray[Any]]] = {}
    for each in arrays:
        families.setdefault(id(each if each.base is None else each.base), []).append(each)
    pairs = (pair for each in families.values() for pair in itertools.combinations(each, 2))
    return any(itertools.starmap(np.shares_memory, pairs))
