"""The interpreter writes in place only what nothing else can see, and never loses or repeats it."""

import numpy as np
import pytest

import lazy
from tests.interpreting import always_interpreted
from tests.signals import at_moment, interrupt

START = np.arange(80.0 * 80).reshape(80, 80)


@pytest.fixture(autouse=True, params=["the short way", "the ordinary way"])
def in_place(request):
    with always_interpreted(in_place=True, short_way=request.param == "the short way"):
        yield


def changed(a):
    """No write may happen twice, and the last ones outgrow the journal."""
    a[3] += a[4]
    a.T[5] *= 2
    a.reshape(-1)[7:90] *= 2
    a[[1, 2]] = a[[2, 1]]
    a[:50] += 1
    a[20:] -= a[0]
    return a


def briefly_changed(a):
    a[3] += a[4]
    a[7:9, 1:] *= 2
    a[[1, 2]] = a[[2, 1]]
    return a


def test_an_input_that_nothing_else_reaches_is_written_in_place():
    a = lazy.asarray(START)
    address = a._node.buffer.address
    assert briefly_changed(a).realize()._node.buffer.address == address
    np.testing.assert_array_equal(a, briefly_changed(START.copy()))


@pytest.mark.parametrize(
    "witness",
    [lazy.Tensor.copy, lazy.Tensor.detach, lambda a: a * 1, lambda a: a.numpy(copy=False)],
)
def test_whatever_can_reach_the_old_value_keeps_it(witness):
    a = lazy.asarray(START)
    old = witness(a)
    briefly_changed(a).realize()
    np.testing.assert_array_equal(old, START)
    np.testing.assert_array_equal(a, briefly_changed(START.copy()))


def test_borrowed_memory_is_never_written():
    lent = START.copy()
    changed(lazy.asarray(lent, copy=False)).realize()
    np.testing.assert_array_equal(lent, START)


def test_a_view_that_is_read_after_a_write_has_the_old_values():
    def program(a):
        half = a[:40].copy()
        a[:40] = a[40:]
        a[40:] = half
        a[1:] = a[:-1].copy()
        return a

    np.testing.assert_array_equal(program(lazy.asarray(START)), program(START.copy()))


def test_an_error_after_a_write_undoes_it():
    a = lazy.asarray(START)
    a[0] += 1
    a[(a[0, 1] * 1000).astype("int64")[None]] = 0
    with pytest.raises(IndexError, match="2000"):
        a.realize()
    assert a[0].tolist() == (START[0] + 1).tolist()


@pytest.mark.parametrize("program", [changed, briefly_changed])
@pytest.mark.parametrize("habit", ["raises", "reads", "reads and raises"])
def test_a_signal_at_any_moment_neither_loses_nor_repeats_a_write(program, habit):
    expected, seen = program(START.copy()), []

    def handler():
        if "reads" in habit:
            seen.append(a.numpy())
        if "raises" in habit:
            interrupt()

    for moment in range(0, 10_000, 2 if program is briefly_changed else 7):
        a = program(lazy.asarray(START))
        has_come, _ = at_moment(moment, handler, a.realize)
        assert all(np.array_equal(each, expected) for each in [a.numpy(), *seen]), moment
        seen.clear()
        if not has_come:
            break
    assert 100 < moment < 9000
