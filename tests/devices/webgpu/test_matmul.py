import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazy

pytestmark = pytest.mark.usefixtures("webgpu")


def assert_product(view_left, view_right, left_shape, right_shape, dtype=np.float32):
    generator = np.random.default_rng(0)
    left, right = (
        generator.integers(-4, 5, each).astype(dtype) for each in (left_shape, right_shape)
    )
    actual = view_left(lazy.asarray(left)) @ view_right(lazy.asarray(right))
    assert_array_equal(actual.numpy(), view_left(left) @ view_right(right))


def plain(x):
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", [(64, 64, 64), (65, 17, 130), (2, 300, 3), (200, 2, 9)])
def test_sizes_around_a_tile(sizes, dtype):
    assert_product(plain, plain, sizes[:2], sizes[1:], dtype)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:40, :40].T,
        lambda x: x[7:47, 30:70],
        lambda x: x[::2, ::-2],
        lambda x: x[::-1][5:45, 1::2].T,
    ],
)
def test_views_are_read_in_place(view):
    assert_product(view, view, (80, 80), (80, 80))


def test_batches_broadcast():
    assert_product(plain, lambda x: x.swapaxes(-1, -2), (3, 1, 20, 33), (4, 18, 33))


def test_a_depth_beyond_one_thread_s_loops_is_complete_and_accurate():
    tenths = lazy.asarray(np.full((2, 200_000), 0.1, np.float32))
    assert_allclose((tenths @ tenths.T).numpy(), np.full((2, 2), 2000), rtol=1e-5)


def test_infinities_stay_in_their_rows():
    left = np.ones((20, 21), np.float32)
    left[3, 20] = np.inf
    product = lazy.asarray(left) @ lazy.asarray(np.ones((21, 5), np.float32))
    assert_array_equal(product.numpy(), np.repeat(left.sum(1, keepdims=True), 5, 1))
