"""Arithmetic on complex nodes of one shape and dtype, composed of their parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lazy.graph import build, dtypes
from lazy.graph.build import complex_, conj, imag, real, where
from lazy.graph.calls import call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, apply, literal
from lazy.graph.ops import Op
from lazy.semantics.formulas import hypot, is_finite


def multiply(z: Node, w: Node, times: Callable[[Node, Node], Node] = Node.__mul__) -> Node:
    a, b, c, d = real(z), imag(z), real(w), imag(w)
    return complex_(times(a, c) - times(b, d), times(a, d) + times(b, c))


def scaled(z: Node, factor: Node | float) -> Node:
    """A real or complex node times a real factor."""
    return complex_(real(z) * factor, imag(z) * factor) if z.dtype in dtypes.COMPLEX else z * factor


def divide(z: Node, w: Node) -> Node:
    """Smith's method, which divides through by the larger part of `w` so as not to overflow."""
    a, b, c, d = real(z), imag(z), real(w), imag(w)
    turns = apply(Op.ABS, c) < apply(Op.ABS, d)  # Then both are multiplied by -i first.
    a, b, c, d = where(turns, b, a), where(turns, -a, b), where(turns, d, c), where(turns, -c, d)
    ratio = where(c.equals(0), 0, d / c)
    length = c + d * ratio
    return complex_((a + b * ratio) / length, (b - a * ratio) / length)


def reciprocal(z: Node) -> Node:
    return divide(literal(1, z.shape, z.dtype), z)


def _equal(z: Node, w: Node) -> Node:
    return real(z).equals(real(w)) & imag(z).equals(imag(w))


def _exp(z: Node) -> Node:
    length, angle = apply(Op.EXP, real(z)), imag(z)
    # C99's cases, in which a product would be NaN.
    angle = where(real(z).equals(-math.inf) & ~is_finite(angle), 0, angle)
    is_lost = real(z).equals(math.inf) & ~is_finite(angle)
    is_real = angle.equals(0) & ~is_finite(length)
    return complex_(
        where(is_lost, length, length * apply(Op.COS, angle)),
        where(is_real, angle, length * apply(Op.SIN, angle)),
    )


def _expm1(z: Node) -> Node:
    whole, half_sine = _exp(z), apply(Op.SIN, imag(z) * 0.5)
    near = apply(Op.EXPM1, real(z)) * apply(Op.COS, imag(z)) - half_sine * half_sine * 2
    near = near + 0  # The standard has no negative zero here.
    return complex_(where(apply(Op.ABS, real(z)) < 1, near, real(whole) - 1), imag(whole))


def _log(z: Node) -> Node:
    a, b = real(z), imag(z)
    # The length of a finite value can overflow, where that of its half cannot.
    shrink = where(is_finite(hypot(a, b)), literal(1, a.shape, a.dtype), 0.5)
    length = hypot(a * shrink, b * shrink)
    length = where(length.equals(0), apply(Op.ABS, a), length)  # The pole's gradient is NaN, not 0.
    size = apply(Op.LOG, length) + (1 - shrink) * math.log(4)
    return complex_(size, apply(Op.ATAN2, b, a))


def _log1p(z: Node) -> Node:
    a, b = real(z), imag(z)
    far = _log(complex_(a + 1, b))
    near = apply(Op.LOG1P, a * (a + 2) + b * b) * 0.5
    return complex_(where(apply(Op.ABS, a) + apply(Op.ABS, b) < 0.5, near, real(far)), imag(far))


def _power(z: Node, w: Node) -> Node:
    zero = build.zeros_like(z)
    at_zero = where(_equal(w, zero), 1, where(real(w) > 0, zero, math.nan))
    return where(_equal(z, zero), at_zero, _exp(multiply(w, _log(z))))


def whole_power(z: Node, exponent: int) -> Node:
    """By repeated squaring, which is exact for small integers."""
    result = z if exponent else literal(1, z.shape, z.dtype)
    for bit in bin(abs(exponent))[3:]:
        result = multiply(result, result)
        result = multiply(result, z) if bit == "1" else result
    return reciprocal(result) if exponent < 0 else result


@dataclass(frozen=True)
class Analytic(ArrayRoutine):
    """A function whose branch cuts and special values are left to the library."""

    function: str
    core_axes = 0

    @property
    def name(self) -> str:
        return self.function

    def run(self, xp: Any, *arrays: Any) -> Any:
        (z,) = arrays
        result = xp.asarray(getattr(xp, self.function)(z))
        if self.function == "tanh":  # The standard and C99 give this zero different signs.
            result.imag = xp.where(xp.isinf(z.real), xp.copysign(0, z.imag), result.imag)
        return result

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        return multiply(g, conj(_SLOPES[self.function](inputs[0], y)))


def analytic(function: str, z: Node) -> Node:
    return call(Analytic(function), [z], z.shape, z.dtype)


# The derivative of each, from its argument and its result.
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "sqrt": lambda z, y: reciprocal(y + y),
    "sin": lambda z, y: analytic("cos", z),
    "cos": lambda z, y: -analytic("sin", z),
    "tan": lambda z, y: multiply(y, y) + 1,
    "sinh": lambda z, y: analytic("cosh", z),
    "cosh": lambda z, y: analytic("sinh", z),
    "tanh": lambda z, y: 1 - multiply(y, y),
    "arcsin": lambda z, y: reciprocal(analytic("cos", y)),
    "arccos": lambda z, y: -reciprocal(analytic("sin", y)),
    "arctan": lambda z, y: reciprocal(multiply(z, z) + 1),
    "arcsinh": lambda z, y: reciprocal(analytic("cosh", y)),
    "arccosh": lambda z, y: reciprocal(analytic("sinh", y)),
    "arctanh": lambda z, y: reciprocal(1 - multiply(z, z)),
}

OPERATIONS: dict[Op, Callable[..., Node]] = {
    **{op: partial(apply, op) for op in (Op.ADD, Op.SUBTRACT, Op.NEGATIVE)},
    **{op: partial(analytic, op.value) for op in (Op.SQRT, Op.SIN, Op.COS, Op.TAN, Op.TANH)},
    Op.MULTIPLY: multiply,
    Op.DIVIDE: divide,
    Op.RECIPROCAL: reciprocal,
    Op.POWER: _power,
    Op.EQUAL: _equal,
    Op.ABS: lambda z: hypot(real(z), imag(z)),
    Op.ROUND: lambda z: complex_(apply(Op.ROUND, real(z)), apply(Op.ROUND, imag(z))),
    Op.EXP: _exp,
    Op.EXPM1: _expm1,
    Op.LOG: _log,
    Op.LOG1P: _log1p,
    Op.LOG2: lambda z: scaled(_log(z), math.log2(math.e)),
}
