"""The iterative solvers of square systems, with SciPy's arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lazy.functions.creation import zeros_like
from lazy.functions.elementwise import isfinite, maximum, where
from lazy.graph import dtypes
from lazy.sparse.linalg import krylov
from lazy.sparse.linalg.implicit import solved, traced_system
from lazy.sparse.linalg.krylov import Iterate, Map, Stopping
from lazy.sparse.linalg.maps import identity
from lazy.sparse.linalg.operators import LinearOperator, aslinearoperator
from lazy.sparse.linalg.vectors import as_vector, epsilon, length, scale_of, working_dtype
from lazy.tensor import Tensor, TensorLike

BREAKDOWN = -10  # SciPy's code.
_MOST_TURNS = (1 << 31) - 1
Solution = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Iteration:
    name: str
    iterate: Callable[..., Iterate]
    rtol: float
    atol: float
    maxiter: int | None
    callback: Callable[[Tensor], object] | None = None
    on_step: Callable[[Tensor], object] | None = None  # Takes the relative residual, in gmres.
    least_turns: int = 0  # For each unknown.

    def solve(self, A: Map, M: Map, b: Tensor, x0: Tensor | None) -> Solution:
        scale, callback, on_step = scale_of(b), self.callback, self.on_step
        b = b / scale
        norm = length(b)
        start = zeros_like(b) if x0 is None else where(norm == 0, 0, x0 / scale)
        tolerance = maximum(self.rtol * norm, self.atol / scale)
        turns = 10 * b.size if self.maxiter is None else self.maxiter
        turns = min(max(turns, self.least_turns * b.size), _MOST_TURNS)

        def show(progress: Iterate) -> None:
            if callback:
                callback(progress.x * scale)

        watch = show if callback or on_step else None
        more = {"watch_steps": lambda step: on_step(step.residual / norm)} if on_step else {}
        found = self.iterate(A, M, b, start, Stopping(tolerance, turns, watch), **more)
        # A recurrence can lose touch with the true residual, as it does if there is no solution.
        slack = maximum(10 * tolerance, epsilon(b.dtype) ** 0.25 * maximum(norm, length(A(start))))
        is_sound = isfinite(found.residual) & (length(b - A(found.x)) <= slack)
        info = where(found.residual > tolerance, turns, where(is_sound, 0, BREAKDOWN))
        return found.x * scale, info.astype(dtypes.int32)

    def for_gradient(self) -> Iteration:
        """It has no starting guess, so a `maxiter` that counted on one does not bind it."""
        rtol = self.rtol if self.rtol > 0 else 1e-8
        return replace(self, rtol=rtol, atol=0.0, callback=None, on_step=None, least_turns=10)


def square_operator(A: Any, name: str, size: int | None = None) -> LinearOperator:
    matrix = aslinearoperator(A)
    if matrix.shape != (wanted := (matrix.shape[0] if size is None else size,) * 2):
        raise ValueError(f"{name} must have the square shape {wanted}, not {matrix.shape}")
    return matrix


def _solve(
    method: Iteration, A: Any, b: TensorLike, x0: TensorLike, M: Any, *, is_hermitian: bool
) -> Solution:
    if not (method.rtol >= 0 and method.atol >= 0):
        raise ValueError(
            f"rtol and atol must not be negative, but are {method.rtol}, {method.atol}"
        )
    if method.maxiter is not None and operator.index(method.maxiter) < 1:
        raise ValueError(f"maxiter must be positive, not {method.maxiter}")
    size = (matrix := square_operator(A, "A")).shape[0]
    inverse = None if M is None else square_operator(M, "M", size)
    b = as_vector(b, size, "b")
    b = b.astype(working_dtype(matrix, b))
    x0 = None if x0 is None else as_vector(x0, size, "x0").astype(b.dtype)
    products = matrix.matvec, inverse.matvec if inverse else identity
    adjoints = matrix.rmatvec, inverse.rmatvec if inverse else identity
    found: Solution = solved(
        method, traced_system(products, None if is_hermitian else adjoints, b), b, x0
    )
    return found


def cg(
    A: Any,
    b: TensorLike,
    x0: TensorLike = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Tensor], object] | None = None,
) -> Solution:
    """Conjugate gradients, for a Hermitian, positive definite A. It gives `(x, info)`.

    `info` is 0 once `norm(b - A @ x) <= max(rtol * norm(b), atol)`, `maxiter` if that has not
    happened by then, and negative after a breakdown. M is about the inverse of A.
    """
    method = Iteration("cg", krylov.conjugate_gradients, rtol, atol, maxiter, callback)
    return _solve(method, A, b, x0, M, is_hermitian=True)


def minres(
    A: Any,
    b: TensorLike,
    x0: TensorLike = None,
    *,
    rtol: float = 1e-5,
    shift: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Tensor], object] | None = None,
) -> Solution:
    """As `cg`, for any Hermitian `A - shift * I`. M must be positive definite."""
    method = Iteration("minres", krylov.minimal_residuals, rtol, 0.0, maxiter, callback)
    if isinstance(shift, Tensor) or shift != 0:
        plain = square_operator(A, "A")
        A = LinearOperator(plain.shape, lambda v: plain @ v - shift * v, dtype=plain.dtype)
    return _solve(method, A, b, x0, M, is_hermitian=True)


def bicgstab(
    A: Any,
    b: TensorLike,
    x0: TensorLike = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Tensor], object] | None = None,
) -> Solution:
    """As `cg`, for any square A."""
    method = Iteration("bicgstab", krylov.stabilised_biconjugate, rtol, atol, maxiter, callback)
    return _solve(method, A, b, x0, M, is_hermitian=False)


def gmres(
    A: Any,
    b: TensorLike,
    x0: TensorLike = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Tensor], object] | None = None,
    callback_type: str | None = None,
) -> Solution:
    """As `cg`, for any square A. `maxiter` counts cycles of `restart` steps, 20 by default.

    The callback gets each step's relative residual, or each cycle's x with `callback_type="x"`.
    """
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ValueError(f"callback_type must be 'x' or 'pr_norm', not {callback_type!r}")
    if (steps := 20 if restart is None else operator.index(restart)) < 1:
        raise ValueError(f"restart must be positive, not {restart}")
    matrix = square_operator(A, "A")
    iterate = partial(krylov.restarted_gmres, restart=max(1, min(steps, matrix.shape[0])))
    callbacks = (callback, None) if callback_type == "x" else (None, callback)
    method = Iteration("gmres", iterate, rtol, atol, maxiter, *callbacks)
    return _solve(method, matrix, b, x0, M, is_hermitian=False)
