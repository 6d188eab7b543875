"""The gradient rule of each primitive.

A rule builds ordinary nodes from `g`, the gradient of the result `y`, so the backward pass fuses
like anything else and can itself be differentiated. It reads only the values that it names.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from lazy.graph import build
from lazy.graph.build import cast, reshape, swap_last_axes, where
from lazy.graph.node import Node, apply, literal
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
    return g * (numerator / scale / (rise * rise + run * run) / scale)


# One rule for each input, called with (g, y, *inputs). None means that the gradient is zero.
# WHERE has none: backward.py carries its condition along as a mask.
ELEMENTWISE: dict[Op, tuple[Callable[..., Node] | None, ...]] = {
    Op.IDENTITY: (lambda g, y, x: g,),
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
}

Inputs: TypeAlias = Sequence[Node]


def _permute(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    return build.permute(g, sorted(range(len(y.params)), key=y.params.__getitem__))


def _broadcast(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    return build.reduce(Op.ADD, g, build.broadcast_axes(inputs[0].shape, y.shape))


def _slice(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    x, *starts = inputs
    return Node(Op.UPDATE_SLICE, (build.zeros_like(x), g, *starts), x.shape, x.dtype, y.params)


def _window(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    """Adds the windows up where they overlap, a place or a window at a time, whichever is fewer."""
    (x,), (axis, *steps) = inputs, y.params
    few = int(y.shape[axis + 1] <= y.shape[axis])
    length, step = y.shape[axis + 1 - few], steps[1 - few]
    total = None
    for number in range(y.shape[axis + few]):
        part = build.piece(g, axis + few, range(number, number + 1))
        part = reshape(part, build.with_length(x.shape, axis, length))
        start = number * steps[few]
        places = build.ranges_along(x.shape, axis, range(start, start + length * step, step))
        spread = build.update_slice(build.zeros_like(x), part, places, fixed=True)
        total = spread if total is None else total + spread
    assert total is not None
    return total


def _update_slice(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    _, x, *starts = inputs
    if which == 0:
        return Node(Op.UPDATE_SLICE, (g, build.zeros_like(x), *starts), y.shape, y.dtype, y.params)
    return Node(Op.SLICE, (g, *starts), x.shape, x.dtype, y.params)


def _concat(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    axis = y.params
    start = sum(earlier.shape[axis] for earlier in inputs[:which])
    return build.piece(g, axis, range(start, start + inputs[which].shape[axis]))


def _gather(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    return build.scatter(build.zeros_like(inputs[0]), g, inputs[1:], Op.ADD)


def _scatter(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    _, updates, *indices = inputs
    if y.params is Op.ADD:
        return g if which == 0 else build.gather(g, indices)
    if which == 0:
        return build.scatter(g, build.zeros_like(updates), indices, None)
    # Of several writes to one place, only the last one counts.
    count = indices[0].size
    turn = reshape(build.iota(count, build.index_dtype(count)), indices[0].shape)
    last = build.scatter(literal(0, y.shape[: len(indices)], turn.dtype), turn, indices, None)
    counts = build.gather(last, indices).equals(turn)
    counts = reshape(counts, counts.shape + (1,) * (len(y.shape) - len(indices)))
    return where(build.broadcast(counts, updates.shape), build.gather(g, indices), 0)


def _reduce(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    (x,), (combine, axes) = inputs, y.params
    if combine is Op.ADD or x.size == 0:
        return build.broadcast(g, x.shape)
    if combine is Op.MULTIPLY:
        for count, axis in reversed(list(enumerate(axes))):
            g = _product(g, build.reduce(combine, x, axes[:count]), axis)
        return g
    # Found afresh: `y` may hold bits from another plan, which rounded x differently.
    best = build.broadcast(build.reduce(combine, x, axes), x.shape)
    wins = x.equals(best) | ~x.equals(x)
    winners = build.reduce(Op.ADD, cast(wins, x.dtype), axes)
    return where(wins, build.broadcast(g / winners, x.shape), 0)


def _product(g: Node, x: Node, axis: int) -> Node:
    """Differentiates a product as a tree of pairs, which needs no division and so allows zeros."""
    length = x.shape[axis]
    level = build.extend(x, axis, 1 << (length - 1).bit_length(), 1)
    siblings = []
    while (half := level.shape[axis] // 2) > 0:
        low, high = (build.piece(level, axis, range(start, start + half)) for start in (0, half))
        siblings.append((high, low))
        level = low * high
    for pair in reversed(siblings):
        g = build.concat([g * sibling for sibling in pair], axis)
    return build.piece(g, axis, range(length))


def _cumsum(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    return build.flip(build.cumsum(build.flip(g, y.params), y.params), y.params)


def _matmul(g: Node, y: Node, inputs: Inputs, which: int) -> Node:
    left, right = inputs
    first, second = (g, swap_last_axes(right)) if which == 0 else (swap_last_axes(left), g)
    operand = inputs[which]
    if operand.op is Op.PERMUTE and operand.params[-1] == len(y.shape) - 2:
        # Computed transposed, the gradient comes out in the layout of the array under the view.
        return swap_last_axes(build.matmul(swap_last_axes(second), swap_last_axes(first)))
    return build.matmul(first, second)


# Called with (g, y, inputs, the position of the input whose gradient is wanted).
STRUCTURAL: dict[Op, Callable[[Node, Node, Inputs, int], Node]] = {
    Op.RESHAPE: lambda g, y, inputs, which: reshape(g, inputs[0].shape),
    Op.PERMUTE: _permute,
    Op.BROADCAST: _broadcast,
    Op.WINDOW: _window,
    Op.SLICE: _slice,
    Op.UPDATE_SLICE: _update_slice,
    Op.CONCAT: _concat,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.REDUCE: _reduce,
    Op.CUMSUM: _cumsum,
    Op.MATMUL: _matmul,
    Op.CALL: lambda g, y, inputs, which: y.params.gradient(g, y, inputs, which),
}
