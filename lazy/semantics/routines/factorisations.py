"""Cholesky, QR, eigenvalue and singular value decompositions, and the log determinant.

The gradient for a Hermitian input is Hermitian. Where two eigenvalues or singular values are equal,
their vectors are not unique, and the gradient leaves out turning one into the other.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType, call_with_results
from lazy.graph.dtypes import DType
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.semantics.arithmetic import elementwise
from lazy.semantics.routines.inverses import Inv, MatrixRoutine, Solve
from lazy.semantics.routines.matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    inverse_or_zero,
    mirrored_lower,
    product,
    rows,
    times,
    with_diagonal,
)


class Factorisation(ArrayRoutine):
    """A routine whose results are the factors of one stack of matrices, or NaN if it fails."""

    @abstractmethod
    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        """The shapes of the factors of one m by n matrix."""

    @abstractmethod
    def factorise(self, xp: Any, a: Any) -> Sequence[Any]: ...

    @abstractmethod
    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node: ...

    def factor_types(self, shape: Shape, dtype: DType) -> list[ArrayType]:
        """The factors that are vectors, which hold eigenvalues or singular values, are real."""
        return [
            ArrayType(shape[:-2] + each, dtypes.real_of(dtype) if len(each) == 1 else dtype)
            for each in self.factor_shapes(*shape[-2:])
        ]

    def factors(self, a: Node) -> list[Node]:
        return call_with_results(self, [a], self.factor_types(a.shape, a.dtype))

    def run(self, xp: Any, *arrays: Any) -> Any:
        (a,) = arrays
        try:
            return self.factorise(xp, a)
        except np.linalg.LinAlgError:
            types = self.factor_types(a.shape, a.dtype)
            return [xp.full(shape, np.nan, dtype) for shape, dtype in types]

    def gradients(
        self, gs: Sequence[Node], ys: Sequence[Node], inputs: Sequence[Node]
    ) -> dict[int, Node]:
        return {0: self.pull_back(inputs[0], ys, gs)}


def _over(a: Node, triangle: Node) -> Node:
    """`a` times the inverse of the triangle's adjoint."""
    return adjoint(Solve().of(triangle, adjoint(a)))


def _skew(a: Node) -> Node:
    return a - adjoint(a)


def _inverse_gaps(values: Node) -> Node:
    return inverse_or_zero(elementwise(Op.SUBTRACT, as_row(values), as_column(values)))


def _leading(basis: Node, g: Node, count: int) -> tuple[Node, Node]:
    """The first columns of a unitary matrix, and their gradient. The rest turn when they do."""
    first = columns(basis, 0, count)
    if count == basis.shape[-1]:
        return first, g
    turn = product(adjoint(columns(g, count)), first)
    return first, columns(g, 0, count) - product(columns(basis, count), turn)


@dataclass(frozen=True)
class Cholesky(MatrixRoutine):
    def compute(self, xp: Any, *arrays: Any) -> Any:
        return xp.linalg.cholesky(*arrays)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        middle = times(mirrored_lower(product(adjoint(y), g)), 0.5)
        return _over(Solve().of(adjoint(y), middle), adjoint(y))


@dataclass(frozen=True)
class Qr(Factorisation):
    mode: str

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        k = m if self.mode == "complete" else min(m, n)
        return [(m, k), (k, n)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        return tuple(xp.linalg.qr(a, self.mode))

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        k = min(a.shape[-2:])
        q, by_q = _leading(factors[0], gradients[0], k)
        r, by_r = (columns(rows(each[1], 0, k), 0, k) for each in (factors, gradients))
        # The further columns of a wide matrix are only rotated.
        by_further = columns(rows(gradients[1], 0, k), k)
        by_q = by_q + product(columns(a, k), adjoint(by_further))
        middle = mirrored_lower(product(r, adjoint(by_r)) - product(adjoint(by_q), q))
        parts = [_over(by_q + product(q, middle), r), product(q, by_further)]
        return build.concat(parts, len(a.shape) - 1)


@dataclass(frozen=True)
class Eigh(Factorisation):
    with_vectors: bool = True

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        return [(n,), (n, n)] if self.with_vectors else [(n,)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        return tuple(xp.linalg.eigh(a)) if self.with_vectors else [xp.linalg.eigvalsh(a)]

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        values, vectors = factors if self.with_vectors else Eigh().factors(a)
        if not self.with_vectors:
            return product(times(vectors, as_row(gradients[0])), adjoint(vectors))
        turns = times(_skew(product(adjoint(vectors), gradients[1])), _inverse_gaps(values) * 0.5)
        return product(vectors, with_diagonal(turns, as_row(gradients[0])), adjoint(vectors))


@dataclass(frozen=True)
class Svdvals(Factorisation):
    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        return [(min(m, n),)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        return [xp.linalg.svd(a, compute_uv=False)]

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        u, _, vh = Svd(False).factors(a)
        return product(times(u, as_row(gradients[0])), vh)


@dataclass(frozen=True)
class Svd(Factorisation):
    full_matrices: bool

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        k = min(m, n)
        return [(m, m), (k,), (n, n)] if self.full_matrices else [(m, k), (k,), (k, n)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        return tuple(xp.linalg.svd(a, full_matrices=self.full_matrices))

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        values, (m, n) = factors[1], a.shape[-2:]
        u, by_u = _leading(factors[0], gradients[0], min(m, n))
        v, by_v = _leading(adjoint(factors[2]), adjoint(gradients[2]), min(m, n))
        within_u, within_v = product(adjoint(u), by_u), product(adjoint(v), by_v)
        turns = times(_skew(within_u), as_row(values)) + times(as_column(values), _skew(within_v))
        diagonal, inverse = as_row(gradients[1]), as_row(inverse_or_zero(values))
        if a.dtype in dtypes.COMPLEX:
            phase = times(build.imag(within_u), inverse)
            diagonal = build.complex_(build.broadcast(diagonal, phase.shape), phase)
        left = product(u, with_diagonal(times(turns, _inverse_gaps(values * values)), diagonal))
        # The longer vectors can also leave the space that they span.
        if m > n:
            left = left + times(by_u - product(u, within_u), inverse)
        total = product(left, adjoint(v))
        if n > m:
            total = total + product(times(u, inverse), adjoint(by_v - product(v, within_v)))
        return total


@dataclass(frozen=True)
class Slogdet(Factorisation):
    """The determinant's sign, and the logarithm of its magnitude."""

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        return [(), ()]

    def factor_types(self, shape: Shape, dtype: DType) -> list[ArrayType]:
        sign, logarithm = super().factor_types(shape, dtype)
        return [sign, logarithm._replace(dtype=dtypes.real_of(dtype))]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        return tuple(xp.linalg.slogdet(a))

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        by_sign, weight = gradients
        if a.dtype in dtypes.COMPLEX:
            weight = build.complex_(weight, build.imag(times(by_sign, build.conj(factors[0]))))
        return times(as_row(as_column(weight)), adjoint(Inv().of(a)))
