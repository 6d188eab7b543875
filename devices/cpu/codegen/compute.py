"""Generates one value of a kernel from its parts, which the scope has already."""

from __future__ import annotations

from lazy.devices.cpu.codegen import elementwise, formats
from lazy.devices.cpu.codegen.access import ArrayAccess
from lazy.devices.cpu.codegen.scope import Scope, index_type
from lazy.devices.cpu.llvm.values import BOOL, I64, Value, aligned, greater, lesser
from lazy.devices.cpu.schedule.forms import Division, Guard
from lazy.fusion.ir.index import Remainder
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Clamped,
    Constant,
    InRange,
    Load,
    Position,
)
from lazy.fusion.ir.terms import Term
from lazy.graph.library import SpecialFunction
from lazy.graph.node import decode
from lazy.graph.ops import Op


def computed(term: Term, scope: Scope, memory: ArrayAccess) -> Value:
    function, kernel, target = scope.function, memory.kernel, memory.target
    match term:
        case Apply(op, operands, dtype):
            values = [scope.values[operand] for operand in operands]
            if op is Op.CAST:
                return formats.rounded(formats.convert(values[0], dtype), dtype, target)
            return formats.rounded(applied(op, values, term.function), dtype, target)
        case Load():
            return memory.load(term, scope)
        case Constant(bits, dtype):
            return function.constant(formats.register_type(dtype), decode(bits, dtype).item())
        case Argument(slot, dtype):
            slot += len(kernel.inputs) + len(kernel.outputs)
            block = function.parameters[0]
            stored = function.argument(block, slot, formats.memory_type(dtype))
            return formats.unpack(stored, dtype, target)
        case Position(_, dtype):
            return scope.index_value(scope.form.facts[term], formats.register_type(dtype))
        case Clamped(value):
            lowest, highest = map(scope.size, scope.form.facts[term])
            return lesser(greater(scope.values[value].to(I64), lowest), highest)
        case InRange():
            guard: Guard = scope.form.facts[term]
            if guard.always_holds:
                return function.constant(BOOL, 1)
            element = index_type(guard.is_wide)
            position = scope.index_value(guard.position, element)
            return position.unsigned() < scope.size(guard.limit, element).unsigned()
    return _divided(scope.form.facts[term], isinstance(term, Remainder), scope)


def applied(op: Op, operands: list[Value], function: SpecialFunction | None) -> Value:
    if function is None:
        return elementwise.CODE[op](*operands)
    from lazy.devices.cpu.codegen.special import special_value  # Few programs need the formulas.

    return special_value(function, operands)


def _divided(division: Division, wants_remainder: bool, scope: Scope) -> Value:
    """The dividend is shifted until it is never negative, so a truncating division floors."""
    element = index_type(division.is_wide)
    dividend = scope.index_value(division.dividend, element)
    divisor = scope.size(division.divisor, element)
    if isinstance(scope.sizes[division.divisor], Value):
        quotient = elementwise.truncated_quotient(*aligned(dividend, divisor))
    else:  # LLVM makes this a multiply.
        quotient = (dividend.unsigned() // divisor.unsigned()).to(element)
    if wants_remainder:
        return dividend - quotient * divisor
    return quotient + scope.size(division.periods, element)
