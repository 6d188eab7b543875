"""Real functions composed of primitives, so that they fuse and differentiate on every device.

Each takes float32 or float64 nodes of one shape.
"""

from __future__ import annotations

import math

import numpy as np

from lazy.graph.build import detach, where
from lazy.graph.node import Node, apply, literal
from lazy.graph.ops import Op

# Past this, adding one to a square changes nothing, even in float64.
_LARGE = 2.0**28
# Past this, exp(-x) is lost beside exp(x).
_ONE_SIDED = 20.0


def is_nan(x: Node) -> Node:
    return ~x.equals(x)


def is_infinite(x: Node) -> Node:
    return apply(Op.ABS, x).equals(math.inf)


def is_finite(x: Node) -> Node:
    return apply(Op.ABS, x) < math.inf


def _unsigned(x: Node) -> tuple[Node, Node]:
    """The magnitude and the sign. Unlike `abs`, the magnitude keeps a slope at zero."""
    sign = apply(Op.COPYSIGN, 1, detach(x))
    return x * sign, sign


def _other_side(x: Node) -> Node:
    """Of a right triangle with the side x and the hypotenuse one."""
    return apply(Op.SQRT, 1 - x) * apply(Op.SQRT, x + 1)


def asin(x: Node) -> Node:
    return apply(Op.ATAN2, x, _other_side(x))


def acos(x: Node) -> Node:
    return apply(Op.ATAN2, _other_side(x), x)


def atan(x: Node) -> Node:
    return apply(Op.ATAN2, x, 1)


def _half_exp(size: Node) -> Node:
    """Which is finite a little further than exp is."""
    root = apply(Op.EXP, size * 0.5)
    return root * 0.5 * root


def sinh(x: Node) -> Node:
    size, sign = _unsigned(x)
    grown = apply(Op.EXPM1, size)
    return where(size < _ONE_SIDED, (grown + grown / (grown + 1)) * 0.5, _half_exp(size)) * sign


def cosh(x: Node) -> Node:
    size, _ = _unsigned(x)
    grown = apply(Op.EXPM1, size)
    return where(size < _ONE_SIDED, grown * grown / (grown + 1) * 0.5 + 1, _half_exp(size))


def _log_of_twice(large: Node) -> Node:
    return apply(Op.LOG, large) + math.log(2)


def asinh(x: Node) -> Node:
    size, sign = _unsigned(x)
    square = size * size
    near = apply(Op.LOG1P, size + square / (apply(Op.SQRT, square + 1) + 1))
    return where(size > _LARGE, _log_of_twice(size), near) * sign


def acosh(x: Node) -> Node:
    near = apply(Op.LOG1P, x - 1 + apply(Op.SQRT, x - 1) * apply(Op.SQRT, x + 1))
    return where(x > _LARGE, _log_of_twice(x), near)


def atanh(x: Node) -> Node:
    size, sign = _unsigned(x)
    return apply(Op.LOG1P, (size + size) / (1 - size)) * 0.5 * sign


def log10(x: Node) -> Node:
    """Measured from the nearest power of ten, so that such powers give whole numbers."""
    most = math.floor(-math.log10(np.finfo(x.dtype).smallest_normal))
    nearest = apply(Op.ROUND, apply(Op.LOG2, detach(x)) * math.log10(2))
    nearest = apply(Op.MINIMUM, apply(Op.MAXIMUM, nearest, -most), most)
    return nearest + apply(Op.LOG, x / apply(Op.POWER, 10, nearest)) * math.log10(math.e)


def balancing_scale(size: Node) -> Node:
    """A power of two, and so exact, that brings a magnitude to where its square is a normal float.

    It is one for all ordinary sizes. Two steps each way keep the gradient within range too.
    """
    reach, size = 2.0 ** (np.finfo(size.dtype).maxexp * 3 // 8), detach(size)
    scale = literal(1, size.shape, size.dtype)
    for step in (reach, reach**2):
        scale = where(size > step, 1 / step, where(size < 1 / step, step, scale))
    return scale


def hypot(a: Node, b: Node) -> Node:
    """Scaled so that the squares neither overflow nor vanish. Its gradient at zero is zero."""
    sizes = apply(Op.ABS, a), apply(Op.ABS, b)
    scale = balancing_scale(apply(Op.MAXIMUM, *sizes))
    squares = (a * scale) * (a * scale) + (b * scale) * (b * scale)
    length = where(squares.equals(0), 0, apply(Op.SQRT, squares) / scale)
    return where(is_infinite(a), sizes[0], where(is_infinite(b), sizes[1], length))


def logaddexp(a: Node, b: Node) -> Node:
    """Two impossible states, both -inf, get no gradient, as in `logsumexp`."""
    high, low = where(a > b, a, b), where(a > b, b, a)
    total = high + apply(Op.LOG1P, apply(Op.EXP, low - high))
    at_infinity = where(a < 0, -math.inf, (a + b) * 0.5)
    return where(a.equals(b) & is_infinite(a), at_infinity, total)
