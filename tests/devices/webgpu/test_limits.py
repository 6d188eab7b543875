"""Work beyond what one binding, one dispatch or one thread can take."""

import functools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazy
from lazy.devices.contract import DeviceError
from lazy.graph import build
from lazy.graph.node import Node, apply
from lazy.graph.ops import Op


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def data(shape, dtype=np.float32):
    return Node(Op.DATA, (), shape, np.dtype(dtype))


def test_forty_arrays_are_added(webgpu):
    arrays = whole_numbers(40, 1000)
    total = functools.reduce(operator.add, map(lazy.asarray, arrays))
    assert_array_equal(total.numpy(), arrays.sum(0))


def test_an_array_beyond_the_buffer_limit_takes_over_65535_workgroups(webgpu):
    size = 2**26 + 1001
    x = lazy.arange(size, dtype=lazy.int32) * 3
    lazy.realize(x)
    assert_array_equal(x[::100_003].numpy(), np.arange(0, size, 100_003) * 3)
    assert_array_equal(x[-5:].numpy(), np.arange(size - 5, size) * 3)


def test_long_sums_are_complete_and_accurate(webgpu):
    tenths = np.full((2, 1_000_000), 0.1, np.float32)
    assert_allclose(lazy.asarray(tenths).sum(1).numpy(), [100_000] * 2, rtol=1e-6)
    assert_allclose(lazy.asarray(tenths.reshape(-1, 2)).mean(0).numpy(), [0.1] * 2, rtol=1e-6)


def test_a_long_cumsum_is_complete(webgpu):
    x = whole_numbers(300_007)
    assert_array_equal(lazy.asarray(x).cumsum(0).numpy(), x.cumsum())


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(3000, 64), (300, 1000), (5, 3000), (4100, 6)])
def test_rows_of_any_length_share_scratch(webgpu, shape, axis):
    x = whole_numbers(*shape)
    powers = np.exp(x.astype(np.float64))
    actual = lazy.nn.functional.softmax(lazy.asarray(x), axis).numpy()
    assert_allclose(actual, powers / powers.sum(axis, keepdims=True), rtol=2e-6)


@pytest.mark.parametrize("sizes", [(3000, 200, 3), (10, 3, 3000), (1, 5, 2000)])
def test_reductions_nest(webgpu, sizes):
    def nearest(points, centres):
        return ((points - centres) ** 2).sum(-1).min(1)

    arrays = whole_numbers(sizes[0], 1, sizes[2]), whole_numbers(*sizes[1:]) + 1
    assert_array_equal(nearest(*map(lazy.asarray, arrays)).numpy(), nearest(*arrays))


def test_one_array_is_bound_twice(webgpu):
    x = whole_numbers(40, 40)
    tensor = lazy.asarray(x) + 0
    lazy.realize(tensor)
    assert_array_equal(lazy.concat([tensor, tensor]).numpy(), np.concatenate([x, x]))
    assert_array_equal((tensor @ tensor).numpy(), x @ x)


def test_empty_arrays_are_never_bound(webgpu):
    empty = lazy.asarray(np.zeros((0, 4), np.float32))
    assert (empty + 1).sum(1).numpy().shape == (0,)
    assert empty.sum().item() == 0
    assert_array_equal(lazy.concat([empty, lazy.ones((1, 4), "float32")]).numpy(), np.ones((1, 4)))


@pytest.mark.parametrize("targets", [1, 1000])
def test_more_updates_than_a_thread_may_loop_over_are_all_added(webgpu, targets):
    generator = np.random.default_rng(0)
    places = generator.integers(0, targets, 150_000)
    updates = generator.integers(-50, 50, places.size).astype(np.float32)
    expected = np.zeros(1000, np.float32)
    np.add.at(expected, places, updates)
    assert_array_equal(
        lazy.scatter_add(lazy.zeros(1000, "float32"), places, updates).numpy(), expected
    )


@pytest.mark.parametrize("count", [1, 5, 64, 65, 5000])
def test_the_last_write_wins(webgpu, count):
    places, updates = np.random.default_rng(0).integers(0, 30, count), whole_numbers(count, 7)
    expected, actual = np.ones((40, 7), np.float32), lazy.ones((40, 7), "float32")
    expected[places] = actual[places] = updates
    assert_array_equal(actual.numpy(), expected)


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, x, y: x * y + x,
        lambda xp, x, y: (x > y).astype(np.int64),
        lambda xp, x, y: x.T + y.T * 2,
        lambda xp, x, y: x[1:] - y[:-1],
        lambda xp, x, y: x[::-1, ::2] + y[:, 1::2],
        lambda xp, x, y: xp.concat([x, y]),
        lambda xp, x, y: xp.pad(x, [(3, 1), (1, 2)]),
        lambda xp, x, y: x - x.max(1, keepdims=True),
        lambda xp, x, y: (x * y).sum(),
        lambda xp, x, y: x.sum(0),
        lambda xp, x, y: x.cumsum(1),
        lambda xp, x, y: x @ y[:, :2].reshape(7, 200).T,
        lambda xp, x, y: x.T @ y,
    ],
)
def test_arrays_of_more_parts_than_there_are_bindings(miniature, formula):
    x, y = whole_numbers(2, 700, 200)
    assert_array_equal(formula(lazy, lazy.asarray(x), lazy.asarray(y)).numpy(), formula(np, x, y))


def test_indices_choose_among_parts(miniature):
    x, rows = whole_numbers(350, 200), np.random.default_rng(0).integers(0, 350, 70)
    tensor = lazy.asarray(x)
    assert_array_equal(tensor[rows].numpy(), x[rows])
    added = lazy.scatter_add(tensor, rows, 1.0)
    np.add.at(x, rows, 1)
    assert_array_equal(added.numpy(), x)


@pytest.mark.parametrize("start", [0, 75, 700, 1468])
def test_slices_start_in_any_part(miniature, start):
    x, weights, window = whole_numbers(1500, 200), whole_numbers(200, 8), slice(start, start + 32)
    tensor = lazy.asarray(x)
    assert_array_equal((tensor[window] + tensor[-32:]).numpy(), x[window] + x[-32:])
    assert_array_equal((tensor[::-1][window] @ weights).numpy(), x[::-1][window] @ weights)
    tensor[window] = x[window] = 7
    assert_array_equal(tensor.numpy(), x)


def test_offsets_beyond_32_bits(webgpu):
    taken = lazy.arange(2**33)[2**32 + 5 :: 2**29]
    assert_array_equal(taken.numpy(), np.arange(2**32 + 5, 2**33, 2**29))


def test_a_gather_from_more_than_can_be_bound_is_refused(miniature):
    table, indices = data((200_000,)), data((10,), np.int32)
    assert "in pieces" in miniature.refusal(build.gather(table, [indices]))
    assert miniature.refusal(table + table) is None
    with pytest.raises(DeviceError, match="in pieces"):
        lazy.asarray(whole_numbers(200_000))[np.int32([5, 199_000])].numpy()


def test_float64_functions_are_refused_and_not_approximated(webgpu):
    x = data((4,), np.float64)
    assert "use float32" in webgpu.refusal(apply(Op.EXP, x))
    assert webgpu.refusal(apply(Op.SQRT, x)) is None
    with pytest.raises(DeviceError, match="float64 exp"):
        lazy.exp(lazy.asarray(np.ones(4))).numpy()


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float64])
def test_wide_dtypes_are_refused_without_their_features(featureless, dtype):
    assert "feature" in featureless.refusal(data((4,), dtype))
    with pytest.raises(DeviceError, match="feature"):
        (lazy.asarray(np.ones(4, dtype)) + 1).numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int16])
def test_narrow_dtypes_need_no_features(featureless, dtype):
    x = abs(whole_numbers(50, 60)).astype(dtype)
    assert_array_equal((lazy.asarray(x)[3:] * 100 // 3).max(1).numpy(), (x[3:] * 100 // 3).max(1))
