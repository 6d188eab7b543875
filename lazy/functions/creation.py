"""Functions that make tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.node import Node, literal, scalar
from lazy.graph.ops import Op
from lazy.scheduler.placement.pins import use_device
from lazy.semantics import arithmetic
from lazy.semantics.conversion import from_foreign, from_host, to_host
from lazy.semantics.shapes import ShapeLike, as_shape
from lazy.tensor import Tensor, TensorLike, holds_tensor, node_of, operands_of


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
    return tensor


def asarray(
    obj: TensorLike,
    /,
    dtype: Any = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A snapshot of the object. With `copy=False`, or of a read-only memory map, a loan of it.

    Arrays keep their dtype. Python floats give float32, and ints int64.
    """
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if not isinstance(obj, Tensor) and not holds_tensor(obj):
        return finished(from_host(obj, wanted, copy), device, requires_grad)
    node = node_of(obj, dtypes.float32 if wanted is None else dtypes.floating(wanted))
    if copy and node.buffer is not None and not node.tracking:  # Its memory may be borrowed.
        return finished(from_host(to_host(node), wanted), device or node.device, requires_grad)
    if requires_grad and node.op is Op.VARIABLE:
        node = build.detach(node)
    return finished(node if wanted is None else build.cast(node, wanted), device, requires_grad)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, or with `copy=True` on a copy of it."""
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"a {type(x).__name__} does not support DLPack; use asarray")
    node = from_foreign(x)
    if copy:
        pin = device or (node.buffer.location if node.buffer else None)
        return finished(from_host(to_host(node)), None if pin == "cpu" else pin)
    return finished(node, device)


def _dtype(requested: Any, default: Any = dtypes.float32) -> dtypes.DType:
    return dtypes.as_dtype(default if requested is None else requested)


def full(
    shape: ShapeLike,
    fill_value: TensorLike,
    dtype: Any = None,
    *,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    (value,), lengths = operands_of(fill_value), as_shape(shape)
    wanted = _dtype(dtype, getattr(fill_value, "dtype", arithmetic.common_dtype([value])))
    if isinstance(value, Node):
        return finished(build.broadcast(build.cast(value, wanted), lengths), device, requires_grad)
    return finished(scalar(value, lengths, wanted), device, requires_grad)


def zeros(
    shape: ShapeLike, dtype: Any = None, *, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    return finished(literal(0, as_shape(shape), _dtype(dtype)), device, requires_grad)


def ones(
    shape: ShapeLike, dtype: Any = None, *, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    return finished(literal(1, as_shape(shape), _dtype(dtype)), device, requires_grad)


def full_like(
    x: TensorLike, /, fill_value: TensorLike, dtype: Any = None, *, device: str | None = None
) -> Tensor:
    model = node_of(x)
    return full(model.shape, fill_value, _dtype(dtype, model.dtype), device=device or model.device)


def zeros_like(x: TensorLike, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    return full_like(x, 0, dtype, device=device)


def ones_like(x: TensorLike, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    return full_like(x, 1, dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    *,
    device: str | None = None,
) -> Tensor:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    first, end, stride = (np.asarray(each).item() for each in bounds)
    if stride == 0:
        raise ValueError("arange needs a step other than zero")
    natural = dtypes.promote_with_scalar(dtypes.int64, first + end + stride)
    exact = natural == dtypes.int64
    count = len(range(first, end, stride)) if exact else max(0, math.ceil((end - first) / stride))
    working = build.index_dtype(abs(first) + abs(end) + abs(stride)) if exact else dtypes.float64
    values = build.iota(as_shape(count)[0], working)
    values = arithmetic.elementwise(Op.MULTIPLY, values, stride)
    values = arithmetic.elementwise(Op.ADD, values, first)
    return finished(build.cast(values, _dtype(dtype, natural)), device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int = 50,
    *,
    endpoint: bool = True,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    steps = arange(as_shape(num)[0], dtype=dtypes.float64, device=device)
    values = steps * ((stop - start) / max(1, num - endpoint)) + start
    if endpoint and num > 1:
        values[-1] = stop
    return values.astype(_dtype(dtype))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: Any = None,
    *,
    device: str | None = None,
) -> Tensor:
    rows, columns = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    return (arange(rows, device=device)[:, None] + k == arange(columns)).astype(_dtype(dtype))
