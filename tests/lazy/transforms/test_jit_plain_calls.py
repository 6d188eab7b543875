"""A function that a replay could not stand in for is called, and `explain` and the log say why."""

import cProfile
import datetime
import functools
import gc
import io
import itertools
import logging
import pstats
import random
import sys
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.nn import functional as F
from lazy.tracing import recorder

CALLS = 7


def assert_always_called(function, why):
    f = lazy.jit(function)
    for _ in range(CALLS):
        f()
    assert f.replays == 0 and f.traces < CALLS
    assert why in lazy.explain(f).why_not_replayed


def test_changes_to_python_state_happen_on_every_call():
    state, items, count, array = SimpleNamespace(n=0), [], 0, np.zeros(1)

    def attribute():
        state.n += 1

    def variable():
        nonlocal count
        count += 1

    assert_always_called(attribute, "it changes state.n")
    assert_always_called(variable, "it changes count")
    assert_always_called(lambda: items.append(1), "it changes items")
    assert_always_called(lambda: array.fill(array[0] + 1), "it changes array")
    assert state.n == count == len(items) == array[0] == CALLS


def test_output_happens_on_every_call(capsys, tmp_path):
    stream, path = io.StringIO(), tmp_path / "log"
    assert_always_called(lambda: print("a"), "it calls print (test_jit_plain_calls.py:")
    assert_always_called(lambda: list(map(print, "b")), "print")
    assert_always_called(lambda: stream.write("c"), "stream (StringIO)")
    assert_always_called(lambda: path.write_text("d"), "it calls ")
    assert capsys.readouterr().out == "a\n" * CALLS + "b\n" * CALLS
    assert stream.getvalue() == "c" * CALLS


def test_a_logger_that_is_turned_on_hears_every_call(caplog):
    f = lazy.jit(lambda: logging.getLogger("a.model").info("called"))
    for _ in range(CALLS):
        f()
    assert f.replays and not caplog.messages
    with caplog.at_level(logging.INFO, "a.model"):
        for _ in range(CALLS):
            f()
    assert caplog.messages == ["called"] * CALLS


GENERATOR, COUNTER, NOW = np.random.default_rng(0), itertools.count(), functools.partial(time.time)
ENDLESS, HUGE_ARRAY, HUGE_LIST = (n for n in itertools.count()), np.zeros(3 << 20), [0] * 300_000
SOURCES = {
    "random.random": lambda: random.random(),
    "random.gauss": lambda: random.gauss(0, 1),
    "np.random.rand": lambda: np.random.rand(),
    "np.random.default_rng": lambda: np.random.default_rng().random(),
    "GENERATOR": lambda: GENERATOR.normal(),
    "COUNTER": lambda: next(COUNTER),
    "ENDLESS": lambda: next(ENDLESS),
    "time.perf_counter": lambda: time.perf_counter(),
    "NOW": lambda: NOW(),
    "datetime": lambda: datetime.datetime.now().microsecond,
    "lazy.random": lambda: lazy.random.get_state()["draws"],
    "HUGE_ARRAY": lambda: HUGE_ARRAY[0],
    "HUGE_LIST": lambda: HUGE_LIST[0],
}


@pytest.mark.parametrize("name", SOURCES)
def test_state_that_cannot_be_watched_is_read_on_every_call(name):
    source = SOURCES[name]
    assert_always_called(lambda: lazy.ones(2) * source(), name)


def test_a_file_is_read_on_every_call(tmp_path):
    path = str(tmp_path / "weights.safetensors")
    f = lazy.jit(lambda: lazy.load(path)["w"] + 1)
    for n in range(3):
        lazy.save(path, {"w": lazy.full((), n)})
        assert f().item() == n + 1


def test_tensors_behind_an_unwatched_name_are_not_taken_for_constants(monkeypatch):
    read, written = lazy.ones((2, 2)), lazy.zeros(())
    layer = nn.Linear(2, 2).requires_grad_(False)
    f, x = lazy.jit(layer), lazy.ones(2)
    monkeypatch.setattr(F, "linear", lambda x, *_: written.fill(written + 1) or x @ read)
    assert [read.fill(n) or f(x).tolist() for n in range(3)] == [[0, 0], [2, 2], [4, 4]]
    assert (written.item(), f.replays) == (3, 0)


def test_a_number_that_the_function_stores_is_a_plain_float():
    rates = []
    lazy.jit(lambda rate: rates.append(rate * 2))(0.5)
    assert (rates, type(rates[0])) == ([1], float)


def test_the_reason_is_logged_once_and_explained(caplog):
    @lazy.jit
    def step(x):
        return x * time.time()

    with caplog.at_level(logging.DEBUG, "lazy"):
        for _ in range(CALLS):
            step(lazy.ones(2))
    (message,) = [each for each in caplog.messages if each.startswith("jit")]
    explanation = lazy.explain(step)
    for text in (message, str(explanation), repr(explanation), explanation._repr_html_()):
        assert "because it calls time.time (test_jit_plain_calls.py:" in text
    assert "step" in message


def test_a_float_that_always_changes_ends_in_plain_calls_until_it_settles():
    state = SimpleNamespace(scale=0.0)
    f, x = lazy.jit(lambda x: x * state.scale), lazy.ones(())
    for n in range(20):
        state.scale = float(n)
        assert f(x).item() == n
    assert f.traces == 8
    assert "state.scale keeps changing" in lazy.explain(f).why_not_replayed
    assert {f(x).item() for _ in range(100)} == {19}
    assert f.replays


def test_new_objects_on_every_call_stop_being_traced_and_are_not_kept():
    class Batch:
        def __init__(self, n):
            self.x = lazy.full((), n)

    f, batches = lazy.jit(lambda batch: batch.x + 1), weakref.WeakSet()
    for n in range(40):
        batches.add(batch := Batch(n))
        assert f(batch).item() == n + 1
    assert f.traces < 20 and len(batches) <= 2


def test_an_interruption_that_reads_a_tensor_spoils_only_one_trace():
    total, seen, events = lazy.ones(()) * 2, [], itertools.count()
    f = lazy.jit(lambda x: x + total)

    def interrupt(frame, event, _):
        if event == "return" and frame.f_code is f.__wrapped__.__code__:
            next(events) or seen.append(total.item())

    sys.setprofile(interrupt)
    try:
        assert [f(lazy.full((), n)).item() for n in range(4)] == [2, 3, 4, 5]
    finally:
        sys.setprofile(None)
    assert (seen, f.traces, f.replays) == ([2], 2, 2)


def test_a_profiling_hook_sees_the_trace_and_can_interrupt_it():
    f, x = lazy.jit(lambda x: x + 1), lazy.ones(())

    def interrupt(frame, event, _):
        if frame.f_code is f.__wrapped__.__code__:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    with pytest.raises(KeyboardInterrupt):
        f(x)
    assert sys.getprofile() is None
    sys.setprofile(hook := lambda *_: None)
    try:
        assert [f(x).item() for _ in range(2)] == [2, 2]
        assert (sys.getprofile(), f.replays) == (hook, 1)
    finally:
        sys.setprofile(None)


def test_an_interrupt_at_any_call_of_a_trace_leaves_no_hook_or_mode(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)
    x, tracer, calls_left = lazy.ones(2).realize(), sys.gettrace(), 0

    def interrupt(frame, event, _):
        nonlocal calls_left
        if sys.getprofile() and (calls_left := calls_left - 1) == 0:
            raise KeyboardInterrupt

    for moment in itertools.count(1):
        f, calls_left = lazy.jit(lambda x: x + 1), moment
        try:
            sys.settrace(interrupt)
            f(x)
            break
        except KeyboardInterrupt:
            assert (sys.getprofile(), gc.isenabled(), recorder.get()) == (None, True, None)
        finally:
            sys.settrace(tracer)
        assert f(x).tolist() == [2, 2]
    assert moment > 5


def test_cprofile_goes_on_after_a_trace():
    def afterwards():
        return f(lazy.ones(()))

    f = lazy.jit(lambda x: x + 1)
    with cProfile.Profile() as profile:
        f(lazy.ones(()))
        afterwards()
    assert f.replays == 1
    assert "afterwards" in pstats.Stats(profile).get_stats_profile().func_profiles


def test_tracing_neither_walks_the_heap_nor_visits_what_is_not_named(monkeypatch):
    for name in ("get_objects", "get_referrers", "collect"):
        monkeypatch.setattr(gc, name, None)
    state = SimpleNamespace(scale=lazy.ones(()), data=HUGE_LIST)
    f = lazy.jit(lambda x: x * state.scale)
    assert [f(lazy.full((), n)).item() for n in range(2)] == [0, 1]
    assert f.replays == 1
