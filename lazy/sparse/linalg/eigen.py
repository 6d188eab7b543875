"""A few eigenpairs of a large Hermitian matrix, and their gradients."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lazy import trees
from lazy.functions.creation import zeros
from lazy.functions.sorting import argsort
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.modes import no_grad
from lazy.sparse.arrays import as_sparse
from lazy.sparse.construction import eye_array
from lazy.sparse.linalg.direct import splu
from lazy.sparse.linalg.implicit import if_converged
from lazy.sparse.linalg.iterative import minres, square_operator
from lazy.sparse.linalg.lanczos import WHICH, Lanczos
from lazy.sparse.linalg.maps import TracedMap, identity
from lazy.sparse.linalg.operators import LinearOperator
from lazy.sparse.linalg.vectors import as_vector, epsilon, inner, nonzero, working_dtype
from lazy.tensor import Tensor, TensorLike
from lazy.transforms import custom_vjp, scan


@dataclass(frozen=True)
class _EigenSearch:
    lanczos: Lanczos
    sigma: Any


def _inverted(A: LinearOperator, b: Tensor, rtol: float, complaint: str) -> Tensor:
    x, info = minres(A, b, rtol=rtol)
    return if_converged(x, info == 0, complaint)


@partial(custom_vjp, nondiff_argnums=(0,))
@no_grad()
def _eigenpairs(
    search: _EigenSearch, A: TracedMap, M: TracedMap, iterated: TracedMap, start: Tensor
) -> tuple[Tensor, Tensor]:
    """The ascending values, and their vectors as rows."""
    values, vectors, has_converged = search.lanczos.run(iterated.__call__, M.__call__, start)
    values = values if search.sigma is None else search.sigma + 1 / values
    order = argsort(values).astype(dtypes.int32)
    complaint = "eigsh did not converge; raise maxiter, ncv or tol, or give a sigma"
    values, vectors = (if_converged(x[order], has_converged, complaint) for x in (values, vectors))
    return values, vectors


def _forward(search: _EigenSearch, A: TracedMap, M: TracedMap, *others: Any) -> Any:
    return (found := _eigenpairs(search, A, M, *others)), (A, M, found)


def _backward(search: _EigenSearch, residuals: Any, gradients: tuple[Tensor, Tensor]) -> Any:
    A, M, (values, vectors) = residuals
    dtype, shape = vectors.dtype, (vectors.shape[1],) * 2
    rtol, lift = max(search.lanczos.tolerance, epsilon(dtype) ** (2 / 3)), abs(values).max()
    uses_vectors = gradients[1]._node.op is not Op.LITERAL or any(gradients[1]._node.params)

    def moved(value: Tensor, v: Tensor, g: Tensor) -> Tensor:
        """The solve of `A - value * M`, apart from v, along which it is singular."""
        weighted, weight = M(v), nonzero(lift.detach())

        def shifted(x: Tensor) -> Tensor:
            y: Tensor = A(x) - value * M(x) + weight * inner(weighted, x) * weighted
            return y

        complaint = (
            "the gradient of an eigenvector did not converge; its eigenvalue may be repeated"
        )
        system = LinearOperator(shape, shifted, dtype=dtype)
        y = _inverted(system, g - inner(v, g) * weighted, rtol, complaint)
        return y - inner(weighted, y) * v

    def add_pair(totals: Any, pair: Any) -> Any:
        value, v, by_value, by_v = pair
        seed = by_value * v - moved(value, v, by_v) if uses_vectors else by_value * v
        for_mass = -value * seed - 0.5 * inner(by_v, v).real * v
        parts = A.gradient([(v, seed)]), M.gradient([(v, for_mass)])
        return trees.with_leaves(
            parts, map(operator.add, *map(trees.leaves, (totals, parts)))
        ), None

    nothing = zeros(shape[0], dtype)
    first = tuple(each.gradient([(nothing, nothing)]) for each in (A, M))
    return *scan(add_pair, first, (values, vectors, *gradients))[0], None, None


_eigenpairs.defvjp(_forward, _backward)


def _inverse_of(A: Any) -> Any:
    """The product with it: by a factorisation, or for an operator by iterating."""
    if not isinstance(A, LinearOperator):
        return splu(A).solve
    complaint = "eigsh could not invert an operator; pass Minv or OPinv"
    return lambda v: _inverted(A, v, 16 * epsilon(v.dtype), complaint)


def _is_operator(A: Any) -> bool:
    return hasattr(A, "matvec")


def _shifted(A: Any, M: Any, sigma: Any, size: int) -> Any:
    mass = eye_array(size, dtype=bool) if M is None else M
    if _is_operator(A) or _is_operator(mass):
        return square_operator(A, "A") - sigma * square_operator(mass, "M")
    return as_sparse(A) - sigma * as_sparse(mass)


def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: TensorLike = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = None,
) -> Any:
    """k ascending eigenvalues of `A @ v = w * M @ v`, and their vectors as columns.

    A is Hermitian, and M positive definite. With `sigma`, `which` applies to `1 / (w - sigma)`,
    so "LM" gives the nearest. If it does not converge, computing them raises `ConvergenceError`.
    """
    size = (matrix := square_operator(A, "A")).shape[0]
    mass = None if M is None else square_operator(M, "M", size)
    if not 0 < (k := operator.index(k)) < size:
        raise ValueError(f"k must be between 1 and {size - 1}, not {k}; linalg.eigh gives them all")
    if (width := min(size, max(2 * k + 1, 20) if ncv is None else operator.index(ncv))) <= k:
        raise ValueError(f"ncv must be greater than k, but is {ncv}")
    if which not in WHICH or mode != "normal":
        raise ValueError(f"which must be one of {', '.join(WHICH)}, and mode must be 'normal'")
    if (restarts := 10 * size if maxiter is None else operator.index(maxiter)) < 1 or not tol >= 0:
        raise ValueError("maxiter must be positive, and tol must not be negative")
    if (OPinv is not None and sigma is None) or (Minv is not None and mass is None):
        raise ValueError("OPinv needs sigma, and Minv needs M")
    dtype = working_dtype(matrix, *filter(None, [mass]))
    v0 = np.random.default_rng(1 if rng is None else rng).uniform(-1, 1, size) if v0 is None else v0
    start = as_vector(v0, size, "v0").astype(dtype)

    weigh = mass.matvec if mass else identity
    with no_grad():
        given, last = (Minv, matrix.matvec) if sigma is None else (OPinv, weigh)
        if given is not None:
            inverse = square_operator(given, "the inverse", size).matvec
        elif sigma is not None:
            inverse = _inverse_of(_shifted(A, M, sigma, size))
        else:
            inverse = _inverse_of(mass if _is_operator(M) else M) if mass else identity
        iterated = TracedMap.of(lambda v: inverse(last(v)), (size,), dtype)
    lanczos = Lanczos(k, which, width, min(restarts, (1 << 31) - 1), max(tol, epsilon(dtype)))
    maps = (TracedMap.of(each, (size,), dtype) for each in (matrix.matvec, weigh))
    values, vectors = _eigenpairs(_EigenSearch(lanczos, sigma), *maps, iterated, start)
    return (values, vectors.T) if return_eigenvectors else values
