"""The constants, casts and shape arithmetic in which the structural rules are written."""

from __future__ import annotations

import functools

from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape, apply, literal
from lazy.graph.ops import CONSTANTS, Op
from lazy.graph.sizes import typical

# A loop meets the same shapes in every turn, and working one out costs more than building a node.
remembered = functools.lru_cache(maxsize=1024)

# Below this many elements, a pass over a whole array costs less than a launch for a part of it.
_LEAST_LARGE_SIZE = 4096
# A larger part gains more from fusing with the rest.
_SMALL_SHARE = 1 / 8


def is_small_part(part: int, whole: int) -> bool:
    """Whether so many elements of an array are worth reading or writing by themselves."""
    part, whole = typical(part), typical(whole)
    return whole >= _LEAST_LARGE_SIZE and 0 < part <= _SMALL_SHARE * whole


def zeros_like(x: Node) -> Node:
    return literal(0, x.shape, x.dtype)


def index_dtype(size: int) -> DType:
    """The narrowest dtype for an axis's indices: it fills fewer registers, and suits any GPU."""
    return dtypes.int32 if size < 1 << 31 else dtypes.int64


def iota(length: int, dtype: DType = dtypes.int64) -> Node:
    return cast(Node(Op.IOTA, (), (length,), index_dtype(length)), dtype)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype or x.dtype == dtype else Node(Op.CAST, (x,), x.shape, dtype)


def where(condition: Node, chosen: Node | float, otherwise: Node | float) -> Node:
    return apply(Op.WHERE, condition, chosen, otherwise)


def view(op: Op, x: Node, shape: Shape, params: object = None, *starts: Node) -> Node:
    """A view node. A view of a constant is folded into a constant of the new shape."""
    if x.op in CONSTANTS:
        constant = Node(x.op, (), shape, x.dtype, x.params)
        constant.device = x.device
        return constant
    return Node(op, (x, *starts), shape, x.dtype, params)


def with_length(shape: Shape, axis: int, *lengths: int) -> Shape:
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])
