"""Elementwise operations and matrix products on operands of any shapes and dtypes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from lazy.graph import build, dtypes
from lazy.graph.build import cast
from lazy.graph.dtypes import COMPLEX, FLOATS, HALVES, INEXACT, INTEGERS, DType
from lazy.graph.node import Node, apply, literal, scalar
from lazy.graph.ops import COMPARISONS, TRANSCENDENTAL, Op
from lazy.semantics import complex_math
from lazy.semantics.formulas import is_infinite
from lazy.semantics.promotion import Operand as Operand
from lazy.semantics.promotion import common_dtype, floating, joined_dtype, working_dtype
from lazy.semantics.shapes import broadcast_shapes

_FLOAT_FUNCTIONS = (TRANSCENDENTAL - {Op.POWER}) | {Op.SQRT, Op.RECIPROCAL, Op.DIVIDE, Op.COPYSIGN}
_BITWISE = {Op.INVERT, Op.AND, Op.OR, Op.XOR, Op.LEFT_SHIFT, Op.RIGHT_SHIFT}
_ON_BOOLS = {Op.ADD: Op.OR, Op.MAXIMUM: Op.OR, Op.MULTIPLY: Op.AND, Op.MINIMUM: Op.AND}
_NOT_ON_BOOLS = {Op.NEGATIVE, Op.SUBTRACT}
_ROUNDING = {Op.FLOOR, Op.ROUND}
_WIDEN_BOOLS = {Op.FLOOR_DIVIDE, Op.REMAINDER, Op.POWER, Op.LEFT_SHIFT, Op.RIGHT_SHIFT}
# Up to here a complex power is multiplied out, as in NumPy.
_MOST_MULTIPLIED = 100


def converted(x: Node, dtype: DType) -> Node:
    """A cast that the user asked for, which must not drop an imaginary part."""
    dtypes.require_lossless_kind(x.dtype, dtype)
    return cast(x, dtype)


def matched(operands: Sequence[Operand], dtype: DType, *shapes: tuple[int, ...]) -> list[Node]:
    """The operands in one dtype, broadcast with each other and with any further shapes."""
    for each in operands:
        if isinstance(each, Node):
            shapes += (each.shape,)
    shape = broadcast_shapes(*shapes)
    return [
        build.broadcast(cast(each, dtype), shape)
        if isinstance(each, Node)
        else build.number(each, shape, dtype)
        for each in operands
    ]


def elementwise(op: Op, *operands: Any) -> Node:
    """One or two operands. Floats that need no promoting take a short path."""
    if len(operands) == 2:
        return binary(op)(*operands)
    if type(x := operands[0]) is Node and x.dtype in FLOATS and op not in _BITWISE:
        return Node(op, operands, x.shape, x.dtype)
    return _promoted(op, operands)


@functools.cache
def binary(op: Op) -> Callable[[Any, Any], Node]:
    """`elementwise` for one op, with what depends only on that worked out already."""
    result = dtypes.bool_ if op in COMPARISONS else None
    floats = frozenset() if op in _BITWISE else FLOATS
    takes_numbers = floats if op in COMPARISONS else floats - HALVES

    def built(left: Any, right: Any) -> Node:
        model, other = (left, right) if type(left) is Node else (right, left)
        if type(model) is not Node:
            return _promoted(op, (left, right))
        shape, dtype = model.shape, model.dtype
        if type(other) is Node:
            if other.dtype is not dtype or dtype not in floats:
                return _promoted(op, (left, right))
            if other.shape != shape:
                shape = broadcast_shapes(shape, other.shape)
                left, right = build.broadcast(left, shape), build.broadcast(right, shape)
            inputs = left, right
        elif dtype in takes_numbers and (type(other) is float or not isinstance(other, complex)):
            number = scalar(other, shape, dtype)
            inputs = (left, number) if model is left else (number, right)
        else:
            return _promoted(op, (left, right))
        return Node(op, inputs, shape, dtype if result is None else result)

    return built


def _promoted(op: Op, operands: Sequence[Any]) -> Node:
    if op in COMPARISONS:
        return _compared(op, operands)
    dtype = floating(*operands) if op in _FLOAT_FUNCTIONS else common_dtype(operands)
    if dtype in COMPLEX:
        return _of_complex(op, operands, dtype)
    if op in _BITWISE and dtype in FLOATS:
        kinds = (str(getattr(each, "dtype", type(each).__name__)) for each in operands)
        raise TypeError(f"{op} needs integers or bools of one dtype, not {' and '.join(kinds)}")
    if dtype == dtypes.bool_:
        if op in _NOT_ON_BOOLS:
            raise TypeError(f"{op} is not defined for bool; use ~ or ^, or cast with astype()")
        op, dtype = _ON_BOOLS.get(op, op), dtypes.int8 if op in _WIDEN_BOOLS else dtype
    inputs = matched(operands, working_dtype(operands, dtype))
    if op in _ROUNDING and dtype not in FLOATS:
        return inputs[0]
    return cast(Node(op, tuple(inputs), inputs[0].shape, inputs[0].dtype), dtype)


def _of_complex(op: Op, operands: Sequence[Operand], dtype: DType) -> Node:
    if op not in complex_math.OPERATIONS:
        raise TypeError(f"{op} needs real numbers, not {dtype}")
    return complex_math.OPERATIONS[op](*matched(operands, dtype))


def _compared(op: Op, operands: Sequence[Operand]) -> Node:
    dtype = joined_dtype(operands)
    if dtype in COMPLEX:
        return _of_complex(op, operands, dtype)
    integers = [each for each in operands if isinstance(each, Node) and each.dtype in INTEGERS]
    if len(integers) == 2 and dtype in FLOATS:
        return _compared_across_signs(op, *integers)
    if len(integers) == 1 and not all(isinstance(each, Node) for each in operands):
        return _compared_exactly(op, integers[0], operands)
    left, right = matched(operands, dtype)
    return Node(op, (left, right), left.shape, dtypes.bool_)


def _compared_across_signs(op: Op, left: Node, right: Node) -> Node:
    """A uint64 and a signed integer, which float64 could not tell apart."""
    signed = left if left.dtype in dtypes.SIGNED else right
    answer = apply(op, *matched([left, right], dtypes.uint64))
    is_negative = build.broadcast(signed < 0, answer.shape)
    return answer | is_negative if signed is left and op is not Op.EQUAL else answer & ~is_negative


def _compared_exactly(op: Op, x: Node, operands: Sequence[Any]) -> Node:
    """Integers and a number, which need be neither whole nor within their dtype's range."""
    is_first = operands[0] is x
    number, (lowest, highest) = operands[is_first], dtypes.extremes(x.dtype)
    if not lowest <= number <= highest:  # It compares as the infinity on its side does.
        x = cast(x, dtypes.float32)
        number = -math.inf if number < 0 else math.inf if number > 0 else math.nan
    elif isinstance(number, float) and number // 1 != number:
        if op is Op.EQUAL:
            return _compared_exactly(op, x, (x, math.nan))
        op, number = Op.LESS_EQUAL if is_first else Op.LESS, number // 1
    bound = scalar(number, x.shape, x.dtype)
    return Node(op, (x, bound) if is_first else (bound, x), x.shape, dtypes.bool_)


def floor_divide(dividend: Operand, divisor: Operand) -> Node:
    """With an infinite operand the Array API prefers the plain quotient to Python's answer."""
    operands = dividend, divisor
    quotient = elementwise(Op.FLOOR_DIVIDE, *operands)
    if (dtype := quotient.dtype) not in FLOATS:
        return quotient
    a, b = map(build.detach, matched(operands, working_dtype(operands, dtype)))
    return build.where(is_infinite(a) | is_infinite(b), cast(a / b, dtype), quotient)


def reciprocal(x: Node) -> Node:
    """Of integers it is truncated, as in NumPy, so only 1 and -1 have one other than zero."""
    if x.dtype in INEXACT:
        return elementwise(Op.RECIPROCAL, x)
    x = cast(x, dtypes.int8) if x.dtype == dtypes.bool_ else x
    return build.where(apply(Op.ABS, x).equals(1), x, 0)


def power(base: Operand, exponent: Any) -> Node:
    """The exponents that have a cheaper formula get it."""
    if isinstance(base, Node) and not isinstance(exponent, Node | complex):
        dtype = common_dtype([base, exponent])
        if dtype in COMPLEX:
            if abs(exponent) <= _MOST_MULTIPLIED and exponent == int(exponent):
                return complex_math.whole_power(base, int(exponent))
            if exponent == 0.5:
                return elementwise(Op.SQRT, base)
        if exponent < 0 and dtype not in INEXACT:
            raise ValueError(f"{dtype} cannot be raised to the negative power {exponent}")
        if exponent in (-1, 0.5):
            return apply(Op.SQRT if exponent > 0 else Op.RECIPROCAL, cast(base, dtype))
        if exponent in (1, 2, 3) and dtype != dtypes.bool_:
            wide = cast(cast(base, dtype), dtypes.accumulator(dtype))
            return cast(functools.reduce(Node.__mul__, [wide] * int(exponent)), dtype)
    result = elementwise(Op.POWER, base, exponent)
    is_checked = isinstance(base, Node) and not isinstance(exponent, Node)
    if is_checked or result.dtype not in dtypes.SIGNED:
        return result
    complaint = "integers cannot be raised to negative powers"
    return build.required(result, ~elementwise(Op.LESS, exponent, 0), ValueError, complaint)


def as_bool(x: Operand) -> Node:
    return cast(x, dtypes.bool_) if isinstance(x, Node) else literal(bool(x), (), dtypes.bool_)


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Node:
    test, branches = as_bool(condition), [chosen, otherwise]
    yes, no = matched(branches, joined_dtype(branches), test.shape)
    return build.where(build.broadcast(test, yes.shape), yes, no)


def clip(x: Node, lowest: Any, highest: Any) -> Node:
    """A bound is an operand or None. One beyond the range of an integer dtype clips nothing."""
    if x.dtype in INTEGERS:
        least, most = dtypes.extremes(x.dtype)
        lowest = None if isinstance(lowest, int) and lowest < least else lowest
        highest = None if isinstance(highest, int) and highest > most else highest
    raised = x if lowest is None else elementwise(Op.MAXIMUM, x, lowest)
    return raised if highest is None else elementwise(Op.MINIMUM, raised, highest)


def matmul(left: Node, right: Node) -> Node:
    if not left.shape or not right.shape or left.shape[-1] != right.shape[-2:][0]:
        raise ValueError(f"shapes {left.shape} and {right.shape} cannot be matrix-multiplied")
    if left.dtype is right.dtype:
        return _matmul(left, right)
    result = common_dtype([left, right])
    dtype = working_dtype([left, right], result)
    return cast(_matmul(cast(left, dtype), cast(right, dtype)), result)


def _matmul(left: Node, right: Node) -> Node:
    depth = left.shape[-1]
    if len(right.shape) == 1 and len(left.shape) <= 2:
        first = left if len(left.shape) == 2 else build.reshape(left, (1, depth))
        return build.reshape(_product(first, build.reshape(right, (depth, 1))), left.shape[:-1])
    if len(left.shape) > 1 and len(right.shape) > 1 and left.shape[:-2] == right.shape[:-2]:
        return _product(left, right)
    rows = left.shape[-2:-1]
    columns = right.shape[-1:] if len(right.shape) > 1 else ()
    try:
        batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        raise ValueError(f"the batches of {left.shape} and {right.shape} differ") from None

    first = build.reshape(left, (*left.shape[:-2], *(rows or (1,)), depth))
    second = build.reshape(right, (*right.shape[:-2], depth, *(columns or (1,))))
    if len(second.shape) == 2:
        # One tall product, whose gradient for the right operand is then one product too.
        first = build.reshape(first, (math.prod(first.shape[:-1]), depth))
    else:
        first, second = (build.broadcast(each, batch + each.shape[-2:]) for each in (first, second))
    return build.reshape(_product(first, second), batch + rows + columns)


def _product(left: Node, right: Node) -> Node:
    if left.dtype in COMPLEX:
        return complex_math.multiply(left, right, build.matmul)
    return build.matmul(left, right)
