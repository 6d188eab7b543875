"""LU decomposition with row pivots, and solving triangular systems."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType, call
from lazy.graph.dtypes import DType
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, Shape
from lazy.semantics.routines.factorisations import Factorisation
from lazy.semantics.routines.inverses import MatrixRoutine
from lazy.semantics.routines.matrices import adjoint, columns, diagonals, product, rows
from lazy.semantics.routines.stacks import one_by_one


def triangle(a: Node, *, lower: bool, strict: bool = False) -> Node:
    """The matrices with zeros outside one triangle."""
    is_inside = diagonals(a) < 1 - strict if lower else diagonals(a) > strict - 1
    return build.where(is_inside, a, build.zeros_like(a))


def rows_in_order(a: Node, order: Node) -> Node:
    """Each matrix's rows at its own positions."""
    indices = build.broadcast(build.reshape(order, (*order.shape, 1)), a.shape)
    return build.gather_along(a, indices, len(a.shape) - 2)


@dataclass(frozen=True)
class SolveTriangular(MatrixRoutine):
    lower: bool
    unit_diagonal: bool = False

    on_host = True

    def compute(self, xp: Any, *arrays: Any) -> Any:
        from scipy import linalg

        def solved(a: Any, b: Any) -> Sequence[Any]:
            return [linalg.solve_triangular(a, b, 0, self.lower, self.unit_diagonal, False, False)]

        return one_by_one(solved, arrays, [ArrayType(arrays[1].shape, arrays[1].dtype)])[0]

    def of_adjoint(self, a: Node, b: Node) -> Node:
        """The solution for the adjoint of `a`."""
        return SolveTriangular(not self.lower, self.unit_diagonal).of(adjoint(a), b)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        by_right_side = self.of_adjoint(inputs[0], g)
        if which:
            return by_right_side
        whole = -product(by_right_side, adjoint(y))
        return triangle(whole, lower=self.lower, strict=self.unit_diagonal)


BY_L, BY_U = SolveTriangular(lower=True, unit_diagonal=True), SolveTriangular(lower=False)


@dataclass(frozen=True)
class PivotOrder(ArrayRoutine):
    """The order in which LAPACK's exchanges leave so many rows or, inverted, where each goes."""

    count: int
    is_inverted: bool = False

    on_host = widens = True
    copies = 3

    def run(self, xp: Any, *arrays: Any) -> Any:
        *batch, steps = arrays[0].shape
        pivots = arrays[0].reshape(int(np.prod(batch)), steps).clip(0, self.count - 1)
        order, each = np.tile(np.arange(self.count), (len(pivots), 1)), np.arange(len(pivots))
        for step, others in enumerate(pivots.T):
            order[each, others], order[:, step] = order[:, step].copy(), order[each, others]
        return (order.argsort() if self.is_inverted else order).reshape(*batch, self.count)

    def of(self, pivots: Node) -> Node:
        return call(self, [pivots], (*pivots.shape[:-1], self.count), dtypes.int32)


@dataclass(frozen=True)
class Lu(Factorisation):
    """Both triangles in one matrix, without the lower one's diagonal of ones, and the pivots."""

    on_host = True

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        return [(m, n), (min(m, n),)]

    def factor_types(self, shape: Shape, dtype: DType) -> list[ArrayType]:
        packed, pivots = super().factor_types(shape, dtype)
        return [packed, pivots._replace(dtype=dtypes.int32)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        from scipy import linalg

        getrf = linalg.get_lapack_funcs("getrf", dtype=a.dtype)
        return one_by_one(lambda x: getrf(x)[:2], [a], self.factor_types(a.shape, a.dtype))

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        (packed, pivots), g, (m, n), rank = factors, gradients[0], a.shape[-2:], len(a.shape)
        square, by_square = (
            rows(columns(each, 0, min(m, n)), 0, min(m, n)) for each in (packed, g)
        )
        by_l = by_u = by_square

        def over_u(x: Node) -> Node:
            return adjoint(BY_U.of(square, adjoint(x)))

        # Further columns are solved by L, and further rows by U.
        further = []
        if n > m:
            further = [BY_L.of_adjoint(square, columns(g, m))]
            by_l = by_l - product(further[0], adjoint(columns(packed, m)))
        elif m > n:
            further = [over_u(rows(g, n))]
            by_u = by_u - product(adjoint(rows(packed, n)), further[0])
        by_l, by_u = triangle(by_l, lower=True, strict=True), triangle(by_u, lower=False)
        below = by_l + product(adjoint(triangle(square, lower=True, strict=True)), by_l)
        above = product(by_u, adjoint(triangle(square, lower=False)))
        middle = BY_L.of_adjoint(square, build.where(diagonals(square) < 0, below, above))
        pivoted = build.concat([over_u(middle), *further], rank - 1 if n > m else rank - 2)
        return rows_in_order(pivoted, PivotOrder(m, is_inverted=True).of(pivots))
