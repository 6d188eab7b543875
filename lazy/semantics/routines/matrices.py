"""Algebra on stacks of real or complex matrices, in which gradient rules are written."""

from __future__ import annotations

import functools

from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.semantics import arithmetic


def product(*factors: Node) -> Node:
    return functools.reduce(arithmetic.matmul, factors)


def times(a: arithmetic.Operand, b: arithmetic.Operand) -> Node:
    return arithmetic.elementwise(Op.MULTIPLY, a, b)


def adjoint(a: Node) -> Node:
    return build.conj(build.swap_last_axes(a))


def as_row(vector: Node) -> Node:
    return build.reshape(vector, (*vector.shape[:-1], 1, vector.shape[-1]))


def as_column(vector: Node) -> Node:
    return build.reshape(vector, (*vector.shape, 1))


def columns(a: Node, start: int, stop: int | None = None) -> Node:
    return build.piece(a, len(a.shape) - 1, range(a.shape[-1])[start:stop])


def rows(a: Node, start: int, stop: int | None = None) -> Node:
    return build.piece(a, len(a.shape) - 2, range(a.shape[-2])[start:stop])


def diagonals(a: Node) -> Node:
    """Which diagonal each element is on: those above the main one are positive."""
    rank, dtype = len(a.shape), build.index_dtype(max(a.shape[-2:]))
    return build.positions(a.shape, rank - 1, dtype) - build.positions(a.shape, rank - 2, dtype)


def with_diagonal(a: Node, diagonal: Node) -> Node:
    return arithmetic.where(diagonals(a).equals(0), diagonal, a)


def mirrored_lower(a: Node) -> Node:
    """The Hermitian matrix that has this lower triangle."""
    real = build.cast(build.real(a), a.dtype) if a.dtype in dtypes.COMPLEX else a
    return with_diagonal(build.where(diagonals(a) < 0, a, adjoint(a)), real)
