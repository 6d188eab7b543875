"""Solving, inverting and determinants, of stacks of matrices with one batch shape and dtype.

These give NaN throughout where the library gives up. `lazy.linalg` turns that into an error.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build
from lazy.graph.calls import call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.semantics.routines.matrices import adjoint, as_column, as_row, product, times


class MatrixRoutine(ArrayRoutine):
    @abstractmethod
    def compute(self, xp: Any, *arrays: Any) -> Any: ...

    def shape_for(self, *shapes: Shape) -> Shape:
        return shapes[-1]

    def run(self, xp: Any, *arrays: Any) -> Any:
        try:
            return self.compute(xp, *arrays)
        except np.linalg.LinAlgError:
            shape = self.shape_for(*(array.shape for array in arrays))
            return xp.full(shape, np.nan, arrays[0].dtype)

    def of(self, *inputs: Node) -> Node:
        return call(self, inputs, self.shape_for(*(x.shape for x in inputs)), inputs[0].dtype)


@dataclass(frozen=True)
class Solve(MatrixRoutine):
    def compute(self, xp: Any, *arrays: Any) -> Any:
        return xp.linalg.solve(*arrays)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        by_right_side = self.of(adjoint(inputs[0]), g)
        return by_right_side if which else -product(by_right_side, adjoint(y))


@dataclass(frozen=True)
class Inv(MatrixRoutine):
    def compute(self, xp: Any, *arrays: Any) -> Any:
        return xp.linalg.inv(*arrays)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return -product(adjoint(y), g, adjoint(y))


@dataclass(frozen=True)
class Pinv(MatrixRoutine):
    """Takes each matrix's relative tolerance as a second input."""

    def shape_for(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-2], shapes[0][-1], shapes[0][-2])

    def compute(self, xp: Any, *arrays: Any) -> Any:
        return xp.linalg.pinv(*arrays)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        """Golub and Pereyra's formula, for a rank that stays the same."""
        if which:
            return build.zeros_like(inputs[1])
        a, y_h, g_h = inputs[0], adjoint(y), adjoint(g)
        left, right = product(g_h, y, y_h), product(y_h, y, g_h)
        outside = (left - product(a, product(y, left))) + (right - product(right, y, a))
        return outside - product(y_h, g, y_h)


@dataclass(frozen=True)
class Det(MatrixRoutine):
    def shape_for(self, *shapes: Shape) -> Shape:
        return shapes[0][:-2]

    def compute(self, xp: Any, *arrays: Any) -> Any:
        return xp.linalg.det(*arrays)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return times(as_row(as_column(g)), build.conj(Cofactors().of(inputs[0])))


@dataclass(frozen=True)
class Cofactors(MatrixRoutine):
    """The derivative of the determinant, which a singular matrix has too."""

    def compute(self, xp: Any, *arrays: Any) -> Any:
        (a,), det = arrays, xp.linalg.det
        try:
            adjugate = det(a)[..., None, None] * xp.linalg.inv(a)
        except np.linalg.LinAlgError:
            u, values, vh = xp.linalg.svd(a)
            others = xp.where(xp.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
            return (det(u) * det(vh))[..., None, None] * ((u * others[..., None, :]) @ vh).conj()
        return adjugate.swapaxes(-1, -2)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        inverse, rank = adjoint(Inv().of(inputs[0])), len(y.shape)
        weight = build.reduce(Op.ADD, times(g, build.conj(y)), [rank - 2, rank - 1])
        return times(weight, inverse) - product(build.conj(y), build.swap_last_axes(g), inverse)
