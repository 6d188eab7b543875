"""LU decomposition and triangular systems, with SciPy's arguments."""

from __future__ import annotations

from lazy.functions.creation import asarray, asarrays, eye
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.linalg.decompositions import as_matrices, as_system, unless_failed
from lazy.semantics import indexing
from lazy.semantics.routines.matrices import adjoint, columns, rows, with_diagonal
from lazy.semantics.routines.triangles import (
    BY_L,
    BY_U,
    Lu,
    PivotOrder,
    SolveTriangular,
    rows_in_order,
    triangle,
)
from lazy.tensor import Tensor, TensorLike

_SINGULAR = "the matrix is singular"
_TRANSPOSITIONS: dict[int | str, int] = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


def _transposed(a: Node, trans: int | str) -> Node:
    if trans not in _TRANSPOSITIONS:
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return (lambda a: a, build.swap_last_axes, adjoint)[_TRANSPOSITIONS[trans]](a)


def solve_triangular(
    a: TensorLike,
    b: TensorLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Tensor:
    """`solve`, reading one triangle. With `trans` 1 or 2, for the transpose or the adjoint."""
    a, b = asarrays(a, b)
    if b.ndim == 1:
        return solve_triangular(a, b[:, None], trans, lower, unit_diagonal)[..., 0]
    system = as_system(_transposed(as_matrices(a, square=True), trans), b._node)
    routine = SolveTriangular(bool(lower) != bool(_TRANSPOSITIONS[trans]), bool(unit_diagonal))
    return unless_failed(routine, _SINGULAR, *system)


def lu_factor(a: TensorLike) -> tuple[Tensor, Tensor]:
    """L and U in one matrix, and the row with which each row was exchanged, for `lu_solve`."""
    packed, pivots = map(Tensor._of, Lu().factors(as_matrices(a)))
    return packed, pivots


def lu_solve(lu_and_piv: tuple[TensorLike, TensorLike], b: TensorLike, trans: int = 0) -> Tensor:
    """`solve`, from `lu_factor`'s pair. With `trans` 1 or 2, for the transpose or the adjoint."""
    (packed, b), pivots = asarrays(lu_and_piv[0], b), asarray(lu_and_piv[1])
    if b.ndim == 1:
        return lu_solve(lu_and_piv, b[:, None], trans)[..., 0]
    if pivots.shape != packed.shape[:-1] or pivots.dtype not in dtypes.INTEGERS:
        raise ValueError(f"the pivots must be integers of shape {packed.shape[:-1]}")
    a, right = as_system(_transposed(as_matrices(packed, square=True), trans), b._node)
    length, is_transposed = a.shape[-1], bool(_TRANSPOSITIONS[trans])
    order = PivotOrder(length, is_transposed).of(indexing.checked(pivots._node, length))
    order = build.broadcast(order, a.shape[:-1])
    if not is_transposed:
        return unless_failed(BY_U, _SINGULAR, a, BY_L.of(a, rows_in_order(right, order)))
    halfway = unless_failed(SolveTriangular(lower=True), _SINGULAR, a, right)._node
    found = SolveTriangular(lower=False, unit_diagonal=True).of(a, halfway)
    return Tensor._of(rows_in_order(found, order))


def lu(a: TensorLike, permute_l: bool = False, *, p_indices: bool = False) -> tuple[Tensor, ...]:
    """P, L and U, with `a == P @ L @ U`; or with `permute_l`, `P @ L` and U.

    With `p_indices`, P is the indices for which `a == L[P] @ U`.
    """
    packed, pivots = Lu().factors(as_matrices(a))
    count, steps = packed.shape[-2], pivots.shape[-1]
    lower = triangle(columns(packed, 0, steps), lower=True)
    lower = with_diagonal(lower, build.number(1, (), lower.dtype))
    upper = Tensor._of(triangle(rows(packed, 0, steps), lower=False))
    places = PivotOrder(count, is_inverted=True).of(pivots)
    if permute_l:
        return Tensor._of(rows_in_order(lower, places)), upper
    p = Tensor._of(places)
    if not p_indices:
        p = eye(count, dtype=dtypes.real_of(packed.dtype))[p]
    return p, Tensor._of(lower), upper
