"""Long programs get plans whose cost grows as their work does."""

import gc

import numpy as np
import pytest

import lazy
from lazy.graph.collector import with_collector_paused
from lazy.graph.ops import Op
from lazy.scheduler.plan import layout
from tests.fusion.works import works_of
from tests.oracles import assert_close, assert_same, normal

pytestmark = pytest.mark.usefixtures("cpu")


def steps_of(*tensors):
    with lazy.profile() as profile:
        lazy.realize(tensors)
    return [event.step for event in profile.events]


def appended(pieces):
    whole = pieces[0]
    for piece in pieces[1:]:
        whole = lazy.concat([whole, piece])
    return whole


def test_appending_in_a_loop_takes_a_few_small_kernels():
    rows = normal(300, 1, 16)
    whole = appended([lazy.asarray(row) for row in rows])
    works = set(works_of(whole))
    assert len(works) <= 5 and max(len(work.inputs) for work in works) <= 8
    assert_same(whole, rows[:, 0])


def test_a_concat_that_is_also_wanted_or_on_another_axis_keeps_its_value():
    a, b = normal(2, 3, 4)
    kept = lazy.concat([lazy.asarray(a), lazy.asarray(b)])
    whole = lazy.concat([lazy.concat([lazy.concat([kept, kept]), kept[:0]])] * 2, axis=1)
    lazy.realize(kept, whole)
    assert_same(kept, np.concatenate([a, b]))
    assert_same(whole, np.tile(np.concatenate([a, b]), (2, 2)))


def test_the_gradient_of_each_appended_piece_is_one_slice():
    rows = normal(20, 1, 16)
    pieces = [lazy.asarray(row, requires_grad=True) for row in rows]
    (appended(pieces) * lazy.asarray(rows[::-1, 0].copy())).sum().backward()
    steps = steps_of(*(piece.grad for piece in pieces))
    assert sum(step.ops.count(Op.SLICE) for step in steps) == len(rows)
    assert_same(lazy.concat([piece.grad for piece in pieces]), rows[::-1, 0])


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_fixed_slices_with_any_steps_combine(step):
    x = normal(12, 10)
    found = lazy.flip(lazy.flip(lazy.asarray(x)[::step], axis=0), axis=1)[::step]
    assert_same(found, x[::step][::-1, ::-1][::step])


def test_a_plan_with_too_many_buffers_for_first_fit_is_still_packed(cpu, monkeypatch):
    monkeypatch.setattr(layout, "_MOST_FIRST_FITTED", 0)
    layouts, place = [], layout._from_free_lists
    monkeypatch.setattr(
        layout, "_from_free_lists", lambda s: layouts.append(place(s)) or layouts[0]
    )
    x, weight = normal(37, 24), normal(24, 24) / 8
    y, stored = lazy.asarray(x), lazy.asarray(weight)
    for _ in range(9):
        x, y = x + x @ weight @ weight, y + y @ stored @ stored
    assert_close(y, x)
    assert len(set(layouts[0].values())) <= 4 < len(layouts[0])


def test_the_collector_is_left_as_it_was_found():
    assert not with_collector_paused(gc.isenabled)()
    with pytest.raises(ZeroDivisionError):
        with_collector_paused(divmod)(1, 0)
    assert gc.isenabled()
    gc.disable()
    try:
        with_collector_paused(gc.isenabled)()
        assert not gc.isenabled()
    finally:
        gc.enable()
