"""Evaluates one primitive in NumPy. A structural one has its meaning in its record."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.devices.threefry import threefry
from lazy.graph import dtypes
from lazy.graph.ops import CONSTANTS, Op
from lazy.graph.primitives import STRUCTURAL

if TYPE_CHECKING:
    from lazy.fusion.ir.kernels import Primitive

Array: TypeAlias = NDArray[Any]


def evaluate(primitive: Primitive, arrays: Sequence[Array]) -> Any:
    """The result, which the caller rounds to the primitive's dtype."""
    op = primitive.op
    if rules := STRUCTURAL.get(op):
        return rules.evaluate(primitive.params, primitive.shape, arrays)
    if op in CONSTANTS:
        shape = primitive.shape  # `broadcast_to` would take ten times as long.
        return np.ndarray(shape, primitive.dtype, primitive.params, 0, (0,) * len(shape))
    if op is Op.SPECIAL:
        return primitive.params.run(np, *arrays)
    if op is Op.IOTA:
        return np.arange(*primitive.shape)
    widened = (array.astype(dtypes.accumulator(array.dtype), copy=False) for array in arrays)
    meaning = ELEMENTWISE_MEANINGS[op]
    return meaning(*widened, order="C") if isinstance(meaning, np.ufunc) else meaning(*widened)


def _erf(x: Array) -> Any:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _sigmoid(x: Array) -> Any:
    decay = np.exp(-np.abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype not in dtypes.SIGNED:
        return np.power(base, exponent)
    # NumPy refuses negative exponents. A kernel cannot, so they give the truncated fraction.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


ELEMENTWISE_MEANINGS: dict[Op, Callable[..., Any]] = {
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
    Op.ERF: _erf,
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
