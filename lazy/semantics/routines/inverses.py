"""Solving and inverting stacks of matrices with one batch shape and dtype.

A matrix on which the library gives up gets NaN. `lazy.linalg` turns that into an error.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazy.graph import build
from lazy.graph.calls import ArrayType, call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, Shape
from lazy.semantics.routines import elimination
from lazy.semantics.routines.matrices import adjoint, product
from lazy.semantics.routines.stacks import isolating_failures, of_finite, one_by_one


class MatrixRoutine(ArrayRoutine):
    takes_stacks = widens = True
    copies = 2.5

    @abstractmethod
    def compute(self, xp: Any, *arrays: Any) -> Any: ...

    def shape_for(self, *shapes: Shape) -> Shape:
        return shapes[-1]

    def run(self, xp: Any, *arrays: Any) -> Any:
        result = ArrayType(self.shape_for(*(each.shape for each in arrays)), arrays[0].dtype)
        return isolating_failures(xp, lambda *each: [self.compute(xp, *each)], arrays, [result])[0]

    def of(self, *inputs: Node) -> Node:
        return call(self, inputs, self.shape_for(*(x.shape for x in inputs)), inputs[0].dtype)


@dataclass(frozen=True)
class Solve(MatrixRoutine):
    solves = True

    def compute(self, xp: Any, *arrays: Any) -> Any:
        return xp.linalg.solve(*arrays)

    def unrolled(self, *matrices: Any) -> Sequence[Any]:
        return [elimination.solved(*matrices)]

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        by_right_side = self.of(adjoint(inputs[0]), g)
        return by_right_side if which else -product(by_right_side, adjoint(y))


@dataclass(frozen=True)
class Inv(MatrixRoutine):
    solves = True

    def compute(self, xp: Any, *arrays: Any) -> Any:
        return xp.linalg.inv(*arrays)

    def unrolled(self, *matrices: Any) -> Sequence[Any]:
        return [elimination.inverted(*matrices)]

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return -product(adjoint(y), g, adjoint(y))


@dataclass(frozen=True)
class Lstsq(MatrixRoutine):
    """Takes the matrices, their relative tolerances, and the right sides."""

    on_host = True

    def shape_for(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-2], shapes[0][-1], shapes[2][-1])

    def compute(self, xp: Any, *arrays: Any) -> Any:
        def solved(a: Any, tolerance: Any, b: Any) -> Sequence[Any]:
            is_finite = xp.isfinite(a).all()
            return [xp.linalg.lstsq(a, b, float(tolerance))[0] if is_finite else xp.nan]

        result = ArrayType(self.shape_for(*(each.shape for each in arrays)), arrays[0].dtype)
        return one_by_one(solved, arrays, [result])[0]

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        """That of the pseudo-inverse times the right side, for a rank that stays the same."""
        a, tolerances, b = inputs
        by_right_side = self.of(adjoint(a), tolerances, g)
        if which:
            return by_right_side if which == 2 else build.zeros_like(tolerances)
        missed, unused = b - product(a, y), g - product(adjoint(a), by_right_side)
        outside = product(missed, adjoint(self.of(a, tolerances, by_right_side)))
        outside = outside + product(self.of(adjoint(a), tolerances, y), adjoint(unused))
        return outside - product(by_right_side, adjoint(y))


@dataclass(frozen=True)
class Pinv(MatrixRoutine):
    """Takes each matrix's relative tolerance as a second input."""

    copies = 7

    def shape_for(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-2], shapes[0][-1], shapes[0][-2])

    def compute(self, xp: Any, *arrays: Any) -> Any:
        a, tolerances = arrays
        return of_finite(xp, lambda x: [xp.linalg.pinv(x, tolerances)], a)[0]

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        """Golub and Pereyra's formula, for a rank that stays the same."""
        if which:
            return build.zeros_like(inputs[1])
        a, y_h, g_h = inputs[0], adjoint(y), adjoint(g)
        left, right = product(g_h, y, y_h), product(y_h, y, g_h)
        outside = (left - product(a, product(y, left))) + (right - product(right, y, a))
        return outside - product(y_h, g, y_h)
