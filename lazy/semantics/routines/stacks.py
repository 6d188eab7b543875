"""Runs a library's routine on a stack of matrices so that a bad one spoils only its own results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazy.graph.calls import ArrayType


def isolating_failures(
    xp: Any, compute: Callable[..., Sequence[Any]], arrays: Sequence[Any], types: list[ArrayType]
) -> Sequence[Any]:
    """The results, with NaN for each matrix on which the library gives up.

    It raises for the whole stack, so the stack is halved until those matrices are found.
    """
    try:
        return compute(*arrays)
    except np.linalg.LinAlgError:
        batch = arrays[0].shape[:-2]
    count, rank = math.prod(batch), len(batch)
    if count <= 1:
        return [xp.full(shape, np.nan, dtype) for shape, dtype in types]
    flat, halves = [each.reshape(count, *each.shape[rank:]) for each in arrays], []
    for start, stop in ((0, count // 2), (count // 2, count)):
        part_types = [ArrayType((stop - start, *shape[rank:]), dtype) for shape, dtype in types]
        halves.append(isolating_failures(xp, compute, [x[start:stop] for x in flat], part_types))
    results = zip(zip(*halves, strict=True), types, strict=True)
    return [xp.concatenate(parts).reshape(each.shape) for parts, each in results]


def one_by_one(
    compute: Callable[..., Sequence[Any]], arrays: Sequence[Any], types: Sequence[ArrayType]
) -> Sequence[Any]:
    """The results of a routine that takes no stacks."""
    results = [np.empty(*each) for each in types]
    for place in np.ndindex(arrays[0].shape[:-2]):
        for result, found in zip(results, compute(*(x[place] for x in arrays)), strict=True):
            result[place] = found
    return results


def of_finite(
    xp: Any, compute: Callable[[Any], Sequence[Any]], a: Any, stand_in: Any = 0
) -> Sequence[Any]:
    """The results, with NaN for each matrix that is not finite.

    Given such a matrix, LAPACK's iterative routines may return plausible numbers, or never return.
    """
    is_finite = xp.isfinite(a).all((-2, -1))
    if is_finite.all():
        return compute(a)

    def kept(x: Any, filler: Any) -> Any:
        spread = is_finite.reshape(is_finite.shape + (1,) * (x.ndim - is_finite.ndim))
        return xp.where(spread, x, filler)

    return [kept(each, np.nan) for each in compute(kept(a, stand_in))]
