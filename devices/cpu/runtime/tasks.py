"""The machine code through which threads share the tasks of one launch.

A task is a call `routine(arguments, first, stop, scratch)`. Each thread starts on its own run of
tasks, so that it meets the same rows in one kernel after another, and then takes what the others
have left.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lazy.devices.cpu.llvm.function import Function, Variable, function_of
from lazy.devices.cpu.llvm.values import BOOL, I8, I32, I64, POINTER, Value, lesser, select
from lazy.devices.cpu.target import host

_TASKS_PER_THREAD = 16
# Polls before a worker sleeps: about a millisecond on x86, which bridges the gap between launches.
_IDLE_POLLS = 20_000
# The thread that is waited for may have lost its core to another process. So one that waits offers
# its own core now and then, and in the end naps, since Linux passes an offer to no other container
# or terminal. On Zen 5 these are 20 and 170 microseconds, and without them two processes on the
# same cores took up to 1.5 times the CPU time.
_POLLS_PER_OFFER, _POLLS_BEFORE_NAPS = 1024, 8192
_NAP_MICROSECONDS = 20

# The shared state, in eight-byte slots. Each counter has 128 bytes to itself.
_ROUTINE, _TASKS, _POSITIONS, _GRAIN, _SCRATCH_BYTES, _SCRATCH, _ARGUMENTS = range(7)
_LINE = 16
# Only Python can wake a worker, so none sleeps while a table is being walked.
_WALKING, _FINISHED, _UNCLAIMED = _LINE, 2 * _LINE, 3 * _LINE


def most_tasks(threads: int) -> int:
    """More than threads, so that a core that is slowed down does not hold up the launch."""
    return _TASKS_PER_THREAD * threads if threads > 1 else 1


def state_words(size: int) -> int:
    """The length of the state that so many threads share."""
    return _UNCLAIMED + _LINE * size


def task_function() -> Function:
    """An empty function with a task's signature."""
    return Function(POINTER, I64, I64, POINTER)


def call_task(routine: Value, arguments: Value, first: Value, stop: Value, scratch: Value) -> None:
    routine.function.do(f"call void {routine.name}({arguments}, {first}, {stop}, {scratch})")


def walker(size: int) -> Function:
    """What the calling thread runs: each launch of a table in turn.

    `counter` holds how many launches the run has finished, of which `first` came before the table.
    """
    function = Function(POINTER, POINTER, POINTER, POINTER, I64, I64, POINTER, POINTER)
    state, table, block, counter, first, stop, addresses, scalars = function.parameters
    with keeping_workers(state), function.loop(function.load(I64, counter) - first, stop) as launch:
        run_launch(state, table, block, launch, (addresses, scalars), size)
        function.store(first + launch + 1, counter)
    return function


@contextmanager
def keeping_workers(state: Value) -> Iterator[None]:
    """No worker goes to sleep during the block."""
    function = function_of(state)
    walking = function.address(state, I64, _WALKING)
    _atomic_store(function.constant(I64, 1), walking)
    yield
    _atomic_store(function.constant(I64, 0), walking)


def run_launch(
    state: Value,
    table: Value,
    block: Value,
    launch: Value,
    operands: tuple[Value, Value],
    size: int,
) -> None:
    """Runs the passes of one of a table's launches, given the arrays of addresses and scalars."""
    function, (addresses, scalars) = function_of(state), operands

    def word(array: Value, place: Value) -> Value:
        return function.load(I64, function.address(array, I64, place))

    def read(count: int) -> list[Value]:
        start = cursor.get()
        cursor.set(start + count)
        return [word(table, start + offset) for offset in range(count)]

    cursor = function.variable(word(table, launch))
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
        _launch(state, [*slots, scratch, block], size)


def _launch(state: Value, slots: list[Value], size: int) -> None:
    """Runs every task and waits. Each thread gets its own part of the scratch."""
    function, tasks = function_of(state), slots[_TASKS]
    zero = function.constant(I64, 0)
    with function.when(tasks.equals(1)):
        routine, scratch = (
            function.emit(POINTER, f"inttoptr {slots[n]} to ptr") for n in (_ROUTINE, _SCRATCH)
        )
        call_task(routine, slots[_ARGUMENTS], zero, slots[_POSITIONS], scratch)
    with function.when(tasks > 1):
        for slot, value in enumerate(slots):
            function.store(value, function.address(state, I64, slot))
        finished = function.address(state, I64, _FINISHED)
        _atomic_store(zero, finished)
        with function.loop(0, size) as owner:
            share = (owner + 1) * tasks // size - owner * tasks // size
            _atomic_store(share, _unclaimed(state, owner))
        _run_available(state, zero, size)
        polls = function.variable(zero)
        with function.repeat_while(lambda: _atomic_load(finished) < tasks):
            _wait(polls, may_nap=function.constant(BOOL, 1))


def _run_task(state: Value, thread: Value, owner: Value, left: Value, size: int) -> None:
    """Runs the first of the tasks that are left of one thread's share."""
    function = function_of(state)
    routine = function.argument(state, _ROUTINE, POINTER)
    arguments = function.argument(state, _ARGUMENTS, POINTER)
    tasks = function.argument(state, _TASKS, I64)
    scratch = function.address(
        function.argument(state, _SCRATCH, POINTER),
        I8,
        thread * function.argument(state, _SCRATCH_BYTES, I64),
    )
    positions, grain = (function.argument(state, slot, I64) for slot in (_POSITIONS, _GRAIN))
    task, grains = (owner + 1) * tasks // size - left, (positions + grain - 1) // grain
    first, stop = (lesser(n * grains // tasks * grain, positions) for n in (task, task + 1))
    call_task(routine, arguments, first, stop, scratch)


def worker(size: int) -> Function:
    """What the other threads run, until they have been idle for a while."""
    function = Function(POINTER, I64)
    state, thread = function.parameters
    zero = function.constant(I64, 0)
    idle, polls = function.variable(zero), function.variable(zero)
    with function.repeat_while(lambda: idle.get() < _IDLE_POLLS):
        is_walking = _atomic_load(function.address(state, I64, _WALKING)) > 0
        has_run = _run_available(state, thread, size) > 0
        idle.set(select(has_run | is_walking, zero, idle.get() + 1))
        polls.set(select(has_run, zero, polls.get()))
        _wait(polls, may_nap=is_walking)
    return function


def _run_available(state: Value, thread: Value, size: int) -> Value:
    """Claims and runs tasks until none is left, and gives how many it ran."""
    function = function_of(state)
    ran = function.variable(function.constant(I64, 0))
    with function.loop(0, size) as distance:
        owner = (thread + distance) % size
        counter = _unclaimed(state, owner)
        with function.repeat_while(lambda: _atomic_load(counter) > 0):
            left = _atomic_load(counter)
            with function.when(left > 0), function.when(_atomic_replace(counter, left, left - 1)):
                # Read only now: the launch cannot end, or another begin, while we hold a task.
                _run_task(state, thread, owner, left, size)
                finished = function.address(state, I64, _FINISHED)
                function.emit(I64, f"atomicrmw add {finished}, i64 1 acq_rel")
                ran.set(ran.get() + 1)
    return ran.get()


def _unclaimed(state: Value, owner: Value) -> Value:
    return function_of(state).address(state, I64, owner * _LINE + _UNCLAIMED)


def _atomic_load(pointer: Value) -> Value:
    return pointer.function.emit(I64, f"load atomic i64, {pointer} acquire, align 8")


def _atomic_store(value: Value, pointer: Value) -> None:
    pointer.function.do(f"store atomic {value}, {pointer} release, align 8")


def _atomic_replace(pointer: Value, old: Value, new: Value) -> Value:
    """Whether the word still held `old`, and now holds `new`."""
    function = pointer.function
    outcome = function.emit(I64, f"cmpxchg {pointer}, {old}, {new} acq_rel acquire")
    return function.emit(BOOL, f"extractvalue {{ i64, i1 }} {outcome.name}, 1")


def _wait(polls: Variable, may_nap: Value) -> None:
    """Passes the time until the next poll, and counts it."""
    function = function_of(count := polls.get() + 1)
    polls.set(count)
    _pause(function)
    with function.when((count % _POLLS_PER_OFFER).equals(0)):
        if host().is_windows:  # Its shortest nap is a millisecond, and its offer goes to anyone.
            function.call("SwitchToThread", I32)
        else:
            function.call("sched_yield", I32)
            with function.when(may_nap & (count > _POLLS_BEFORE_NAPS)):
                function.call("usleep", I32, function.constant(I32, _NAP_MICROSECONDS))


def _pause(function: Function) -> None:
    if (target := host()).is_x86:
        function.call_void("llvm.x86.sse2.pause")
    elif target.triple.startswith(("aarch64", "arm64")):
        function.call_void("llvm.aarch64.isb", function.constant(I32, 15))
