"""Library calls on more than a budget holds: in blocks, streamed, or refused before they start."""

import json
import sys

import numpy as np
import pytest
import safetensors.numpy

import lazy
from lazy.devices.disk import DiskBuffer
from lazy.scheduler import reading
from lazy.scheduler.runtime import native
from lazy.semantics import indexing
from lazy.semantics.routines import ordering, streamed
from tests.budgets import held_bytes, minimum_for
from tests.processes import python
from tests.resident import OVERHEAD_BYTES, SLACK_BYTES

LENGTH = 3 * streamed.CHUNK + 77


def awkward(dtype, length=LENGTH):
    """Ties, the ends of the range, and for floats both zeros, infinities and NaNs of each sign."""
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(length) < 0.3
    x = random.integers(0, 256, length * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind == "f":
        special = [
            0.0,
            -0.0,
            np.inf,
            -np.inf,
            np.nan,
            -np.nan,
            1,
            np.finfo(dtype).smallest_subnormal,
        ]
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    return np.where(random.random(length) < 0.4, random.choice(np.array(special, dtype), length), x)


def stable_order(x, descending):
    ranks = np.unique(x, return_inverse=True)[1]
    return np.argsort(-ranks if descending else ranks, kind="stable")


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(
        np.signbit(found[found == 0]), np.signbit(expected[expected == 0])
    )


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint64", "bool"])
def test_streamed_routines_agree_with_a_stable_sort(dtype, descending):
    x = awkward(dtype)
    order = stable_order(x, descending)

    def result_of(routine, like, *more):
        rows = [x, *more]
        work = np.empty(routine.streaming(rows).work_bytes if not more else 0, np.uint8)
        with np.errstate(all="ignore"):
            routine.stream_into(result := np.empty_like(like), work, *rows)
        return result

    assert_same(result_of(ordering.Sort(descending), x), x[order])
    assert_same(result_of(ordering.Argsort(descending), order), order)
    for k in (1, 100, streamed.CHUNK + 1):
        assert_same(result_of(ordering.TopK(k, descending), order[:k]), order[:k])
    ranks = np.random.default_rng(1).integers(0, LENGTH, 300 if descending else 2)
    assert_same(
        result_of(ordering.OrderStatistics(), x[ranks], ranks), x[stable_order(x, False)[ranks]]
    )
    assert_same(result_of(ordering.ValuesAt(), x[ranks], ranks), x[ranks])


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """20 MB in a file, and the same as an array. Kernels on it run in pieces, as on a large one."""
    for module in (native, reading):
        monkeypatch.setattr(module, "LEAST_STREAMED_BYTES", 1 << 20)
    monkeypatch.setattr(native, "RESIDENT_BYTES", 3 << 20)
    values = np.random.default_rng(0).standard_normal(5_000_000, np.float32)
    np.save(tmp_path / "x.npy", values)
    return lazy.load(tmp_path / "x.npy"), values


def stack(x):
    return x[:1_000_000].reshape(-1, 20, 20)


SUMMARIES = {
    "median": lambda xp, x: xp.median(x),
    "quantiles": lambda xp, x: xp.nanquantile(x, [0.01, 0.7], method="nearest"),
    "columns": lambda xp, x: xp.median(x.reshape(-1, 50), axis=0),
    "histogram": lambda xp, x: xp.histogram(x, 30)[0],
    "top": lambda xp, x: xp.topk(x, 9).values if xp is lazy else np.sort(x)[:-10:-1],
    "fft": lambda xp, x: abs(xp.fft.rfft(x.reshape(-1, 500))).max(1),
    "qr": lambda xp, x: abs(xp.linalg.qr(stack(x))[0]).sum((1, 2)),
}
LARGE_RESULTS = {
    "sort": lambda xp, x: xp.sort(x),
    "argsort": lambda xp, x: x[:1_500_000].argsort(stable=True),
    "cumsum": lambda xp, x: (x > 0).cumsum(),
    "fft": lambda xp, x: xp.fft.rfft(x.reshape(-1, 500)),
    "mask": lambda xp, x: x.reshape(-1, 50)[x.reshape(-1, 50) > 0],
    "unique": lambda xp, x: xp.unique(x),
}


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_summary_of_a_file_needs_neither_its_size_nor_the_disk(name, mapped):
    x, values = mapped
    with lazy.memory_budget(held_bytes() + 8_000_000):
        found = SUMMARIES[name](lazy, x).numpy()
    np.testing.assert_allclose(found, SUMMARIES[name](np, values), rtol=1e-5)


def test_a_matrix_in_a_file_is_flattened_where_it_lies(mapped, tmp_path):
    np.save(tmp_path / "matrix.npy", mapped[1].reshape(-1, 50))
    with lazy.memory_budget(held_bytes() + 8_000_000):
        assert lazy.median(lazy.load(tmp_path / "matrix.npy")).item() == np.median(mapped[1])


@pytest.mark.parametrize("name", LARGE_RESULTS)
def test_a_result_larger_than_the_budget_is_refused_or_goes_to_the_disk(name, mapped, tmp_path):
    x, values = mapped
    budget = held_bytes() + 8_000_000
    with lazy.memory_budget(budget), pytest.raises(lazy.BudgetError):
        LARGE_RESULTS[name](lazy, x).realize()
    with lazy.memory_budget(budget, spill_dir=tmp_path):
        found = LARGE_RESULTS[name](lazy, x).realize()
    assert held_bytes() <= budget
    np.testing.assert_allclose(found, LARGE_RESULTS[name](np, values), atol=1e-4)


def test_the_result_of_a_tiled_loop_stays_on_the_disk(mapped, tmp_path, cpu):
    with lazy.memory_budget(held_bytes() + 8_000_000, spill_dir=tmp_path):
        found = abs(lazy.fft.fft(mapped[0].reshape(-1, 500))).realize()
    assert isinstance(found._node.buffer, DiskBuffer)


@pytest.mark.parametrize("call", [lazy.fft.fft, lambda x: lazy.linalg.qr(x.reshape(-1, 50))[1]])
def test_a_call_that_has_no_blocks_is_refused_for_its_scratch_before_it_runs(call, mapped):
    result = call(mapped[0])
    assert minimum_for(result) > held_bytes() + result.nbytes + 2 * mapped[0].nbytes
    with lazy.memory_budget("60MB"), lazy.profile() as profile, pytest.raises(lazy.BudgetError):
        result.realize()
    assert profile.launches == 0


def test_long_rows_and_masks_give_what_short_ones_do(monkeypatch, device):
    def results():
        top = lazy.grad(lambda x: (lazy.topk(x, 3).values ** 2).sum())
        y = lazy.array(x := awkward("int8", 120).reshape(4, 5, 6).astype(np.float32))
        chosen, none = y[y[..., 0] > 0], y[y > 999]
        y[y < 0] = 7
        return [each.numpy() for each in (top(x), lazy.vmap(top)(x), chosen, none, y)]

    expected = results()
    monkeypatch.setattr(ordering, "_FEWEST_PICKED_FROM", 0)
    monkeypatch.setattr(indexing, "_FEWEST_PLANNED_FLAGS", 0)
    np.testing.assert_equal(results(), expected)


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_saving_computes_in_turn_what_does_not_fit_together(suffix, mapped, tmp_path):
    x, values = mapped

    def entries(xp, x):
        parts = {f"part{n}": x[:500_001] * n for n in range(5)}
        return parts | {"sorted": xp.sort(x), "turned": x.reshape(-1, 50).T, "flags": x[:3] > 0}

    with lazy.memory_budget(budget := held_bytes() + 8_000_000):
        lazy.save(path := tmp_path / f"saved{suffix}", tensors := entries(lazy, x))
    assert held_bytes() <= budget and tensors["sorted"]._node.buffer is None
    assert {each.name for each in tmp_path.iterdir()} == {"x.npy", path.name}
    foreign = dict(np.load(path)) if suffix == ".npz" else safetensors.numpy.load_file(path)
    own = {name: each.numpy() for name, each in lazy.load(path).items()}
    for loaded in (foreign, own):
        np.testing.assert_equal(loaded, entries(np, values))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak as Linux counts it")
def test_resident_memory_grows_by_no_more_than_the_budget_and_the_overhead():
    cases = [*map(json.loads, python("-m", "tests.resident", "10").splitlines())]
    assert len(cases) == 10
    assert [case for case in cases if case["overhead"] > OVERHEAD_BYTES] == []
    assert [case for case in cases if case["slack"] > SLACK_BYTES] == []
