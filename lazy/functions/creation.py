"""Functions that make tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape, literal
from lazy.graph.ops import Op
from lazy.interop.dlpack import from_foreign
from lazy.interop.operands import python_floats_for
from lazy.scheduler.ownership import is_view_of_borrowed
from lazy.scheduler.placement.pins import use_device
from lazy.scheduler.realize import realize
from lazy.semantics import arithmetic, views
from lazy.semantics.conversion import from_host, from_host_in_order, read, to_host
from lazy.semantics.promotion import common_dtype, default_float, floating
from lazy.semantics.shapes import ShapeLike, as_axis, as_shape, broadcast_shapes, moved
from lazy.tensor import (
    Tensor,
    TensorLike,
    holds_tensor,
    node_of,
    nodes_of,
    operands_of,
    shortcut,
    stored_as,
)
from lazy.tracing import recorder

__all__ = [
    "arange", "array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "copy",
    "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "identity", "linspace",
    "meshgrid", "ones", "ones_like", "zeros", "zeros_like",
]  # fmt: skip


def finished(node: Node, device: str | None, requires_grad: bool = False) -> Tensor:
    """The tensor for a node that a creation function has built."""
    if device is None:
        tensor = Tensor._of(node)
    else:
        is_new_work = node.origin is None and node.buffer is None
        with use_device(device):
            tensor = Tensor._of(node) if is_new_work else Tensor._of(node).to(device)
    if requires_grad:
        tensor.requires_grad = True
    return tensor._as_array()


def asarray(
    obj: TensorLike,
    /,
    dtype: Any = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor as it is, if it has the dtype and device. Of anything else, a snapshot.

    With `copy=False` another library's array is borrowed, as a read-only memory map always is.

    Arrays keep their dtype. Python's ints give int64, and its floats a weak float64.
    """
    if isinstance(obj, Tensor) and dtype is None and device is None and not (copy or requires_grad):
        return obj
    if isinstance(obj, list | tuple) and device is None and copy is not False and not requires_grad:
        return _of_nested(obj, dtype)
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if not isinstance(obj, Tensor) and not holds_tensor(obj):
        node = from_host_in_order(obj, wanted, copy)
        return finished(node, device, requires_grad)._ordered_like(obj)
    node = node_of(obj, python_floats_for(wanted))
    converted = node if wanted is None else arithmetic.converted(node, wanted)
    if converted.dtype != node.dtype or not isinstance(obj, Tensor):
        if copy is False:
            raise ValueError("copy=False cannot convert or join tensors")
    elif device in (None, obj.device) and not (copy or requires_grad):
        is_chosen = converted is not node and dtypes.is_weak(node.dtype) and copy is None
        return obj._viewed(Tensor, views.Strong()) if is_chosen else obj
    # Realized memory may be borrowed. In a trace it stands for other values to come.
    may_copy = copy and not node.tracking and recorder.get() is None
    if may_copy and (node.buffer is not None or is_view_of_borrowed(node)):
        if node.buffer is None:
            realize([node])
        own = read(node, lambda array: from_host(array, converted.dtype))
        return finished(own, device or node.device, requires_grad)._ordered_like(obj)
    if requires_grad and node.op is Op.VARIABLE:
        converted = build.detach(converted)
    return finished(converted, device, requires_grad)._ordered_like(obj)


@shortcut(np.array)
def _of_nested(nested: Sequence[Any], dtype: Any) -> Tensor:
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if not holds_tensor(nested):
        return finished(from_host(nested, wanted), None)
    node = node_of(nested, python_floats_for(wanted))
    return finished(node if wanted is None else arithmetic.converted(node, wanted), None)


def asarrays(*objects: TensorLike) -> list[Tensor]:
    """`asarray` of arrays that are used together, in which float64 sets Python floats' dtype."""
    for each in objects:
        if not isinstance(each, Tensor):
            pairs = zip(objects, nodes_of(*objects), strict=True)
            return [x if isinstance(x, Tensor) else Tensor._of(node) for x, node in pairs]
    return list(objects)


@shortcut(lambda obj, dtype=None: np.array(obj, dtype))
def array(
    obj: TensorLike,
    /,
    dtype: Any = None,
    *,
    device: str | None = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
) -> Tensor:
    """`asarray`, except that it never borrows memory unless it is told to."""
    x = asarray(obj, dtype, device=device, copy=copy)
    if (ordered := x._laid_out(order)) is not x and copy is False:
        raise ValueError(f"copy=False cannot give the order {order!r}")
    x = ordered
    return x if x.ndim >= ndmin else x.reshape((1,) * (ndmin - x.ndim) + x.shape)


@shortcut(lambda x, order="K": x.copy(order))
def copy(x: TensorLike, /, order: str = "K") -> Tensor:
    """A tensor that later changes to x do not reach."""
    twin = asarray(x, copy=True)
    return twin if order == "K" else _in_order(twin.copy(), order, x)


def ascontiguousarray(a: TensorLike, dtype: Any = None) -> Tensor:
    """A tensor with at least one axis, which `reshape` and `ravel` take to be in C order."""
    x = asarray(a, dtype)
    return x._laid_out("C") if x.ndim else x.reshape(1)


def asfortranarray(a: TensorLike, dtype: Any = None) -> Tensor:
    """`ascontiguousarray`, in Fortran's order."""
    return ascontiguousarray(asarray(a, dtype).T).T


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, or with `copy=True` on a copy of it."""
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"a {type(x).__name__} does not support DLPack; use asarray")
    if isinstance(x, Tensor):
        return asarray(x.data, device=device, copy=copy or None)
    node = from_foreign(x)
    if copy:
        pin = device or (node.buffer.location if node.buffer else None)
        return finished(from_host(to_host(node)), device or (None if pin == "cpu" else pin))
    return finished(node, device)


def _elements(shape: ShapeLike, *_: Any, **__: Any) -> int:
    return math.prod(shape) if isinstance(shape, tuple | list) else cast(int, shape)


def _elements_like(x: Any, *_: Any, shape: ShapeLike | None = None, **__: Any) -> int:
    return int(np.size(x)) if shape is None else _elements(shape)


def _steps(start: int, stop: int | None = None, step: int = 1) -> int:
    return len(range(start) if stop is None else range(start, stop, step))


def _dtype(requested: Any, default: DType) -> DType:
    return default if requested is None else dtypes.as_dtype(requested)


def float_dtype(requested: Any, device: str | None) -> DType:
    """The dtype that was asked for, or else the device's default float."""
    return default_float(device) if requested is None else dtypes.as_dtype(requested)


def _natural(dtype: DType, device: str | None) -> DType:
    """The dtype of the arguments of a function that makes a tensor on this device."""
    return dtypes.promote(dtype, default_float(device)) if dtypes.is_weak(dtype) else dtype


def _full_in_numpy(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """NumPy checks that an integer fits only if it is Python's."""
    is_cast = dtype is not None and isinstance(fill_value, np.integer)
    return np.full(shape, int(fill_value) if is_cast else fill_value, dtype)


@shortcut(_full_in_numpy, _elements)
def full(
    shape: ShapeLike,
    fill_value: TensorLike,
    dtype: Any = None,
    order: str = "C",
    *,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """One value, or an array that broadcasts to the shape, everywhere."""
    if dtype is None:
        dtype = _natural(common_dtype(operands_of(fill_value)), device)
    filled = _filled(as_shape(shape), fill_value, dtypes.as_dtype(dtype))
    x = finished(filled, device, requires_grad)
    return x if order == "C" else _in_order(x, order, None)


def _filled(shape: Shape, fill_value: TensorLike, dtype: DType) -> Node:
    if isinstance(value := stored_as(dtype, fill_value), Node):
        return build.broadcast(arithmetic.converted(value, dtype), shape)
    return build.number(value, shape, dtype)


@shortcut(np.zeros, _elements)
def zeros(
    shape: ShapeLike,
    dtype: Any = None,
    order: str = "C",
    *,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Zeros, which take no memory until they are realized."""
    x = finished(literal(0, as_shape(shape), float_dtype(dtype, device)), device, requires_grad)
    return x if order == "C" else _in_order(x, order, None)


@shortcut(np.ones, _elements)
def ones(
    shape: ShapeLike,
    dtype: Any = None,
    order: str = "C",
    *,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Ones, which take no memory until they are realized."""
    x = finished(literal(1, as_shape(shape), float_dtype(dtype, device)), device, requires_grad)
    return x if order == "C" else _in_order(x, order, None)


def full_like(
    x: TensorLike,
    /,
    fill_value: TensorLike,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """`full`, with the shape, dtype and device of x."""
    model = node_of(x)
    lengths = model.shape if shape is None else as_shape(shape)
    filled = finished(
        _filled(lengths, fill_value, _dtype(dtype, model.dtype)), device or model.device
    )
    return _in_order(filled, order, x if len(lengths) == len(model.shape) else None)


def is_fortran(order: str | None, model: TensorLike) -> bool:
    """Whether one of NumPy's orders puts the first axis innermost. "A" follows the model."""
    if (order := (order or "C").upper()) not in ("C", "F", "A"):
        raise ValueError(f"order must be 'C', 'F' or 'A' here, not {order!r}")
    if order == "A" and model is not None:
        return not (x := asarray(model))._is_contiguous and x.T._is_contiguous
    return order == "F"


def _in_order(new: Tensor, order: str | None, model: TensorLike) -> Tensor:
    """Gives a new tensor the order in which NumPy would store it, which decides what is a view."""
    if order in ("K", "k", None):
        return new._ordered_like(model)
    is_reversed = is_fortran(order, model) and new.ndim > 1
    return new._stored_in(tuple(reversed(range(new.ndim))) if is_reversed else None)


@shortcut(np.zeros_like, _elements_like)
def zeros_like(
    x: TensorLike,
    /,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """`zeros`, with the shape, dtype and device of x."""
    return full_like(x, 0, dtype, order, shape=shape, device=device)


@shortcut(np.ones_like, _elements_like)
def ones_like(
    x: TensorLike,
    /,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """`ones`, with the shape, dtype and device of x."""
    return full_like(x, 1, dtype, order, shape=shape, device=device)


empty, empty_like, asanyarray = zeros, zeros_like, asarray


@shortcut(np.arange, _steps)
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Values from `start` in steps, up to but not including `stop`."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    first, end, stride = (np.asarray(each).item() for each in bounds)
    if stride == 0:
        raise ValueError("arange needs a step other than zero")
    natural = _natural(dtypes.promote_with_scalar(dtypes.int64, first + end + stride), device)
    result, exact = _dtype(dtype, natural), natural == dtypes.int64
    count = len(range(first, end, stride)) if exact else max(0, math.ceil((end - first) / stride))
    if not exact and result in dtypes.INTEGERS:  # NumPy truncates the first two values only.
        first, stride = int(first), int(first + stride) - int(first)
    reach = abs(first) + abs(end) + abs(stride)
    working = build.index_dtype(reach) if exact else dtypes.weak_float64
    if exact and max(abs(first), abs(end), abs(stride)) >> 63:
        working = dtypes.float64 if result in dtypes.INEXACT else dtypes.uint64
        stride = stride if result in dtypes.INEXACT else stride % 2**64  # A step down wraps around.
    values = build.iota(as_shape(count)[0], working)
    values = arithmetic.elementwise(Op.MULTIPLY, values, stride)
    values = arithmetic.elementwise(Op.ADD, values, first)
    return finished(build.cast(values, result), device)


def _linspace_in_numpy(start: Any, stop: Any, num: int = 50, *, endpoint: bool = True) -> Any:
    """Only between doubles: NumPy would step in a narrower float's own precision."""
    if all(isinstance(each, int | float) for each in (start, stop)):
        return np.linspace(start, stop, num, endpoint)
    return None


@shortcut(_linspace_in_numpy, lambda start, stop, num=50, **_: num)
def linspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Any:
    """Evenly spaced values, along a new axis if the ends are arrays. `retstep` adds the step."""
    ends = operands_of(start, stop)
    natural = _natural(floating(*ends), device)
    wide = dtypes.weak(dtypes.promote(natural, dtypes.float64))
    first, last = map(Tensor._of, arithmetic.matched(ends, wide))
    steps = arange(as_shape(num)[0], device=device).reshape(num, *[1] * first.ndim)
    step = (last - first) / max(1, num - endpoint)
    values = steps * step + first
    if endpoint and num > 1:
        values[-1] = last
    result = _dtype(dtype, natural)
    values = (values // 1 if result in dtypes.INTEGERS else values).astype(result)
    if axis:
        values = values._permuted(moved(values.ndim, [0], [as_axis(axis, values.ndim)]))
    return (
        (values, (step if num > endpoint else step * math.nan).astype(natural))
        if retstep
        else values
    )


@shortcut(np.eye, lambda n, m=None, *_, **__: n * (m or n))
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: Any = None,
    *,
    device: str | None = None,
) -> Tensor:
    """A matrix with ones on its `k`th diagonal."""
    rows, columns = shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    k, index = max(-rows, min(operator.index(k), columns)), build.index_dtype(rows + columns)
    across, down = (build.positions(shape, axis, index) for axis in (1, 0))
    is_one = across.equals(down + build.number(k, shape, index) if k else down)
    return finished(build.cast(is_one, float_dtype(dtype, device)), device)


def identity(n: int, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype, device=device)


def meshgrid(
    *arrays: TensorLike, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> list[Tensor]:
    """Each vector repeated over the grid of all. With "xy", the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        build.reshape(x, build.with_length((1,) * len(axes), axis, x.size))
        for x, axis in zip(nodes_of(*arrays), axes, strict=True)
    ]
    grid = broadcast_shapes(*(line.shape for line in lines))
    return [Tensor._of(line if sparse else build.broadcast(line, grid)) for line in lines]
