"""A program whose lengths vary is planned and compiled a few times, however many lengths come."""

import gc
from random import Random

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.graph.traversal import needed
from lazy.nn import functional as F
from lazy.scheduler.cache import record_of
from lazy.scheduler.capture import outlines
from lazy.scheduler.capture.program import merged
from lazy.scheduler.plan import planner
from lazy.scheduler.sizes import templates
from lazy.scheduler.sizes.resizing import ResizedExecutable
from tests.fuzzer import lengths
from tests.oracles import normal
from tests.pytorch import torch


@pytest.fixture
def plans(monkeypatch, tmp_path):
    """The programs that are planned, with none known before."""
    made, fused = [], planner.fused
    monkeypatch.setattr(planner, "fused", lambda *given: made.append(given[0]) or fused(*given))
    record_of.cache_clear()
    yield made
    record_of.cache_clear()


def test_random_programs_match_numpy_at_many_lengths(monkeypatch):
    resized, run = [], ResizedExecutable.run
    monkeypatch.setattr(ResizedExecutable, "run", lambda *given: resized.append(1) or run(*given))
    compared = sum(map(lengths.check, range(40, 50)))
    assert compared > 70 and len(resized) > 20


def attention_loss(functional, weights, tokens):
    table, mixing = weights
    x = functional.layer_norm(functional.embedding(tokens[:, :-1], table), (16,))
    heads = (x @ mixing).reshape(*x.shape[:2], 2, 8).swapaxes(1, 2)
    mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    logits = (x + mixed.swapaxes(1, 2).reshape(x.shape)) @ table.T
    return functional.cross_entropy(logits.reshape(-1, 24), tokens[:, 1:].reshape(-1))


@pytest.mark.parametrize("wrap", [lambda step: step, lazy.jit], ids=["plain", "jit"])
def test_training_at_new_lengths_follows_pytorch_with_no_plan_or_compile(cpu, plans, wrap):
    starts = normal(24, 16), normal(16, 16) / 4
    ours = [nn.Parameter(lazy.asarray(each)) for each in starts]
    theirs = [torch.tensor(each, requires_grad=True) for each in starts]

    def trainer(library, functional, weights):
        optimizer = library.optim.SGD(weights, 0.1)

        def step(tokens):
            loss = attention_loss(functional, weights, library.asarray(tokens))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return step

    step, twin = wrap(trainer(lazy, F, ours)), trainer(torch, torch.nn.functional, theirs)
    generator = np.random.default_rng(0)

    def compare(*each_length):
        for length in each_length:
            tokens = generator.integers(24, size=(3, length + 1))
            assert step(tokens).item() == pytest.approx(twin(tokens).item(), rel=1e-4)

    compare(20, 20, 37, 50)
    plans.clear()
    with lazy.profile() as profile:
        compare(2, 3, 7, 8, 16, 24, 31, 32, 33, 64, 97, 128, 256)
        compare(400)  # An embedding's gradient now has wider totals.
    assert (len(plans), profile.compiles) == (0, 0)
    compare(1, 9, 9, 9, 9)
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine.numpy(), other.detach().numpy(), atol=1e-4)


def test_a_growing_cache_is_stored_with_each_token_and_takes_few_plans(cpu, plans):
    weights = [normal(64, 64) / 8 + n / 100 for n in range(16)]

    def generate(xp):
        caches, x = [xp.zeros((0, 64), np.float32)] * len(weights), xp.ones((1, 64), np.float32)
        layers = [xp.asarray(each) for each in weights]
        for _ in range(12):
            for number, layer in enumerate(layers):
                caches[number] = keys = xp.concatenate([caches[number], xp.tanh(x @ layer)])
                scores = xp.exp(x @ keys.T / 64)
                x = x / 2 + scores / scores.sum() @ keys
            del keys, scores
            x = xp.asarray(np.asarray(x))
            yield np.asarray(x), caches

    for (found, caches), (expected, _) in zip(generate(lazy), generate(np), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
        assert all(each._node.buffer for each in caches)
    assert len(plans) <= 6


@pytest.mark.parametrize("pivots", [False, True])
def test_a_factorisation_updates_its_matrix_in_place_from_a_few_plans(cpu, plans, pivots):
    def eliminated(a, xp):
        for k in range(len(a) - 1):
            if pivots:
                row = k + int(xp.argmax(abs(a[k:, k])))
                a[[k, row]] = a[[row, k]]
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= xp.outer(a[k + 1 :, k], a[k, k + 1 :])
        return np.asarray(a)

    matrix = normal(120, 120).astype(np.float64) + (0 if pivots else 120 * np.eye(120))
    np.testing.assert_array_equal(eliminated(lazy.asarray(matrix), lazy), eliminated(matrix, np))
    assert len(plans) < 24


def test_a_rank_one_update_moves_only_its_part(cpu):
    a, u = lazy.asarray(normal(512, 512)), lazy.asarray(normal(256))
    a[256:, 256:] -= 2 * lazy.outer(u, u)
    with lazy.profile() as profile:
        a.realize()
    assert profile.peak_bytes < 1.1 * a.nbytes
    expected = normal(512, 512)
    expected[256:, 256:] -= 2 * np.outer(normal(256), normal(256))
    np.testing.assert_array_equal(a.numpy(), expected)


def test_a_rank_one_update_may_read_the_matrix_that_it_changes(device):
    expected = np.round(normal(70, 70) * 4)
    a = lazy.asarray(expected)
    for xp, each in (lazy, a), (np, expected):
        each[3:, 2:] -= xp.outer(each[3:, 2], each[4, 2:])
        each[1:, 5:] += each[1:, :8] @ each[:8, 5:]
    np.testing.assert_array_equal(a.numpy(), expected)


def test_slices_of_a_row_take_three_plans(cpu, plans):
    matrix = np.arange(90 * 90).reshape(90, 90) % 7
    a = lazy.asarray(matrix)
    for i in range(2, 89):
        assert (a[i, :i] * a[:i, i + 1]).sum().item() == matrix[i, :i] @ matrix[:i, i + 1]
    assert len(plans) <= 6


def test_many_lengths_evict_nothing_and_keep_little(cpu, plans):
    def total(length):
        return (lazy.asarray(np.ones((length, 3), np.float32)) * 2).sum().item()

    def kept():
        gc.collect()
        return sum(type(each) is ResizedExecutable for each in gc.get_objects())

    other, before = lazy.asarray(normal(5, 5)), kept()
    lazy.exp(other).realize()
    assert [total(length) for length in range(2, 200)] == list(range(12, 1200, 6))
    plans.clear()
    assert [total(length) for length in range(200, 400)] == list(range(1200, 2400, 6))
    assert kept() - before <= 64
    lazy.exp(other).realize()
    assert not plans


def test_lengths_that_each_come_twice_are_not_all_remembered(monkeypatch):
    monkeypatch.setattr(outlines, "_MOST_REMEMBERED_NODES", 4000)
    for length in range(2, 1000):
        for _ in range(2):
            outlines.capture([lazy.exp(lazy.arange(length) * 2.0)._node], None)
    assert 0 < len(outlines._Memo.repeated) < 300


def test_the_parts_of_a_split_array_may_be_multiplied(cpu, plans):
    def mixed(xp, x, k):
        return xp.concatenate([x[:k] * 2, x[k:]]) + xp.outer(x[:k], x[k:]).reshape(-1)[::7].max()

    for k in (20, 30, 44, 50, 60):
        found = mixed(lazy, lazy.asarray(normal(100)), k)
        np.testing.assert_array_equal(found.numpy(), mixed(np, normal(100), k))


def test_a_window_that_slides_over_two_lengths_takes_one_plan(cpu, plans):
    for old, new in (20, 13), (37, 29), (50, 41), (9, 60), (70, 2), (8, 8):
        parts = normal(old, 4), normal(new, 4)
        found = lazy.concatenate([*map(lazy.asarray, parts)])[5:] * 2
        np.testing.assert_array_equal(found.numpy(), np.concatenate(parts)[5:] * 2)
    assert len(plans) == 3  # Two come before the lengths are seen to vary.


def test_nodes_that_were_merged_at_one_length_are_apart_at_another(cpu):
    x = lazy.asarray([[1.0], [2.0]])
    for first, second in (4, 4), (4, 6), (5, 5), (7, 3):
        totals = [lazy.broadcast_to(x, (2, length)).cumsum(1).sum() for length in (first, second)]
        assert (totals[0] - totals[1]).item() == 1.5 * (first**2 + first - second**2 - second)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128])
def test_a_fill_may_change_with_the_length(cpu, plans, dtype):
    for length in range(20, 27):
        x, fill = normal(length, 4), length % 2
        filled = (lazy.ones if fill else lazy.zeros)(x.shape, dtype=dtype)
        np.testing.assert_array_equal((lazy.asarray(x) + filled).numpy(), x + dtype(fill))


def test_an_index_is_checked_against_the_length_that_it_has_now(cpu, plans):
    def picked(length, index):
        return lazy.asarray(np.arange(length))[lazy.asarray([index, 0]) + 1].tolist()

    assert [picked(length, 5) for length in (30, 40, 50, 60)] == [[6, 1]] * 4
    assert picked(90, 88) == [89, 1]
    with pytest.raises(IndexError, match="index 19 is out of bounds for an axis of size 19"):
        picked(19, 18)
    assert len(plans) <= 3


def test_a_shared_plan_is_explained_and_budgeted_at_its_own_length(cpu, plans):
    def scores(length):
        x = lazy.asarray(normal(length, 16))
        expected = np.exp(normal(length, 16) @ normal(length, 16).T / 16).sum(1)
        return lazy.exp(x @ x.T / 16).sum(1), expected

    for length in (100, 120, 140):
        scores(length)[0].realize()
    plans.clear()
    found, expected = scores(997)
    report = lazy.explain(found)
    assert not plans and "997" in str(report)
    assert "lengths vary" in str(report)
    with lazy.profile() as profile:
        np.testing.assert_allclose(found.numpy(), expected, rtol=1e-4)
    assert 997 * 997 * 4 < profile.peak_bytes <= report.peak_bytes

    found, expected = scores(1009)
    with lazy.memory_budget(budget := report.peak_bytes - 2_000_000), lazy.profile() as profile:
        np.testing.assert_allclose(found.numpy(), expected, rtol=1e-4)
    assert profile.peak_bytes <= budget


def test_lengths_that_stop_varying_get_a_plan_of_their_own(cpu, plans, monkeypatch):
    monkeypatch.setattr(templates, "_PATIENCE", 0)

    def run(length):
        assert (lazy.asarray(np.ones(length, np.int32)) + 1).sum().item() == 2 * length

    for length in Random(0).choices(range(10, 15), k=60):
        run(length)
    plans.clear()
    for _ in range(60):
        run(77)
    assert [each.instructions[0].shape for each in plans] == [(77,)]


def test_a_graph_that_is_known_at_a_glance_gets_the_program_of_its_own_lengths():
    for length in (5, 5, 5, 6, 9, 1, 6, 5):
        x = lazy.asarray(np.ones((length, 3), np.float32))
        node = (x[lazy.asarray([0])] + x.mean(0) + lazy.concat([x, x])[length:].sum())._node
        graph = needed([node])
        found, expected = outlines.capture([node], None), merged(graph, [node], None, set(), [])
        assert list(found.program.instructions) == list(expected.program.instructions)
        assert (found.data, found.scalars) == (expected.data, expected.scalars)
