"""The node builders: structural primitives' shape rules, markers, and small compositions.

These take nodes whose dtypes and ranks already agree; the array functions arrange that.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Origin, Shape, Tracking, decode, encode, scalar
from lazy.graph.ops import CONSTANTS, Op
from lazy.graph.primitives import basics
from lazy.graph.primitives.basics import (
    index_dtype,
    iota,
    remembered,
    where,
    with_length,
    zeros_like,
)
from lazy.graph.primitives.indexing import gather, positions, scatter
from lazy.graph.primitives.products import matmul
from lazy.graph.primitives.reductions import broadcast, broadcast_axes, cumsum, reduce
from lazy.graph.primitives.reshaping import permute, reshape, swap_last_axes
from lazy.graph.primitives.slicing import (
    concat,
    extend,
    flip,
    part,
    piece,
    slice_,
    start_range,
    window,
)
from lazy.graph.primitives.writes import update_slice

__all__ = [
    "ADDED_AT",
    "Bounds",
    "broadcast",
    "broadcast_axes",
    "cast",
    "complex_",
    "concat",
    "conj",
    "copy",
    "cumsum",
    "detach",
    "diagonal",
    "extend",
    "flip",
    "gather",
    "gather_along",
    "imag",
    "index_dtype",
    "iota",
    "mark",
    "matmul",
    "number",
    "part",
    "permute",
    "piece",
    "positions",
    "real",
    "reduce",
    "remembered",
    "required",
    "reshape",
    "scatter",
    "slice_",
    "start_range",
    "swap_last_axes",
    "update_slice",
    "variable",
    "where",
    "window",
    "with_length",
    "zeros_like",
]

# The `params` of a marker on the indices of `np.add.at`, which tells it from `scatter_add`.
ADDED_AT = "added at"


class Bounds(NamedTuple):
    """The range that CHECKED enforces, `range(lowest, size)`, and the error for a value outside."""

    lowest: int
    size: int
    error: type[Exception] = IndexError
    message: str = ""

    def complaint(self, index: int, origin: Origin | None) -> str:
        fault = self.message or f"index {index} is out of bounds for an axis of size {self.size}"
        return f"{fault}, at {origin}"


def mark(op: Op, x: Node, params: object = None) -> Node:
    """A marker node: a primitive such as DETACH, which passes its input through unchanged."""
    node = Node(op, (x,), x.shape, x.dtype, params)
    node.serial = x.serial
    if x.buffer is not None and op is not Op.CHECKED:
        node.buffer, node.was_computed = x.buffer, x.was_computed
        if op is not Op.IDENTITY:
            node.inputs = ()
    return node


def cast(x: Node, dtype: DType) -> Node:
    """The value in a dtype. Changing only its weakness takes no work."""
    if x.dtype is dtype:
        return x
    if x.dtype == dtype:
        if dtypes.is_weak(x.dtype) == dtypes.is_weak(dtype):
            return x
        alias = mark(Op.IDENTITY, x)
        alias.dtype = dtype
        alias.shed_history()
        return alias
    # So `zeros(n)` brings no float64 into a float32 model's kernels.
    is_fixed = x.op in CONSTANTS and type(x.params) is bytes
    if is_fixed and x.dtype is dtypes.weak_float64 and dtype in dtypes.FLOATS:
        constant = Node(x.op, (), x.shape, dtype, encode(float(decode(x.params, x.dtype)), dtype))
        constant.device = x.device
        return constant
    return basics.cast(x, dtype)


def detach(x: Node) -> Node:
    return mark(Op.DETACH, x) if x.tracking else x


class _Owner(weakref.ref[Any]):
    """It is compared by identity, so that `params` can be a key without asking a tensor."""

    __slots__ = ()
    __hash__, __eq__ = object.__hash__, object.__eq__


def variable(x: Node, owner: object) -> Node:
    node = mark(Op.VARIABLE, x, _Owner(owner))
    node.tracking = Tracking.LIVE
    return node


def copy(x: Node) -> Node:
    return Node(Op.COPY, (x,), x.shape, x.dtype)


def real(z: Node) -> Node:
    return cast(z, dtypes.real_of(z.dtype))


def imag(z: Node) -> Node:
    if z.dtype not in dtypes.COMPLEX:
        return zeros_like(z)
    return Node(Op.IMAG, (z,), z.shape, dtypes.real_of(z.dtype))


def complex_(real: Node, imag: Node) -> Node:
    """A complex node from its real and imaginary parts.

    Complex nodes may be moved, chosen, negated and summed. Other arithmetic takes the parts.
    """
    return Node(Op.COMPLEX, (real, imag), real.shape, dtypes.complex_of(real.dtype))


def conj(z: Node) -> Node:
    return complex_(real(z), -imag(z)) if z.dtype in dtypes.COMPLEX else z


def number(value: Any, shape: Shape, dtype: DType) -> Node:
    """A Python number as a run-time argument, or as two if the dtype is complex."""
    if dtype in dtypes.COMPLEX:
        parts = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
        return complex_(*(scalar(part, shape, dtypes.real_of(dtype)) for part in parts))
    if isinstance(value, complex):
        if dtype != dtypes.bool_:
            raise TypeError(f"the complex number {value} does not fit in {dtype}")
        value = bool(value)
    return scalar(value, shape, dtype)


def required(x: Node, holds: Node, error: type[Exception], message: str) -> Node:
    """A node equal to x, whose realization raises the error unless `holds` is true everywhere."""
    if not holds.size:
        return x
    broken = reshape(reduce(Op.MAXIMUM, cast(~holds, dtypes.int32), range(len(holds.shape))), ())
    checked = mark(Op.CHECKED, broken, Bounds(0, 1, error, message))
    return where(broadcast(checked.equals(0), x.shape), x, 0)


def gather_along(x: Node, indices: Node, axis: int) -> Node:
    """Picks along one axis, with indices that match x on the others."""
    shape = indices.shape
    key = [positions(shape, each, index_dtype(length)) for each, length in enumerate(shape)]
    return gather(x, [*key[:axis], indices, *key[axis + 1 :]])


def diagonal(x: Node, first: int, second: int) -> Node:
    """The diagonal of two axes of equal length. They are removed, and it becomes the last axis."""
    others, length = [n for n in range(len(x.shape)) if n not in (first, second)], x.shape[first]
    moved = permute(x, [*others, first, second])
    flat = reshape(moved, (*moved.shape[:-2], length * length))
    return piece(flat, len(others), range(0, length * length, length + 1))
