"""The CUDA C for each elementwise primitive. The functions that CUDA lacks are in prelude.cuh."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.devices.cuda import formats
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op

# In each template, the numbers stand for the operands and `T` for their type.
_ANY = {
    Op.MAXIMUM: "maximum<{T}>({0}, {1})",
    Op.MINIMUM: "minimum<{T}>({0}, {1})",
    Op.LESS: "{0} < {1}",
    Op.LESS_EQUAL: "{0} <= {1}",
    Op.EQUAL: "{0} == {1}",
    Op.WHERE: "{0} ? {1} : {2}",
}

_FLOAT = _ANY | {
    Op.NEGATIVE: "-{0}",
    Op.ABS: "fabs({0})",
    Op.FLOOR: "floor({0})",
    Op.ROUND: "rint({0})",
    Op.SQRT: "sqrt({0})",
    Op.RECIPROCAL: "1 / {0}",
    Op.EXP: "exp({0})",
    Op.EXPM1: "expm1({0})",
    Op.LOG: "log({0})",
    Op.LOG1P: "log1p({0})",
    Op.LOG2: "log2({0})",
    Op.SIN: "sin({0})",
    Op.COS: "cos({0})",
    Op.TAN: "tan({0})",
    Op.TANH: "tanh({0})",
    Op.SIGMOID: "sigmoid({0})",
    Op.ERF: "erf({0})",
    Op.ADD: "{0} + {1}",
    Op.SUBTRACT: "{0} - {1}",
    Op.MULTIPLY: "{0} * {1}",
    Op.DIVIDE: "{0} / {1}",
    Op.FLOOR_DIVIDE: "float_floor_divide({0}, {1})",
    Op.REMAINDER: "float_remainder({0}, {1})",
    Op.POWER: "pow({0}, {1})",
    Op.ATAN2: "atan2({0}, {1})",
    Op.COPYSIGN: "copysign({0}, {1})",
}

_INTEGER = _ANY | {
    Op.NEGATIVE: "wrapping_negative<{T}>({0})",
    Op.ABS: "wrapping_abs<{T}>({0})",
    Op.INVERT: "{T}(~{0})",
    Op.ADD: "wrapping_add<{T}>({0}, {1})",
    Op.SUBTRACT: "wrapping_subtract<{T}>({0}, {1})",
    Op.MULTIPLY: "wrapping_multiply<{T}>({0}, {1})",
    Op.FLOOR_DIVIDE: "integer_floor_divide<{T}>({0}, {1})",
    Op.REMAINDER: "integer_remainder<{T}>({0}, {1})",
    Op.POWER: "integer_power<{T}>({0}, {1})",
    Op.AND: "{T}({0} & {1})",
    Op.OR: "{T}({0} | {1})",
    Op.XOR: "{T}({0} ^ {1})",
    Op.LEFT_SHIFT: "left_shift<{T}>({0}, {1})",
    Op.RIGHT_SHIFT: "right_shift<{T}>({0}, {1})",
}

_BOOL = _ANY | {
    Op.ABS: "{0}",
    Op.INVERT: "!{0}",
    Op.ADD: "{0} || {1}",
    Op.MULTIPLY: "{0} && {1}",
    Op.AND: "{0} && {1}",
    Op.OR: "{0} || {1}",
    Op.XOR: "{0} != {1}",
}

# From halves these give a half, which needs no rounding.
_EXACT = {Op.NEGATIVE, Op.ABS, Op.FLOOR, Op.ROUND, Op.COPYSIGN, *_ANY}


def templates(dtype: DType) -> dict[Op, str]:
    return _FLOAT if dtype in dtypes.FLOATS else _BOOL if dtype == dtypes.bool_ else _INTEGER


def expression(op: Op, operands: Sequence[str], given: DType, dtype: DType) -> str:
    if op is Op.CAST:
        return formats.convert(operands[0], given, dtype)
    value = templates(given)[op].format(*operands, T=formats.register_type(given))
    return value if op in _EXACT else formats.rounded(value, dtype)
