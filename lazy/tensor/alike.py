"""Builds the commonest tensor in one call: an elementwise op on floats of one dtype.

It does what `arithmetic.elementwise`, `Node` and `Tensor._of` do, less all that such an op cannot
need, in about half their time.
"""

from __future__ import annotations

from math import prod
from typing import Any
from weakref import ref

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Claim, Clock, Node, Origin, Shape, Tracking, encode
from lazy.graph.ops import Op
from lazy.graph.threads import exclusive
from lazy.graph.traversal import stamp
from lazy.handle.heat import ELEMENTS_PER_DEGREE, MOST_GAIN, SCALAR, SMALL_ELEMENTS, WARM, floor
from lazy.scheduler.atomic import is_deferring
from lazy.scheduler.requests.frontier import listed
from lazy.scheduler.requests.limits import next_check
from lazy.semantics.shapes import broadcast_shapes
from lazy.source import user_line

_FLOAT32, _FLOAT64, _WEAK = dtypes.float32, dtypes.float64, dtypes.weak_float64
_SCALAR, _UNTRACKED, _new = Op.SCALAR, Tracking.NONE, object.__new__


class _Plain:
    """Holds `Tensor`, whose module imports this one."""

    __slots__ = ("tensor",)
    tensor: type[Any]


plain = _Plain()


def alike(
    op: Op, tensor: Any, other: Node | float | None = None, is_reflected: bool = False
) -> Any:
    """`op(tensor)`, `op(tensor, other)` or `op(other, tensor)`, or None if that takes more care."""
    hottest = x = tensor._node
    shape, dtype = x.shape, x.dtype
    if x.tracking or x.device or tensor._is_permuted or is_deferring():
        return None
    if dtype is not _FLOAT32 and dtype is not _FLOAT64 and dtype is not _WEAK:
        return None
    if isinstance(other, Node):
        if other.dtype is not dtype or other.tracking or other.device:
            return None
        origin = user_line(2)
        if other.heat > x.heat:
            hottest = other
        if other.shape != shape:
            if broadcast_shapes(shape, other.shape) != shape:
                return None
            other = stamp(build.broadcast(other, shape), origin, None)
    else:
        origin = user_line(2)
        if other is not None:
            other = bare_node(_SCALAR, (), shape, dtype, encode(other, dtype), origin)
    inputs = (x,) if other is None else (other, x) if is_reflected else (x, other)
    node = bare_node(op, inputs, shape, dtype, None, origin)

    if (size := prod(shape)) > SMALL_ELEMENTS:
        floor.level += size // ELEMENTS_PER_DEGREE
    level = floor.level
    if hottest.heat > level:
        built = node.serial - hottest.serial
        node.heat = hottest.heat + (built if built < MOST_GAIN else MOST_GAIN)
    else:
        node.heat = level + 1

    result = _new(plain.tensor)
    result._kind = result._value = result._view = None
    result._claim = Claim(node)
    result._node = node
    listed[id(result)] = ref(result)
    if node.serial >= next_check.tick or node.heat > level + WARM:
        result._look_around()
    elif not shape:
        result._touch(SCALAR)
    return result


@exclusive
def bare_node(
    op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType, params: Any, origin: Origin
) -> Node:
    """One that needs no gradient and has no pin, with its line."""
    node = _new(Node)
    node.op = op
    node.inputs = inputs
    node.shape = shape
    node.dtype = dtype
    node.params = params
    node.origin = origin
    node.buffer = node.budget = node.hooks = node.device = None
    node.tracking = _UNTRACKED
    node.was_computed = False
    node.heat = 0
    Clock.ticks = node.serial = Clock.ticks + 1
    return node
