"""Cholesky and QR decompositions, the log determinant, and what all factorisations share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType, call_with_results
from lazy.graph.dtypes import DType
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, Shape
from lazy.semantics.routines import elimination
from lazy.semantics.routines.inverses import Inv, MatrixRoutine, Solve
from lazy.semantics.routines.matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    mirrored_lower,
    product,
    rows,
    times,
)
from lazy.semantics.routines.stacks import isolating_failures


class Factorisation(ArrayRoutine):
    """A routine whose results are the factors of a stack of matrices: NaN for any that fails."""

    takes_stacks = widens = True
    copies = 4.0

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
        types = self.factor_types(arrays[0].shape, arrays[0].dtype)
        return isolating_failures(xp, lambda a: self.factorise(xp, a), arrays, types)

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        """The library also computes the factors that nothing reads."""
        return super().scratch_bytes(inputs, self.factor_types(*inputs[0]))

    def gradients(
        self, gs: Sequence[Node], ys: Sequence[Node], inputs: Sequence[Node]
    ) -> dict[int, Node]:
        return {0: self.pull_back(inputs[0], ys, gs)}


def _over(a: Node, triangle: Node) -> Node:
    """`a` times the inverse of the triangle's adjoint."""
    return adjoint(Solve().of(triangle, adjoint(a)))


def leading_columns(basis: Node, g: Node, count: int) -> tuple[Node, Node]:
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

    def unrolled(self, *matrices: Any) -> Sequence[Any]:
        return [elimination.lower_root(*matrices)]

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        middle = times(mirrored_lower(product(adjoint(y), g)), 0.5)
        return _over(Solve().of(adjoint(y), middle), adjoint(y))


@dataclass(frozen=True)
class Qr(Factorisation):
    mode: str
    copies = 2.5

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        k = m if self.mode == "complete" else min(m, n)
        return [(m, k), (k, n)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        return tuple(xp.linalg.qr(a, self.mode))

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        k = min(a.shape[-2:])
        q, by_q = leading_columns(factors[0], gradients[0], k)
        r, by_r = (columns(rows(each[1], 0, k), 0, k) for each in (factors, gradients))
        # The further columns of a wide matrix are only rotated.
        by_further = columns(rows(gradients[1], 0, k), k)
        by_q = by_q + product(columns(a, k), adjoint(by_further))
        middle = mirrored_lower(product(r, adjoint(by_r)) - product(adjoint(by_q), q))
        parts = [_over(by_q + product(q, middle), r), product(q, by_further)]
        return build.concat(parts, len(a.shape) - 1)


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

    def unrolled(self, *matrices: Any) -> Sequence[Any]:
        return elimination.sign_and_logarithm(*matrices)

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        by_sign, weight = gradients
        if a.dtype in dtypes.COMPLEX:
            weight = build.complex_(weight, build.imag(times(by_sign, build.conj(factors[0]))))
        return times(as_row(as_column(weight)), adjoint(Inv().of(a)))
