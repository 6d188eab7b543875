"""Compiling while interrupts strike and signal handlers compile too."""

import threading
from queue import SimpleQueue

import llvmlite.binding as llvm
import numpy as np
import pytest

import lazy
from lazy.devices import disk_cache
from lazy.devices.cpu import target
from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.llvm.function import Function
from lazy.devices.cpu.runtime.threads import ThreadPool
from lazy.devices.registry import device_named
from tests.signals import at_each_moment, interrupt

SOURCES = [compiler.Source(key, Function) for key in ("empty", "empty too")]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.setattr(disk_cache, "read", lambda key: None)
    monkeypatch.setattr(compiler.shortage, "available_bytes", lambda: None)  # Fewer moments.
    monkeypatch.setattr(compiler.source_version, "has_changed", lambda packages: False)
    monkeypatch.setattr(compiler, "affordable_threads", lambda wanted: wanted)
    return lambda: compiler.load_all(SOURCES, target.host(), threads=2)


def test_compiling_works_after_an_interrupt_at_any_moment(load):
    load()
    for _ in at_each_moment(interrupt, load):
        assert len({each.address for each in load()}) == 2


def test_a_handler_can_compile_in_the_middle_of_a_compile(load):
    inner = [load()]
    for _ in at_each_moment(lambda: inner.append(load()), load):
        assert len({each.address for each in inner.pop()}) == 2


def test_llvm_is_never_called_where_signal_handlers_run(load):
    threads = set()
    callbacks = (lambda: threads.add(threading.get_ident()), lambda: None)
    llvm.ffi.register_lock_callback(*callbacks)
    try:
        load()
    finally:
        llvm.ffi.unregister_lock_callback(*callbacks)
    assert threads and threading.get_ident() not in threads


def test_the_code_of_dropped_routines_is_unloaded(load):
    load()
    loaded = len(compiler._libraries)
    for _ in range(5):
        load()
    assert len(compiler._libraries) <= loaded


def test_a_launcher_keeps_the_code_that_a_handler_compiled_for_it(cpu, monkeypatch):
    device, load_all, seen = device_named("cpu"), compiler.load_all, {}
    compile_all = device.compile_all

    def interrupted(launchers, **options):
        def load_then_handle(*arguments):
            routines = load_all(*arguments)
            monkeypatch.undo()
            compile_all(launchers)
            seen.update({each: each.routines[0].address for each in launchers})
            return routines

        monkeypatch.setattr(compiler, "load_all", load_then_handle)
        return compile_all(launchers, **options)

    monkeypatch.setattr(device, "compile_all", interrupted)
    x = np.linspace(0, 1, 777, dtype=np.float32)
    result = lazy.tanh(lazy.cos(lazy.tanh(lazy.asarray(x))) - x)
    np.testing.assert_allclose(result, np.tanh(np.cos(np.tanh(x)) - x), atol=1e-6)
    assert seen and seen == {each: each.routines[0].address for each in seen}


def test_each_worker_is_started_once_whenever_an_interrupt_strikes(monkeypatch):
    monkeypatch.setattr("lazy.devices.cpu.runtime.threads.affordable_threads", lambda n: n)
    threads, started = ThreadPool(4), SimpleQueue()
    monkeypatch.setattr(threads, "_walk", lambda *_: None)
    monkeypatch.setattr(threads, "_work", lambda crew, number: started.put(number))

    def walk():
        threads.walk(True)

    threads._crew.process = None
    for _ in at_each_moment(interrupt, walk):
        walk()
        assert sorted(started.get(timeout=60) for _ in range(3)) == [1, 2, 3]
        threads._crew.process = None  # As in a forked child.
