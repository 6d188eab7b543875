"""The last step of a row, in which only some lanes hold elements."""

import numpy as np
import pytest

import lazy


@pytest.mark.parametrize("dtype", ["int64", "float64", "float32"])
@pytest.mark.parametrize("length", [3, 10, 129, 130, 132, 135, 138, 148, 162])
def test_every_lane_of_a_tail_gets_its_own_element(cpu, dtype, length):
    def lesser(xp, x, y):
        y[1:4, 1] = 3  # This keeps the rows apart.
        return xp.where(x < y, x, y)

    x, y = np.random.default_rng(length).integers(1, 100, (2, 5, length)).astype(dtype)
    found = lesser(lazy, lazy.asarray(x), lazy.asarray(y))
    np.testing.assert_array_equal(found.numpy(), lesser(np, x, y), strict=True)


@pytest.mark.parametrize("group", [7, 16, 32, 45, 64])
def test_sums_over_groups_that_have_a_scale_each(cpu, group):
    def totals(first, second, scales, x):
        return [(each * scales * x).sum(axis=(1, 2)) for each in (first, second)]

    random = np.random.default_rng(group)
    shapes = (70, 67, group), (70, 67, group), (70, 67, 1), (67, group)
    arrays = [random.integers(-9, 10, shape).astype(np.float32) for shape in shapes]
    found = totals(*map(lazy.asarray, arrays))
    np.testing.assert_array_equal(
        (found[0] - 2 * found[1]).numpy(), [1, -2] @ np.stack(totals(*arrays))
    )
