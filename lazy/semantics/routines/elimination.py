"""Factorises one tiny real matrix element by element, so that a loop needs no library call.

A matrix is an array of nodes that have no axes. Like NumPy, these work in float64.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.graph import dtypes
from lazy.graph.node import Node, apply, literal
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import cast, where

Matrix: TypeAlias = NDArray[Any]
_Rows: TypeAlias = list[list[Node]]


def solved(a: Matrix, b: Matrix) -> Matrix:
    """All NaN if `a` is singular."""
    size = len(a)
    rows, _ = _eliminated(_widened(np.concatenate([a, b], 1)))
    x: _Rows = [row[size:] for row in rows]
    for i in reversed(range(size)):
        for k in range(size - 1, i, -1):
            x[i] = [each - rows[i][k] * known for each, known in zip(x[i], x[k], strict=True)]
        x[i] = [each / rows[i][i] for each in x[i]]
    return _unless(_any([rows[i][i].equals(0) for i in range(size)]), x, a)


def inverted(a: Matrix) -> Matrix:
    ones = np.eye(len(a)).tolist()
    return solved(a, np.array([[literal(n, (), a[0, 0].dtype) for n in row] for row in ones]))


def determinant(a: Matrix) -> Matrix:
    """The product of the pivots. NumPy's logarithms serve if a part of it leaves the range."""
    pivots = _signed_pivots(a)
    *parts, product = itertools.accumulate(pivots, operator.mul)
    if sizes := [apply(Op.ABS, each) for each in parts[1:]]:
        sign, logarithm = _sign_and_logarithm(pivots)
        is_lost = _any([(each < sys.float_info.min) | each.equals(math.inf) for each in sizes])
        product = where(is_lost, sign * apply(Op.EXP, logarithm), product)
    return _single(product, a)


def sign_and_logarithm(a: Matrix) -> list[Matrix]:
    return [_single(each, a) for each in _sign_and_logarithm(_signed_pivots(a))]


def _sign_and_logarithm(pivots: Sequence[Node]) -> tuple[Node, Node]:
    signs = (
        where(each > 0, literal(1, (), each.dtype), where(each < 0, -1, each)) for each in pivots
    )
    logarithms = (apply(Op.LOG, apply(Op.ABS, each)) for each in pivots)
    sign = functools.reduce(operator.mul, signs) + 0.0  # A singular matrix's is never -0.
    return sign, functools.reduce(operator.add, logarithms)


def lower_root(a: Matrix) -> Matrix:
    """Cholesky's factor, or all NaN if `a` is not positive definite."""
    rows, failures = _widened(a), []
    for i, row in enumerate(rows):
        for j in range(i + 1):
            for k in range(j):
                row[j] = row[j] - row[k] * rows[j][k]
            if j < i:
                row[j] = row[j] / rows[j][j]
        failures.append(~(row[i] > 0))
        row[i:] = [apply(Op.SQRT, row[i]), *[literal(0, (), dtypes.float64)] * (len(a) - i - 1)]
    return _unless(_any(failures), rows, a)


def _eliminated(rows: _Rows) -> tuple[_Rows, list[Node]]:
    """An upper triangle by Gauss's method with partial pivoting, and whether each swap was made."""
    swaps = []
    for k, top in enumerate(rows):
        for row in rows[k + 1 :]:
            swaps.append(swap := apply(Op.ABS, row[k]) > apply(Op.ABS, top[k]))
            for j in range(k, len(row)):
                top[j], row[j] = where(swap, row[j], top[j]), where(swap, top[j], row[j])
        for row in rows[k + 1 :]:
            factor = row[k] / where(top[k].equals(0), 1, top[k])
            for j in range(k + 1, len(row)):
                row[j] = row[j] - factor * top[j]
    return rows, swaps


def _signed_pivots(a: Matrix) -> list[Node]:
    rows, swaps = _eliminated(_widened(a))
    first, *others = (row[i] for i, row in enumerate(rows))
    for swap in swaps:
        first = where(swap, -first, first)
    return [first, *others]


def _widened(a: Matrix) -> _Rows:
    return [[cast(each, dtypes.float64) for each in row] for row in a]


def _any(conditions: Sequence[Node]) -> Node:
    return functools.reduce(operator.or_, conditions)


def _unless(has_failed: Node, rows: _Rows, model: Matrix) -> Matrix:
    dtype = model[0, 0].dtype
    return np.array([[cast(where(has_failed, math.nan, n), dtype) for n in row] for row in rows])


def _single(value: Node, model: Matrix) -> Matrix:
    return np.array(cast(value, model[0, 0].dtype))
