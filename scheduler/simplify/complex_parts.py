"""Rewrites complex nodes as work on their real and imaginary parts, which kernels can fuse.

Complex arrays are stored interleaved, as in NumPy. One is read as pairs of floats where it enters a
chain of arithmetic, and paired up again only if it is a result or goes to a library.
"""

from __future__ import annotations

from lazy.graph import build, dtypes
from lazy.graph.calls import call
from lazy.graph.dtypes import COMPLEX
from lazy.graph.library import Reinterpret
from lazy.graph.node import Node, decode, literal
from lazy.graph.ops import ELEMENTWISE, Op
from lazy.graph.primitives.writes import is_small_write

_WHOLE = {Op.DATA, Op.COPY, Op.CALL, Op.RESULT}
_PARTWISE = {Op.ADD, Op.SUBTRACT, Op.NEGATIVE, Op.WHERE}


def in_parts(node: Node, *, fuses: bool) -> Node | None:
    """A complex node rewritten as real arithmetic on its two parts.

    None unless the node computes with complex values. Its inputs are rewritten already.
    """
    op, inputs = node.op, node.inputs
    is_complex = node.dtype in COMPLEX
    if not (is_complex or (inputs and inputs[0].dtype in COMPLEX)) or op in _WHOLE or not node.size:
        return None
    if op is Op.IMAG:
        return _part(inputs[0], "imag")
    if not is_complex:
        real, imag = (build.cast(_part(inputs[0], each), node.dtype) for each in ("real", "imag"))
        return real | imag if node.dtype == dtypes.bool_ else real
    if not fuses and _only_moves(node):
        return None
    if is_small_write(node):  # Taking the array apart would cost more than the write.
        base, part = map(_pairs, inputs[:2])
        pairs = Node(op, (base, part, *inputs[2:]), base.shape, base.dtype, node.params)
    else:
        parts = inputs if op is Op.COMPLEX else [_computed(node, each) for each in ("real", "imag")]
        pairs = build.concat([build.reshape(part, (node.size, 1)) for part in parts], 1)
    return call(Reinterpret(), [pairs], node.shape, node.dtype)


def _only_moves(node: Node) -> bool:
    """Whether NumPy can do a node on whole complex numbers, and spare taking an array apart."""
    if is_small_write(node):
        return node.params is not Op.ADD  # Long sums are widened a part at a time.
    moves = node.op in (Op.RESHAPE, Op.PERMUTE, Op.SLICE, Op.GATHER)
    return moves and not isinstance(node.inputs[0].params, Reinterpret)


def _pairs(z: Node) -> Node:
    """The floats of a complex node, with a last axis of length two."""
    if isinstance(z.params, Reinterpret):
        return build.reshape(z.inputs[0], (*z.shape, 2))
    return call(Reinterpret(), [z], (*z.shape, 2), dtypes.real_of(z.dtype))


def _computed(node: Node, which: str) -> Node:
    dtype = dtypes.real_of(node.dtype)
    if node.op is Op.LITERAL:
        return literal(getattr(decode(node.params, node.dtype), which), node.shape, dtype)
    if node.op is Op.CAST:
        return build.cast(_part(node.inputs[0], which), dtype)
    assert node.op in _PARTWISE or node.op not in {*ELEMENTWISE, Op.SCALAR, Op.MATMUL}, node
    inputs = tuple(_part(each, which) if each.dtype in COMPLEX else each for each in node.inputs)
    return Node(node.op, inputs, node.shape, dtype, node.params)


def _part(z: Node, which: str) -> Node:
    if z.dtype not in COMPLEX:
        return z if which == "real" else build.zeros_like(z)
    column = int(which == "imag")
    if isinstance(z.params, Reinterpret) and z.inputs[0].op is Op.CONCAT:
        return build.reshape(z.inputs[0].inputs[column], z.shape)
    pairs = build.reshape(_pairs(z), (z.size, 2))
    return build.reshape(build.piece(pairs, 1, range(column, column + 1)), z.shape)
