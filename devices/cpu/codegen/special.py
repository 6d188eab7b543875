"""Generates a special function from its formula, with branches and loops over whole vectors.

Each lane's result is what it would be alone: a lane that is done, or not meant, keeps its values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lazy.devices.cpu.codegen.elementwise import CODE
from lazy.devices.cpu.llvm.function import function_of
from lazy.devices.cpu.llvm.values import BOOL, F64, Value, aligned, fma, select
from lazy.devices.special.formulas import FORMULAS
from lazy.devices.special.reals import Iteration, Machine, Real, Reals
from lazy.graph.library import SpecialFunction
from lazy.graph.ops import Op


def special_value(function: SpecialFunction, operands: Sequence[Value]) -> Value:
    values = aligned(*operands)
    wide = [each.to(F64) for each in values] if function.is_heavy else values
    machine = _VectorMachine(wide[0])
    result: Value = FORMULAS[function.name](*(Real(machine, each) for each in wide)).value
    return result.to(values[0].type.element)


class _VectorMachine(Machine):
    def __init__(self, model: Value) -> None:
        self.bits, self._model, self._function = model.type.bits, model, function_of(model)
        self._active: Value | None = None  # The lanes that the code being generated is for.

    def constant(self, number: float) -> Real:
        return Real(self, self._model.like(number))

    def apply(self, op: Op, operands: Reals) -> Real:
        return Real(self, CODE[op](*(each.value for each in operands)))

    def fma(self, left: Real, right: Real, addend: Real) -> Real:
        return Real(self, fma(left.value, right.value, addend.value))

    def patched(self, usual: Reals, condition: Real, formula: Callable[[], Reals]) -> Reals:
        outer = self._active
        self._active = lanes = condition.value if outer is None else condition.value & outer
        results = [self._function.variable(each.value) for each in usual]
        with self._function.when(lanes.any()):
            for result, new in zip(results, formula(), strict=True):
                result.set(select(lanes, new.value, result.get()))
        self._active = outer
        return [Real(self, each.get()) for each in results]

    def iterated(self, step: Iteration, state: Reals, most: int) -> Reals:
        function, outer = self._function, self._active
        every = function.constant(BOOL.times(self._model.type.lanes), 1)
        going = function.variable(every if outer is None else outer)
        turn = function.variable(function.constant(self._model.type.element, 1))
        variables = [function.variable(each.value) for each in state]
        with function.repeat_while(lambda: going.get().any() & (turn.get() <= most)):
            self._active = lanes = going.get()
            number = Real(self, turn.get().splat(lanes.type.lanes))
            goes_on, following = step(number, *(Real(self, each.get()) for each in variables))
            for variable, new in zip(variables, following, strict=True):
                variable.set(select(lanes, new.value, variable.get()))
            going.set(lanes & goes_on.value)
            turn.set(turn.get() + 1)
        self._active = outer
        return [Real(self, each.get()) for each in variables]
