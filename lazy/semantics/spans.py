"""Slices such as `i : i + k`, whose length is fixed although `i` has no one value."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Hashable
from typing import TypeAlias

from lazy.graph import build, dtypes
from lazy.graph.calls import Valueless
from lazy.graph.node import Node, VaryingBits, decode
from lazy.graph.ops import CONSTANTS, MARKERS, Op
from lazy.graph.traversal import needed, topological

# A weighted sum of integers. Each is known by a number, and None stands for 1.
_Sum: TypeAlias = dict[int | None, int]


def has_no_one_value(node: Node) -> bool:
    return any(isinstance(each.params, Valueless) for each in needed([node]))


def span_of(start: Node, stop: Node | None, step: int | None, size: int) -> tuple[Node, range]:
    """A slice's start, and what it takes if that is zero.

    NumPy would shorten a slice that passes an end of its axis. This one raises when it is run.
    """
    distance = _distance(start, stop) if stop and not (start.shape or stop.shape) else None
    stride = 1 if step is None else operator.index(step)
    if distance is None or stride < 1:
        raise TypeError(
            "this slice begins at a tensor that has no one value, so it needs a fixed length and "
            "a positive step, as in x[i : i + 3]; to leave elements out, use where()"
        )
    taken = range(0, distance, stride)
    if (room := size - (taken[-1] if taken else -1)) < 1:
        raise IndexError(f"a slice of length {distance} does not fit in an axis of size {size}")
    complaint = f"a slice of length {distance} passes an end of an axis of size {size}"
    checked = build.mark(Op.CHECKED, start, build.Bounds(0, room, IndexError, complaint))
    return build.cast(checked, build.index_dtype(size)), taken


def _distance(start: Node, stop: Node) -> int | None:
    """`stop - start`, if how they were built shows it to be the same whatever their values."""
    numbers: dict[Hashable, int] = {}  # Equal work on equal inputs has one.
    number_of: dict[Node, int] = {}
    sums: dict[Node, _Sum] = {}
    for node in topological([start, stop], _operands):
        operands = _operands(node)
        is_formula = operands or node.op in CONSTANTS
        name = node.op, node.params, node.shape, node.dtype, *map(number_of.get, operands)
        number_of[node] = numbers.setdefault(name if is_formula else node, len(numbers))
        found = _sum_for(node, [sums[each] for each in operands])
        sums[node] = {number_of[node]: 1} if found is None else found
    distance = _added(sums[stop], sums[start], -1)
    return distance.get(None, 0) if _is_constant(distance) else None


def _operands(node: Node) -> tuple[Node, ...]:
    return () if node.buffer is not None or node.op is Op.CALL else node.inputs


def _sum_for(node: Node, operands: list[_Sum]) -> _Sum | None:
    if node.shape or node.dtype not in dtypes.INTEGERS:
        return None
    if node.op in CONSTANTS and node.params is not None:
        bits = node.params.fixed() if isinstance(node.params, VaryingBits) else node.params
        return {None: int(decode(bits, node.dtype))}
    if not operands:
        return None
    if node.op in MARKERS or (node.op is Op.CAST and _is_lossless(node)):
        return operands[0]
    if node.op in (Op.ADD, Op.SUBTRACT):
        return _added(operands[0], operands[1], 1 if node.op is Op.ADD else -1)
    if node.op is Op.MULTIPLY:
        for factor, other in (operands, operands[::-1]):
            if _is_constant(factor):
                return _added({}, other, factor.get(None, 0))
    return None


def _is_lossless(cast: Node) -> bool:
    return dtypes.promote(cast.inputs[0].dtype, cast.dtype) == cast.dtype


def _added(first: _Sum, second: _Sum, weight: int) -> _Sum:
    total = Counter(first)
    total.update({term: weight * count for term, count in second.items()})
    return {term: count for term, count in total.items() if count}


def _is_constant(total: _Sum) -> bool:
    return total.keys() <= {None}
