"""Turns a function of one example into a function of a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import NoneType
from typing import Any, Literal

from lazy import random, trees
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.scheduler.atomic import setting
from lazy.semantics import indexing
from lazy.semantics.shapes import move_axes
from lazy.tensor import Tensor, node_of
from lazy.transforms.examples import ExampleBatch, batch_of
from lazy.transforms.reverse import result_of
from lazy.transforms.stand_ins import ArgumentWrite, write_back


def vmap(
    function: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    axis_size: int | None = None,
    randomness: Literal["different", "same"] = "different",
) -> Callable[..., Any]:
    """A function that stacks the results for each slice of its arguments, with no loop.

    `in_axes` has an axis for each positional argument or each part of one, or None for what all
    examples share; keyword arguments are mapped over their first axis. The function runs once.
    """
    if randomness not in ("different", "same"):
        raise ValueError(f"randomness must be 'different' or 'same', not {randomness!r}")

    @functools.wraps(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves = trees.leaves((args, kwargs))
        axes = _axes_for(args, in_axes, "in_axes") + [0] * len(trees.leaves(kwargs))
        firsts = {n: node_of(leaves[n]) for n, axis in enumerate(axes) if axis is not None}
        stacks = {n: _batch_first(node, axes[n] or 0) for n, node in firsts.items()}
        with batch_of(_batch_size([*stacks.values()], axis_size)) as batch:
            examples = {place: batch.example_of(stack) for place, stack in stacks.items()}
            passed = [Tensor._of(examples[n]) if n in stacks else x for n, x in enumerate(leaves)]
            args, kwargs = trees.with_leaves((args, kwargs), passed)
            number = _example_number(batch) if randomness == "different" else random.example.get()
            with setting(random.example, number):
                output = function(*args, **kwargs)
        written = []
        for place, example in examples.items():
            if passed[place]._node is not example:
                (stack,) = batch.stacked([passed[place]._node])
                axis = (axes[place] or 0) % len(stack.shape)
                new = move_axes(stack, [0], [axis])
                written.append(ArgumentWrite(leaves[place], firsts[place], new))
        write_back(written)
        return _stacked(batch, output, _axes_for(output, out_axes, "out_axes"))

    return mapped


def _axes_for(tree: Any, axes: Any, name: str) -> list[int | None]:
    try:
        found = trees.leaves_like(tree, axes, spread=(int, NoneType))
    except ValueError as error:
        raise ValueError(f"{name}={axes} does not fit: {error}") from None
    for axis in found:
        if not isinstance(axis, int | NoneType):
            raise TypeError(f"{name} needs an integer or None for a tensor, not {axis!r}")
    return found


def _batch_first(x: Node, axis: int) -> Node:
    if not -len(x.shape) <= axis < len(x.shape):
        raise ValueError(
            f"an argument of shape {x.shape} has no axis {axis} to map over; "
            "in_axes=None shares one between examples"
        )
    return move_axes(x, [axis % len(x.shape)], [0])


def _batch_size(stacks: list[Node], given: int | None) -> int:
    sizes = [stack.shape[0] for stack in stacks] + ([] if given is None else [given])
    if not sizes:
        raise ValueError("vmap needs an argument to map over, or axis_size")
    if len(set(sizes)) > 1 or sizes[0] < 0:
        raise ValueError(f"the mapped axes need one length, but have {sizes}")
    return sizes[0]


def _example_number(batch: ExampleBatch) -> Node:
    """What makes each example's draws its own, also among those of enclosing vmaps."""
    number, outer = batch.example_of(build.iota(batch.size, dtypes.uint32)), random.example.get()
    return number if outer is None else outer * batch.size + number


def _stacked(batch: ExampleBatch, output: Any, axes: list[int | None]) -> Any:
    leaves = trees.leaves(output)
    nodes = {
        place: node_of(leaf)
        for place, leaf in enumerate(leaves)
        if axes[place] is not None or isinstance(leaf, Tensor)
    }
    for (place, node), stack in zip(nodes.items(), batch.stacked([*nodes.values()]), strict=True):
        if (axis := axes[place]) is None:
            if batch.differs(node) or (batch.varies(node) and not batch.size):
                raise ValueError("out_axes is None for an output that differs between examples")
            if batch.varies(node):
                leaves[place] = result_of(indexing.get(stack, [0]))
        elif -len(stack.shape) <= axis < len(stack.shape):
            leaves[place] = result_of(move_axes(stack, [0], [axis % len(stack.shape)]))
        else:
            raise ValueError(f"out_axes={axis} does not fit outputs of shape {node.shape}")
    return trees.with_leaves(output, leaves)
