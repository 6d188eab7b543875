"""`explain`, `profile`, `debug_nans` and errors see into a loop's body, and name its lines."""

import inspect
import json

import numpy as np
import pytest

import lazy


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (found,) = (first + n for n, line in enumerate(lines) if text in line)
    return found


def smoothed(u, forces):
    def turn(state, force):
        u, before = state
        after = lazy.tanh(lazy.roll(u, 1, 0) - before + force)
        return (after, u), after.sum()

    return lazy.scan(turn, (u, u), forces)


def arrays(*shape):
    return lazy.ones(shape).astype(lazy.float32).realize()


@pytest.mark.parametrize("side", [2, 300])
def test_a_profile_measures_the_launches_and_the_peak_that_were_explained(cpu, side):
    u, forces = arrays(side, side), arrays(7, side)
    gradient = lazy.grad(lambda u: smoothed(u, forces)[1].sum())(u)
    explained = lazy.explain(gradient)
    with lazy.profile() as measured:
        gradient.realize()
    assert (measured.launches, measured.peak_bytes) == (explained.launches, explained.peak_bytes)
    lines = {each.line for event in measured.events for each in event.lines}
    assert line_of(smoothed, "tanh") in lines


def test_a_loop_is_shown_once_however_long_it_is(device, tmp_path):
    short, long = (lazy.explain(*smoothed(arrays(90, 90), arrays(n, 90))[0]) for n in (9, 9000))
    assert len(short.kernels) == len(long.kernels)
    assert max(each.launches for each in long.kernels) == 9000
    assert "for each of 9,000 turns: " in str(long)
    for view in ("planned", "built"):
        long.save(tmp_path / "plan.dot", view=view)
        assert (tmp_path / "plan.dot").read_text().count("Scan of 9,000 turns at") == 1


def test_a_carry_is_not_said_to_come_from_the_kernel_that_makes_the_next(cpu):
    def turn(state, _):
        a, b = state
        return (a.T + b, a @ b), None

    kernels = lazy.explain(*lazy.scan(turn, (arrays(90, 90), arrays(90, 90)), length=5)[0]).kernels
    assert len(kernels) > 1
    assert all(read.writer is None for each in kernels for read in each.reads)


def test_whiles_and_branches_are_named_for_what_decides_them(cpu, tmp_path):
    def turn(x):
        return lazy.cond(x[0] > 2, lambda x: x * 2, lambda x: x + 1, x)

    explained = lazy.explain(lazy.while_loop(lambda x: x.sum() < 1e6, turn, arrays(5000)))
    assert "while its condition holds, if branch 1 is taken" in str(explained)
    explained.save(tmp_path / "plan.json")
    titles = [each["title"] for each in json.loads((tmp_path / "plan.json").read_text())["loops"]]
    assert [each.partition(" at ")[0] for each in titles] == [
        "While loop",
        "Branch 0 of 2",
        "Branch 1 of 2",
    ]


def looked_up(table, indices):
    def turn(total, i):
        def look(total):
            return total + table[i]

        return lazy.cond(i != 77, look, lambda total: total, total), None

    return lazy.scan(turn, table[0], indices)[0]


@pytest.mark.parametrize("width", [1, 3000])
def test_the_first_bad_index_is_reported_with_its_line(device, width):
    table = arrays(50, width)
    assert looked_up(table, lazy.asarray([3, 77, -50], lazy.int32))[0].item() == 3
    with pytest.raises(
        IndexError, match=f"index 60 .* 50, at .*:{line_of(looked_up, 'table[i]')}$"
    ):
        looked_up(table, lazy.asarray([3, 77, 60, 90, -99, 4], lazy.int32)).realize()


def logarithms(x, *, guarded):
    def inner(x):
        logarithm = lazy.log(x)
        return lazy.where(x > 0, logarithm, 1) if guarded else logarithm

    def turn(x, step):
        return lazy.cond(step > 0, inner, lambda x: x, x), None

    return lazy.scan(turn, x, lazy.arange(6))[0]


def test_debug_nans_names_the_op_and_the_turn(host_device):
    with lazy.debug_nans():
        assert np.isfinite(logarithms(lazy.full(3, 9.0), guarded=True).numpy()).all()
        with pytest.raises(FloatingPointError) as raised:
            logarithms(lazy.full(3, 9.0), guarded=False).realize()
        root = lazy.while_loop(lambda x: x > -1, lambda x: lazy.sqrt(x) - 1, lazy.asarray(4.5))
        with pytest.raises(FloatingPointError, match=r"sqrt\(-0\.75.* in turn 3"):
            root.realize()
    assert str(raised.value).startswith("log(-0.239")
    assert "in turn 4" in str(raised.value)
    assert f":{line_of(logarithms, 'lazy.log')}\n" in str(raised.value)
