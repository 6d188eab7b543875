"""Generates the task of a recurrence. Its positions are turns, which must run in order."""

from __future__ import annotations

from collections.abc import Iterable

from lazy.devices.cpu.codegen import formats
from lazy.devices.cpu.codegen.compute import applied
from lazy.devices.cpu.llvm.values import I64, POINTER, Value, select
from lazy.devices.cpu.runtime.tasks import task_function
from lazy.devices.cpu.target import Target
from lazy.fusion.ir.recurrence import Recurrence, Spot, Statement
from lazy.graph.dtypes import DType
from lazy.graph.node import decode
from lazy.graph.ops import Op


def recurrence_text(work: Recurrence, target: Target) -> str:
    """The argument block has the arrays, then the last turn's number, and then the scalars."""
    return str(_RecurrenceTask(work, target).function)


class _RecurrenceTask:
    def __init__(self, work: Recurrence, target: Target) -> None:
        self.function = function = task_function()
        self._work, self._target, self._values = work, target, dict[int, Value]()
        self._block, first, stop, _ = function.parameters
        count = len(work.inputs) + len(work.outputs)
        self._arrays = [function.argument(self._block, n, POINTER) for n in range(count)]
        last = function.argument(self._block, count, I64)

        self._states = {}
        for place, dtype, _ in work.states:
            stored = self._load(place, dtype)
            is_carried = place.array < len(work.inputs) + work.carries
            initial = stored if is_carried else select(first > 0, stored, 0)
            self._states[place] = function.variable(initial)
        self._run(n for n in range(len(work.statements)) if n not in work.varying)

        def goes_on() -> Value:
            is_left = turn.get() < stop
            return is_left & self._states[work.states[0].place].get() if work.stops else is_left

        turn = function.variable(first)
        with function.repeat_while(goes_on):
            self._entry = last - turn.get() if work.is_reversed else turn.get()
            self._run(sorted(work.varying))
            for state in work.states:
                self._states[state.place].set(self._values[state.next])
            turn.set(turn.get() + 1)
        for place, dtype, _ in work.states:
            self._store(place, dtype, self._states[place].get())

    def _run(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            statement = op, operands, dtype, place = self._work.statements[number]
            values = [self._values[each] for each in operands]
            if op is Op.SCATTER:
                self._store(place, dtype, *values)
            else:
                self._values[number] = self._value(statement, values)

    def _value(self, statement: Statement, operands: list[Value]) -> Value:
        (op, _, dtype, params), function, target = statement, self.function, self._target
        match op:
            case Op.LITERAL:
                return function.constant(formats.register_type(dtype), decode(params, dtype).item())
            case Op.SCALAR:
                word = len(self._arrays) + 1 + params
                stored = function.argument(self._block, word, formats.memory_type(dtype))
                return formats.unpack(stored, dtype, target)
            case Op.IOTA:
                return self._entry
            case Op.DATA:
                return self._states[params].get()
            case Op.GATHER:
                return self._load(params, dtype, *operands)
            case Op.CAST:
                return formats.rounded(formats.convert(operands[0], dtype), dtype, target)
        return formats.rounded(applied(op, operands, params), dtype, target)

    def _load(self, place: Spot, dtype: DType, move: Value | None = None) -> Value:
        stored = self.function.load(formats.memory_type(dtype), self._address(place, dtype, move))
        return formats.unpack(stored, dtype, self._target)

    def _store(self, place: Spot, dtype: DType, value: Value, move: Value | None = None) -> None:
        stored = formats.pack(value, dtype, self._target)
        self.function.store(stored, self._address(place, dtype, move))

    def _address(self, place: Spot, dtype: DType, move: Value | None) -> Value:
        offset = place.offset if move is None else move + place.offset
        return self.function.address(self._arrays[place.array], formats.memory_type(dtype), offset)
