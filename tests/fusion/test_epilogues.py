"""Elementwise work on a product runs inside the matmul, and gives the bits that it gives apart."""

import random

import numpy as np
import pytest

import lazy
from lazy.fusion.ir.overwrite import may_overwrite
from tests.fusion.works import works_of
from tests.guarded_memory import guarded_memory
from tests.oracles import assert_close, assert_same, launches, normal

pytestmark = pytest.mark.usefixtures("cpu")

# Each takes the product and another array of its shape.
EPILOGUES = {
    "bias and activation": lambda y, other: [lazy.tanh(y + other[..., :1, :])],
    "residual": lambda y, other: [other + y],
    "update": lambda y, other: [other - 0.1 * y],
    "a scale for each row": lambda y, other: [y * other[..., :1]],
    "keeps the product": lambda y, other: [y, lazy.maximum(y, 0)],
    "several dtypes": lambda y, other: [y > other, y.astype(lazy.float16)],
    "transposed": lambda y, other: [y.mT * 2],
    "padded operand": lambda y, other: [
        y + lazy.concat([other[..., 2:, :], other[..., :2, :]], axis=-2)
    ],
}
# Rows, columns, depth: with edges; several blocks wide; deeper than a block; in slices; few rows.
SHAPES = [(67, 45, 33), (130, 601, 40), (700, 290, 600), (24, 40, 4100), (9, 1200, 300)]


def check(epilogue, left, right, other):
    left, right, other = map(lazy.asarray, (left, right, other))
    product = (left @ right).realize()
    expected = [each.numpy() for each in epilogue(product, other)]
    results = epilogue(left @ right, other)
    with guarded_memory():
        count = launches(*results)
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)
    return count, product


def whole(*shape, dtype):
    """Small whole numbers, whose products sum exactly in any order."""
    return np.round(2 * normal(*shape, dtype=dtype))


@pytest.mark.parametrize("name", EPILOGUES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_an_epilogue_is_no_launch_of_its_own(name, shape):
    rows, columns, depth = shape
    left, right = whole(rows, depth, dtype=np.float32), whole(depth, columns, dtype=np.float32)
    count, product = check(EPILOGUES[name], left, right, normal(rows, columns))
    assert count == 1
    assert_same(product, left @ right)


def random_case(seed):
    source = random.Random(seed)
    sizes = [3, 8, 17, 64, 100, 259, 530]
    batch, dtype = source.choice([(), (), (3,), (2, 2)]), source.choice([np.float32, np.float64])
    rows, columns, depth = (source.choice(each) for each in (sizes, sizes, [*sizes, 1024, 2100]))
    left = whole(*batch, rows, depth, dtype=dtype)
    right = whole(*source.choice([(), batch]), depth, columns, dtype=dtype)
    epilogue = source.choice(list(EPILOGUES.values()))
    _, product = check(epilogue, left, right, normal(*batch, rows, columns, dtype=dtype))
    assert_same(product, left @ right)


@pytest.mark.parametrize("seed", range(20))
def test_batches_and_float64(seed):
    random_case(seed)


def test_both_the_operands_and_the_epilogue_take_run_time_offsets():
    a, b, c = normal(90, 50), normal(50, 80), normal(100, 100)
    x, y, z = map(lazy.asarray, (a, b, c))
    for start in (3, 11):
        rows, columns = slice(start, start + 60), slice(20 - start, 60 - start)
        result = (x[rows] @ y[:, columns]).T * 3 + z[columns, rows]
        assert launches(result) == 1
        assert_close(result, (a[rows] @ b[:, columns]).T * 3 + c[columns, rows])


def test_a_product_that_another_matmul_reads_first_is_still_right():
    a = normal(64, 64)
    x = lazy.asarray(a)
    y = x @ x
    assert_close(lazy.tanh(y) + y @ x, np.tanh(a @ a) + a @ a @ a)


def test_a_cumsum_of_single_elements_is_no_epilogue():
    a = normal(64, 64)
    x = lazy.asarray(a)
    assert_close((x @ x)[..., None].cumsum(2), (a @ a)[..., None])


def test_a_reduction_of_the_product_stays_apart_and_says_why():
    x = lazy.asarray(normal(100, 100))
    assert "only elementwise work can finish a matmul" in str(lazy.explain((x @ x).max(1)))


def test_an_update_may_overwrite_its_weight_but_not_an_operand():
    x, gradient, weight = (lazy.asarray(normal(64, 64, seed=seed)) for seed in range(3))
    (work,) = works_of(weight - 0.1 * (x.T @ gradient))
    assert [may_overwrite(work, number, 0) for number in range(3)] == [False, False, True]
