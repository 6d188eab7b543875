"""Rebuilds one example's node so that it does the work of a whole batch."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.primitives.calls import batched_result
from lazy.graph.primitives.record import with_batch_axis


def batched_node(y: Node, inputs: Sequence[Node], size: int) -> Node:
    """Each input has the batch as a new first axis, unless all examples share it."""
    if y.op in (Op.VARIABLE, Op.DETACH):
        return build.detach(*inputs)
    if y.op in (Op.IDENTITY, Op.CHECKED):
        return build.cast(build.mark(y.op, inputs[0], y.params), y.dtype)
    if y.op is Op.RESULT:
        return batched_result(y, inputs[0])
    pairs = list(zip(inputs, y.inputs, strict=True))
    stacks = [build.broadcast(x, (size, *example.shape)) for x, example in pairs]
    if rules := STRUCTURAL.get(y.op):
        return rules.batched(y, stacks, [x is example for x, example in pairs])
    return with_batch_axis(y, stacks, y.params)
