"""Eigenvalues, Schur forms and functions of square matrices that need not be Hermitian."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lazy.graph import build, dtypes
from lazy.linalg.decompositions import as_matrices, unless_failed
from lazy.scheduler.realize import realize
from lazy.semantics.routines.matrix_functions import MatrixFunction
from lazy.semantics.routines.similarities import Eig, Schur
from lazy.tensor import Tensor, TensorLike


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eig(x: TensorLike, /) -> EigResult:
    """The eigenvalues, in no set order, and the eigenvectors as columns: always complex."""
    return EigResult(*map(Tensor._of, Eig().factors(as_matrices(x, square=True))))


def eigvals(x: TensorLike, /) -> Tensor:
    """The eigenvalues, in no set order. They are always complex."""
    return Tensor._of(*Eig(False).factors(as_matrices(x, square=True)))


def real_where_numpys_is(found: EigResult | Tensor) -> EigResult | Tensor:
    """Before release 2.5, NumPy gives real results for a real matrix with real eigenvalues."""
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        return found
    parts = [*found] if isinstance(found, EigResult) else [found]
    realize([each._node for each in parts])
    if parts[0].imag.detach().any():
        return found
    reals = [each.real.copy() for each in parts]
    return EigResult(*reals) if isinstance(found, EigResult) else reals[0]


def schur(a: TensorLike, output: str = "real") -> tuple[Tensor, Tensor]:
    """An upper triangle T and a unitary Z, with `a == Z @ T @ Z.mT.conj()`.

    The "real" form of a real matrix has a 2 by 2 block for each pair of complex eigenvalues.
    """
    if output not in ("real", "complex", "r", "c"):
        raise ValueError(f"output must be 'real' or 'complex', not {output!r}")
    matrices = as_matrices(a, square=True)
    if output.startswith("c"):
        matrices = build.cast(matrices, dtypes.complex_of(dtypes.real_of(matrices.dtype)))
    t, z = map(Tensor._of, Schur().factors(matrices))
    return t, z


def expm(A: TensorLike) -> Tensor:
    """The matrix exponential."""
    return Tensor._of(MatrixFunction("expm").of(as_matrices(A, square=True)))


def _principal(function: str, noun: str, x: TensorLike) -> Tensor:
    a = as_matrices(x, square=True)
    complaint = f"the matrix has no {noun}"
    if a.dtype in dtypes.FLOATS:
        complaint = f"the matrix has no real principal {noun}; cast it to a complex dtype"
    return unless_failed(MatrixFunction(function), complaint, a)


def logm(A: TensorLike) -> Tensor:
    """The principal logarithm. A matrix with a negative eigenvalue must have a complex dtype."""
    return _principal("logm", "logarithm", A)


def sqrtm(A: TensorLike) -> Tensor:
    """The principal square root. A matrix with a negative eigenvalue must have a complex dtype."""
    return _principal("sqrtm", "square root", A)
