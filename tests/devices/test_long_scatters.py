"""Many values that are added to one place keep their accuracy."""

import numpy as np
import pytest

import lazy
from lazy.graph import dtypes
from tests.oracles import assert_close, assert_same, normal

COUNT = 20_001


@pytest.mark.parametrize("shape", [(3, 5), (200_000,)], ids=str)
def test_float32_sums(device, shape):
    rows = (np.arange(COUNT, dtype=np.int32) % 50 == 0) * np.int32(shape[0] - 1)
    base, updates = normal(*shape), np.full((COUNT, *shape[1:]), 0.1, np.float32)
    expected = base.astype(np.float64)
    np.add.at(expected, rows, updates.astype(np.float64))
    assert_close(lazy.scatter_add(base, rows, updates), expected, 2e-6)


@pytest.mark.parametrize(("dtype", "count"), [(dtypes.float16, 40), (dtypes.bfloat16, 1000)])
def test_halves_are_rounded_once(device, dtype, count):
    base, rows = np.full((30_000, 3), 2048, dtype), np.arange(count, dtype=np.int32) % 2
    expected = base.astype(np.float64)
    np.add.at(expected, rows, 1)
    assert_same(lazy.scatter_add(base, rows, 1), expected.astype(dtype))


def test_runs_of_every_length_are_counted_once(device):
    count = 5000
    rows = np.random.default_rng(count).geometric(0.3, count).astype(np.int32) % 40
    rows[: count // 8 * 2 : 2] = np.arange(count // 8) // 32 % 8 + 40  # Some end with a block.
    updates = np.arange(3 * count, dtype=np.int32).reshape(count, 3)
    expected = np.ones((48, 3), np.int32)
    np.add.at(expected, rows, updates)
    assert_same(lazy.scatter_add(lazy.ones((48, 3), np.int32), rows, updates), expected)


def test_the_gradient_of_a_frequent_row(host_device):
    table = lazy.ones((3, 2), requires_grad=True)
    (table[np.zeros(COUNT, np.int32)] * 0.1).mean().backward()
    assert_close(table.grad, [[0.05, 0.05], [0, 0], [0, 0]], 2e-6)


def test_bincount_sums_weights_in_float64(host_device):
    bins, weights = np.arange(COUNT, dtype=np.int32) % 2, np.full(COUNT, 0.1, np.float32)
    totals = lazy.bincount(bins, weights)
    assert totals.dtype == np.float64
    assert_close(totals, np.bincount(bins, weights), 1e-11)
