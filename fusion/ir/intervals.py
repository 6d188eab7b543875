"""Interval arithmetic in the loop IR: expressions for the least and the greatest that a value is.

Rounding keeps order, so an op's bounds are that op on its operands' bounds. They hold only where
the arithmetic's `conditions` do, which rule NaN out.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from lazy.fusion.ir.kernels import Apply, Constant, Expr
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import encode
from lazy.graph.ops import COMPARISONS, Op

_RANGES = {Op.TANH: (-1, 1), Op.SIGMOID: (0, 1), Op.ERF: (-1, 1)}
_RISING = (Op.EXP, Op.MAXIMUM, Op.MINIMUM)


class Interval(NamedTuple):
    low: Expr
    high: Expr

    @property
    def is_point(self) -> bool:
        return self.low is self.high


def constant(value: float, dtype: DType) -> Expr:
    return Constant(encode(value, dtype), dtype)


def point(value: Expr) -> Interval:
    return Interval(value, value)


def applied(op: Op, *operands: Expr) -> Expr:
    return Apply(op, operands, dtypes.bool_ if op in COMPARISONS else operands[-1].dtype)


TRUE, FALSE = constant(True, dtypes.bool_), constant(False, dtypes.bool_)


def anything(dtype: DType) -> Interval | None:
    """None stands for a float of which nothing is known, since that may be NaN."""
    if dtype in dtypes.FLOATS:
        return None
    return Interval(*(constant(end, dtype) for end in dtypes.extremes(dtype)))


class IntervalArithmetic:
    def __init__(self) -> None:
        self.conditions: dict[Expr, None] = {}

    def require(self, op: Op, first: Expr, second: Expr) -> None:
        self.conditions[applied(op, first, second)] = None

    def require_finite(self, *values: Expr) -> None:
        for value in values:
            self.require(Op.LESS, applied(Op.ABS, value), constant(math.inf, value.dtype))

    def of(self, term: Apply, operands: list[Interval | None]) -> Interval | None:
        """The interval of an op, given those of its operands."""
        if term.op is Op.WHERE and (condition := operands[0]) in (point(TRUE), point(FALSE)):
            return operands[1 if condition == point(TRUE) else 2]
        known = [each for each in operands if each]
        if len(known) < len(operands):
            return anything(term.dtype)
        if all(each.is_point for each in known):
            return point(
                _folded(Apply(term.op, tuple(each.low for each in known), *term.fields[2:]))
            )
        for each in known:
            if each.low.dtype in dtypes.FLOATS:
                self.require(Op.LESS_EQUAL, *each)
        if term.op is Op.WHERE:
            return _either(*known)
        if term.op is Op.EQUAL and term.operands[0] is term.operands[1]:
            return point(TRUE)  # The conditions have ruled NaN out.
        if term.dtype == dtypes.bool_:
            return _truth(term.op, known)
        return self._number(term, known) if term.dtype in dtypes.FLOATS else anything(term.dtype)

    def _number(self, term: Apply, operands: list[Interval]) -> Interval | None:
        op, first, last = term.op, operands[0], operands[-1]

        def at(*ends: Expr) -> Expr:
            return Apply(op, ends, term.dtype)

        if op in _RISING or op is Op.CAST:
            return Interval(*(at(*ends) for ends in zip(*operands, strict=True)))
        if op is Op.NEGATIVE:
            return Interval(at(first.high), at(first.low))
        if op in _RANGES:
            return Interval(*(constant(end, term.dtype) for end in _RANGES[op]))
        if op is Op.MULTIPLY or (op is Op.DIVIDE and last.is_point):
            # Zero may lie between the ends, and times infinity or over zero it is NaN.
            for one, other in ((first, last), (last, first)):
                if not other.is_point:
                    self.require_finite(*one)
            if op is Op.DIVIDE:
                self.require(Op.LESS, constant(0, term.dtype), applied(Op.ABS, last.low))
        elif op not in (Op.ADD, Op.SUBTRACT):
            return None
        corners = dict.fromkeys(at(one, other) for one in first for other in last)
        return Interval(*(_extreme(pick, *corners) for pick in (Op.MINIMUM, Op.MAXIMUM)))


def _extreme(pick: Op, *values: Expr) -> Expr:
    """It is NaN if any of them is."""
    if values[0].dtype == dtypes.bool_:
        pick = Op.AND if pick is Op.MINIMUM else Op.OR
    return functools.reduce(functools.partial(applied, pick), values)


def _either(condition: Interval, chosen: Interval, otherwise: Interval) -> Interval:
    ends = []
    for pick, yes, no in zip((Op.MINIMUM, Op.MAXIMUM), chosen, otherwise, strict=True):
        unless_certain = applied(Op.WHERE, condition.high, _extreme(pick, yes, no), no)
        ends.append(yes if yes is no else applied(Op.WHERE, condition.low, yes, unless_certain))
    return Interval(*ends)


def _truth(op: Op, operands: list[Interval]) -> Interval:
    """From whether it must hold, to whether it may."""
    first, last = operands[0], operands[-1]
    if op in (Op.AND, Op.OR):
        return Interval(*(_folded(applied(op, *ends)) for ends in zip(first, last, strict=True)))
    if op is Op.INVERT:
        return Interval(_folded(applied(op, first.high)), _folded(applied(op, first.low)))
    if op in (Op.LESS, Op.LESS_EQUAL):
        return Interval(applied(op, first.high, last.low), applied(op, first.low, last.high))
    if op is Op.EQUAL:
        orders = (_truth(Op.LESS_EQUAL, [first, last]), _truth(Op.LESS_EQUAL, [last, first]))
        return _truth(Op.AND, list(orders))
    return Interval(FALSE, TRUE)


def _folded(term: Expr) -> Expr:
    """Works out the logic that a constant decides."""
    assert isinstance(term, Apply)
    if term.op is Op.INVERT and term.operands[0] in (TRUE, FALSE):
        return FALSE if term.operands[0] is TRUE else TRUE
    if term.op in (Op.AND, Op.OR) and term.dtype == dtypes.bool_:
        deciding, neutral = (FALSE, TRUE) if term.op is Op.AND else (TRUE, FALSE)
        first, second = term.operands
        if deciding in term.operands:
            return deciding
        return second if first is neutral else first if second is neutral else term
    return term
