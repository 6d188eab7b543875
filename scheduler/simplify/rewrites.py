"""Rewrites that remove work on every device. None changes an elementwise result."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lazy.graph import build
from lazy.graph.node import Node, decode, encode, literal
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, VIEWS, WRITES, Op, identity_of
from lazy.graph.primitives.writes import is_small_write, unpermuted
from lazy.graph.sizes import varies


def rewritten(node: Node) -> Node | None:
    """A simpler node with the same value, given inputs that are simplified already."""
    if node.size == 0:
        return None if node.op is Op.LITERAL else build.zeros_like(node)
    if node.op in VIEWS and (source := node.inputs[0]).op in CONSTANTS:
        return Node(source.op, (), node.shape, node.dtype, source.params)
    if node.op in ELEMENTWISE:
        return _drop_unit_factor(node) or _broadcast_last(node) or _select_last(node)
    return _RULES[node.op](node) if node.op in _RULES else None


def _distinct(node: Node) -> Node:
    """The smallest node of the same rank that broadcasts to this one."""
    if node.op in CONSTANTS:
        return Node(node.op, (), (1,) * len(node.shape), node.dtype, node.params)
    return node.inputs[0] if node.op is Op.BROADCAST else node


def _drop_unit_factor(node: Node) -> Node | None:
    """Removes a multiplication by a literal one, with which every backward pass starts."""
    if node.op is Op.MULTIPLY:
        for factor, other in (node.inputs, node.inputs[::-1]):
            if factor.op is Op.LITERAL and factor.params == encode(1, factor.dtype):
                return other
    return None


def _broadcast_last(node: Node) -> Node | None:
    """Computes each distinct value once, and repeats the result instead of the operands."""
    if any(source.op is not Op.BROADCAST and source.op not in CONSTANTS for source in node.inputs):
        return None
    operands = [_distinct(source) for source in node.inputs]
    axes = zip(*(operand.shape for operand in operands), strict=True)
    shape = tuple(next((each for each in lengths if each != 1), 1) for lengths in axes)
    if shape == node.shape:
        return None
    inputs = tuple(build.broadcast(operand, shape) for operand in operands)
    return build.broadcast(Node(node.op, inputs, shape, node.dtype, node.params), node.shape)


def _select_last(node: Node) -> Node | None:
    """Works on the two numbers of a mask such as `tril(ones)`, and then selects between them."""
    varying = [source for source in node.inputs if _distinct(source).size != 1]
    if len(varying) != 1 or varying[0].op is not Op.WHERE:
        return None
    condition, *numbers = varying[0].inputs
    if any(_distinct(each).size != 1 for each in numbers):
        return None
    inputs = ([each if x is varying[0] else x for x in node.inputs] for each in numbers)
    results = (Node(node.op, tuple(each), node.shape, node.dtype, node.params) for each in inputs)
    return Node(Op.WHERE, (condition, *results), node.shape, node.dtype)


def _reshape(node: Node) -> Node | None:
    (source,) = node.inputs
    return build.reshape(source.inputs[0], node.shape) if source.op is Op.RESHAPE else None


def _permute(node: Node) -> Node | None:
    (source,) = node.inputs
    if source.op is Op.PERMUTE:
        return build.permute(source.inputs[0], [source.params[axis] for axis in node.params])
    moved = [axis for axis in node.params if source.shape[axis] != 1]
    return build.reshape(source, node.shape) if moved == sorted(moved) else None


def _broadcast(node: Node) -> Node | None:
    (source,) = node.inputs
    return build.broadcast(source.inputs[0], node.shape) if source.op is Op.BROADCAST else None


def _slice(node: Node) -> Node | None:
    """A slice of a slice is one slice, if both start at fixed places."""
    source = node.inputs[0]
    if source.op is not Op.SLICE or varies(*source.inputs[0].shape, *source.shape, *node.shape):
        return None
    ranges = [range(length) for length in source.inputs[0].shape]
    for each in (source, node):
        for (axis, step), start in zip(each.params, each.inputs[1:], strict=True):
            if start.op is not Op.LITERAL:
                return None
            first = int(decode(start.params, start.dtype))
            ranges[axis] = ranges[axis][first::step][: each.shape[axis]]
    return build.slice_(source.inputs[0], ranges, fixed=True)


def _concat(node: Node) -> Node | None:
    pieces = [piece for piece in node.inputs if piece.size]
    return build.concat(pieces, node.params) if len(pieces) < len(node.inputs) else None


def _write(node: Node) -> Node | None:
    base, written, *_ = node.inputs
    if base.op is Op.PERMUTE and is_small_write(node):
        return unpermuted(node)
    return None if written.size else base


def _reduce(node: Node) -> Node | None:
    """Simplifies a reduction of a broadcast: a sum scales the value, and an extreme is it."""
    (source,), (combine, axes) = node.inputs, node.params
    if source.size == 0:
        return literal(identity_of(combine, node.dtype), node.shape, node.dtype)
    distinct = _distinct(source)
    if distinct.shape == source.shape or combine is Op.MULTIPLY:
        return None
    total = build.reduce(combine, distinct, axes)
    if combine is Op.ADD:
        repeats = math.prod(source.shape[axis] // distinct.shape[axis] for axis in axes)
        if varies(repeats):
            return None
        total = total * np.int64(repeats).astype(node.dtype).item()
    return build.broadcast(total, node.shape)


_RULES: dict[Op, Callable[[Node], Node | None]] = {
    Op.RESHAPE: _reshape,
    Op.PERMUTE: _permute,
    Op.BROADCAST: _broadcast,
    Op.SLICE: _slice,
    Op.CONCAT: _concat,
    **dict.fromkeys(WRITES, _write),
    Op.REDUCE: _reduce,
    Op.MATMUL: lambda node: None if node.inputs[0].size else build.zeros_like(node),
}
