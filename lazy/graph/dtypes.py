"""The element types, which are NumPy's own dtype objects, and how they combine.

A float whose dtype nobody chose is *weak*: beside any other float it takes that one's dtype.
A weak dtype is a second object that equals the ordinary one. So whatever passes a node's dtype on
passes its weakness on, while kernels, caches and NumPy see no difference.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGERS = SIGNED | UNSIGNED
SHORT_INTEGERS = frozenset({int8, uint8, int16})  # All of whose values an int16 holds.
HALVES = frozenset({float16, bfloat16})
FLOATS = HALVES | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEX
# All that a kernel computes in. Complex values are taken apart before they reach one.
ALL = INTEGERS | FLOATS | {bool_}

weak_float64: DType = np.dtype(np.float64, copy=True)
weak_complex128: DType = np.dtype(np.complex128, copy=True)
# The defaults on a device that lacks float64.
weak_float32: DType = np.dtype(np.float32, copy=True)
weak_complex64: DType = np.dtype(np.complex64, copy=True)

_CANONICAL = {dtype: dtype for dtype in ALL | COMPLEX}
_WEAK = {each: each for each in (weak_float32, weak_float64, weak_complex64, weak_complex128)}
_PARTS = {complex64: float32, complex128: float64}


def is_weak(dtype: DType) -> bool:
    return _WEAK.get(dtype) is dtype


def weak(dtype: DType) -> DType:
    """The weak form of a dtype, if it has one."""
    return _WEAK.get(dtype, dtype)


def strong(dtype: DType) -> DType:
    """The dtype as if the user had chosen it."""
    return _CANONICAL.get(dtype, dtype)


def as_dtype(spec: Any) -> DType:
    """The dtype that a name, a NumPy dtype or a Python type stands for.

    A weak tensor's own dtype stays weak, so that `y.astype(x.dtype)` makes y like x.
    """
    dtype: DType = np.dtype(spec)
    if is_weak(dtype):
        return dtype
    try:
        return _CANONICAL[dtype if dtype.isnative else dtype.newbyteorder("=")]
    except KeyError:
        names = ", ".join(sorted(dtype.name for dtype in _CANONICAL))
        raise TypeError(f"dtype {dtype} is not supported; use one of {names}") from None


def promote(left: DType, right: DType) -> DType:
    """The dtype of arithmetic on two tensors."""
    if left is right:
        return left
    if (left in INEXACT) != (right in INEXACT):
        return left if left in INEXACT else right
    if left in COMPLEX or right in COMPLEX:
        return complex_of(promote(real_of(left), real_of(right)))
    if left not in FLOATS:  # No integer holds both uint64 and a signed one.
        return weak(_CANONICAL[np.promote_types(left, right)])
    if is_weak(left) or is_weak(right):
        return right if left is weak_float64 or not is_weak(right) else left
    return float64 if float64 in (left, right) else left if left == right else float32


def holding(dtype: DType, integers: DType) -> DType:
    """The dtype to which NumPy widens a float so that it also holds these integers."""
    if real_of(dtype).itemsize >= min(8, 2 * integers.itemsize):
        return dtype
    wider = float32 if integers.itemsize == 2 else weak_float64
    return complex_of(wider) if dtype in COMPLEX else wider


def promote_with_scalar(dtype: DType, scalar: complex) -> DType:
    """The dtype in which a tensor is combined with a Python scalar.

    A scalar can change a tensor's kind, but never widens it within its kind.
    """
    if isinstance(scalar, float):
        return floating(dtype)
    if isinstance(scalar, complex):
        return complex_of(floating(dtype))
    return int64 if dtype == bool_ and not isinstance(scalar, bool) else dtype


def require_lossless_kind(source: DType, target: DType) -> None:
    if source in COMPLEX and target not in COMPLEX and target != bool_:
        raise TypeError(f"{source} does not fit in {target}; take its real part or its abs")


def of_model(dtype: DType) -> DType:
    """The dtype in which a module keeps a tensor: float32, unless the user chose another."""
    return promote(dtype, float32) if is_weak(dtype) else dtype


def floating(dtype: DType) -> DType:
    """The dtype that a float function gives for this input, on a device that has float64."""
    return dtype if dtype in INEXACT else weak_float64


def real_of(dtype: DType) -> DType:
    """The dtype of a value's real part."""
    if dtype not in COMPLEX:
        return dtype
    return weak(_PARTS[dtype]) if is_weak(dtype) else _PARTS[dtype]


def complex_of(dtype: DType) -> DType:
    whole = complex128 if real_of(dtype) == float64 else complex64
    return weak(whole) if is_weak(dtype) else whole


def accumulator(dtype: DType) -> DType:
    """The dtype in which values of this one are summed or multiplied together."""
    return float32 if dtype in HALVES else dtype


def extremes(dtype: DType) -> tuple[float, float]:
    """The values that compare below and above all others."""
    if dtype in INEXACT:
        return -np.inf, np.inf
    return (0, 1) if dtype == bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
