"""Casts, and questions about dtypes."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import ml_dtypes
import numpy as np

from lazy.functions.creation import asarray
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import literal
from lazy.semantics.promotion import Operand, common_dtype
from lazy.tensor import Tensor, TensorLike

__all__ = ["astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

_KINDS = {
    "bool": {dtypes.bool_},
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGERS,
    "real floating": dtypes.FLOATS,
    "complex floating": dtypes.COMPLEX,
    "numeric": dtypes.INTEGERS | dtypes.INEXACT,
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    tiny: float
    epsneg: float
    resolution: float
    smallest_subnormal: float
    precision: int
    nmant: int
    nexp: int
    minexp: int
    maxexp: int
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(obj: Any) -> DType:
    return dtypes.as_dtype(obj.dtype if isinstance(obj, Tensor | np.ndarray | np.generic) else obj)


def astype(x: TensorLike, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """The values in another dtype. A complex tensor cannot become real."""
    converted = (x if isinstance(x, Tensor) else asarray(x)).astype(dtype, copy=copy)
    return converted if device in (None, converted.device) else asarray(converted, device=device)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype, or of a complex one's parts."""
    dtype = dtypes.real_of(_dtype_of(type))
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    numbers: dict[str, Any] = {
        each.name: (float if each.type == "float" else int)(getattr(info, each.name))
        for each in fields(FloatInfo)[:-1]
    }
    return FloatInfo(**numbers, dtype=dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    info = np.iinfo(dtype := _dtype_of(type))
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is the given one, is of a kind such as "integral", or is one of several."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return dtypes.as_dtype(dtype) == dtypes.as_dtype(kind)
    if kind not in _KINDS:
        raise ValueError(f"the kinds of dtype are {', '.join(map(repr, _KINDS))}, and not {kind!r}")
    return dtypes.as_dtype(dtype) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype in which tensors, dtypes and Python numbers would be combined."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one array or dtype")
    operands: list[Operand] = []
    for each in arrays_and_dtypes:
        is_number = isinstance(each, int | float | complex)
        operands.append(each if is_number else literal(0, (), _dtype_of(each)))
    return common_dtype(operands)


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    """Whether the second dtype holds every value of the first."""
    return bool(np.can_cast(_dtype_of(from_), dtypes.as_dtype(to), casting))
