"""The batching rule of each primitive: how to do its work for a whole batch at once.

A rule takes one example's node `y` and its inputs, each with the batch as a new first axis.
An input that all examples share comes as it is, with the rank that it has in `y`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lazy.graph import build, ops
from lazy.graph.calls import call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op

Inputs: TypeAlias = Sequence[Node]


def _is_shared(y: Node, inputs: Inputs, which: int) -> bool:
    return inputs[which] is y.inputs[which]


def _repeated(y: Node, inputs: Inputs, size: int) -> list[Node]:
    """Each input with a batch axis. Repeating is a view, so it costs nothing."""
    return [
        build.broadcast(x, (size, *example.shape))
        for x, example in zip(inputs, y.inputs, strict=True)
    ]


def _like(y: Node, inputs: Inputs, size: int, params: Any) -> Node:
    return Node(y.op, tuple(inputs), (size, *y.shape), y.dtype, params)


def _same_but(shifted: Callable[[Any], Any]) -> Callable[[Node, Inputs, int], Node]:
    """The rule of a primitive that only needs the axes in its params moved up by one."""
    return lambda y, inputs, size: _like(y, _repeated(y, inputs, size), size, shifted(y.params))


def _sliced(y: Node, inputs: Inputs, size: int) -> Node:
    arrays = len(inputs) - len(y.params)  # The rest are starts, which are constants.
    window = tuple((axis + 1, step) for axis, step in y.params)
    return _like(y, [*_repeated(y, inputs, size)[:arrays], *inputs[arrays:]], size, window)


def _examples(indices: Node) -> Node:
    """An index for the batch axis, to go in front of the others."""
    return build.positions(indices.shape, 0, build.index_dtype(indices.shape[0]))


def _gather(y: Node, inputs: Inputs, size: int) -> Node:
    x, *indices = _repeated(y, inputs, size)
    if _is_shared(y, inputs, 0):
        return build.gather(inputs[0], indices)
    return build.gather(x, [_examples(indices[0]), *indices])


def _scatter(y: Node, inputs: Inputs, size: int) -> Node:
    base, updates, *indices = _repeated(y, inputs, size)
    return _like(y, [base, updates, _examples(indices[0]), *indices], size, y.params)


def _matmul(y: Node, inputs: Inputs, size: int) -> Node:
    """With a shared matrix, one large product is faster than a stack of thin ones."""
    left, right = inputs
    if len(y.shape) == 2 and _is_shared(y, inputs, 1):
        rows = build.reshape(left, (size * y.shape[0], right.shape[0]))
    elif len(y.shape) == 2 and _is_shared(y, inputs, 0) and y.shape[1] == 1:
        rows, right = build.reshape(right, (size, left.shape[1])), build.swap_last_axes(left)
    else:
        return build.matmul(*_repeated(y, inputs, size))
    return build.reshape(build.matmul(rows, right), (size, *y.shape))


def _call(y: Node, inputs: Inputs, size: int) -> Node:
    stacks = _repeated(y, inputs, size)
    if not size:
        return literal(0, (0, *y.shape), y.dtype)
    if isinstance(y.params, ArrayRoutine):
        return call(y.params, stacks, (size, *y.shape), y.dtype)
    results = []
    for number in range(size):
        pieces = (build.piece(stack, 0, range(number, number + 1)) for stack in stacks)
        example = [build.reshape(piece, piece.shape[1:]) for piece in pieces]
        results.append(build.reshape(call(y.params, example, y.shape, y.dtype), (1, *y.shape)))
    return build.concat(results, 0)


RULES: dict[Op, Callable[[Node, Inputs, int], Node]] = {
    **dict.fromkeys(ops.ELEMENTWISE | {Op.COPY, Op.BROADCAST}, _same_but(lambda params: params)),
    **dict.fromkeys((Op.VARIABLE, Op.DETACH), lambda y, inputs, size: build.detach(*inputs)),
    **dict.fromkeys(
        (Op.IDENTITY, Op.CHECKED), lambda y, inputs, size: build.mark(y.op, inputs[0], y.params)
    ),
    Op.RESHAPE: lambda y, inputs, size: build.reshape(inputs[0], (size, *y.shape)),
    Op.PERMUTE: _same_but(lambda axes: (0, *(axis + 1 for axis in axes))),
    Op.WINDOW: _same_but(lambda params: (params[0] + 1, *params[1:])),
    Op.SLICE: _sliced,
    Op.UPDATE_SLICE: _sliced,
    Op.CONCAT: _same_but(lambda axis: axis + 1),
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.REDUCE: _same_but(lambda params: (params[0], tuple(axis + 1 for axis in params[1]))),
    Op.CUMSUM: _same_but(lambda axis: axis + 1),
    Op.MATMUL: _matmul,
    Op.CALL: _call,
}
