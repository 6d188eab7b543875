"""Lanczos' method with thick restarts (Wu and Simon, 2000), as two nested loops of the graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.functions.creation import arange, asarray, eye, zeros
from lazy.functions.elementwise import floor, isfinite, maximum, minimum, sqrt, where
from lazy.functions.manipulation import concat
from lazy.functions.sorting import argsort
from lazy.graph import dtypes
from lazy.linalg import eigh
from lazy.sparse.linalg.krylov import Map, orthogonalised
from lazy.sparse.linalg.vectors import epsilon, inner, length, nonzero
from lazy.tensor import Tensor
from lazy.transforms import fori_loop, while_loop

WHICH = ("LM", "SM", "LA", "SA", "BE")
# What is left of a product after its projections is only rounding, below so many epsilons of it.
_ROUNDINGS = 64


@dataclass(frozen=True)
class Lanczos:
    wanted: int
    which: str
    width: int  # The vectors in the basis.
    most_restarts: int
    tolerance: float

    def _best_first(self, values: Tensor) -> Tensor:
        """The order of ascending values."""
        if self.which in ("LM", "SM"):
            return argsort(abs(values), descending=self.which == "LM").astype(dtypes.int32)
        up = arange(self.width, dtype=dtypes.int32)
        if self.which == "BE":
            return where(up % 2 == 0, self.width - 1 - up // 2, up // 2)
        return up if self.which == "SA" else self.width - 1 - up

    def run(self, operator: Map, mass: Map, start: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The wanted eigenvalues, their vectors as rows, and whether all have converged.

        The operator is self-adjoint in the inner product of the mass matrix.
        """
        width, wanted, dtype, eps = self.width, self.wanted, start.dtype, epsilon(start.dtype)
        kept = wanted + (width - wanted) // 2
        noise = asarray(np.random.default_rng(0).uniform(9, 99, start.size), dtypes.real_of(dtype))

        def norm_of(w: Tensor) -> Tensor:
            return sqrt(maximum(inner(w, mass(w)).real, 0))

        def fresh(number: Any) -> Tensor:
            turns: Tensor = noise * (number % 997 + 1)
            return turns - floor(turns) - 0.5

        def expand(j: Tensor, state: Any) -> Any:
            basis, projection, _, steps = state
            w, first = orthogonalised(basis, operator(basis[j]), mass)
            # If the basis spans an invariant subspace, the search goes on in a new direction.
            is_spanned = norm_of(w) <= _ROUNDINGS * eps * length(first)
            w, second = orthogonalised(basis, where(is_spanned, fresh(steps), w), mass)
            norm = norm_of(w)
            basis[j + 1] = w / nonzero(norm)
            projection[j] = (first + where(is_spanned, 0, second))[:width].conj()
            return basis, projection, where(is_spanned, 0, norm), steps + 1

        def cycle(state: Any) -> Any:
            basis, projection, filled, steps, restarts, _ = state
            first = basis, projection, zeros((), noise.dtype), steps
            basis, projection, beta, steps = fori_loop(filled, width, expand, first)
            is_finite = isfinite(projection).all()
            values, vectors = eigh(where(is_finite, projection, 0))
            floor_ = eps * abs(values).max()
            best = self._best_first(values)[:kept]
            values, vectors = values[best], vectors[:, best]
            errors = abs(beta * vectors[-1])[:wanted]
            allowed = maximum(self.tolerance * abs(values[:wanted]), floor_)
            rest = zeros((width - kept, start.size), dtype)
            basis = concat([vectors.T @ basis[:width], basis[width:], rest])
            diagonal = concat([values, zeros(width - kept, values.dtype)])
            restarts = where(is_finite, restarts + 1, self.most_restarts)
            has_converged = is_finite & (errors <= allowed).all()
            projection = eye(width, dtype=dtype) * diagonal
            return basis, projection, minimum(filled, 0) + kept, steps, restarts, has_converged

        start = where(length(start) > 0, start, fresh(0))
        basis = where(
            arange(width + 1, dtype=dtypes.int32)[:, None] == 0, start / norm_of(start), 0
        )
        zero = zeros((), dtypes.int32)
        first = basis, zeros((width, width), dtype), zero, zero + 1, zero, zeros((), bool)
        basis, projection, *_, has_converged = while_loop(
            lambda state: ~state[-1] & (state[-2] < self.most_restarts), cycle, first
        )
        return projection.diagonal()[:wanted].real, basis[:wanted], has_converged
