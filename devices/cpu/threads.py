"""A persistent pool of threads that share the tasks of one launch.

A task is a call `routine(arguments, first, stop, scratch)`. Each thread starts on its own run of
tasks, so that it meets the same rows in one kernel after another, and then takes what the others
have left. Workers wait in machine code, outside the GIL, and return to Python only to sleep.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

from lazy.devices.cpu import compiler
from lazy.devices.cpu.function import Function
from lazy.devices.cpu.target import Target, host
from lazy.devices.cpu.values import BOOL, I8, I32, I64, POINTER, Value, lesser, select

# Polls before a worker sleeps: about a millisecond on x86, which bridges the gap between launches.
_IDLE_POLLS = 20_000
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")

# The shared state, in eight-byte slots. Each counter has 128 bytes to itself.
_ROUTINE, _TASKS, _POSITIONS, _GRAIN, _SCRATCH_BYTES, _SCRATCH, _ARGUMENTS = range(7)
_LINE = 16
# Only Python can wake a worker, so none sleeps while a table is being walked.
_WALKING, _FINISHED, _UNCLAIMED = _LINE, 2 * _LINE, 3 * _LINE

Words = ctypes.Array[ctypes.c_uint64]


def task_function() -> Function:
    """An empty function with a task's signature."""
    return Function(POINTER, I64, I64, POINTER)


def call_task(routine: Value, arguments: Value, first: Value, stop: Value, scratch: Value) -> None:
    routine.function.do(f"call void {routine.name}({arguments}, {first}, {stop}, {scratch})")


def thread_count() -> int:
    setting = os.environ.get("LAZY_NUM_THREADS", "").strip()
    if not setting:
        usable = getattr(os, "sched_getaffinity", None)
        cores = os.cpu_count() or 1
        # Ranks that mpiexec started on this host share it, unless it bound each to fewer cores.
        ranks = next((int(os.environ[name]) for name in _LOCAL_RANKS if name in os.environ), 1)
        return max(1, min(len(usable(0)) if usable else cores, cores // ranks))
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"LAZY_NUM_THREADS must be a positive whole number, not {setting!r}")
    return int(setting)


class ThreadPool:
    """Runs one launch at a time; the calling thread is one of the `size` threads."""

    def __init__(self, size: int) -> None:
        self.size = size
        texts = [str(generate(size, host())) for generate in (_walk, _serve)]
        self._routines = compiler.load_all(texts, host(), size)
        word = ctypes.c_void_p
        self._walk = ctypes.CFUNCTYPE(None, *[word] * 6)(self._routines[0].address)
        self._serve = ctypes.CFUNCTYPE(None, word, word)(self._routines[1].address)
        self._state = (ctypes.c_uint64 * (_UNCLAIMED + _LINE * size))()
        self._process: int | None = None

    def walk(
        self, table: Words, progress: Words, stop: int, addresses: Any, scalars: Any, wakes: bool
    ) -> None:
        """Runs the launches of a `Batch`'s table, from number `progress[0]` up to `stop`."""
        if wakes:
            if self._process != os.getpid():
                self._start()
            for gate in self._gates:
                if gate.locked():
                    gate.release()
        self._walk(self._state, table, progress, stop, addresses, scalars)

    def _start(self) -> None:
        """Starts the workers: on first use, and again in a forked child, which inherits none."""
        self._process = os.getpid()
        ctypes.memset(self._state, 0, ctypes.sizeof(self._state))
        self._gates = [threading.Lock() for _ in range(1, self.size)]
        for number, gate in enumerate(self._gates, 1):
            threading.Thread(
                target=self._work, args=(number, gate), name="lazy", daemon=True
            ).start()

    def _work(self, number: int, gate: threading.Lock) -> None:
        """Passing the gate shuts it, and every launch opens it, so no launch is slept through."""
        while gate.acquire():
            self._serve(self._state, number)


def _walk(size: int, target: Target) -> Function:
    function = Function(POINTER, POINTER, POINTER, I64, POINTER, POINTER)
    state, table, progress, stop, addresses, scalars = function.parameters
    block, walking = function.address(progress, I64, 1), function.address(state, I64, _WALKING)
    cursor = function.variable(function.constant(I64, 0))

    def word(array: Value, place: Value) -> Value:
        return function.load(I64, function.address(array, I64, place))

    def read(count: int) -> list[Value]:
        first = cursor.get()
        cursor.set(first + count)
        return [word(table, first + offset) for offset in range(count)]

    _atomic_store(function.constant(I64, 1), walking)
    with function.loop(function.load(I64, progress), stop) as launch:
        cursor.set(word(table, launch))
        with function.repeat_while(lambda: cursor.get() < word(table, launch + 1)):
            *slots, workspace, offset, words, patches = read(9)
            with function.loop(0, words) as place:
                function.store(read(1)[0], function.address(block, I64, place))
            with function.loop(0, patches):
                place, source, weight = read(3)
                array = select(source < 0, scalars, addresses)
                moved = word(array, select(source < 0, ~source, source)) * weight
                function.store(word(block, place) + moved, function.address(block, I64, place))
            scratch = word(addresses, workspace) + offset
            _launch(state, [*slots, scratch, block], size, target)
        function.store(launch + 1, progress)
    _atomic_store(function.constant(I64, 0), walking)
    return function


def _launch(state: Value, slots: list[Value], size: int, target: Target) -> None:
    """Runs every task and waits. Each thread gets its own part of the scratch."""
    function, tasks = state.function, slots[_TASKS]
    zero = function.constant(I64, 0)
    for slot, value in enumerate(slots):
        function.store(value, function.address(state, I64, slot))
    with function.when(tasks.equals(1)):
        _run_task(state, zero, lambda _: zero)
    with function.when(tasks > 1):
        finished = function.address(state, I64, _FINISHED)
        _atomic_store(zero, finished)
        with function.loop(0, size) as owner:
            share = (owner + 1) * tasks // size - owner * tasks // size
            _atomic_store(share, _unclaimed(state, owner))
        _run_available(state, zero, size)
        with function.repeat_while(lambda: _atomic_load(finished) < tasks):
            _pause(function, target)


def _run_task(state: Value, thread: Value, number: Callable[[Value], Value]) -> None:
    """`number` gives the task's from how many there are."""
    function = state.function
    routine = function.argument(state, _ROUTINE, POINTER)
    arguments = function.argument(state, _ARGUMENTS, POINTER)
    tasks = function.argument(state, _TASKS, I64)
    scratch = function.address(
        function.argument(state, _SCRATCH, POINTER),
        I8,
        thread * function.argument(state, _SCRATCH_BYTES, I64),
    )
    positions, grain = (function.argument(state, slot, I64) for slot in (_POSITIONS, _GRAIN))
    task, grains = number(tasks), (positions + grain - 1) // grain
    first, stop = (lesser(n * grains // tasks * grain, positions) for n in (task, task + 1))
    call_task(routine, arguments, first, stop, scratch)


def _serve(size: int, target: Target) -> Function:
    function = Function(POINTER, I64)
    state, thread = function.parameters
    idle = function.variable(function.constant(I64, 0))
    with function.repeat_while(lambda: idle.get() < _IDLE_POLLS):
        is_walking = _atomic_load(function.address(state, I64, _WALKING)) > 0
        with function.when((_run_available(state, thread, size) > 0) | is_walking):
            idle.set(function.constant(I64, 0))
        _pause(function, target)
        idle.set(idle.get() + 1)
    return function


def _run_available(state: Value, thread: Value, size: int) -> Value:
    """Claims and runs tasks until none is left, and gives how many it ran."""
    function = state.function
    ran = function.variable(function.constant(I64, 0))
    with function.loop(0, size) as distance:
        owner = (thread + distance) % size
        counter = _unclaimed(state, owner)
        with function.repeat_while(lambda: _atomic_load(counter) > 0):
            left = _atomic_load(counter)
            with function.when(left > 0), function.when(_atomic_replace(counter, left, left - 1)):
                # Read only now: the launch cannot end, or another begin, while we hold a task.
                _run_task(state, thread, lambda tasks: (owner + 1) * tasks // size - left)
                finished = function.address(state, I64, _FINISHED)
                function.emit(I64, f"atomicrmw add {finished}, i64 1 acq_rel")
                ran.set(ran.get() + 1)
    return ran.get()


def _unclaimed(state: Value, owner: Value) -> Value:
    return state.function.address(state, I64, owner * _LINE + _UNCLAIMED)


def _atomic_load(pointer: Value) -> Value:
    return pointer.function.emit(I64, f"load atomic i64, {pointer} acquire, align 8")


def _atomic_store(value: Value, pointer: Value) -> None:
    pointer.function.do(f"store atomic {value}, {pointer} release, align 8")


def _atomic_replace(pointer: Value, old: Value, new: Value) -> Value:
    """Whether the word still held `old`, and now holds `new`."""
    function = pointer.function
    outcome = function.emit(I64, f"cmpxchg {pointer}, {old}, {new} acq_rel acquire")
    return function.emit(BOOL, f"extractvalue {{ i64, i1 }} {outcome.name}, 1")


def _pause(function: Function, target: Target) -> None:
    if target.is_x86:
        function.call_void("llvm.x86.sse2.pause")
    elif target.triple.startswith(("aarch64", "arm64")):
        function.call_void("llvm.aarch64.isb", function.constant(I32, 15))
