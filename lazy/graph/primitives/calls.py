"""CALL, which leaves its rules to its routine. Its builder is in `lazy.graph.calls`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.graph.calls import call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, Shape, literal
from lazy.graph.primitives.record import Arrays, Inputs, Rules, with_batch_axis
from lazy.graph.primitives.reshaping import reshape
from lazy.graph.primitives.slicing import concat, piece


class CallRules(Rules):
    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        return np.asarray(params.run(np, *arrays)).reshape(shape)

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        gradient: Node = y.params.gradient(g, y, inputs, which)
        return gradient

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        if not (size := stacks[0].shape[0]):
            return literal(0, (0, *y.shape), y.dtype)
        if isinstance(y.params, ArrayRoutine):
            return with_batch_axis(y, stacks, y.params)
        results = []
        for number in range(size):
            pieces = (piece(stack, 0, range(number, number + 1)) for stack in stacks)
            example = [reshape(each, each.shape[1:]) for each in pieces]
            results.append(reshape(call(y.params, example, y.shape, y.dtype), (1, *y.shape)))
        return concat(results, 0)
