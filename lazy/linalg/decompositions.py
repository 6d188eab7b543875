"""Solvers and factorisations of stacks of matrices, as deferred library calls with gradients."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from lazy.functions.checks import required
from lazy.functions.creation import asarray, asarrays, eye, full
from lazy.functions.elementwise import isfinite, isnan
from lazy.functions.views import broadcast_to
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.semantics.promotion import floating
from lazy.semantics.reductions import squared_size
from lazy.semantics.routines import determinants, factorisations, inverses, spectra
from lazy.semantics.routines.matrices import adjoint, mirrored_lower
from lazy.semantics.shapes import broadcast_shapes
from lazy.tensor import Tensor, TensorLike, if_finite, node_of, shortcut


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def as_matrices(x: TensorLike, *, square: bool = False) -> Node:
    """In a dtype that LAPACK has."""
    a = node_of(x)
    if len(a.shape) < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise LinAlgError(f"shape {a.shape} is not that of {'square ' * square}matrices")
    return build.cast(a, dtypes.accumulator(floating(a)))


def unless_failed(routine: inverses.MatrixRoutine, complaint: str, *inputs: Node) -> Tensor:
    """A matrix on which the routine gives up gets only NaN: an error, if its inputs are finite."""
    result = Tensor._of(routine.of(*inputs))
    holds = ~isnan(result).all((-2, -1)) if result.size else asarray(True)
    for each in inputs:
        holds = holds | ~isfinite(Tensor._of(each)).all((-2, -1))
    return required(result, holds, complaint, LinAlgError)


@shortcut(np.linalg.solve, lambda x1, x2: np.size(x1) * np.size(x2) if np.ndim(x1) > 2 else 0)
def solve(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The x for which `x1 @ x == x2`, where `x2` is one vector or a stack of matrices."""
    x1, x2 = asarrays(x1, x2)
    if x2.ndim == 1:
        return solve(x1, x2[:, None])[..., 0]
    a, b = as_system(as_matrices(x1, square=True), x2._node)
    return unless_failed(inverses.Solve(), "the matrix is singular", a, b)


def as_system(a: Node, b: Node) -> tuple[Node, Node]:
    """Matrices and their right sides, with one batch shape and dtype."""
    if b.shape[-2:-1] != a.shape[-2:-1]:
        raise ValueError(f"cannot solve matrices of shape {a.shape} for shape {b.shape}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    dtype = dtypes.accumulator(dtypes.promote(a.dtype, b.dtype))
    a, b = (build.broadcast(build.cast(x, dtype), batch + x.shape[-2:]) for x in (a, b))
    return a, b


def lstsq(a: TensorLike, b: TensorLike, /, rcond: float | None = None) -> LstsqResult:
    """The shortest x that minimises `norm(b - a @ x)`, without singular values below `rcond` times
    the largest. The squared residuals are there for any tall matrix, even one of lower rank.
    """
    a, b = asarrays(a, b)
    if b.ndim == 1:
        found = lstsq(a, b[:, None], rcond)
        return found._replace(solution=found.solution[..., 0])
    left, right = as_system(as_matrices(a), b._node)
    rows, columns = left.shape[-2:]
    eps = float(np.finfo(np.float64).eps)  # NumPy solves in this precision.
    rcond = eps * max(rows, columns) if rcond is None else eps / 2 if rcond < 0 else rcond
    x = Tensor._of(inverses.Lstsq().of(left, _tolerances(left, rcond)._node, right))
    a, b = Tensor._of(left), Tensor._of(right)
    residuals = Tensor._of(squared_size((b - a @ x)._node)).sum(-2)
    values = svdvals(a)
    rank = (values > values[..., :1] * rcond).sum(-1, dtype=dtypes.int32)
    return LstsqResult(x, residuals if rows > columns else residuals[..., :0], rank, values)


@shortcut(np.linalg.inv)
def inv(x: TensorLike, /) -> Tensor:
    """The inverse."""
    return unless_failed(inverses.Inv(), "the matrix is singular", as_matrices(x, square=True))


@shortcut(if_finite(np.linalg.cholesky))
def cholesky(x: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The triangular square root of a Hermitian, positive definite matrix."""
    a, complaint = as_matrices(x, square=True), "the matrix is not positive definite"
    lower = unless_failed(factorisations.Cholesky(), complaint, adjoint(a) if upper else a)
    return lower.mT.conj() if upper else lower


@shortcut(np.linalg.det)
def det(x: TensorLike, /) -> Tensor:
    """The determinant. Its first two derivatives are right for singular matrices too."""
    return Tensor._of(determinants.Det().of(as_matrices(x, square=True)))


def slogdet(x: TensorLike, /) -> SlogdetResult:
    """The determinant's sign and the logarithm of its magnitude."""
    parts = factorisations.Slogdet().factors(as_matrices(x, square=True))
    return SlogdetResult(*map(Tensor._of, parts))


def _lower_half(x: TensorLike, half: str) -> Node:
    if half not in ("L", "U", "l", "u"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {half!r}")
    a = as_matrices(x, square=True)
    return adjoint(a) if half in "Uu" else a


def eigh(x: TensorLike, /, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    return EighResult(*map(Tensor._of, spectra.Eigh().factors(_lower_half(x, UPLO))))


def eigvalsh(x: TensorLike, /, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix."""
    return Tensor._of(*spectra.Eigh(False).factors(_lower_half(x, UPLO)))


def qr(x: TensorLike, /, mode: str = "reduced") -> QRResult:
    """Orthonormal columns, "reduced" or "complete", and an upper triangle."""
    if mode not in ("reduced", "complete"):
        error = NotImplementedError if mode in ("r", "raw") else ValueError
        raise error(f"mode must be 'reduced' or 'complete', not {mode!r}")
    return QRResult(*map(Tensor._of, factorisations.Qr(mode).factors(as_matrices(x))))


def _whole(x: TensorLike, hermitian: bool) -> Node:
    """As in NumPy, only the lower triangle of a matrix that is called Hermitian is read."""
    return mirrored_lower(as_matrices(x, square=True)) if hermitian else as_matrices(x)


def svd(x: TensorLike, /, full_matrices: bool = True, *, hermitian: bool = False) -> SVDResult:
    """The singular value decomposition."""
    factors = spectra.Svd(bool(full_matrices)).factors(_whole(x, hermitian))
    return SVDResult(*map(Tensor._of, factors))


def svdvals(x: TensorLike, /) -> Tensor:
    """The descending singular values."""
    return Tensor._of(*spectra.Svdvals().factors(as_matrices(x)))


def _tolerances(a: Node, rtol: Any) -> Tensor:
    dtype = dtypes.real_of(a.dtype)
    default = max(a.shape[-2:]) * float(np.finfo(dtype).eps)
    return full(a.shape[:-2], default if rtol is None else rtol, dtype)


def pinv(x: TensorLike, /, *, rtol: TensorLike = 1e-15, hermitian: bool = False) -> Tensor:
    """The pseudo-inverse, without singular values below `rtol` times the largest.

    As in NumPy, `rtol=None` is the Array API's cutoff: `eps` times the longer side.
    """
    a = _whole(x, hermitian)
    return Tensor._of(inverses.Pinv().of(a, _tolerances(a, rtol)._node))


def matrix_rank(
    x: TensorLike, /, tol: TensorLike = None, hermitian: bool = False, *, rtol: TensorLike = None
) -> Tensor:
    """How many singular values are above `tol`, or else `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise ValueError("give tol or rtol, not both")
    values = svdvals(Tensor._of(a := _whole(x, hermitian)))
    if tol is None:
        ranks = (values > values[..., :1] * _tolerances(a, rtol)[..., None]).sum(-1)
    else:
        ranks = (values > asarray(tol)[..., None]).sum(-1)
    complaint = "a matrix that is not finite has no rank"
    return required(ranks, ~isnan(values), complaint, LinAlgError)


def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """The product of `n` copies of a matrix, or of its inverse if `n` is negative."""
    shape, n = as_matrices(x, square=True).shape, operator.index(n)
    result = base = inv(x) if n < 0 else asarray(x)
    if n == 0:
        return broadcast_to(
            eye(shape[-1], dtype=base.dtype, device=base._node.device), shape
        ).copy()
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result
