"""The running totals of reductions that share a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lazy.devices.cpu.codegen import elementwise, formats
from lazy.devices.cpu.llvm.function import Function
from lazy.devices.cpu.llvm.values import Type, Value, greater, intrinsic, lesser, select
from lazy.fusion.ir.kernels import (
    Apply,
    Reduce,
)
from lazy.fusion.ir.terms import Term
from lazy.graph import dtypes
from lazy.graph.ops import Op, identity_of


class Totals:
    def __init__(self, function: Function, reductions: Sequence[Reduce], lanes: Sequence[int]):
        self._reductions = reductions
        self._identities = [
            function.constant(
                formats.register_type(each.dtype).times(width),
                identity_of(each.combine, each.dtype),
            )
            for each, width in zip(reductions, lanes, strict=True)
        ]
        self._variables = [function.variable(identity) for identity in self._identities]

    def get(self) -> list[Value]:
        return [variable.get() for variable in self._variables]

    def taken(self, number: int) -> Value:
        """One of the totals, which starts again."""
        total = self._variables[number].get()
        self._variables[number].set(self._identities[number])
        return total

    def add(self, values: Sequence[Value]) -> None:
        for reduction, total, value in zip(self._reductions, self._variables, values, strict=True):
            total.set(_combined(reduction.combine, total.get(), value))

    def add_masked(self, values: Sequence[Value], mask: Value, register_lanes: int) -> None:
        """Adds a loop's last values to the first lanes of each total, a register at a time.

        So a sum has the same bits whether its length is in the code or is read at launch.
        """
        lanes = mask.type.lanes
        width = min(lanes, register_lanes)
        rests = [identity.shuffle(range(lanes)) for identity in self._identities]
        values = [select(mask, value, rest) for value, rest in zip(values, rests, strict=True)]
        for first in range(0, lanes, width):
            places = [
                first + lane if lane < width else lanes
                for lane in range(self._variables[0].type.lanes)
            ]
            self.add([each.shuffle(places, rest) for each, rest in zip(values, rests, strict=True)])

    def add_bodies(self, value_of: Callable[[Term], Value]) -> None:
        """Adds one term to each total. A sum of products takes its term as a multiply-add."""
        for reduction, total in zip(self._reductions, self._variables, strict=True):
            body = reduction.body
            is_sum = reduction.combine is Op.ADD and body.dtype in (dtypes.float32, dtypes.float64)
            if is_sum and isinstance(body, Apply) and body.op is Op.MULTIPLY:
                total.set(intrinsic("fmuladd", *map(value_of, body.operands), total.get()))
            else:
                total.set(_combined(reduction.combine, total.get(), value_of(body)))


def folded(reduction: Reduce, total: Value) -> Value:
    """The total of all the lanes."""
    while half := total.type.lanes // 2:
        halves = (total.shuffle(range(start, start + half)) for start in (0, half))
        total = _combined(reduction.combine, *halves)
    return total


def _combined(combine: Op, total: Value, value: Value) -> Value:
    """Combines a value into a reduction's total.

    An extreme that meets a NaN sets all its bits, which is quicker than copying the NaN.
    """
    if combine not in (Op.MAXIMUM, Op.MINIMUM) or total.type.kind != "f":
        return elementwise.CODE[combine](total, value)
    picked = (greater if combine is Op.MAXIMUM else lesser)(value, total)
    bits = picked.view(Type("i", total.type.bits))
    return (bits | -value.is_nan().to(bits.type.element)).view(total.type.element)
