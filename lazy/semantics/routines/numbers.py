"""Elementwise functions that need a float's bits, or a loop whose length depends on the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazy.graph.calls import call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node


@dataclass(frozen=True)
class Ldexp(ArrayRoutine):
    on_host = True  # CuPy flushes subnormals to zero.
    pointwise = (True, True)

    def run(self, xp: Any, *arrays: Any) -> Any:
        return xp.ldexp(*arrays)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return call(self, [g, inputs[1]], g.shape, g.dtype)


@dataclass(frozen=True)
class Exponent(ArrayRoutine):
    on_host = True
    pointwise = (True,)

    def run(self, xp: Any, *arrays: Any) -> Any:
        return xp.frexp(arrays[0])[1]


@dataclass(frozen=True)
class Gcd(ArrayRoutine):
    pointwise = (True, True)

    def run(self, xp: Any, *arrays: Any) -> Any:
        return xp.gcd(*arrays)
