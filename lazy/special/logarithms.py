"""Logistic functions, entropies and their kind: formulas that mind limits and cancellation."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from lazy.graph.build import where
from lazy.graph.node import Node, apply
from lazy.graph.ops import Op
from lazy.semantics.formulas import is_nan
from lazy.semantics.special import times_log
from lazy.special.arguments import of_tensors

_exp, _expm1, _log, _log1p = (partial(apply, op) for op in (Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P))
_abs = partial(apply, Op.ABS)

# Below this, the derivatives of `expm1(x) / x` and `log1p(x) / x` cancel, so series stand in.
_NEAR_ZERO = 1 / 128
_EXPREL = [1 / math.factorial(n) for n in range(1, 9)]
_LOGREL = [(-1) ** n / (n + 1) for n in range(9)]


@of_tensors
def expit(x: Node) -> Node:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return apply(Op.SIGMOID, x)


@of_tensors
def logit(p: Node) -> Node:
    """`log(p / (1 - p))`, the inverse of `expit`."""
    return where(p < 0.25, _log(p / (1 - p)), _log1p((p * 2 - 1) / (1 - p)))


def _softplus(x: Node) -> Node:
    return where(x > 0, x, 0) + _log1p(_exp(where(x > 0, -x, x)))


@of_tensors
def softplus(x: Node) -> Node:
    """`log(1 + exp(x))`, without overflow."""
    return _softplus(x)


@of_tensors
def log_expit(x: Node) -> Node:
    """`log(expit(x))`, accurate in both tails."""
    return -_softplus(-x)


@of_tensors
def xlogy(x: Node, y: Node) -> Node:
    """`x * log(y)`, and zero where x is zero, unless y is NaN."""
    return times_log(x, y)


@of_tensors
def xlog1py(x: Node, y: Node) -> Node:
    """`x * log1p(y)`, and zero where x is zero, unless y is NaN."""
    return times_log(x, y, Op.LOG1P)


@of_tensors
def entr(x: Node) -> Node:
    """`-x * log(x)`: zero at zero, and `-inf` below."""
    return where(x < 0, -math.inf, -times_log(x, x))


def _divergence(x: Node, y: Node, inside: Node, at_zero: Node | float) -> Node:
    edge = where(x.equals(0) & ~(y < 0), at_zero, apply(Op.MAXIMUM, x, math.inf))
    return where((x > 0) & (y > 0), inside, where(is_nan(y), y, edge))


def _relative_entropy(x: Node, y: Node) -> Node:
    """Where the ratio has left the range, its logarithm is a difference."""
    ratio = x / y
    is_extreme = (ratio < float(np.finfo(x.dtype).smallest_normal)) | ratio.equals(math.inf)
    far = where(is_extreme, _log(x) - _log(y), _log(ratio))
    return x * where((ratio > 0.5) & (ratio < 2), _log1p((x - y) / y), far)


@of_tensors
def rel_entr(x: Node, y: Node) -> Node:
    """`x * log(x / y)`: zero where x is, and infinite outside the domain."""
    return _divergence(x, y, _relative_entropy(x, y), 0)


@of_tensors
def kl_div(x: Node, y: Node) -> Node:
    """`x * log(x / y) - x + y`: y where x is zero, and infinite outside the domain."""
    return _divergence(x, y, _relative_entropy(x, y) + (y - x), y)


@of_tensors
def huber(delta: Node, r: Node) -> Node:
    """Huber's loss: `r**2 / 2` up to `delta`, and a straight line beyond."""
    found = where(apply(Op.LESS_EQUAL, _abs(r), delta), r * r * 0.5, delta * (_abs(r) - delta / 2))
    return where(delta < 0, math.inf, found)


@of_tensors
def pseudo_huber(delta: Node, r: Node) -> Node:
    """`delta**2 * (sqrt(1 + (r / delta)**2) - 1)`, a smooth form of `huber`."""
    ratio = r / delta
    found = delta * delta * _expm1(_log1p(ratio * ratio) * 0.5)
    is_flat = delta.equals(0) | (r.equals(0) & is_nan(found))
    return where(delta < 0, math.inf, where(is_flat, 0, found))


def _series(x: Node, coefficients: list[float]) -> Node:
    """Of the powers from zero on."""
    total = x * coefficients[-1]
    for each in reversed(coefficients[1:-1]):
        total = (total + each) * x
    return total + coefficients[0]


@of_tensors
def exprel(x: Node) -> Node:
    """`expm1(x) / x`, and one at zero."""
    general = where(x.equals(math.inf), math.inf, _expm1(x) / x)
    return where(_abs(x) < _NEAR_ZERO, _series(x, _EXPREL), general)


def _undone(function: Op, series: list[float], x: Node, factor: Node) -> Node:
    """`function(x * factor) / factor`, which is x in the limit."""
    product = x * factor
    general = where(factor.equals(0), x, apply(function, product) / factor)
    return where(_abs(product) < _NEAR_ZERO, x * _series(product, series), general)


@of_tensors
def boxcox(x: Node, lmbda: Node) -> Node:
    """`(x**lmbda - 1) / lmbda`, and `log(x)` where `lmbda` is zero."""
    return _undone(Op.EXPM1, _EXPREL, _log(x), lmbda)


@of_tensors
def boxcox1p(x: Node, lmbda: Node) -> Node:
    """`boxcox(1 + x, lmbda)`, accurate near zero."""
    return _undone(Op.EXPM1, _EXPREL, _log1p(x), lmbda)


@of_tensors
def inv_boxcox(y: Node, lmbda: Node) -> Node:
    """The inverse of `boxcox`."""
    return _exp(_undone(Op.LOG1P, _LOGREL, y, lmbda))


@of_tensors
def inv_boxcox1p(y: Node, lmbda: Node) -> Node:
    """The inverse of `boxcox1p`."""
    return _expm1(_undone(Op.LOG1P, _LOGREL, y, lmbda))


@of_tensors
def cosm1(x: Node) -> Node:
    """`cos(x) - 1`, accurate near zero."""
    sine = apply(Op.SIN, x * 0.5)
    return sine * sine * -2
