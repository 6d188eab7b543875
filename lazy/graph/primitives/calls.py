"""CALL, whose routine has its rules, and RESULT. Their builders are in `lazy.graph.calls`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazy.graph.calls import (
    ArrayType,
    Routine,
    Signature,
    call,
    call_with_results,
    results_of,
    routine_of,
)
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, Shape, literal
from lazy.graph.ops import VIEWS, Op
from lazy.graph.primitives.basics import with_length, zeros_like
from lazy.graph.primitives.record import Arrays, Inputs, Needs, Rules, with_batch_axis
from lazy.graph.primitives.reductions import broadcast, reduce
from lazy.graph.primitives.reshaping import reshape
from lazy.graph.primitives.slicing import concat, piece


class CallRules(Rules):
    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        """The result, or a list if there are several."""
        if not isinstance(params, Signature):
            return np.asarray(params.run(np, *arrays)).reshape(shape)
        results = zip(params.routine.run(np, *arrays), params.results, strict=True)
        return [np.asarray(result).reshape(each.shape) for result, each in results]

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        gradient: Node = y.params.gradient(g, y, inputs, which)
        return gradient

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        size, params = stacks[0].shape[0], y.params
        if isinstance(params, Signature):
            types = tuple(ArrayType((size, *shape), dtype) for shape, dtype in params.results)
            return with_batch_axis(y, stacks, Signature(params.routine, types))
        if size and isinstance(params, ArrayRoutine):
            return with_batch_axis(y, stacks, params)
        return _example_by_example(y, stacks, lambda each: call(params, each, y.shape, y.dtype))

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        """The one axis of a call with several results stands for the first long axis of each."""
        if isinstance(y.params, Signature):
            axis = _first_long_axis(y.params.results[0].shape)
        return routine_of(y.params).block_needs(axis, [each.shape for each in y.inputs])

    def partial_needs(self, y: Node, which: int, axis: int) -> Needs | None:
        needs = y.params.partial_needs(axis) if isinstance(y.params, Routine) else None
        return needs if needs and needs[which] == axis else None


def _first_long_axis(shape: Shape) -> int:
    return next((axis for axis, length in enumerate(shape) if length > 1), len(shape))


def result_block_needs(y: Node, axis: int) -> Needs | None:
    """What a block of a RESULT needs: the same block of its call."""
    whole = y.inputs[0]
    is_cut = axis == _first_long_axis(y.shape) and CallRules().block_needs(whole, 0)
    return (0,) if is_cut else None


def block_of_results(y: Node, inputs: Inputs, size: int) -> Node:
    """A CALL with several results on a block of its inputs, for which it has this size."""
    routine, types = y.params
    axis = _first_long_axis(types[0].shape)
    length = types[0].shape[axis] * size // y.size
    parts = tuple(ArrayType(with_length(shape, axis, length), dtype) for shape, dtype in types)
    return Node(Op.CALL, tuple(inputs), (size,), y.dtype, Signature(routine, parts))


def gradients_of_call(y: Node, inputs: Inputs, known: dict[int, Node]) -> dict[int, Node]:
    """The input gradients of a CALL with several results, from those that its results have."""
    results = results_of(y)
    gradients = [known.get(n) or zeros_like(each) for n, each in enumerate(results)]
    return routine_of(y.params).gradients(gradients, results, inputs)


def mask_behind_call(
    y: Node, inputs: Inputs, which: int, masks: Sequence[Node | None]
) -> Node | None:
    """Where an input's gradient counts, given where those of the call's results do.

    A matrix of a stack counts if any of its results does.
    """
    known = [mask for mask in masks if mask is not None and mask.size and not _is_check(mask)]
    if len(known) < len(masks) or not getattr(routine_of(y.params), "takes_stacks", False):
        return None
    batch, shape = inputs[0].shape[:-2], inputs[which].shape
    spread = batch + (1,) * (len(shape) - len(batch))
    by_result = (
        reshape(reduce(Op.MAXIMUM, mask, range(len(batch), len(mask.shape))), spread)
        for mask in known
    )
    return broadcast(functools.reduce(operator.or_, by_result), shape)


def _is_check(mask: Node) -> bool:
    """Whether it is that of `required`, which holds everywhere unless the request raises."""
    while mask.op in VIEWS and mask.inputs:
        mask = mask.inputs[0]
    return mask.op is Op.EQUAL and any(each.op is Op.CHECKED for each in mask.inputs)


def batched_result(y: Node, whole: Node) -> Node:
    """One example's RESULT `y` for a whole batch, given its batched CALL.

    If the routine cannot take a batch, that call only lends its inputs to one call an example.
    """
    routine, types = y.inputs[0].params
    if whole.shape[0] and isinstance(routine, ArrayRoutine):
        return results_of(whole)[int(y.params)]
    return _example_by_example(
        y, whole.inputs, lambda each: call_with_results(routine, each, types)[y.params]
    )


def _example_by_example(y: Node, stacks: Inputs, compute: Callable[[Inputs], Node]) -> Node:
    results = []
    for number in range(stacks[0].shape[0]):
        pieces = (piece(stack, 0, range(number, number + 1)) for stack in stacks)
        example = [reshape(each, each.shape[1:]) for each in pieces]
        results.append(reshape(compute(example), (1, *y.shape)))
    return concat(results, 0) if results else literal(0, (0, *y.shape), y.dtype)
