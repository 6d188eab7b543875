"""Linear algebra on chains of matrices and on arrays of more axes, and condition numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

from lazy.functions.creation import asarray, asarrays
from lazy.functions.elementwise import isnan, where
from lazy.functions.products import dot
from lazy.functions.views import moveaxis
from lazy.linalg.decompositions import as_matrices, inv, solve, svdvals
from lazy.linalg.measures import matrix_norm
from lazy.semantics.routines.inverses import Inv
from lazy.semantics.shapes import Axes, as_axes
from lazy.tensor import Tensor, TensorLike


def multi_dot(arrays: Sequence[TensorLike]) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The ends may be vectors."""
    if len(factors := asarrays(*arrays)) < 2:
        raise ValueError("multi_dot needs at least two arrays")
    if len(factors) == 2:
        return dot(*factors)
    first, *middle, last = factors
    if any(x.ndim != 2 for x in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise LinAlgError(
            f"shapes {[x.shape for x in factors]} are not those of a chain of matrices"
        )
    lengths = [math.prod(first.shape[:-1]), *(x.shape[0] for x in factors[1:])]
    lengths.append(math.prod(last.shape[1:]))

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that these factors need, and where their last product cuts them."""
        outer = lengths[start] * lengths[stop]
        costs = (
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + outer * lengths[cut], cut)
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        cut = cheapest(start, stop)[1]
        return factors[start] if cut == start else product(start, cut) @ product(cut, stop)

    return product(0, len(factors))


def tensorsolve(a: TensorLike, b: TensorLike, axes: Axes = None) -> Tensor:
    """The x for which `tensordot(a, x, x.ndim)` is b. `axes` of `a` are first moved to its end."""
    a, b = asarrays(a, b)
    if axes is not None:
        moved = as_axes(axes, a.ndim)
        a = moveaxis(a, moved, range(a.ndim - len(moved), a.ndim))
    size = math.prod(shape := a.shape[b.ndim :])
    if a.size != size**2:
        raise LinAlgError(f"shapes {a.shape} and {b.shape} are not those of a square system")
    return solve(a.reshape(size, size), b.flatten()).reshape(shape)


def tensorinv(a: TensorLike, ind: int = 2) -> Tensor:
    """The inverse under `tensordot` over `ind` axes."""
    if ind <= 0:
        raise ValueError(f"ind must be positive, not {ind}")
    shape = (x := asarray(a)).shape
    return inv(x.reshape(math.prod(shape[ind:]), -1)).reshape(shape[ind:] + shape[:ind])


def cond(x: TensorLike, p: Any = None) -> Tensor:
    """The condition number in a norm, by default the ratio of the extreme singular values."""
    a = asarray(x)
    if a.ndim > 1 and 0 in a.shape[-2:]:
        raise LinAlgError("an empty matrix has no condition number")
    if p in (None, 2, -2):
        values = svdvals(a)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        inverse = Tensor._of(Inv().of(as_matrices(a, square=True)))  # NaN where `inv` would raise.
        ratio = matrix_norm(a, ord=p) * matrix_norm(inverse, ord=p)
    return where(isnan(ratio) & ~isnan(a).any((-2, -1)), math.inf, ratio)
