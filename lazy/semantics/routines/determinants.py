"""The determinant and its first two derivatives, which a singular matrix has too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.semantics.arithmetic import elementwise, where
from lazy.semantics.routines import elimination
from lazy.semantics.routines.inverses import Inv, MatrixRoutine
from lazy.semantics.routines.matrices import as_column, as_row, product, times
from lazy.semantics.routines.stacks import of_finite


@dataclass(frozen=True)
class Det(MatrixRoutine):
    def shape_for(self, *shapes: Shape) -> Shape:
        return shapes[0][:-2]

    def compute(self, xp: Any, *arrays: Any) -> Any:
        return xp.linalg.det(*arrays)

    def unrolled(self, *matrices: Any) -> Sequence[Any]:
        return [elimination.determinant(*matrices)]

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return times(as_row(as_column(g)), build.conj(Cofactors().of(inputs[0])))


def _products_of_others(xp: Any, values: Any) -> Any:
    """Along the last axis, with no division."""
    one = xp.ones_like(values[..., :1])
    before, after = (
        xp.concatenate([one, each[..., :-1]], -1).cumprod(-1)
        for each in (values, values[..., ::-1])
    )
    return before * after[..., ::-1]


def _singular_parts(xp: Any, a: Any) -> tuple[Any, Any, Any]:
    """The conjugate's SVD, whose bases turn a diagonal matrix's cofactors into those of `a`."""
    u, values, vh = of_finite(xp, lambda x: tuple(xp.linalg.svd(x)), a)
    return u.conj(), values, vh.conj()


def _orientation(xp: Any, left: Any, right: Any) -> Any:
    return (xp.linalg.det(left) * xp.linalg.det(right)).conj()[..., None, None]


@dataclass(frozen=True)
class Cofactors(MatrixRoutine):
    """The derivative of the determinant."""

    copies = 8  # A singular matrix needs its SVD.

    def compute(self, xp: Any, *arrays: Any) -> Any:
        (a,) = arrays
        cofactors = xp.linalg.det(a)[..., None, None] * Inv().run(xp, a).swapaxes(-1, -2)
        has_failed = ~xp.isfinite(cofactors).all((-2, -1))
        if has_failed.any():
            left, values, right = _singular_parts(xp, a[has_failed])
            others = _products_of_others(xp, values)[..., None, :]
            cofactors[has_failed] = _orientation(xp, left, right) * ((left * others) @ right)
        return cofactors

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return build.conj(CofactorSlopes().of(inputs[0], build.conj(g)))


@dataclass(frozen=True)
class CofactorSlopes(MatrixRoutine):
    """The derivative of a matrix's cofactors in a direction, which is the second input."""

    copies = 6

    def compute(self, xp: Any, *arrays: Any) -> Any:
        a, direction = arrays
        left, values, right = _singular_parts(xp, a)
        is_diagonal = xp.eye(a.shape[-1], dtype=bool)
        # For each pair of singular values, the product of the rest.
        rest = _products_of_others(xp, xp.where(is_diagonal, 1, values[..., None, :]))
        rest = xp.where(is_diagonal, 0, rest)
        turned = right @ direction.swapaxes(-1, -2) @ left
        stretches = rest @ turned.diagonal(0, -2, -1)[..., None]
        slopes = xp.where(is_diagonal, stretches, -rest * turned)
        return _orientation(xp, left, right) * (left @ slopes @ right)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        a, direction = inputs
        if which:
            return build.conj(self.of(a, build.conj(g)))
        return build.conj(_third_derivative(a, direction, build.conj(g)))


def _third_derivative(a: Node, first: Node, second: Node) -> Node:
    """By Jacobi's formula. Its terms cancel near a singular matrix, so it is NaN there."""
    inverse, axes = Inv().of(a), [len(a.shape) - 2, len(a.shape) - 1]
    p, q = product(inverse, first), product(inverse, second)

    def trace(x: Node) -> Node:
        diagonal = build.diagonal(x, *axes)
        return as_column(build.reduce(Op.ADD, diagonal, axes[:1]))

    pq = product(p, q)
    turns = pq + product(q, p) - times(trace(p), q) - times(trace(q), p)
    total = product(turns, inverse) + times(times(trace(p), trace(q)) - trace(pq), inverse)
    sizes = [build.reduce(Op.ADD, elementwise(Op.ABS, each), axes) for each in (a, inverse)]
    condition = sizes[0] * sizes[1] / a.shape[-1] ** 2  # An estimate. The error has its square.
    is_exact = condition < 0.1 / math.sqrt(np.finfo(a.dtype).eps)
    weight = where(is_exact, as_row(as_column(Det().of(a))), math.nan)
    return times(weight, build.swap_last_axes(total))
