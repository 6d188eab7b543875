"""How each dtype is spelled in CUDA C: in memory, in registers, as a literal and in a cast.

A float16 or bfloat16 lives in a register as the float of the same value.
"""

from __future__ import annotations

import math

import numpy as np

from lazy.graph import dtypes
from lazy.graph.dtypes import DType


def register_type(dtype: DType) -> str:
    if dtype in dtypes.FLOATS:
        return "double" if dtype == dtypes.float64 else "float"
    return dtype.name


def memory_type(dtype: DType) -> str:
    if dtype in dtypes.HALVES:
        return "uint16"
    return "uint8" if dtype == dtypes.bool_ else register_type(dtype)


def unpack(stored: str, dtype: DType) -> str:
    if dtype in dtypes.HALVES:
        return f"from_{dtype}({stored})"
    return f"{stored} != 0" if dtype == dtypes.bool_ else stored


def pack(value: str, dtype: DType) -> str:
    """The value as it is stored, rounded to nearest even if the dtype is a half."""
    return f"float_to_{dtype}({value})" if dtype in dtypes.HALVES else value


def rounded(value: str, dtype: DType) -> str:
    return unpack(pack(value, dtype), dtype) if dtype in dtypes.HALVES else value


def convert(value: str, given: DType, dtype: DType) -> str:
    if dtype == dtypes.bool_:
        return f"{value} != 0"
    if given in dtypes.FLOATS and dtype in dtypes.INTEGERS:
        return f"to_integer<{dtype}>({value})"
    if (given, dtype) == (dtypes.float64, dtypes.float16):  # Through float, it would round twice.
        return unpack(f"double_to_float16({value})", dtype)
    return rounded(f"{register_type(dtype)}({value})", dtype)


def literal(value: float, dtype: DType) -> str:
    if dtype == dtypes.bool_:
        return "true" if value else "false"
    if dtype in dtypes.FLOATS:
        return _float_literal(value, is_double=dtype == dtypes.float64)
    whole = int(value)
    if dtype == dtypes.int32 and whole >= 0:
        return str(whole)
    # C has no negative literals, so the least int64 can only be written by its bits.
    return f"{dtype}({whole})" if abs(whole) < 2**63 else f"{dtype}({whole % 2**64}ull)"


def _float_literal(value: float, is_double: bool) -> str:
    number = np.float64(value) if is_double else np.float32(value)
    if math.isfinite(value):
        text = str(float(number)) + ("" if is_double else "f")
        return f"({text})" if text.startswith("-") else text
    # Without headers there is no INFINITY or NAN.
    if is_double:
        return f"__longlong_as_double({number.view(np.uint64):#x})"
    return f"__uint_as_float({number.view(np.uint32):#x})"
