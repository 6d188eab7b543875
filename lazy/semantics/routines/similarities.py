"""Eigenvectors and Schur forms of matrices that need not be Hermitian."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape, apply
from lazy.graph.ops import Op
from lazy.semantics.arithmetic import elementwise, where
from lazy.semantics.routines.factorisations import Factorisation
from lazy.semantics.routines.inverses import MatrixRoutine, Solve
from lazy.semantics.routines.matrices import adjoint, as_row, product, times, with_diagonal
from lazy.semantics.routines.spectra import over_gaps
from lazy.semantics.routines.stacks import of_finite, one_by_one

_NOISE_ROUNDINGS = 64  # A torque below this share of its terms has cancelled.


def _column_sums(a: Node, combine: Op = Op.ADD) -> Node:
    return build.reduce(combine, a, [len(a.shape) - 2])


def _for_fixed_scale(vectors: Node, g: Node) -> Node:
    """The gradient for vectors of any scale, from that for LAPACK's.

    Those have the length one, and their largest element is real.
    """
    along = _column_sums(times(build.conj(vectors), g))
    real = build.real(vectors)
    sizes = build.where(build.imag(vectors).equals(0), apply(Op.ABS, real), 0)
    is_largest = elementwise(Op.EQUAL, sizes, _column_sums(sizes, Op.MAXIMUM))
    count = _column_sums(build.cast(is_largest, real.dtype))
    turn = where(is_largest, elementwise(Op.DIVIDE, build.imag(along) / count, real), 0)
    return g - times(vectors, build.real(along)) - build.complex_(build.zeros_like(turn), turn)


@dataclass(frozen=True)
class Eig(Factorisation):
    """Its results are complex, whatever the matrix."""

    with_vectors: bool = True

    on_host = True

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        return [(n,), (n, n)] if self.with_vectors else [(n,)]

    def factor_types(self, shape: Shape, dtype: DType) -> list[ArrayType]:
        result = dtypes.complex_of(dtypes.real_of(dtype))
        return [each._replace(dtype=result) for each in super().factor_types(shape, dtype)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        def compute(x: Any) -> Sequence[Any]:
            return tuple(xp.linalg.eig(x)) if self.with_vectors else [xp.linalg.eigvals(x)]

        return of_finite(xp, compute, a)

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        values, vectors = factors if self.with_vectors else Eig().factors(a)
        middle = build.zeros_like(vectors)
        if self.with_vectors:
            within = product(adjoint(vectors), _for_fixed_scale(vectors, gradients[1]))
            middle = over_gaps(within, build.conj(values), gradients[1])
        middle = with_diagonal(middle, as_row(gradients[0]))
        return build.cast(Solve().of(adjoint(vectors), product(middle, adjoint(vectors))), a.dtype)


@dataclass(frozen=True)
class Schur(Factorisation):
    """A real matrix gets the real form, which has a 2 by 2 block for each complex pair."""

    on_host = True

    def factor_shapes(self, m: int, n: int) -> list[Shape]:
        return [(n, n), (n, n)]

    def factorise(self, xp: Any, a: Any) -> Sequence[Any]:
        from scipy import linalg

        types = self.factor_types(a.shape, a.dtype)
        return of_finite(xp, lambda x: one_by_one(linalg.schur, [x], types), a)

    def pull_back(self, a: Node, factors: Sequence[Node], gradients: Sequence[Node]) -> Node:
        (t, z), (by_t, by_z) = factors, gradients
        return product(z, SchurGradient().of(t, product(adjoint(z), by_z), by_t), adjoint(z))


@dataclass(frozen=True)
class SchurGradient(MatrixRoutine):
    """The gradient of the matrix in the Schur basis, from T, Z^H times Z's gradient, and T's.

    Z turns just so that T keeps its form. The constraints of that form get multipliers, which are
    added to T's gradient and leave no torque on Z.
    """

    on_host = True
    copies = 5

    def compute(self, xp: Any, *arrays: Any) -> Any:
        result = ArrayType(arrays[0].shape, arrays[0].dtype)
        return one_by_one(lambda *each: [_balanced(*each)], arrays, [result])[0]

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        raise NotImplementedError("schur has only a first gradient, in reverse mode")


def _balanced(t: Any, within: Any, g: Any) -> Any:
    def torque(g: Any) -> Any:
        moment = t.conj().T @ g - g @ t.conj().T + within
        return moment - moment.conj().T

    # A block keeps the two elements of its diagonal equal.
    (first,), g = np.nonzero(np.diagonal(t, -1)), g.copy()
    second, twist = first + 1, torque(g)[first + 1, first]
    noise = (
        _NOISE_ROUNDINGS * np.finfo(t.dtype).eps * (abs(t).max() * abs(g).max() + abs(within).max())
    )
    shift = np.where(abs(twist) <= noise, 0, twist / (t[first, second] + t[second, first]) / 2)
    g[first, first] -= shift
    g[second, second] += shift
    rest = torque(g)
    return g + _lower_multipliers(t, np.where(abs(rest) <= noise, 0, -rest))


def _lower_multipliers(t: Any, goal: Any) -> Any:
    """The X below T's diagonal blocks for which `T^H X - X T^H` is the goal there."""
    from scipy import linalg

    found, half = np.zeros_like(t), len(t) // 2
    if half and t[half, half - 1]:
        half += 1
    if 0 < half < len(t):
        top, bottom = slice(half), slice(half, None)
        found[top, top] = _lower_multipliers(t[top, top], goal[top, top])
        found[bottom, bottom] = _lower_multipliers(t[bottom, bottom], goal[bottom, bottom])
        corner = t[top, bottom].conj().T
        rest = goal[bottom, top] - corner @ found[top, top] + found[bottom, bottom] @ corner
        trsyl = linalg.get_lapack_funcs("trsyl", dtype=t.dtype)
        solution, scale, is_tied = trsyl(t[bottom, bottom], t[top, top], rest, "C", "C", -1)
        found[bottom, top] = np.nan if is_tied and rest.any() else solution / scale
    return found
