"""Runs a script in native code, so that a loop has no Python between its turns."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.llvm.function import Function, function_of
from lazy.devices.cpu.llvm.values import I8, I64, POINTER, U8, Value, select
from lazy.devices.cpu.runtime import tasks
from lazy.devices.cpu.runtime.table import FixedPasses, Launches, Pass, Patch
from lazy.devices.cpu.runtime.threads import ThreadPool
from lazy.devices.cpu.target import LINE_BYTES
from lazy.devices.scripts import (
    COST_PER_CALL,
    PLACE,
    Add,
    Fetch,
    JumpIfBelow,
    Order,
    Pause,
    Perform,
)


class _Direct(NamedTuple):
    """A launch of one task, which needs neither the table nor the pool."""

    record: int  # Where its `_record` lies in the code.
    cost: int


class _Shared(NamedTuple):
    """Any other launch."""

    launch: int  # Its number in the table.
    cost: int


_KINDS = (_Shared, _Direct, Add, Fetch, JumpIfBelow, Pause)
_WORDS = 5  # Of one instruction: its kind, and its operands.
# A launch that moves up to 5 MB. On Zen 5, a task that another thread steals from one takes so long
# to fetch its rows that two threads were slower than one.
_MOST_STEADY_COST = COST_PER_CALL // 100
_LEAST_MOVED_BYTES = 64 << 10  # By one thread: about as long as it takes to hand work over.


def script_sources(threads: int) -> list[compiler.Source]:
    return [compiler.Source.of(_interpreter, threads), compiler.Source.of(_moving)]


class NativeScript:
    def __init__(self, orders: Sequence[Order], pool: ThreadPool) -> None:
        self._pool = pool
        self._routine = compiler.lasting_routine(compiler.Source.of(_interpreter, pool.size))
        self._orders = orders  # Their launchers keep their code loaded.
        launches: list[tuple[Any, ...]] = []
        words: list[int] = []
        records: list[int] = []
        first_record = (len(orders) + 1) * _WORDS
        for order in [*orders, Pause()]:
            coded: Any = order
            if isinstance(order, Perform):
                if record := _record(steady := _steady(order, pool.size)):
                    coded = _Direct(first_record + len(records), order.cost)
                    records += record
                else:
                    coded = _Shared(len(launches), order.cost)
                    launches.append(steady[:-1])
            words += [_KINDS.index(type(coded)), *coded, *[0] * (_WORDS - 1 - len(coded))]
        self._launches = Launches(launches)
        self._code = (ctypes.c_int64 * (len(words) + len(records)))(*words, *records)
        self._call = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)(self._routine.address)

    def run(self, words: Any) -> int:
        launches, last = self._launches, ctypes.c_int64()
        state = self._pool.state(wakes=launches.is_parallel)
        self._call(state, launches.table, launches.block, self._code, words, ctypes.byref(last))
        return last.value


def _steady(order: Perform, threads: int) -> Perform:
    """A short launch with one task for each thread, whose rows then stay in its cache."""
    if order.cost > _MOST_STEADY_COST:
        return order
    passes = [each._replace(tasks=min(each.tasks, threads)) for each in order.launcher.passes()]
    return order._replace(launcher=FixedPasses(order.launcher, passes))


def _record(order: Perform) -> list[int] | None:
    """For one task that takes its operands as they are: where each goes in a block of its own."""
    passes = order.launcher.passes()
    if len(passes) != 1 or passes[0].tasks != 1:
        return None
    (only,), sources = passes, [*order.inputs, *order.outputs, order.workspace, *order.scalars]
    copies = {word: sources[n] for word, n, weight in only.patches if weight == 1}
    if len(copies) < len(only.patches) or any(only.words[word] for word in copies):
        return None
    head = [only.routine, only.positions, order.workspace, only.scratch_offset, len(copies)]
    return [*head, *itertools.chain(*copies.items()), *only.words]


def _run_record(record: Value, words: Value) -> None:
    function = function_of(record)
    routine = function.argument(record, 0, POINTER)
    positions, workspace, offset, count = (function.argument(record, n, I64) for n in range(1, 5))
    block = function.address(record, I64, 5 + 2 * count)
    with function.loop(0, count) as number:
        pair = function.address(record, I64, 5 + 2 * number)
        place, source = (function.argument(pair, n, I64) for n in range(2))
        operand = function.load(I64, function.address(words, I64, source))
        function.store(operand, function.address(block, I64, place))
    scratch = function.load(POINTER, function.address(words, I64, workspace))
    tasks.call_task(routine, block, count.like(0), positions, function.address(scratch, I8, offset))


def _interpreter(threads: int) -> Function:
    function = Function(*[POINTER] * 6)
    state, table, block, code, words, last = function.parameters
    place = function.variable(function.argument(words, PLACE, I64))
    spent = function.variable(function.constant(I64, 0))
    with tasks.keeping_workers(state), function.repeat_while(lambda: spent.get() < COST_PER_CALL):
        function.store(number := place.get(), last)
        order = function.address(code, I64, number * _WORDS)
        kind, first, second, third, fourth = (function.argument(order, n, I64) for n in range(5))
        at_first, at_second = (function.address(words, I64, each) for each in (first, second))
        place.set(number + 1)
        spent.set(spent.get() + 1)
        with function.when(kind.equals(_KINDS.index(_Shared))):
            tasks.run_launch(state, table, block, first, (words, words), threads)
            spent.set(spent.get() + second)
        with function.when(kind.equals(_KINDS.index(_Direct))):
            _run_record(function.address(code, I64, first), words)
            spent.set(spent.get() + second)
        with function.when(kind.equals(_KINDS.index(Add))):
            function.store(function.load(I64, at_second) + third, at_first)
        with function.when(kind.equals(_KINDS.index(JumpIfBelow))):
            place.set(select(function.load(I64, at_first) < second, third, number + 1))
        with function.when(kind.equals(_KINDS.index(Fetch))):
            source, value = function.load(POINTER, at_second), function.variable(third.like(0))
            with function.loop(0, third) as byte:
                part = function.load(U8, function.address(source, I8, byte)).to(I64)
                value.set(value.get() | part << byte * 8)
            unused = (64 - third * 8) * fourth
            function.store(value.get() << unused >> unused, at_first)
        with function.when(kind.equals(_KINDS.index(Pause))):
            spent.set(function.constant(I64, COST_PER_CALL))
    function.store(place.get(), function.address(words, I64, PLACE))
    return function


class Mover(NamedTuple):
    """Copies its input's bytes to its output, unless the two are at the same address."""

    nbytes: int
    threads: int

    def passes(self) -> Sequence[Pass]:
        count = max(1, min(self.threads, self.nbytes // _LEAST_MOVED_BYTES))
        patches = [Patch(0, 0), Patch(1, 1)]
        routine = compiler.lasting_routine(compiler.Source.of(_moving))
        return [Pass(routine.address, count, self.nbytes, LINE_BYTES, [0, 0], patches)]


def _moving() -> Function:
    function = tasks.task_function()
    words, first, stop, _ = function.parameters
    with function.when(function.argument(words, 0, I64).differs(function.argument(words, 1, I64))):
        source, target = (
            function.address(function.argument(words, n, POINTER), I8, first) for n in range(2)
        )
        function.call("memcpy", POINTER, target, source, stop - first)
    return function
