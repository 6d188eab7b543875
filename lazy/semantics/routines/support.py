"""Which elements of a result a function uses, read from the structure of their gradient.

A gradient that is zero at one point does not show that. The zeros around a slice's gradient do.
"""

from __future__ import annotations

from lazy.graph import build, dtypes
from lazy.graph.node import Node, literal
from lazy.graph.ops import MOVES, Op
from lazy.graph.traversal import topological

_KEEP_ZEROS = {Op.NEGATIVE, Op.CAST, Op.IMAG, Op.DIVIDE}  # Those of their first input.
_SUMS = {Op.ADD, Op.SUBTRACT, Op.COMPLEX}
_FOLLOWED = {*MOVES, *_KEEP_ZEROS, *_SUMS, Op.MULTIPLY, Op.WHERE}


def support(gradient: Node) -> Node:
    """False where the gradient is zero whatever the data. In doubt it is true."""
    marks: dict[Node, Node] = {}  # Positive where a node may not be zero. Absent for everywhere.
    for node in topological([gradient], _sources):
        if node.op is Op.LITERAL and not any(node.params):
            marks[node] = literal(0, node.shape, dtypes.float32)
        elif any(each in marks for each in _sources(node)):
            marks[node] = _combined(node, marks)
    return _mark_of(gradient, marks) > 0


def _sources(node: Node) -> list[Node]:
    inputs = node.inputs[:1] if node.op in _KEEP_ZEROS else node.inputs
    return [each for each in inputs if each.dtype in dtypes.INEXACT and node.op in _FOLLOWED]


def _mark_of(node: Node, marks: dict[Node, Node]) -> Node:
    return marks.get(node) or literal(1, node.shape, dtypes.float32)


def _combined(node: Node, marks: dict[Node, Node]) -> Node:
    if node.op in _KEEP_ZEROS:
        return marks[node.inputs[0]]
    inputs = [_mark_of(x, marks) if x.dtype in dtypes.INEXACT else x for x in node.inputs]
    op = Op.ADD if node.op in _SUMS else node.op
    counts = Node(op, tuple(inputs), node.shape, dtypes.float32, node.params)
    return build.cast(counts > 0, dtypes.float32)
