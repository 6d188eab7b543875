"""Matmuls and the work between them run a block of rows at a time, and skip what a mask hides."""

import ctypes
import math
from unittest import mock

import numpy as np
import pytest

import lazy
from lazy.devices import registry
from lazy.devices.cpu.chains.calls import ChainCalls
from lazy.devices.cpu.chains.routines import ProductWords
from lazy.devices.cpu.device import CpuDevice
from lazy.devices.cpu.target import host
from lazy.fusion.ir.chains import Chain
from lazy.nn import functional as F
from lazy.scheduler.cache import record_of
from lazy.scheduler.plan import launchers, planner
from lazy.scheduler.storage import plans
from tests.guarded_memory import guarded_memory
from tests.oracles import assert_close, normal
from tests.pytorch import torch

pytestmark = pytest.mark.usefixtures("cpu")

LENGTH, WIDTH = 403, 12
TASK = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), *[ctypes.c_int64] * 3)


def softmax(xp, x):
    weights = xp.exp(x - xp.amax(x, -1)[..., None])
    return weights / weights.sum(-1)[..., None]


def attention(xp, q, k, v, masked=lambda xp, scores: scores):
    return softmax(xp, masked(xp, q @ k.mT / 4)) @ v


def causal(xp, *arrays):
    library = F if xp is lazy else torch.nn.functional
    return library.scaled_dot_product_attention(*arrays, is_causal=True)


def heads(count=2, length=LENGTH):
    return [normal(count, length, WIDTH, seed=seed) for seed in range(3)]


def chains_of(*tensors):
    works = (each.step.work for each in lazy.explain(*tensors).kernels)
    return [work for work in works if isinstance(work, Chain)]


def across_rows(result):
    """A loss whose gradient waits for the whole result."""
    return (result * result.mean(-2)[..., None, :]).sum()


def by_rows(result):
    return (result * result).sum()


def with_gradients(function, arrays, loss=across_rows):
    tensors = [lazy.Tensor(lazy.asarray(each), requires_grad=True) for each in arrays]
    result = function(lazy, *tensors)
    loss(result).backward()
    return [result.detach(), *(each.grad for each in tensors)]


def assert_like_pytorch(found, function, arrays, loss=across_rows, tolerance=1e-5):
    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]
    result = function(torch, *tensors)
    loss(result).backward()
    with guarded_memory():
        lazy.realize(found)
    for ours, theirs in zip(found, [result.detach(), *(x.grad for x in tensors)], strict=True):
        assert_close(ours, theirs.numpy(), tolerance)


@pytest.fixture
def multiply_adds(monkeypatch):
    """Those that chains' tiles have been given."""
    counts, callbacks, initialise = [], [], ChainCalls.__init__

    def counting(address):
        def call(words, *rest):
            given = ProductWords(*words[: len(ProductWords._fields)])
            rows, depth = given.stop_row - given.first_row, given.stop_step - given.first_step
            counts.append(rows * depth * (given.stop_column - given.first_column))
            TASK(address)(words, *rest)

        callbacks.append(TASK(call))
        return ctypes.cast(callbacks[-1], ctypes.c_void_p).value

    def counted(*arguments):
        *others, routines = arguments
        own = {key: counting(at) for key, at in routines.items() if key[0] == "multiplying"}
        initialise(*others, routines | own)

    monkeypatch.setattr(ChainCalls, "__init__", counted)
    forget()
    yield counts
    forget()


def forget():
    for cache in (record_of, launchers._prepared, plans._packed, plans._unpacked):
        cache.cache_clear()


@pytest.mark.parametrize("count, length", [(1, 700), (17, 130)])
def test_attention_and_its_gradients_never_store_the_scores(count, length):
    found = with_gradients(attention, arrays := heads(count, length))
    chains = chains_of(*found)
    assert len(chains) == 2
    phases = [each.phase for each in lazy.explain(found).kernels if "matmul" in each.name]
    assert phases == ["forward", "backward"]
    assert all(x.size < count * length**2 for each in chains for x in each.inputs + each.outputs)
    assert_like_pytorch(found, attention, arrays)


def test_a_wide_layer_and_its_gradients_never_store_the_hidden_values():
    def layers(xp, x, first, bias, second):
        return xp.tanh(x @ first + bias) @ second

    arrays = normal(2400, 24), normal(24, 150) / 5, normal(150), normal(150, 10) / 12
    found = with_gradients(layers, arrays, by_rows)
    (chain,) = chains_of(*found)
    assert all(each.size < 2400 * 150 for each in chain.inputs + chain.outputs)
    assert_like_pytorch(found, layers, arrays, by_rows)


def test_weights_that_are_asked_for_are_computed_once():
    q, k, v = map(lazy.asarray, arrays := heads())
    weights = softmax(lazy, q @ k.mT / 4)
    results = weights, weights.mT @ lazy.sin(weights @ v)
    assert sum("exp" in each.step.ops for each in lazy.explain(results).kernels) == 1
    expected = softmax(np, arrays[0] @ arrays[1].mT / 4)
    assert_close(results[1], expected.mT @ np.sin(expected @ arrays[2]))


def distances(xp):
    return xp.arange(LENGTH)[:, None] - xp.arange(LENGTH)


def given(xp, hidden, fill):
    return xp.asarray(np.where(hidden, fill, 0).astype(np.float32))


FUTURE, PADDING = distances(np) < 0, np.arange(LENGTH) >= 300
MASKS = {
    "tril": lambda xp, s: xp.where(xp.tril(xp.ones((LENGTH, LENGTH))) == 0, -math.inf, s),
    "window": lambda xp, s: xp.where(abs(distances(xp)) < 70, s, -1e9),
    "added": lambda xp, s: s + given(xp, FUTURE, -math.inf),
    "two": lambda xp, s: xp.where(xp.asarray(FUTURE), -1e30, s) + given(xp, PADDING, -1e4),
}


@pytest.mark.parametrize("name", MASKS)
def test_hidden_columns_are_skipped_forward_and_backward(name, multiply_adds):
    def masked(xp, *arrays):
        return attention(xp, *arrays, MASKS[name])

    assert_like_pytorch(with_gradients(masked, heads()), masked, heads())
    assert 0.25 < sum(multiply_adds) / (7 * 2 * LENGTH**2 * WIDTH) < 0.6


def test_a_loss_of_each_row_needs_no_product_twice(multiply_adds):
    def masked(xp, *arrays):
        return attention(xp, *arrays, MASKS["added"])

    found = with_gradients(masked, heads(), by_rows)
    assert len(chains_of(*found)) == 1
    assert_like_pytorch(found, masked, heads(), by_rows)
    assert 0.5 < sum(multiply_adds) / (6 * 2 * LENGTH**2 * WIDTH) < 0.6


@pytest.mark.parametrize("dtype, tolerance", [(lazy.float16, 4e-3), (lazy.bfloat16, 3e-2)])
def test_halves_are_chained_and_skip(dtype, tolerance, multiply_adds):
    arrays = [each.astype(dtype) for each in heads()]
    found = with_gradients(causal, arrays)
    assert_like_pytorch(found, causal, [x.astype(np.float32) for x in arrays], tolerance=tolerance)
    assert 0.5 < sum(multiply_adds) / (7 * 2 * LENGTH**2 * WIDTH) < 0.6


def test_dropout_is_drawn_again_for_the_gradient_and_not_stored(multiply_adds):
    def dropped(xp, q, k, v):
        lazy.random.seed(0)
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.3, is_causal=True)

    found = with_gradients(dropped, heads())
    assert all(
        x.size <= LENGTH**2 for each in chains_of(*found) for x in each.inputs + each.outputs
    )
    with lazy.use_device("numpy"):
        expected = [each.numpy() for each in with_gradients(dropped, heads())]
    lazy.realize(found)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)
    assert 0.5 < sum(multiply_adds) / (7 * 2 * LENGTH**2 * WIDTH) < 0.6


def test_the_library_s_causal_attention_skips_too(multiply_adds):
    assert_like_pytorch(with_gradients(causal, heads()), causal, heads())
    assert 0.5 < sum(multiply_adds) / (7 * 2 * LENGTH**2 * WIDTH) < 0.6


@pytest.mark.parametrize("name", ["tril", "added", "two"])
@pytest.mark.parametrize("value", [math.nan, math.inf, 1e6])
@pytest.mark.parametrize("which", range(3))
def test_a_hidden_value_that_matters_in_numpy_still_does(name, value, which):
    arrays = heads()
    arrays[which][1, 350, 3] = value
    found = attention(lazy, *map(lazy.asarray, arrays), MASKS[name])
    assert chains_of(found)[0].mask
    with np.errstate(all="ignore"):
        expected = attention(np, *arrays, MASKS[name])
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("fill", [-3.0, -math.inf, -1e9])
def test_a_mask_that_leaks_or_hides_whole_rows_gives_numpy_s_values(fill):
    def masked(xp, scores):
        return xp.where(xp.asarray(distances(np) < 60), fill, scores)

    with np.errstate(all="ignore"):
        expected = attention(np, *heads(), masked)
    assert_close(attention(lazy, *map(lazy.asarray, heads()), masked), expected)


def test_the_bits_are_the_same_at_any_thread_count():
    def masked(xp, *arrays):
        return attention(xp, *arrays, MASKS["window"])

    results = []
    for threads in (1, 5):
        forget()
        with mock.patch.dict(registry.opened, cpu=CpuDevice("cpu", host(), threads)):
            lazy.realize(found := with_gradients(masked, heads()))
            results.append([each.numpy().tobytes() for each in found])
    forget()
    assert results[0] == results[1]


def test_one_plan_serves_all_lengths(monkeypatch):
    monkeypatch.setattr(planner, "fuse", fuse := mock.Mock(wraps=planner.fuse))
    for length in (400, 431, 470, 385, 512, 449, 37, 3):
        found = with_gradients(causal, arrays := heads(length=length))
        assert_like_pytorch(found, causal, arrays)
    assert fuse.call_count == 3
    assert [bool(x.mask) for x in chains_of(*with_gradients(causal, heads(length=444)))] == [
        True
    ] * 2


def test_a_chain_runs_from_a_plan_on_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("LAZY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(plans, "_LEAST_INSTRUCTIONS", 0)
    monkeypatch.setattr(planner, "fuse", fuse := mock.Mock(wraps=planner.fuse))
    for _ in range(2):
        forget()
        found = attention(lazy, *map(lazy.asarray, heads()), MASKS["added"])
        assert "skip the columns" in lazy.explain(found).kernels[0].source
        assert_close(found, attention(np, *heads(), MASKS["added"]))
    forget()
    assert fuse.call_count == 1


def test_a_chain_runs_in_a_scan_s_body():
    q, k, v = heads()
    keys, values, expected = lazy.asarray(k), lazy.asarray(v), q
    found, _ = lazy.scan(
        lambda x, _: (attention(lazy, x, keys, values), ()), lazy.asarray(q), lazy.zeros(3)
    )
    assert chains_of(found)
    for _ in range(3):
        expected = attention(np, expected, k, v)
    assert_close(found, expected)


def test_operands_and_masks_take_run_time_offsets():
    arrays, hidden = heads(length=500), np.triu(np.ones((500, 500), bool), 1)

    def part(xp, start):
        q, k, v = (xp.asarray(each)[:, start : start + LENGTH, ::-1] for each in arrays)
        mask = xp.asarray(hidden)[start : start + LENGTH, 3 : 3 + LENGTH]
        return attention(xp, q, k, v, lambda xp, scores: xp.where(mask, -1e9, scores))

    for start in (7, 90):
        found = part(lazy, start)
        assert chains_of(found)[0].mask
        assert_close(found, part(np, start))


@pytest.mark.parametrize("which", range(3))
def test_a_hidden_nan_spreads_through_the_gradients_as_in_numpy(which):
    def masked(xp, *arrays):
        return attention(xp, *arrays, MASKS["tril"])

    arrays = heads()
    arrays[which][1, 350, 3] = math.nan
    lazy.realize(found := with_gradients(masked, arrays, by_rows))
    with lazy.use_device("numpy"):
        expected = [each.numpy() for each in with_gradients(masked, arrays, by_rows)]
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("is_read_later", [False, True])
def test_a_chain_writes_over_the_inputs_that_one_link_reads(is_read_later):
    def updated(xp, left, right, *old):
        gradient = left @ right
        new = [each * 0.5 + gradient**power for power, each in enumerate(old, 1)]
        return [*new, (new[0] * old[0]) @ right.mT] if is_read_later else new

    arrays = [normal(2003, 9), normal(9, 301), *(normal(2003, 301, seed=n) for n in range(3))]
    found = updated(lazy, *[(-lazy.asarray(-each)).realize() for each in arrays])
    assert chains_of(*found)
    with guarded_memory(), lazy.profile() as profile:
        lazy.realize(found)
    for ours, theirs in zip(found, updated(np, *map(np.float64, arrays)), strict=True):
        assert_close(ours, theirs, 1e-5)
    assert profile.peak_bytes < (4 + is_read_later) * arrays[-1].nbytes
