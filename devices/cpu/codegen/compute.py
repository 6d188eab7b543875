"""Generates one value of a kernel from its parts, which the scope has already."""

from __future__ import annotations

from lazy.devices.cpu.codegen import elementwise, formats
from lazy.devices.cpu.codegen.access import ArrayAccess
from lazy.devices.cpu.codegen.scope import Scope, index_type
from lazy.devices.cpu.llvm.values import BOOL, I64, Value, greater, lesser
from lazy.fusion.ir.index import Quotient, Remainder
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
from lazy.graph.node import decode
from lazy.graph.ops import Op
from lazy.graph.sizes import smaller


def computed(term: Term, scope: Scope, memory: ArrayAccess) -> Value:
    function, kernel, target = scope.function, memory.kernel, memory.target
    match term:
        case Apply(op, operands, dtype):
            values = [scope.values[operand] for operand in operands]
            if op is Op.CAST:
                return formats.rounded(formats.convert(values[0], dtype), dtype, target)
            return formats.rounded(elementwise.CODE[op](*values), dtype, target)
        case Load():
            return memory.load(term, scope)
        case Constant(bits, dtype):
            return function.constant(formats.register_type(dtype), decode(bits, dtype).item())
        case Argument(slot, dtype):
            slot += len(kernel.inputs) + len(kernel.outputs)
            block = function.parameters[0]
            stored = function.argument(block, slot, formats.memory_type(dtype))
            return formats.unpack(stored, dtype, target)
        case Position(index, dtype):
            return scope.index_value(index, formats.register_type(dtype))
        case Clamped(value, low, high):
            lowest, highest = (scope.sizes.if_large("bound", each) for each in (low, high))
            return lesser(greater(scope.values[value].to(I64), lowest), highest)
        case InRange(index, size):
            if index.is_within(size):
                return function.constant(BOOL, 1)
            position = scope.index_value(index, index_type(index.low, index.high, size))
            limit = scope.sizes.limit(index, size).to(position.type.element)
            return position.unsigned() < limit.unsigned()
    assert isinstance(term, Quotient | Remainder)
    # Shifted by whole periods until it is never negative, a truncating division floors.
    periods = smaller(0, term.dividend.low // term.divisor)
    dividend = term.dividend - periods * term.divisor
    element = index_type(dividend.high, term.divisor, periods)
    shifted = scope.index_value(dividend, element).unsigned()
    if isinstance(term, Remainder):
        return (shifted % term.divisor).to(element)
    return (shifted // term.divisor).to(element) + periods
