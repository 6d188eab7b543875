"""The logarithm of the gamma function, composed of primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from lazy.graph import dtypes
from lazy.graph.build import where
from lazy.graph.node import Node, apply, literal
from lazy.graph.ops import Op
from lazy.semantics.formulas import is_infinite

# From here on, Stirling's series reaches float64's precision with the terms below.
_STIRLING_FROM = 9.5
# B(2k) / (2k (2k - 1)), of the Bernoulli numbers.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def gammaln(x: Node) -> Node:
    size = apply(Op.ABS, x)
    direct = where(size < _STIRLING_FROM, _by_recurrence(size), _by_stirling(size))
    # gamma(x) gamma(-x) = -pi / (x sin(pi x)), with the sine's argument reduced exactly.
    sine = apply(Op.ABS, apply(Op.SIN, (x - apply(Op.ROUND, x)) * math.pi))
    reflected = math.log(math.pi) - apply(Op.LOG, sine) - apply(Op.LOG, size) - direct
    return where(is_infinite(x), math.inf, where(x < 0, reflected, direct))


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    total = literal(coefficients[-1], x.shape, x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _by_stirling(x: Node) -> Node:
    inverse = apply(Op.RECIPROCAL, x)
    series = _polynomial(inverse * inverse, _STIRLING) * inverse
    return (x - 0.5) * (apply(Op.LOG, x) - 1) + (series + (math.log(2 * math.pi) - 1) / 2)


def _by_recurrence(x: Node) -> Node:
    """Steps to within a half of 2. A series there keeps the zeros at 1 and 2 exact."""
    whole = apply(Op.ROUND, x)
    offset = x - whole
    product = where(whole < 1, x * (x + 1), where(whole < 2, x, 1))
    for step in range(2, math.ceil(_STIRLING_FROM)):
        product = where(whole > step, product * (offset + step), product)
    steps = apply(Op.LOG, product)
    series = _series_at_two(28 if x.dtype == dtypes.float64 else 13)
    return _polynomial(offset, series) * offset + where(whole < 2, -steps, steps)


@functools.cache
def _series_at_two(terms: int) -> list[float]:
    """Taylor's coefficients from the first power on: 1 - gamma, then (-1)^k (zeta(k) - 1) / k."""
    cut = 1000  # Euler and Maclaurin's formula sums the rest.

    def zeta_less_one(k: int) -> float:
        rest = (cut / (k - 1) + 0.5 + k / (12 * cut)) / cut**k
        return math.fsum([*(float(n) ** -k for n in range(2, cut)), rest])

    return [1 - np.euler_gamma, *((-1) ** k * zeta_less_one(k) / k for k in range(2, terms + 1))]
