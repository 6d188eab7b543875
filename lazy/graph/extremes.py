"""Finds the comparisons of an array with its own maximum or minimum, as in `argmax`.

A sum that is computed twice may be grouped in two ways. If the extreme came from one copy and the
comparison read the other, no element might be equal to it.
"""

from __future__ import annotations

from collections.abc import Callable

from lazy.graph import dtypes
from lazy.graph.node import Node
from lazy.graph.ops import PRODUCTS, VIEWS, Op
from lazy.graph.traversal import topological

_REDUCING = (Op.REDUCE, Op.SEGMENTS)
_SPREADING = VIEWS | {Op.CAST, Op.GATHER}  # What takes an extreme back to the array's shape.
_SUMMING = PRODUCTS | {*_REDUCING, Op.CUMSUM, Op.SCATTER, Op.CALL, Op.RESULT}


def way_to_own_extreme(node: Node) -> list[Node]:
    """For such a comparison of sums, the nodes from its operand to the extreme. Else none."""
    if node.op is not Op.EQUAL:
        return []
    for array, other in (node.inputs, node.inputs[::-1]):
        way = [other]
        while way[-1].op in _SPREADING:
            way.append(way[-1].inputs[0])
        if _is_extreme(extreme := way[-1]) and _uncast(extreme.inputs[0]) is _uncast(array):
            return way if sums_behind(extreme) else []
    return []


def sums_behind(node: Node, is_stored: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nearest nodes behind this one whose bits depend on how they are computed."""
    behind = topological(node.inputs, lambda n: () if _is_sum(n) or is_stored(n) else n.inputs)
    return [each for each in behind if _is_sum(each) and not is_stored(each)]


def _is_extreme(node: Node) -> bool:
    return node.op in _REDUCING and node.params[0] in (Op.MAXIMUM, Op.MINIMUM)


def _is_sum(node: Node) -> bool:
    is_exact = _is_extreme(node) or (node.op is Op.SCATTER and node.params is None)
    return node.op in _SUMMING and node.dtype in dtypes.INEXACT and not is_exact


def _uncast(node: Node) -> Node:
    while node.op in (Op.CAST, Op.RESHAPE):
        node = node.inputs[0]
    return node
