"""What each primitive means, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.devices.threefry import threefry
from lazy.fusion.ir.kernels import Primitive
from lazy.graph import dtypes
from lazy.graph.build import with_length
from lazy.graph.node import Shape, decode
from lazy.graph.ops import Op

Array: TypeAlias = NDArray[Any]


def evaluate(primitive: Primitive, arrays: Sequence[Array]) -> Any:
    """The result, which the caller rounds to the primitive's dtype."""
    if primitive.op in _STRUCTURAL:
        return _STRUCTURAL[primitive.op](primitive, *arrays)
    widened = (array.astype(dtypes.accumulator(array.dtype), copy=False) for array in arrays)
    return _ELEMENTWISE[primitive.op](*widened)


def exact_ufunc(op: Op, dtype: dtypes.DType) -> Callable[..., Any] | None:
    """The ufunc that needs no widening or rounding to give a result of this dtype, if any."""
    function = _ELEMENTWISE.get(op)
    is_wide_float = dtype in (dtypes.float32, dtypes.float64)
    return function if is_wide_float and isinstance(function, np.ufunc) else None


def _sigmoid(x: Array) -> Any:
    decay = np.exp(-np.abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype not in dtypes.SIGNED:
        return np.power(base, exponent)
    # NumPy refuses negative exponents. A kernel cannot, so they give the truncated fraction.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


_ELEMENTWISE: dict[Op, Callable[..., Any]] = {
    Op.CAST: lambda x: x,
    Op.NEGATIVE: np.negative,
    Op.ABS: np.abs,
    Op.INVERT: np.invert,
    Op.FLOOR: np.floor,
    Op.ROUND: np.rint,
    Op.SQRT: np.sqrt,
    Op.RECIPROCAL: np.reciprocal,
    Op.EXP: np.exp,
    Op.EXPM1: np.expm1,
    Op.LOG: np.log,
    Op.LOG1P: np.log1p,
    Op.LOG2: np.log2,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TAN: np.tan,
    Op.TANH: np.tanh,
    Op.SIGMOID: _sigmoid,
    Op.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
    Op.FLOOR_DIVIDE: np.floor_divide,
    Op.REMAINDER: np.remainder,
    Op.POWER: _power,
    Op.ATAN2: np.arctan2,
    Op.MAXIMUM: np.maximum,
    Op.MINIMUM: np.minimum,
    Op.COPYSIGN: np.copysign,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.LEFT_SHIFT: np.left_shift,
    Op.RIGHT_SHIFT: np.right_shift,
    Op.LESS: np.less,
    Op.LESS_EQUAL: np.less_equal,
    Op.EQUAL: np.equal,
    Op.WHERE: np.where,
    Op.THREEFRY: threefry,
}


def _constant(primitive: Primitive) -> Any:
    return np.broadcast_to(decode(primitive.params, primitive.dtype), primitive.shape)


def _window(primitive: Primitive, lengths: Shape, starts: Sequence[Array]) -> tuple[slice, ...]:
    slices = [slice(None)] * len(lengths)
    for (axis, step), start in zip(primitive.params, map(int, starts), strict=True):
        stop = start + lengths[axis] * step
        slices[axis] = slice(start, stop if stop >= 0 else None, step)
    return tuple(slices)


def _sliding(primitive: Primitive, x: Array) -> Array:
    axis, step, dilation = primitive.params
    stride = x.strides[axis]
    strides = with_length(x.strides, axis, stride * step, stride * dilation)
    return np.lib.stride_tricks.as_strided(x, primitive.shape, strides, writeable=False)


def _update_slice(primitive: Primitive, base: Array, inset: Array, *starts: Array) -> Array:
    result = base.copy()
    result[_window(primitive, inset.shape, starts)] = inset
    return result


def _clamped(x: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(np.clip(index, 0, size - 1) for index, size in zip(indices, x.shape, strict=False))


def _scatter(primitive: Primitive, base: Array, updates: Array, *indices: Array) -> Array:
    result = base.copy()
    if primitive.params is Op.ADD:
        np.add.at(result, _clamped(base, indices), updates)
    else:
        result[_clamped(base, indices)] = updates
    return result


def _reduce(primitive: Primitive, x: Array) -> Any:
    combine, axes = primitive.params
    # NumPy sums pairwise only along the last axis; along others, float32 would drift.
    dtype = dtypes.float64 if combine is Op.ADD and x.dtype == dtypes.float32 else x.dtype
    ufunc: Any = _ELEMENTWISE[combine]
    return ufunc.reduce(x, axis=axes, dtype=dtype, keepdims=True)


_STRUCTURAL: dict[Op, Callable[..., Any]] = {
    Op.LITERAL: _constant,
    Op.SCALAR: _constant,
    Op.IOTA: lambda primitive: np.arange(*primitive.shape),
    Op.RESHAPE: lambda primitive, x: x.reshape(primitive.shape),
    Op.PERMUTE: lambda primitive, x: x.transpose(primitive.params),
    Op.BROADCAST: lambda primitive, x: np.broadcast_to(x, primitive.shape),
    Op.WINDOW: _sliding,
    Op.SLICE: lambda primitive, x, *starts: x[_window(primitive, primitive.shape, starts)],
    Op.UPDATE_SLICE: _update_slice,
    Op.CONCAT: lambda primitive, *pieces: np.concatenate(pieces, primitive.params),
    Op.GATHER: lambda primitive, x, *indices: x[_clamped(x, indices)],
    Op.SCATTER: _scatter,
    Op.REDUCE: _reduce,
    Op.CUMSUM: lambda primitive, x: np.cumsum(x, primitive.params, dtype=x.dtype),
    Op.MATMUL: lambda primitive, left, right: left @ right,
}
