"""CONVOLVE, which gives a convolution's output, or the gradient of its input or of its weight.

The three arrays are tied by one sum, of `output[n, o, p] * input[n, c, i] * weight[o, c, t]` where
`i = p * stride + t * dilation - before`. Each is found from the other two by leaving it out of that
sum. So the gradient of a CONVOLVE is another, and a transposed convolution is one too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lazy.graph import dtypes
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import cast, with_length
from lazy.graph.primitives.record import Arrays, Inputs, Needs, Rules
from lazy.graph.primitives.reshaping import permute, reshape

# Their shapes are (batch, channels, *space), (out channels, channels of a group, *taps) and
# (batch, out channels, *positions). The number of groups follows from those.
INPUT, WEIGHT, OUTPUT = range(3)


class Convolution(NamedTuple):
    gives: int  # The node's inputs are the other two arrays, in order.
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]  # The padding. After the input there is as much as the output needs.

    def all_three(self, given: Sequence[Any], result: Any) -> list[Any]:
        return [*given[: self.gives], result, *given[self.gives :]]


def multiply_adds(params: Convolution | None, given: Sequence[Shape], shape: Shape) -> int:
    """Of a CONVOLVE, or of a MATMUL, which has no params."""
    if params is None:
        return math.prod(shape) * given[0][-1]
    _, weight, output = params.all_three(given, shape)
    return math.prod(output) * math.prod(weight[1:])


class ConvolveRules(Rules):
    @staticmethod
    def build(first: Node, second: Node, shape: Shape, params: Convolution) -> Node:
        dtype = dtypes.accumulator(first.dtype)
        inputs = cast(first, dtype), cast(second, dtype)
        return cast(Node(Op.CONVOLVE, inputs, shape, dtype, params), first.dtype)

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        """A product for each tap, so that no patches are stored."""
        result = np.zeros(shape, arrays[0].dtype)
        if not all(each.size for each in (result, *arrays)):
            return result
        x, weight, y = params.all_three(arrays, result)
        groups = x.shape[1] // weight.shape[1]
        x, y = _by_group(x, groups), _by_group(y, groups)
        weight = weight.reshape(groups, -1, *weight.shape[1:])
        lengths = zip(x.shape[3:], weight.shape[3:], y.shape[3:], *params[1:], strict=True)
        for meeting in itertools.product(*itertools.starmap(_meetings, lengths)):
            read, tap, written = ((..., *each) for each in zip(*meeting, strict=True))
            if params.gives == OUTPUT:
                y[written] += _product(weight[tap], x[read]).reshape(y[written].shape)
            elif params.gives == INPUT:
                x[read] += _product(weight[tap].mT, y[written]).reshape(x[read].shape)
            else:
                weight[tap] = _flat(y[written]) @ _flat(x[read]).mT
        return result

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        arrays, wanted = y.params.all_three(inputs, g), which + (which >= y.params.gives)
        shape = arrays.pop(wanted).shape
        return Node(Op.CONVOLVE, tuple(arrays), shape, y.dtype, y.params._replace(gives=wanted))

    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        """Examples that share a weight are one larger batch. Otherwise each is a group."""
        params, size = y.params, stacks[0].shape[0]
        kinds = [kind for kind in range(3) if kind != params.gives]
        is_shared = params.all_three(shared, False)[WEIGHT]
        axes = (0, None, 0) if is_shared else (1, 0, 1)
        inputs = tuple(
            own if (axis := axes[kind]) is None else _merged(stack, axis)
            for kind, own, stack in zip(kinds, y.inputs, stacks, strict=True)
        )
        axis = axes[params.gives] or 0
        shape = with_length(y.shape, axis, size * y.shape[axis])
        merged = Node(Op.CONVOLVE, inputs, shape, y.dtype, params)
        return _leading(reshape(merged, with_length(y.shape, axis, size, y.shape[axis])), axis)

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        return next((needs for own, needs in _cuts(y) if own == axis), None)

    def partial_needs(self, y: Node, which: int, axis: int) -> Needs | None:
        cuts = (needs for own, needs in _cuts(y) if own is None and needs[which] == axis)
        return next(cuts, None)


convolve = ConvolveRules.build


def _meetings(
    length: int, taps: int, count: int, stride: int, dilation: int, before: int
) -> list[tuple[slice, int, slice]]:
    """Along one axis: the elements that each tap reads, and the positions for which it does."""
    found = []
    for tap in range(taps):
        start = tap * dilation - before
        first, stop = max(0, -(start // stride)), min(count, -((start - length) // stride))
        if first < stop:
            read = slice(start + first * stride, start + (stop - 1) * stride + 1, stride)
            found.append((read, tap, slice(first, stop)))
    return found


def _by_group(x: Any, groups: int) -> Any:
    """A view as (groups, channels of a group, batch, *space)."""
    return x.swapaxes(0, 1).reshape(groups, -1, len(x), *x.shape[2:])


def _flat(x: Any) -> Any:
    return x.reshape(*x.shape[:2], -1)


def _product(matrices: Any, x: Any) -> Any:
    """NumPy's matmul is slow with a strided matrix, or a depth of one."""
    return matrices * _flat(x) if x.shape[1] == 1 else matrices.copy() @ _flat(x)


def _leading(x: Node, axis: int) -> Node:
    return permute(x, (1, 0, *range(2, len(x.shape)))) if axis else x


def _merged(stack: Node, axis: int) -> Node:
    """Makes a stack's examples part of one of their first two axes."""
    size, *shape = stack.shape
    return reshape(_leading(stack, axis), with_length(tuple(shape), axis, size * shape[axis]))


def _cuts(y: Node) -> list[tuple[int | None, Needs]]:
    """For each axis along which the sum may be cut: its place in y, and in y's inputs."""
    x, weight, output = (each.shape for each in y.params.all_three(y.inputs, y))
    places: list[Needs] = [(0, None, 0)]
    if x[1] == weight[1]:
        places += (1, 1, None), (None, 0, 1)
    elif x[1] == output[1] and weight[1] == 1:  # Each channel is a group.
        places.append((1, 0, 1))
    own = y.params.gives
    return [(each[own], each[:own] + each[own + 1 :]) for each in places]
