"""The iterations of cg, minres, bicgstab and gmres, as loops of the graph.

Each runs until the norm of its residual is within the tolerance, and gives x, that norm and the
number of its turns. A breakdown makes the norm NaN, which ends the loop too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from lazy.functions.creation import arange, eye, full, zeros, zeros_like
from lazy.functions.elementwise import sqrt, where
from lazy.functions.floats import hypot
from lazy.graph import dtypes
from lazy.semantics.routines.inverses import Solve
from lazy.sparse.linalg.vectors import inner, length, nonzero
from lazy.tensor import Tensor
from lazy.transforms import while_loop

Map: TypeAlias = Callable[[Tensor], Tensor]


class Iterate(NamedTuple):
    x: Tensor
    residual: Tensor
    turns: Tensor


_State: TypeAlias = tuple[Iterate, Any]  # With whatever else a method carries.


@dataclass(frozen=True)
class Stopping:
    tolerance: Tensor
    most_turns: int
    watch: Callable[[Iterate], object] | None = None

    def run(
        self, step: Callable[[Tensor, Any], Any], x: Tensor, residual: Tensor, rest: Any
    ) -> Any:
        """`step(x, rest)` gives the next x, residual and rest. The result is the last state."""

        def goes_on(state: _State) -> Tensor:
            return (state[0].residual > self.tolerance) & (state[0].turns < self.most_turns)

        def turn(state: _State) -> _State:
            x, residual, rest = step(state[0].x, state[1])
            return Iterate(x, residual, state[0].turns + 1), rest

        state = Iterate(x, residual, zeros((), dtypes.int32)), rest
        if self.watch is None:
            return while_loop(goes_on, turn, state)
        while goes_on(state):
            self.watch((state := turn(state))[0])
        return state


def conjugate_gradients(A: Map, M: Map, b: Tensor, x: Tensor, stopping: Stopping) -> Iterate:
    def step(x: Tensor, rest: Any) -> Any:
        r, p, rho = rest
        q = A(p)
        alpha = rho / inner(p, q).real
        r = r - alpha * q
        z = M(r)
        next_rho = inner(r, z).real
        return x + alpha * p, length(r), (r, z + next_rho / rho * p, next_rho)

    r = b - A(x)
    z = M(r)
    found: Iterate = stopping.run(step, x, length(r), (r, z, inner(r, z).real))[0]
    return found


def minimal_residuals(A: Map, M: Map, b: Tensor, x: Tensor, stopping: Stopping) -> Iterate:
    """Paige and Saunders' method. Choi's recurrence gives the residual, whatever M is."""

    def step(x: Tensor, rest: Any) -> Any:
        r, (earlier, latest, z), (old_w, w), (old_beta, beta, cos, sin, dbar, epsilon, phibar) = (
            rest
        )
        # A step of Lanczos, with vectors that are not normalised.
        v = z / beta
        following = A(v) - beta / old_beta * earlier
        alpha = inner(v, following).real
        following = following - alpha / beta * latest
        z = M(following)
        next_beta = sqrt(inner(following, z).real)
        # The last rotation is applied to the new column, and the next one is found.
        delta, gbar = cos * dbar + sin * alpha, sin * dbar - cos * alpha
        gamma = hypot(gbar, next_beta)
        next_cos, next_sin = gbar / gamma, next_beta / gamma
        phi, next_w = next_cos * phibar, (v - epsilon * old_w - delta * w) / gamma
        r = next_sin * next_sin * r - phi / gamma * following
        scalars = beta, next_beta, next_cos, next_sin, -cos * next_beta, sin * next_beta
        rest = r, (latest, following, z), (w, next_w), (*scalars, next_sin * phibar)
        return x + phi * next_w, length(r), rest

    r = b - A(x)
    z, nothing = M(r), zeros_like(r)
    beta = sqrt(inner(r, z).real)
    zero = zeros_like(beta)
    scalars = zero + 1, beta, zero - 1, zero, zero, zero, beta
    rest = r, (nothing, r, z), (nothing, nothing), scalars
    found: Iterate = stopping.run(step, x, length(r), rest)[0]
    return found


def stabilised_biconjugate(A: Map, M: Map, b: Tensor, x: Tensor, stopping: Stopping) -> Iterate:
    def step(x: Tensor, rest: Any) -> Any:
        r, p, rho = rest
        v = A(first := M(p))
        alpha = rho / inner(shadow, v)
        s = r - alpha * v
        t = A(second := M(s))
        omega = inner(t, s) / nonzero(inner(t, t).real)
        r = s - omega * t
        next_rho = inner(shadow, r)
        p = r + next_rho / rho * (alpha / omega) * (p - omega * v)
        return x + alpha * first + omega * second, length(r), (r, p, next_rho)

    shadow = b - A(x)
    rest = shadow, shadow, inner(shadow, shadow)
    found: Iterate = stopping.run(step, x, length(shadow), rest)[0]
    return found


def orthogonalised(basis: Tensor, w: Tensor, weighted: Map = lambda w: w) -> tuple[Tensor, Tensor]:
    """One pass of classical Gram-Schmidt against the rows: what is left, and the coefficients."""
    coefficients = basis.conj() @ weighted(w)
    return w - coefficients @ basis, coefficients


def restarted_gmres(
    A: Map,
    M: Map,
    b: Tensor,
    x: Tensor,
    stopping: Stopping,
    *,
    restart: int,
    watch_steps: Callable[[Iterate], object] | None = None,
) -> Iterate:
    """M is applied on the right, so the residual is that of the system itself."""
    places = arange(restart + 1, dtype=dtypes.int32)

    def arnoldi(j: Tensor, rest: Any) -> Any:
        """`rotations` is the product of those that make the Hessenberg matrix a triangle."""
        basis, rotations, triangle, norm = (each.copy() for each in rest)
        w, first = orthogonalised(basis, A(M(basis[j])))
        w, second = orthogonalised(basis, w)
        below, column = length(w), rotations @ (first + second)
        basis[j + 1] = w / nonzero(below)
        pivot = hypot(abs(column[j]), below)
        cos, sin = column[j] / pivot, below / pivot
        upper, lower = rotations[j].copy(), rotations[j + 1].copy()
        rotations[j], rotations[j + 1] = cos.conj() * upper + sin * lower, cos * lower - sin * upper
        triangle[j] = where(places == j, pivot, column)[:restart]
        return j + 1, norm * abs(sin * upper[0]), (basis, rotations, triangle, norm)

    def cycle(x: Tensor, r: Tensor) -> Any:
        norm = length(r)
        basis = where(places[:, None] == 0, r / norm, 0)
        rest = basis, eye(restart + 1, dtype=r.dtype), eye(restart, dtype=r.dtype), norm
        steps = Stopping(stopping.tolerance, restart, watch_steps)
        done, (basis, rotations, triangle, _) = steps.run(
            arnoldi, full((), 0, places.dtype), norm, rest
        )
        target = where(places < done.turns, rotations[:, 0] * norm, 0)[:restart, None]
        weights = Tensor._of(Solve().of(triangle.T._node, target._node))
        x = x + M(weights[:, 0] @ basis[:restart])
        r = b - A(x)
        return x, length(r), r

    r = b - A(x)
    found: Iterate = stopping.run(cycle, x, length(r), r)[0]
    return found
