"""Solves by SuperLU's factorisations, on the host. The gradients are implicit here too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from lazy.functions.creation import asarray, zeros
from lazy.functions.elementwise import isfinite, isnan
from lazy.graph import build, dtypes
from lazy.graph.calls import Routine, call
from lazy.interop.operands import is_scipy_sparse
from lazy.sparse.arrays import as_sparse, csc_array, issparse, sparray
from lazy.sparse.linalg.host_maps import HostMap
from lazy.sparse.linalg.implicit import solved, traced_system
from lazy.sparse.linalg.vectors import working_dtype
from lazy.sparse.patterns import scipy_rows
from lazy.tensor import Tensor, TensorLike

_Inverse = Callable[[Tensor, bool], Tensor]  # Of a matrix or, if the flag is set, of its adjoint.
_ORDERINGS = (None, "NATURAL", "MMD_ATA", "MMD_AT_PLUS_A", "COLAMD")


class _ByInverse:
    """The method for an M that is the inverse itself."""

    name = "the direct solver"

    def solve(self, A: Any, M: Any, b: Tensor, x0: Tensor | None) -> tuple[Tensor, Tensor]:
        return M(b), zeros((), dtypes.int32)

    def for_gradient(self) -> _ByInverse:
        return self


def _square(A: Any) -> sparray:
    if (matrix := as_sparse(A)).shape != (matrix.shape[0],) * 2:
        raise ValueError(f"A must be square, not of shape {matrix.shape}")
    return matrix


def _right_side(given: TensorLike, matrix: sparray) -> Tensor:
    if (b := asarray(given)).ndim not in (1, 2) or b.shape[0] != matrix.shape[0]:
        raise ValueError(f"cannot solve a matrix of shape {matrix.shape} for shape {b.shape}")
    return b.astype(working_dtype(matrix, b))


def _exactly(matrix: sparray, inverse: _Inverse, b: Tensor, is_adjoint: bool = False) -> Tensor:
    plain = (lambda x: matrix @ x), (lambda x: inverse(x, False))
    adjoint = (lambda x: matrix.T.conj() @ x), (lambda x: inverse(x, True))
    system = traced_system(*((adjoint, plain) if is_adjoint else (plain, adjoint)), b)
    x: Tensor = solved(_ByInverse(), system, b, None)[0]
    return x


@dataclass(frozen=True)
class SparseSolve(Routine):
    """Takes the arrays of a CSC matrix, and b. It gives NaN if the matrix is singular."""

    is_adjoint: bool
    ordering: str | None
    is_long = True
    copies = 30  # As for a grid in the plane. Only the factorisation itself finds the fill-in.

    def run(self, xp: Any, *arrays: Any) -> Any:
        from scipy.sparse.linalg import splu

        data, indices, pointers, b = arrays
        try:
            factors = splu(scipy_rows(len(b), data, indices, pointers).T, self.ordering)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            return np.full_like(b, np.nan)
        return factors.solve(b, "H" if self.is_adjoint else "N")


def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """The x for which `A @ x == b`, deferred. A singular A raises `LinAlgError` when x is computed.

    If b is a sparse matrix, so is x. `use_umfpack` changes nothing.
    """
    if permc_spec not in _ORDERINGS:
        raise ValueError(f"permc_spec must be one of {_ORDERINGS}, not {permc_spec!r}")
    matrix = _square(A)
    if issparse(b) or is_scipy_sparse(b):
        x = spsolve(matrix, as_sparse(b).toarray(), permc_spec)
        return (
            x if x.ndim == 1 else csc_array(x).asformat("csr" if matrix.format == "csr" else None)
        )
    b, columns = _right_side(b, matrix), matrix._entries.along(1)
    rows, pointers = columns.pattern.sides[0].coords, columns.pattern.sides[1].runs.pointers

    def inverse(v: Tensor, is_adjoint: bool) -> Tensor:
        data = build.cast(build.detach(columns.data), v.dtype)
        inputs = [data, rows._node, pointers._node, v._node]
        x = Tensor._of(call(SparseSolve(is_adjoint, permc_spec), inputs, v.shape, v.dtype))
        holds = ~isnan(x).all() | ~isfinite(v).all() | ~isfinite(Tensor._of(data)).all()
        return Tensor._of(
            build.required(x._node, holds._node, LinAlgError, "the matrix is singular")
        )

    x = _exactly(matrix, inverse, b) if b.size else b
    return x[:, 0] if x.shape[1:] == (1,) else x


class SuperLU:
    """A factorisation, whose solves are deferred calls."""

    def __init__(self, A: Any, factorise: Callable[[Any], Any], *, is_exact: bool) -> None:
        matrix = _square(A)
        self._matrix, self._is_exact = matrix.astype(working_dtype(matrix)), is_exact
        factors = factorise(self._matrix.tocsc().to_scipy())
        self.shape, self.nnz = factors.shape, factors.nnz
        self._inverse = HostMap(partial(_solve_with, factors), self.shape, self._matrix.dtype)

    def solve(self, rhs: TensorLike, trans: str = "N") -> Tensor:
        """For a vector or a matrix. With "T" or "H", the system is that of the transpose."""
        if trans not in ("N", "T", "H"):
            raise ValueError(f"trans must be 'N', 'T' or 'H', not {trans!r}")
        b = _right_side(rhs, self._matrix)
        if trans == "T":
            return self.solve(b.conj(), "H").conj()
        if self._is_exact:
            return _exactly(self._matrix, self._inverse, b, trans == "H")
        return self._inverse(b, trans == "H")


def _solve_with(factors: Any, b: Any, is_adjoint: bool) -> Any:
    return factors.solve(b, "H" if is_adjoint else "N")


def splu(A: Any, *args: Any, **options: Any) -> SuperLU:
    """The LU factorisation, with the options of SciPy's. It realizes A, and factorises at once."""
    import scipy.sparse.linalg

    return SuperLU(A, lambda a: scipy.sparse.linalg.splu(a, *args, **options), is_exact=True)


def spilu(A: Any, *args: Any, **options: Any) -> SuperLU:
    """The same, but incomplete, for a preconditioner. No gradient flows through it to A."""
    import scipy.sparse.linalg

    return SuperLU(A, lambda a: scipy.sparse.linalg.spilu(a, *args, **options), is_exact=False)


def factorized(A: Any) -> Callable[[TensorLike], Tensor]:
    """`splu(A).solve`."""
    return splu(A).solve
