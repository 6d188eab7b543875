"""The element types, which are NumPy's own dtype objects, and how they combine."""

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
HALVES = frozenset({float16, bfloat16})
FLOATS = HALVES | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEX
# All that a kernel computes in. Complex values are taken apart before they reach one.
ALL = INTEGERS | FLOATS | {bool_}

_CANONICAL = {dtype: dtype for dtype in ALL | COMPLEX}
_PARTS = {complex64: float32, complex128: float64}


def as_dtype(spec: Any) -> DType:
    """The dtype that a name, a NumPy dtype or a Python type stands for; `float` is float32."""
    if spec is float or spec is complex:
        return float32 if spec is float else complex64
    dtype = np.dtype(spec)
    try:
        return _CANONICAL[dtype if dtype.isnative else dtype.newbyteorder("=")]
    except KeyError:
        names = ", ".join(sorted(dtype.name for dtype in _CANONICAL))
        raise TypeError(f"dtype {dtype} is not supported; use one of {names}") from None


def promote(left: DType, right: DType) -> DType:
    """The dtype in which two tensors are combined."""
    if left == right:
        return left
    if (left in INEXACT) != (right in INEXACT):
        return left if left in INEXACT else right
    if left in COMPLEX or right in COMPLEX:
        return complex_of(promote(real_of(left), real_of(right)))
    if left in FLOATS:
        return float64 if float64 in (left, right) else float32
    promoted = _CANONICAL[np.promote_types(left, right)]
    if promoted in FLOATS:
        raise TypeError(f"no integer dtype holds both {left} and {right}; cast one with astype()")
    return promoted


def promote_with_scalar(dtype: DType, scalar: complex) -> DType:
    """The dtype in which a tensor is combined with a Python scalar.

    A scalar can change a tensor's kind, but never widens it within its kind.
    """
    if isinstance(scalar, float):
        return floating(dtype)
    if isinstance(scalar, complex):
        return complex_of(dtype)
    return int64 if dtype == bool_ and not isinstance(scalar, bool) else dtype


def require_lossless_kind(source: DType, target: DType) -> None:
    if source in COMPLEX and target not in COMPLEX and target != bool_:
        raise TypeError(f"{source} does not fit in {target}; take its real part or its abs")


def floating(dtype: DType) -> DType:
    """The dtype that a float function gives for this input."""
    return dtype if dtype in INEXACT else float32


def real_of(dtype: DType) -> DType:
    """The dtype of a value's real part."""
    return _PARTS.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    return complex128 if real_of(dtype) == float64 else complex64


def accumulator(dtype: DType) -> DType:
    """The dtype in which values of this one are summed or multiplied together."""
    return float32 if dtype in HALVES else dtype


def extremes(dtype: DType) -> tuple[float, float]:
    """The values that compare below and above all others."""
    if dtype in INEXACT:
        return -np.inf, np.inf
    return (0, 1) if dtype == bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
