"""`np.shares_memory` for tensors, whose views share elements although they share no memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.handle import Handle
from lazy.semantics.conversion import realized


def share_elements(tensors: Sequence[Handle]) -> bool:
    """Whether any two do."""
    families: dict[int, list[Handle]] = {}
    for each in tensors:
        families.setdefault(id(each._root()), []).append(each)
    parts = (np.concatenate([*map(_parts, each)]) for each in families.values() if len(each) > 1)
    return any(len(np.unique(each)) < len(each) for each in parts)


def _parts(tensor: Handle) -> NDArray[Any]:
    """Numbers for the real and imaginary parts that it covers, each once."""
    part = tensor._placed()[0].part
    halves = [0, 1] if part is None else [int(part.name == "imag")]
    return np.ravel(np.add.outer(2 * np.unique(realized(_places(tensor))), halves))


def _places(tensor: Handle) -> Node:
    """The number of each element in the array that all of its aliases are views of."""
    base = tensor._view.storage.base() if tensor._view else None
    path, shape = tensor._placed()
    if base is None:
        places = build.reshape(build.iota(math.prod(shape), dtypes.int64), shape)
    else:
        places = _places(base)
    return path._replace(part=None).read(places)
