"""Eigenvalue and singular value decompositions. The gradient for a Hermitian input is Hermitian.

The vectors of a repeated value are not unique, and the term of the gradient that turns one into
another is 0 / 0. It is zero if the function uses neither vector. Otherwise its limit depends on
more of the function than a gradient rule is told, so it is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.node import Node, Shape, apply
from lazy.graph.ops import Op
from lazy.semantics.arithmetic import elementwise, where
from lazy.semantics.routines.factorisations import Factorisation, leading_columns
from lazy.semantics.routines.matrices import (
    adjoint,
    as_column,
    as_row,
    product,
    times,
    with_diagonal,
)
from lazy.semantics.routines.stacks import of_finite
from lazy.semantics.routines.support import support

# Values within this many roundings are equal: a quotient by their gap would be mostly noise.
_TIE_ROUNDINGS = 16


def _skew(a: Node) -> Node:
    return a - adjoint(a)


def _for_pairs(op: Op, vector: Node) -> Node:
    return elementwise(op, as_row(vector), as_column(vector))


def _size(x: Node) -> Node:
    return elementwise(Op.ABS, build.detach(x))


def _used_columns(gradient: Node, count: int) -> Node:
    """Whether the function uses each of the first columns. Further ones turn when any does."""
    rank = len(gradient.shape)
    counts = build.reduce(Op.ADD, build.cast(support(gradient), dtypes.int32), [rank - 2])
    first, further = (
        build.piece(counts, rank - 1, each)
        for each in (range(count), range(count, counts.shape[-1]))
    )
    counts = elementwise(Op.ADD, first, build.reduce(Op.ADD, further, [rank - 1]))
    return build.reshape(counts > 0, (*gradient.shape[:-2], count))


def _inverse(x: Node, is_zero: Node, is_used: Node) -> Node:
    """At a zero, the factor that leaves out a term that is not used, and makes another NaN."""
    limit = where(is_used, math.nan, build.zeros_like(x))
    return where(is_zero, limit, apply(Op.RECIPROCAL, x))


def _turns(within: Node, values: Node, op: Op, is_used: Node) -> Node:
    """The torque on each pair of vectors, over the difference or the sum of their values."""
    torque, gaps, sizes = times(_skew(within), 0.5), _for_pairs(op, values), _size(values)
    noise = _TIE_ROUNDINGS * float(np.finfo(values.dtype).eps)
    # Small values are only as exact as the largest. Their quotient is lost if the torque is too.
    cancels = _size(torque) < _size(within) * noise
    reach = where(cancels, largest(as_row(sizes)), _for_pairs(Op.MAXIMUM, sizes))
    is_tied = ~(reach * noise < _size(gaps))
    return times(torque, _inverse(gaps, is_tied, _for_pairs(Op.OR, is_used)))


def over_gaps(within: Node, values: Node, by_vectors: Node) -> Node:
    """Each element over its column's value less its row's, for a matrix that is not Hermitian."""
    gaps, noise = (
        _for_pairs(Op.SUBTRACT, values),
        _TIE_ROUNDINGS * float(np.finfo(values.dtype).eps),
    )
    is_tied = ~(_for_pairs(Op.MAXIMUM, _size(values)) * noise < _size(gaps))
    is_used = as_row(_used_columns(by_vectors, values.shape[-1]))
    limit = where(is_used, math.nan, build.zeros_like(within))
    return where(is_tied, limit, elementwise(Op.DIVIDE, within, gaps))


def _through_values(left: Node, by_values: Node, right: Node) -> Node:
    """The gradient through the values alone. Its own gradient then uses only their vectors."""
    left, right = (where(as_row(support(by_values)), each, 0) for each in (left, right))
    return product(times(left, as_row(by_values)), adjoint(right))


def largest(a: Node) -> Node:
    """The greatest magnitude in each matrix, with no gradient."""
    rank = len(a.shape)
    return build.reduce(Op.MAXIMUM if a.size else Op.ADD, _size(a), [rank - 2, rank - 1])


@dataclass(frozen=True)
class Eigh(Factorisation):
    with_vectors: bool = True

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        return [(n,), (n, n)] if self.with_vectors else [(n,)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        def compute(x: Any) -> Sequence[Any]:
            return tuple(xp.linalg.eigh(x)) if self.with_vectors else [xp.linalg.eigvalsh(x)]

        return of_finite(xp, compute, xp.tril(a))  # The library reads only this triangle.

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        values, vectors = factors if self.with_vectors else Eigh().factors(a)
        if not self.with_vectors:
            return _through_values(vectors, gradients[0], vectors)
        by_values, by_vectors = gradients
        is_used = _used_columns(by_vectors, a.shape[-1])
        turns = _turns(product(adjoint(vectors), by_vectors), values, Op.SUBTRACT, is_used)
        return product(vectors, with_diagonal(turns, as_row(by_values)), adjoint(vectors))


@dataclass(frozen=True)
class Svdvals(Factorisation):
    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        return [(min(m, n),)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        return of_finite(xp, lambda x: [xp.linalg.svd(x, compute_uv=False)], a)

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        u, _, vh = Svd(False).factors(a)
        return _through_values(u, gradients[0], adjoint(vh))


@dataclass(frozen=True)
class Svd(Factorisation):
    full_matrices: bool

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        k = min(m, n)
        return [(m, m), (k,), (n, n)] if self.full_matrices else [(m, k), (k,), (k, n)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        return of_finite(xp, lambda x: tuple(xp.linalg.svd(x, self.full_matrices)), a)

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        values, (m, n) = factors[1], a.shape[-2:]
        u, by_u = leading_columns(factors[0], gradients[0], min(m, n))
        v, by_v = leading_columns(adjoint(factors[2]), adjoint(gradients[2]), min(m, n))
        uses_u, uses_v = (
            _used_columns(g, min(m, n)) for g in (gradients[0], adjoint(gradients[2]))
        )
        within_u, within_v = product(adjoint(u), by_u), product(adjoint(v), by_v)

        # Turning both bases alike is singular at equal values, and oppositely only at zeros.
        turns = _turns(within_u + within_v, values, Op.SUBTRACT, uses_u | uses_v)
        turns += _turns(within_u - within_v, values, Op.ADD, uses_u | uses_v)

        def inverse_values(is_used: Node) -> Node:
            return as_row(_inverse(values, values.equals(0), is_used))

        diagonal = as_row(gradients[1])
        if a.dtype in dtypes.COMPLEX:
            phase = times(build.imag(within_u), inverse_values(uses_u & uses_v))
            diagonal = build.complex_(build.broadcast(diagonal, phase.shape), phase)
        left = product(u, with_diagonal(turns, diagonal))
        # The longer vectors can also leave the space that they span.
        if m > n:
            left = left + times(by_u - product(u, within_u), inverse_values(uses_u))
        total = product(left, adjoint(v))
        if n > m:
            outside = adjoint(by_v - product(v, within_v))
            total = total + product(times(u, inverse_values(uses_v)), outside)
        return total
