"""Scans whose number of turns varies share one plan."""

import numpy as np
import pytest

import lazy
from lazy.scheduler.cache import record_of
from lazy.scheduler.loops import lengths
from lazy.scheduler.plan import planner
from tests.budgets import held_bytes
from tests.oracles import assert_close, normal, this_line
from tests.pytorch import assert_all_close, torch, twins

pytestmark = pytest.mark.usefixtures("cpu")

SEEN, NEW = (20, 23, 31), (2, 3, 8, 25, 70)


@pytest.fixture
def work(monkeypatch):
    """An entry for each program that is arranged or planned, with none known before."""
    done = []
    for module, name in ((planner, "fused"), (lengths, "arranged")):
        own = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, own=own: done.append(1) or own(*given))
    record_of.cache_clear()
    yield done
    record_of.cache_clear()


def test_a_recurrent_layer_at_a_new_length_needs_no_plan(work):
    ours, theirs = twins(lambda nn: nn.LSTM(6, 40, bidirectional=True))

    def compare(length):
        x = normal(length, 5, 6)
        losses = [(ours(x)[0] ** 2).mean(), (theirs(torch.tensor(x))[0] ** 2).mean()]
        found = []
        for model, loss in zip((ours, theirs), losses, strict=True):
            model.zero_grad()
            loss.backward()
            found.append([loss, *(each.grad for each in model.parameters())])
        lazy.realize(found[0])
        assert_all_close(*found, 1e-4)

    for length in (SEEN[0], *SEEN):
        compare(length)
    work.clear()
    for length in NEW:
        compare(length)
    assert not work
    compare(1)


@pytest.mark.parametrize("width", [2, 3000], ids=["one kernel", "launches"])
@pytest.mark.parametrize("reverse", [False, True])
def test_carries_that_exchange_buffers_end_in_their_places(work, width, reverse):
    def step(carry, x):
        a, b, c = carry
        return (b, c, a[::-1] * 0.5 + x), a - c

    def compare(length):
        xs, carry, ys = normal(length, width), tuple(normal(3, width)), []
        found = lazy.scan(step, carry, xs, reverse=reverse)
        lazy.realize(found)
        for x in xs[:: -1 if reverse else 1]:
            carry, y = step(carry, x)
            ys.append(y)
        assert_close(lazy.stack(found[0]), np.stack(carry))
        assert_close(found[1], np.stack(ys[:: -1 if reverse else 1]))

    for length in SEEN:
        compare(length)
    work.clear()
    for length in (*NEW, 4, 5, 6):
        compare(length)
    assert not work


def test_a_count_of_turns_that_no_shape_shows_is_not_taken_for_another(work):
    def total(size, turns):
        doubled = lazy.fori_loop(0, turns, lambda _, c: c * 2, lazy.ones(4, np.float32))
        return (doubled[0] + lazy.asarray(np.ones(size, np.float32)).sum()).item()

    for size, turns in ((5, 3), (6, 3), (7, 3), (8, 3), (9, 4), (10, 5), (11, 11), (12, 3)):
        assert total(size, turns) == 2**turns + size


def test_a_shared_plan_checks_indices_and_yields_to_a_budget(work):
    table, line = lazy.asarray(normal(4, 5000)), this_line(3)

    def gradient(tokens):
        step = lambda c, token: (lazy.sin(c) + table[token], None)  # noqa: E731
        return lazy.grad(lambda x: lazy.scan(step, x, tokens)[0].sum())(table[0].numpy())

    for length in SEEN:
        gradient(np.arange(length) % 4).realize()
    with pytest.raises(IndexError, match=line):
        gradient(np.arange(9)).realize()
    expected = gradient(tokens := np.arange(200) % 4).numpy()
    with lazy.memory_budget(held_bytes() + 50 * expected.nbytes):
        assert_close(gradient(tokens), expected)


def recurrence(xp, step, carry, xs):
    """The stacked outputs of a scan, which NumPy takes in a loop."""
    if xp is lazy:
        return lazy.scan(step, carry, xs)[1]
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return np.stack(ys)


def with_a_dropped_scalar(xp, product, xs, filled):
    step = lambda c, x: ((xp.tanh(c[0] + product(x)), c[1] * 7.0), c[0])  # noqa: E731
    return recurrence(xp, step, (xs[0], xs[1]), xs).sum(0) * 5.0 + filled


def with_a_repeated_scalar(xp, product, xs, filled):
    step = lambda c, x: (xp.tanh(c + product(tripled := x * 3.0) + tripled), c)  # noqa: E731
    return recurrence(xp, step, xs[0], xs).sum(0) + filled


def with_a_hoisted_literal(xp, product, xs, filled):
    step = lambda c, x: (xp.tanh(c + product(x.reshape(4, 16))), c)  # noqa: E731
    return recurrence(xp, step, xs[0], xp.broadcast_to(filled.reshape(64), (len(xs), 64))).sum(0)


@pytest.mark.parametrize("fills", ["010110", "000101"])
@pytest.mark.parametrize(
    "program", [with_a_dropped_scalar, with_a_repeated_scalar, with_a_hoisted_literal]
)
def test_an_arranged_scan_reads_the_literals_of_the_program_in_hand(work, program, fills):
    def result(xp, length, fill):
        weights, xs = xp.asarray(normal(16, 16) / 8), xp.asarray(normal(length, 4, 16))
        filled = (xp.ones if fill == "1" else xp.zeros)((4, 16), dtype=np.float32)
        return program(xp, lambda x: x @ weights, xs, filled)

    for length, fill in enumerate(fills, 20):
        assert_close(result(lazy, length, fill), result(np, length, fill), 1e-4)
