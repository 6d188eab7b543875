"""Gives the solution of `A @ x = b` its gradient by one more solve, with the adjoint of A."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

from numpy.linalg import LinAlgError

from lazy.functions.checks import required
from lazy.modes import no_grad, recording
from lazy.sparse.linalg.maps import TracedMap
from lazy.tensor import Tensor
from lazy.transforms import custom_vjp


class ConvergenceError(LinAlgError):
    """An iterative solver did not converge, where it has no `info` to say so."""


def if_converged(x: Tensor, has_converged: Tensor, complaint: str) -> Tensor:
    """x, which raises when it is computed unless the flag is set."""
    return required(x, has_converged, complaint, ConvergenceError)


class Method(Protocol):
    @property
    def name(self) -> str: ...

    def solve(self, A: Any, M: Any, b: Tensor, x0: Tensor | None) -> tuple[Tensor, Tensor]:
        """x, and an `info` that is zero if it converged. M is about the inverse of A."""

    def for_gradient(self) -> Method:
        """The method for the adjoint system."""


class System(NamedTuple):
    """A and M. Their adjoints are there if a gradient may be asked for."""

    A: TracedMap
    M: TracedMap
    adjoints: tuple[TracedMap, TracedMap] | None


Products = tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]  # That of A, and of M.


def traced_system(products: Products, adjoints: Products | None, b: Tensor) -> System:
    """There are no adjoints to give if both matrices are Hermitian."""

    def traced(pair: Products) -> tuple[TracedMap, TracedMap]:
        with no_grad():  # The solution does not depend on M.
            M = TracedMap.of(pair[1], b.shape, b.dtype)
        return TracedMap.of(pair[0], b.shape, b.dtype), M

    A, M = traced(products)
    if not (recording.get() and (A.needs_gradient or b.requires_grad)):
        return System(A, M, None)
    return System(A, M, traced(adjoints) if adjoints else (A, M))


@partial(custom_vjp, nondiff_argnums=(0,))
def solved(method: Method, system: System, b: Tensor, x0: Tensor | None) -> tuple[Tensor, Tensor]:
    with no_grad():
        return method.solve(system.A, system.M, b, x0)


def _forward(method: Method, system: System, b: Tensor, x0: Tensor | None) -> Any:
    return (found := solved(method, system, b, x0)), (system, found)


def _backward(method: Method, residuals: Any, gradients: tuple[Tensor, Tensor]) -> Any:
    (A, M, adjoints), (x, info) = residuals
    if adjoints is None:  # Only x0 needs a gradient, and x does not depend on it.
        return None, None, None
    adjoint = System(adjoints[0], adjoints[1], (A, M))
    by_b, its_info = solved(method.for_gradient(), adjoint, gradients[0], None)
    advice = "raise maxiter or rtol, or use a preconditioner"
    complaint = f"{method.name} did not converge, so its result has no gradient; {advice}"
    by_b = if_converged(by_b, info == 0, complaint)
    complaint = f"{method.name} did not converge on the system for its gradient; {advice}"
    by_b = if_converged(by_b, its_info == 0, complaint)
    return System(A.gradient([(x, -by_b)]), None, None), by_b, None  # type: ignore[arg-type]


solved.defvjp(_forward, _backward)
