"""Lowers SEGMENTS. Its first input is inlined in the loop, so a product is never stored."""

from __future__ import annotations

from collections.abc import Generator

from lazy.fusion.ir.index import Index, as_index
from lazy.fusion.ir.kernels import Apply, Clamped, Constant, Expr, Position
from lazy.fusion.ir.segments import Cursor, SegmentReduce
from lazy.fusion.ir.terms import Loop
from lazy.graph.node import Node, encode
from lazy.graph.ops import Op
from lazy.graph.sizes import typical


def segment_at(
    node: Node, offset: Index, guard: Expr | None
) -> Generator[tuple[Node, Index, Expr | None], Expr, Expr]:
    (source, *ends), (combine, is_short) = node.inputs, node.params
    count, width = source.shape[0], node.size // ends[0].size
    first = yield ends[0], offset // width, guard
    last = yield ends[1], offset // width, guard
    # One that starts after it stops is empty, so no other clamp is needed to stay inside.
    zero = Constant(encode(0, first.dtype), first.dtype)
    start = Apply(Op.MAXIMUM, (first, zero), first.dtype)
    stop = Position(as_index(Clamped(last, 0, count)), last.dtype)
    enclosing = offset.loops | guard.loops if guard else offset.loops
    depth = 1 + max((loop.depth[0] for loop in enclosing), default=0)
    # A power of two, so that matrices of about one density share their code.
    loop = Loop((depth,), 1 << max(1, (typical(count) // typical(ends[0].size)).bit_length()))
    cursor = as_index(Cursor(as_index(loop), start, count))
    body = yield source, cursor * width + offset % width, guard
    return SegmentReduce(combine, (loop,), body, cursor, start, stop, is_short)
