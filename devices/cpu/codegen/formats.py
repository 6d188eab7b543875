"""How each dtype is held in memory and in registers, and converted to the others.

A float16 or bfloat16 lives in a register as the float32 of the same value.
"""

from __future__ import annotations

from lazy.devices.cpu.llvm.values import (
    BOOL,
    F16,
    F32,
    F64,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Type,
    Value,
    intrinsic,
    select,
)
from lazy.devices.cpu.target import Target
from lazy.graph import dtypes
from lazy.graph.dtypes import DType


def register_type(dtype: DType) -> Type:
    if dtype in dtypes.FLOATS:
        return F64 if dtype == dtypes.float64 else F32
    if dtype == dtypes.bool_:
        return BOOL
    return Type("i" if dtype in dtypes.SIGNED else "u", 8 * dtype.itemsize)


def memory_type(dtype: DType) -> Type:
    return U8 if dtype == dtypes.bool_ else U16 if dtype in dtypes.HALVES else register_type(dtype)


def unpack(stored: Value, dtype: DType, target: Target) -> Value:
    if dtype == dtypes.bfloat16:
        return (stored.to(U32) << 16).view(F32)
    if dtype == dtypes.float16:
        return stored.view(F16).to(F32) if _converts_halves(target) else _widen_half(stored)
    return stored.differs(0) if dtype == dtypes.bool_ else stored


def pack(value: Value, dtype: DType, target: Target) -> Value:
    """The value as it is stored, rounded to nearest even if the dtype is a half."""
    if dtype == dtypes.bfloat16:
        bits = value.view(U32)
        nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return select(value.is_nan(), (bits >> 16) | 0x40, nearest).to(U16)
    if dtype == dtypes.float16:
        return value.to(F16).view(U16) if _converts_halves(target) else _narrow_to_half(value)
    return value.to(U8) if dtype == dtypes.bool_ else value


def rounded(value: Value, dtype: DType, target: Target) -> Value:
    return unpack(pack(value, dtype, target), dtype, target) if dtype in dtypes.HALVES else value


def convert(value: Value, dtype: DType) -> Value:
    """A cast, which for a half still has to be `rounded`."""
    new = register_type(dtype)
    if new == BOOL:
        return value.differs(0)
    if value.type.kind == "f" and new.kind != "f":
        return _truncate(value, new)
    if value.type.element == F64 and dtype == dtypes.float16:
        return _narrow_to_odd(value)
    return value.to(new)


def _truncate(value: Value, new: Type) -> Value:
    """Casts a float to an integer.

    NumPy leaves floats out of range to the CPU. Here they always do what x86 does.
    """
    wide = I32 if new.bits < 32 or new == I32 else I64
    limit = 2.0 ** (wide.bits - 1)
    result = select(abs(value) < limit, value, -limit).to(wide).to(new)
    if new == U64:
        large = (value >= limit) & (value < 2 * limit)
        result = select(large, select(large, value, 0).to(U64), result)
    return result


def _narrow_to_odd(value: Value) -> Value:
    """A float32 that rounds to the same float16 as the float64 does: lost bits set the last one."""
    bits, lost = value.view(U64), (1 << 29) - 1
    sticky = (bits & lost).differs(0).to(U64) << 29
    return ((bits & ~lost) | sticky).view(F64).to(F32)


def _converts_halves(target: Target) -> bool:
    return not target.is_x86 or "f16c" in target.features


def _widen_half(stored: Value) -> Value:
    bits = stored.to(U32)
    moved = (bits & 0x7FFF) << 13
    special = (moved | 0x7F800000).view(F32)
    size = select(moved >= 0x7C00 << 13, special, moved.view(F32) * 2.0**112)
    return intrinsic("copysign", size, (bits << 16).view(F32))


def _narrow_to_half(value: Value) -> Value:
    size = abs(value)
    bits = size.view(U32)
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    # Beside one half, a float32's last place is that of a subnormal float16.
    subnormal = (size + 0.5).view(U32) & 0x7FF
    finite = select(size < 2.0**-14, subnormal, select(size < 65520.0, normal, 0x7C00))
    return (select(value.is_nan(), 0x7E00, finite) | ((value.view(U32) >> 16) & 0x8000)).to(U16)
