"""The arithmetic in which formulas are written, which a `Machine` turns into code or into nodes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lazy.devices.special.coefficients import Fitted
from lazy.graph.ops import Op

Reals: TypeAlias = Sequence["Real"]
# From a turn's number and the state, whether each element needs more turns, and the next state.
Iteration: TypeAlias = Callable[..., tuple["Real", Reals]]

# A longer polynomial is summed as two chains, so that the processor need not wait for each step.
_LONGEST_CHAIN, _LEADING_TERMS = 12, 3


class Machine(ABC):
    bits: int  # Of its floats.

    @abstractmethod
    def constant(self, number: float) -> Real: ...

    @abstractmethod
    def apply(self, op: Op, operands: Reals) -> Real: ...

    def fma(self, left: Real, right: Real, addend: Real) -> Real:
        return left * right + addend

    def patched(self, usual: Reals, condition: Real, formula: Callable[[], Reals]) -> Reals:
        """The formula's values where the condition holds. It may be skipped if that is nowhere."""
        return [where(condition, *pair) for pair in zip(formula(), usual, strict=True)]

    def iterated(self, step: Iteration, state: Reals, most: int) -> Reals:
        """Each element's state after its last turn. Turns count from one."""
        raise NotImplementedError("only the cpu device runs formulas that iterate")

    def real(self, operand: Real | float) -> Real:
        return operand if isinstance(operand, Real) else self.constant(operand)


def _primitive(op: Op, *, swapped: bool = False) -> Callable[..., Real]:
    def applied(*operands: Real | float) -> Real:
        machine = next(each.machine for each in operands if isinstance(each, Real))
        return machine.apply(op, [*map(machine.real, operands[:: -1 if swapped else 1])])

    return applied


class Real:
    """A float or a condition for each element."""

    __slots__ = ("machine", "value")

    def __init__(self, machine: Machine, value: Any) -> None:
        self.machine, self.value = machine, value

    __add__ = __radd__ = _primitive(Op.ADD)
    __mul__ = __rmul__ = _primitive(Op.MULTIPLY)
    __sub__, __rsub__ = _primitive(Op.SUBTRACT), _primitive(Op.SUBTRACT, swapped=True)
    __truediv__, __rtruediv__ = _primitive(Op.DIVIDE), _primitive(Op.DIVIDE, swapped=True)
    __lt__, __gt__ = _primitive(Op.LESS), _primitive(Op.LESS, swapped=True)
    __le__, __ge__ = _primitive(Op.LESS_EQUAL), _primitive(Op.LESS_EQUAL, swapped=True)
    __neg__, __abs__, __invert__ = map(_primitive, (Op.NEGATIVE, Op.ABS, Op.INVERT))
    __and__, __or__, __xor__, equals = map(_primitive, (Op.AND, Op.OR, Op.XOR, Op.EQUAL))

    def like(self, number: float) -> Real:
        return self.machine.constant(number)


exp, expm1, log, log1p = map(_primitive, (Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P))
sqrt, power, sigmoid = map(_primitive, (Op.SQRT, Op.POWER, Op.SIGMOID))
sin, cos, tan = map(_primitive, (Op.SIN, Op.COS, Op.TAN))
floor, rint, copysign = map(_primitive, (Op.FLOOR, Op.ROUND, Op.COPYSIGN))
minimum, maximum, where = map(_primitive, (Op.MINIMUM, Op.MAXIMUM, Op.WHERE))


def clip(x: Real, low: Real | float, high: Real | float) -> Real:
    return minimum(maximum(x, low), high)


def fma(left: Real, right: Real | float, addend: Real | float) -> Real:
    """`left * right + addend`, which the cpu device rounds once."""
    return left.machine.fma(left, left.machine.real(right), left.machine.real(addend))


def patched(usual: Real, condition: Real, formula: Callable[[], Real]) -> Real:
    return usual.machine.patched([usual], condition, lambda: [formula()])[0]


def either(condition: Real, chosen: Callable[[], Real], otherwise: Callable[[], Real]) -> Real:
    """Like `where`, but a side that no element of a vector takes is skipped."""
    return patched(patched(condition.like(math.nan), condition, chosen), ~condition, otherwise)


def polynomial(x: Real, fitted: Fitted) -> Real:
    terms = fitted.single if x.machine.bits == 32 else fitted.double
    x = x - fitted.centre if fitted.centre else x
    if len(terms) <= _LONGEST_CHAIN:
        return horner(x, terms)
    higher, square = terms[_LEADING_TERMS:], x * x
    rest = fma(horner(square, higher[1::2]), x, horner(square, higher[::2]))
    return horner(x, [*terms[:_LEADING_TERMS], rest])


def horner(x: Real, terms: Sequence[Real | float]) -> Real:
    total = x.machine.real(terms[-1])
    for term in reversed(terms[:-1]):
        total = fma(total, x, term)
    return total
