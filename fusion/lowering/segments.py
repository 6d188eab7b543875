"""Lowers SEGMENTS. Its first input is inlined in the loop, so a product is never stored."""

from __future__ import annotations

from collections.abc import Generator

from lazy.fusion.ir.index import Index, as_index
from lazy.fusion.ir.kernels import Clamped, Expr, Position
from lazy.fusion.ir.segments import Cursor, SegmentReduce
from lazy.fusion.ir.terms import Loop
from lazy.graph.build import index_dtype
from lazy.graph.node import Node
from lazy.graph.sizes import typical


def segment_at(
    node: Node, offset: Index, guard: Expr | None
) -> Generator[tuple[Node, Index, Expr | None], Expr, Expr]:
    (source, *ends), (combine, is_short) = node.inputs, node.params
    count, width = source.shape[0], node.size // ends[0].size
    bounds = []
    for each in ends:
        end = yield each, offset // width, guard
        bounds.append(Position(as_index(Clamped(end, 0, count)), index_dtype(typical(count) + 1)))
    enclosing = offset.loops | guard.loops if guard else offset.loops
    depth = 1 + max((loop.depth[0] for loop in enclosing), default=0)
    # A power of two, so that matrices of about one density share their code.
    loop = Loop((depth,), 1 << max(1, (typical(count) // typical(ends[0].size)).bit_length()))
    cursor = as_index(Cursor(as_index(loop), count))
    body = yield source, cursor * width + offset % width, guard
    start, stop = bounds
    return SegmentReduce(combine, (loop,), body, cursor, start, stop, is_short)
