"""Makes a library's linear map, such as the solve of a factorisation, a node of the graph."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.calls import Routine, call
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.semantics.conversion import from_host
from lazy.source import user_line
from lazy.tensor import Tensor

# Takes a vector or a matrix, and whether to apply the adjoint.
HostFunction = Callable[[Any, bool], Any]

_functions: dict[int, HostFunction] = {}
_numbers = itertools.count()


class HostMap:
    """The function reaches its call as a number in an array, and lives as long as that array.

    So all maps share their plans, and no cached plan keeps a factorisation alive.
    """

    def __init__(self, function: HostFunction, shape: tuple[int, int], dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype
        key = np.array([number := next(_numbers)], np.int32)
        _functions[number] = function
        weakref.finalize(key, _functions.pop, number)
        node = from_host(key, copy=False)
        node.origin = user_line()  # So that it is pinned to no device.
        self._key = Tensor._of(node)

    def __call__(self, x: Tensor, is_adjoint: bool = False) -> Tensor:
        dtype, length = dtypes.promote(self.dtype, x.dtype), self.shape[is_adjoint]
        routine = ApplyHostMap(is_adjoint, self.dtype)
        return Tensor._of(routine.of(self._key._node, build.cast(x._node, dtype), length))


@dataclass(frozen=True)
class ApplyHostMap(Routine):
    is_adjoint: bool
    dtype: DType  # What the function takes.

    def of(self, key: Node, x: Node, length: int) -> Node:
        return call(self, [key, x], (length, *x.shape[1:]), x.dtype)

    def run(self, xp: Any, *arrays: Any) -> Any:
        key, x = arrays
        if x.dtype.kind == "c" and self.dtype.kind != "c":
            return self.run(xp, key, x.real) + 1j * self.run(xp, key, x.imag)
        return _functions[key.item()](x.astype(self.dtype), self.is_adjoint)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        key, x = inputs
        return ApplyHostMap(not self.is_adjoint, self.dtype).of(key, g, x.shape[0])
