"""The gradient rules of the elementwise primitives.

A rule builds ordinary nodes from `g`, the gradient of the result `y`, so the backward pass fuses
like anything else and can itself be differentiated. It reads only the values that it names.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lazy.graph import build
from lazy.graph.build import cast, where
from lazy.graph.node import Node, apply
from lazy.graph.ops import Op


def _share_of_winner(g: Node, wins: Node, ties: Node) -> Node:
    return where(wins, g, where(ties, g * 0.5, 0))


def _sign(x: Node) -> Node:
    return where(x.equals(0), 0, where(x.equals(x), apply(Op.COPYSIGN, 1, x), x))


def _power_by_base(g: Node, y: Node, base: Node, exponent: Node) -> Node:
    # At 0 ** 0 the lowered exponent would give 0 * inf.
    lowered = where(exponent.equals(0) & ~(apply(Op.ABS, base) > 0), 1, exponent - 1)
    return g * (exponent * apply(Op.POWER, base, lowered))


def _atan2_scale(g: Node, numerator: Node, rise: Node, run: Node) -> Node:
    # Scaled first, so that the squares neither overflow nor vanish.
    scale = build.detach(apply(Op.MAXIMUM, apply(Op.ABS, rise), apply(Op.ABS, run)))
    rise, run = rise / scale, run / scale
    slope = numerator / scale / (rise * rise + run * run) / scale
    # Zero is the limit at infinity, and PyTorch's choice at the origin.
    return g * where(scale.equals(0) | scale.equals(math.inf), 0, slope)


def _by_own_rule(which: int) -> Callable[..., Node]:
    return lambda g, y, *inputs: y.params.gradient(g, y, inputs, which)


# One rule for each input, called with (g, y, *inputs). None means that the gradient is zero.
# WHERE has none: backward.py carries its condition along as a mask.
ELEMENTWISE: dict[Op, tuple[Callable[..., Node] | None, ...]] = {
    Op.IDENTITY: (lambda g, y, x: cast(g, x.dtype),),
    Op.COPY: (lambda g, y, x: g,),
    Op.CAST: (lambda g, y, x: cast(g, x.dtype),),
    # The gradient of a complex value has the gradients of its parts as its own, as in PyTorch.
    Op.IMAG: (lambda g, y, z: build.complex_(build.zeros_like(g), g),),
    Op.COMPLEX: (lambda g, y, a, b: build.real(g), lambda g, y, a, b: build.imag(g)),
    Op.NEGATIVE: (lambda g, y, x: -g,),
    Op.ABS: (lambda g, y, x: g * _sign(x),),
    Op.FLOOR: (None,),
    Op.ROUND: (None,),
    Op.SQRT: (lambda g, y, x: g / (y + y),),
    Op.RECIPROCAL: (lambda g, y, x: -g * y * y,),
    Op.EXP: (lambda g, y, x: g * y,),
    Op.EXPM1: (lambda g, y, x: g * apply(Op.EXP, x),),
    Op.LOG: (lambda g, y, x: g / x,),
    Op.LOG1P: (lambda g, y, x: g / (x + 1),),
    Op.LOG2: (lambda g, y, x: g / (x * math.log(2)),),
    Op.SIN: (lambda g, y, x: g * apply(Op.COS, x),),
    Op.COS: (lambda g, y, x: -g * apply(Op.SIN, x),),
    Op.TAN: (lambda g, y, x: g / (cosine := apply(Op.COS, x)) / cosine,),
    Op.TANH: (lambda g, y, x: g * (1 - y * y),),
    Op.SIGMOID: (lambda g, y, x: g * (y * (1 - y)),),
    Op.ERF: (lambda g, y, x: g * (apply(Op.EXP, -(x * x)) * (2 / math.sqrt(math.pi))),),
    Op.ADD: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    Op.SUBTRACT: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    Op.MULTIPLY: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    Op.DIVIDE: (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * (a / b / b)),
    Op.FLOOR_DIVIDE: (None, None),
    Op.REMAINDER: (lambda g, y, a, b: g, lambda g, y, a, b: -g * apply(Op.FLOOR_DIVIDE, a, b)),
    Op.POWER: (_power_by_base, lambda g, y, a, b: g * y * apply(Op.LOG, where(a.equals(0), 1, a))),
    Op.ATAN2: (
        lambda g, y, a, b: _atan2_scale(g, b, a, b),
        lambda g, y, a, b: _atan2_scale(g, -a, a, b),
    ),
    Op.MAXIMUM: (
        lambda g, y, a, b: _share_of_winner(g, a > b, a.equals(b)),
        lambda g, y, a, b: _share_of_winner(g, b > a, a.equals(b)),
    ),
    Op.MINIMUM: (
        lambda g, y, a, b: _share_of_winner(g, a < b, a.equals(b)),
        lambda g, y, a, b: _share_of_winner(g, b < a, a.equals(b)),
    ),
    Op.COPYSIGN: (lambda g, y, a, b: g * (_sign(a) * apply(Op.COPYSIGN, 1, b)), None),
    Op.SPECIAL: tuple(map(_by_own_rule, range(3))),
}
