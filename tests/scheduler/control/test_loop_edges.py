"""Loops with unusual dtypes, arrays and interruptions give what Python's loops give."""

import signal
import threading

import numpy as np
import pytest

import lazy
from tests.guarded_memory import guarded_memory
from tests.routines import InGraph, InNumpy


def both(program, *arrays):
    results = program(InGraph, *map(lazy.asarray, arrays))
    lazy.realize(*results)
    return zip([each.numpy() for each in results], program(InNumpy, *arrays), strict=True)


@pytest.mark.parametrize("width", [3, 1003])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "complex64"])
def test_every_dtype_is_carried_and_stacked_inside_its_buffers(cpu, dtype, width):
    def program(flow, a, xs):
        def turn(a, b, x):
            return [b, a + x * b[::-1], a]

        return flow.scan(turn, len(xs), [], [a, xs[0]], [xs], reverse=True)

    values = np.random.default_rng(0).integers(0, 3, (6, width))
    values = (values + 1j * values[::-1] if dtype == "complex64" else values).astype(dtype)
    with guarded_memory():
        for result, expected in both(program, values[0], values[1:]):
            np.testing.assert_array_equal(result, expected, strict=True)


def test_empty_arrays_and_library_calls_pass_through_a_loop(device):
    def program(flow, nothing, a, xs):
        def turn(nothing, empty, a, x):
            return [empty + nothing, flow.xp.sort(a - x) + empty.sum(), empty, a]

        return flow.scan(turn, len(xs), [nothing], [nothing, a], [xs])

    values = np.random.default_rng(0).integers(-9, 9, (5, 70)).astype(np.float32)
    for result, expected in both(program, values[0, :0], values[0], values[1:]):
        np.testing.assert_array_equal(result, expected)


def test_a_result_that_nobody_reads_costs_nothing(cpu):
    def turn(table, a, b, x):
        return [a + 1, lazy.exp(b) + table[x], a * b]

    a, table = lazy.zeros(5000).realize(), lazy.ones((9, 5000)) * 2
    first, *_ = InGraph.scan(turn, 1000, [table], [a, a], [lazy.arange(1000)])
    explained = lazy.explain(first)
    assert [each.name for each in explained.kernels] == ["add"]
    assert explained.peak_bytes < 3 * a.nbytes
    np.testing.assert_array_equal(first.numpy(), 1000)


def test_a_long_loop_is_compiled_and_a_short_one_need_not_be():
    def devices(length):
        (x,) = InGraph.scan(lambda x: [x * x - 1], length, [], [lazy.ones(3)])
        return {each.device for each in lazy.explain(x).kernels}

    assert (devices(3), devices(10_000)) == ({"numpy"}, {"cpu"})


@pytest.mark.parametrize(("size", "length"), [(2, 60_000_000), (2000, 400_000)])
def test_a_signals_handler_may_ask_for_the_loop_that_it_interrupts(cpu, size, length):
    start, seen = lazy.zeros(size, dtype=lazy.int32).realize(), []

    def counted(length):
        return InGraph.scan(lambda a, b: [b + 1, a + 1], length, [], [start, start])[0]

    counted(2).realize()
    total = counted(length)
    previous = signal.signal(signal.SIGUSR1, lambda *_: seen.append(total.numpy()))
    timer = threading.Timer(0.02, signal.raise_signal, [signal.SIGUSR1])
    try:
        timer.start()
        seen.append(total.numpy())
        timer.join()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    np.testing.assert_array_equal(seen, np.full((2, size), length))


@pytest.mark.parametrize("width", [1, 3000])
def test_a_bad_index_that_is_a_carry_raises_in_every_run_and_spoils_no_input(host_device, width):
    def looked_up(table, first):
        def turn(table, i, total):
            return [i + 1, total + table[i]]

        return InGraph.scan(turn, 4, [table], [lazy.asarray(first).realize(), table[0]])[1]

    table = lazy.ones((6, width)).realize()
    for _ in range(12):
        assert looked_up(table, 0).numpy()[0] == 5
    for _ in range(12):
        with pytest.raises(IndexError, match="index 6 is out of bounds"):
            looked_up(table, 3).numpy()
    np.testing.assert_array_equal(table.numpy(), 1)


@pytest.mark.parametrize("width", [1, 3000])
def test_of_several_checks_the_one_that_fails_in_the_earliest_turn_raises(host_device, width):
    def turn(long, short, total, i):
        return [total + long[i] + short[i]]

    long, short = (lazy.ones((n, width)).realize() for n in (7, 4))
    (total,) = InGraph.scan(turn, 9, [long, short], [long[0]], [lazy.arange(9)])
    with pytest.raises(IndexError, match="index 4 is out of bounds for an axis of size 4"):
        total.numpy()


def test_a_huge_unsigned_index_is_reported_as_it_is(host_device):
    arrays = [lazy.ones(4)], [], [lazy.asarray(np.array([1, 2**64 - 1], np.uint64))]
    (found,) = InGraph.scan(lambda table, i: [table[i]], 2, *arrays)
    with pytest.raises(IndexError, match=f"index {2**64 - 1} is out of bounds"):
        found.numpy()
