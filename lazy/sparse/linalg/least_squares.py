"""LSQR (Paige and Saunders, 1982). Its gradient is that of the pseudo-inverse, by three solves."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from lazy.functions.creation import zeros, zeros_like
from lazy.functions.elementwise import isfinite, sqrt, where
from lazy.functions.floats import hypot
from lazy.functions.manipulation import concat
from lazy.graph import dtypes
from lazy.linalg import vector_norm
from lazy.modes import no_grad
from lazy.sparse.linalg.implicit import if_converged
from lazy.sparse.linalg.maps import TracedMap
from lazy.sparse.linalg.operators import LinearOperator, aslinearoperator
from lazy.sparse.linalg.vectors import as_vector, length, nonzero, scale_of, working_dtype
from lazy.tensor import Tensor, TensorLike
from lazy.transforms import custom_vjp, while_loop

_RUNNING = -1
_SOLVED = (0, 1, 2, 4, 5)  # The values of `istop` that mean so.


class LsqrResult(NamedTuple):
    x: Tensor
    istop: Tensor
    itn: Tensor
    r1norm: Tensor
    r2norm: Tensor
    anorm: Tensor
    acond: Tensor
    arnorm: Tensor
    xnorm: Tensor
    var: Tensor


@dataclass(frozen=True)
class _Tests:
    atol: float
    btol: float
    conlim: float
    turns: int
    calc_var: bool = False

    def verdict(self, found: LsqrResult, bnorm: Tensor) -> Tensor:
        """SciPy's `istop`. The first test that holds decides."""
        fit, growth = found.r2norm / bnorm, found.anorm * found.xnorm / bnorm
        slope, inverse = found.arnorm / nonzero(found.anorm * found.r2norm), 1 / found.acond
        tests = [
            fit <= self.btol + self.atol * growth,
            slope <= self.atol,
            inverse <= (1 / self.conlim if self.conlim > 0 else 0),
            1 + fit / (1 + growth) <= 1,
            1 + slope <= 1,
            1 + inverse <= 1,
            (found.itn >= self.turns) | ~isfinite(found.r2norm),
        ]
        istop = zeros((), dtypes.int32) + _RUNNING
        for code, holds in reversed(list(enumerate(tests, 1))):
            istop = where(holds, code, istop)
        return istop


def _normalised(x: Tensor) -> tuple[Tensor, Tensor]:
    norm = length(x)
    return x / nonzero(norm), norm


@partial(custom_vjp, nondiff_argnums=(0,))
@no_grad()
def _shortest_fit(tests: _Tests, A: TracedMap, adjoint: TracedMap, b: Tensor) -> LsqrResult:
    """`pinv(A) @ b`."""

    def step(state: Any) -> Any:
        found, u, v, w, alpha, rhobar, spread = state
        u, beta = _normalised(A(v) - alpha * u)
        anorm = sqrt(found.anorm**2 + alpha**2 + beta**2)
        v, alpha = _normalised(adjoint(u) - beta * v)
        rho = hypot(rhobar, beta)
        cos, sin, direction = rhobar / rho, beta / rho, w / rho
        x, rnorm = found.x + cos * found.r2norm * direction, sin * found.r2norm
        spread = spread + length(direction) ** 2
        var = found.var + abs(direction) ** 2 if tests.calc_var else found.var
        norms = rnorm, rnorm, anorm, anorm * sqrt(spread), alpha * abs(cos) * rnorm, length(x)
        found = LsqrResult(x, found.istop, found.itn + 1, *norms, var)
        found = found._replace(istop=tests.verdict(found, bnorm))
        return found, u, v, v - sin * alpha * direction, alpha, -cos * alpha, spread

    scale = scale_of(b)
    u, bnorm = _normalised(b / scale)
    v, alpha = _normalised(adjoint(u))
    zero, turns = zeros_like(alpha), zeros((), dtypes.int32)
    istop = where(alpha * bnorm == 0, turns, _RUNNING)
    norms = bnorm, bnorm, zero, zero, alpha * bnorm, zero
    first = LsqrResult(zeros_like(v), istop, turns, *norms, zeros_like(v.real))
    found: LsqrResult = while_loop(
        lambda state: state[0].istop == _RUNNING, step, (first, u, v, v, alpha, alpha, zero)
    )[0]
    scaled = ("x", "r1norm", "r2norm", "arnorm", "xnorm")
    return found._replace(**{name: getattr(found, name) * scale for name in scaled})


def _checked(found: LsqrResult, x: Tensor, complaint: str) -> Tensor:
    is_solved = sum(found.istop == code for code in _SOLVED) > 0
    advice = "raise iter_lim, conlim or the tolerances"
    return if_converged(x, is_solved, f"lsqr did not converge{complaint}; {advice}")  # type: ignore[arg-type]


def _forward(tests: _Tests, A: TracedMap, adjoint: TracedMap, b: Tensor) -> Any:
    return (found := _shortest_fit(tests, A, adjoint, b)), (A, adjoint, b, found)


def _backward(tests: _Tests, residuals: Any, gradients: LsqrResult) -> Any:
    """Golub and Pereyra's formula, for a rank that stays the same."""
    (A, adjoint, b, found), x = residuals, residuals[-1].x
    g = _checked(found, gradients.x, ", so its result has no gradient")
    tests = replace(tests, turns=max(tests.turns, 10 * min(x.size, b.size)), calc_var=False)

    def fit(first: TracedMap, second: TracedMap, target: Tensor) -> Tensor:
        result = _shortest_fit(tests, first, second, target)
        return _checked(result, result.x, " on a system for its gradient")

    by_b = fit(adjoint, A, g)
    pairs = [(x, -by_b), (fit(A, adjoint, by_b), b - A(x)), (g - adjoint(by_b), fit(adjoint, A, x))]
    return A.gradient(pairs), None, by_b


_shortest_fit.defvjp(_forward, _backward)


def _damped(A: LinearOperator, damp: Any) -> LinearOperator:
    """A, with `damp` times the identity below it."""
    rows, columns = A.shape
    return LinearOperator(
        (rows + columns, columns),
        lambda v: concat([A @ v, damp * v]),
        lambda u: A.rmatvec(u[:rows]) + damp * u[rows:],
    )


def lsqr(
    A: Any,
    b: TensorLike,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    iter_lim: int | None = None,
    show: bool = False,
    calc_var: bool = False,
    x0: TensorLike = None,
) -> LsqrResult:
    """The x nearest x0 that minimises `norm(A @ x - b) ** 2 + (damp * norm(x - x0)) ** 2`.

    It gives SciPy's ten results. It has converged unless `istop` is 3, 6 or 7. Gradients flow
    through x, `r1norm`, `r2norm` and `xnorm`. `show` prints nothing.
    """
    rows, columns = (matrix := aslinearoperator(A)).shape
    turns = max(1, 2 * columns) if iter_lim is None else operator.index(iter_lim)
    if not (atol >= 0 and btol >= 0 and conlim >= 0 and turns > 0):
        raise ValueError("iter_lim must be positive, and no tolerance may be negative")
    b = as_vector(b, rows, "b")
    b = b.astype(dtype := working_dtype(matrix, b))
    x0 = None if x0 is None else as_vector(x0, columns, "x0").astype(dtype)
    b = b if x0 is None else b - matrix @ x0
    if isinstance(damp, Tensor) or damp != 0:
        matrix, b = _damped(matrix, damp), concat([b, zeros(columns, dtype)])
    forward = TracedMap.of(matrix.matvec, (columns,), dtype)
    adjoint = TracedMap.of(matrix.rmatvec, b.shape, dtype)
    found = _shortest_fit(_Tests(atol, btol, conlim, turns, calc_var), forward, adjoint, b)
    x, found = found.x, LsqrResult(*(each.detach() for each in found))
    r = b - forward(x)
    norms = {"r1norm": vector_norm(r[:rows]), "r2norm": vector_norm(r), "xnorm": vector_norm(x)}
    return found._replace(x=x if x0 is None else x + x0, **norms)
