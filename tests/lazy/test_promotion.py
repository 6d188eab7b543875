"""Every pair of dtypes and kinds of scalar promotes as in NumPy, but for the exceptions here."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import lazy
from lazy.graph.dtypes import is_weak
from tests.oracles import assert_same, tiled

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
CHOSEN = ["f2", "f4", "f8", "c8", "c16"]
TENSORS = [np.dtype(each) for each in ("?", *INTEGERS, *CHOSEN)]
WEAK = [[3.0], [3j]]  # Lists stand for weak tensors.
NUMBERS = [True, 3, 3.0, 3j, *(each.type(3) for each in TENSORS)]
OPERANDS = [*TENSORS, *WEAK, *NUMBERS]


def made(operand, xp):
    if isinstance(operand, np.dtype):
        return xp.full(1, 3, operand)
    return xp.asarray(operand) if isinstance(operand, list) else operand


def is_chosen_float(operand):
    return isinstance(operand, np.dtype) and operand.kind in "fc"


def as_python(operand):
    """To NumPy a Python number is what ours call weak."""
    return np.ravel(made(operand, np))[0].item()


def expected_dtype(function, pair, *, is_join):
    """NumPy's, but for the only exceptions: three kinds of operand that do not widen a float."""
    has_float = any(isinstance(each, list) or is_chosen_float(each) for each in pair)

    def for_numpy(each):
        is_weak_tensor = isinstance(each, list) and any(map(is_chosen_float, pair))
        is_numpy_scalar = isinstance(each, np.generic) and has_float
        is_integer_tensor = isinstance(each, np.dtype) and each.kind in "iu" and has_float
        if is_weak_tensor or is_numpy_scalar or (is_integer_tensor and not is_join):
            return as_python(each)
        return made(each, np)

    return function(np, *map(for_numpy, pair)).dtype


@pytest.mark.parametrize(
    ("function", "is_join"),
    [
        pytest.param(lambda xp, a, b: a + b, False, id="add"),
        pytest.param(lambda xp, a, b: xp.multiply(a, b), False, id="multiply"),
        pytest.param(lambda xp, a, b: a / b, False, id="divide"),
        pytest.param(lambda xp, a, b: xp.where(np.array([True]), a, b), True, id="where"),
    ],
)
def test_every_pair_promotes_as_in_numpy(function, is_join):
    for pair in itertools.product(OPERANDS, repeat=2):
        if not any(isinstance(each, np.dtype | list) for each in pair):
            continue
        found = function(lazy, *(made(each, lazy) for each in pair))
        assert found.dtype == expected_dtype(function, pair, is_join=is_join), pair
        assert found.item() == pytest.approx(function(np, *(made(x, np) for x in pair)).item())
        was_chosen = any(is_chosen_float(each) and each in ("f8", "c16") for each in pair)
        assert is_weak(found.dtype) == (found.dtype in ("f8", "c16") and not was_chosen), pair


@pytest.mark.parametrize("name", ["concatenate", "stack", "asarray"])
def test_joined_tensors_promote_as_in_numpy(name):
    for pair in itertools.product(TENSORS, repeat=2):
        found, expected = (getattr(xp, name)([made(x, xp) for x in pair]) for xp in (lazy, np))
        assert_same(found, expected)


def test_products_promote_as_other_arithmetic_does():
    products = [operator.matmul, lazy.dot, lazy.outer, lambda *x: lazy.einsum("i,i", *x)]
    for pair in itertools.product([*TENSORS, *WEAK], repeat=2):
        a, b = (made(each, lazy) for each in pair)
        assert all(product(a, b).dtype is (a * b).dtype for product in products), pair
        assert lazy.vecdot(a, b).dtype is (a * b).dtype, pair


@pytest.mark.parametrize(
    ("other", "in_arithmetic", "joined"),
    [
        (np.dtype("u1"), lazy.bfloat16, lazy.bfloat16),
        (np.dtype("i2"), lazy.bfloat16, "f4"),
        (np.dtype("i4"), lazy.bfloat16, "f8"),
        (np.dtype("f2"), "f4", "f4"),
        ([3.0], lazy.bfloat16, lazy.bfloat16),
        (np.float64(3), lazy.bfloat16, lazy.bfloat16),
        (3j, "c8", "c8"),
    ],
)
def test_bfloat16_promotes_as_float16_does(other, in_arithmetic, joined):
    x, other = lazy.ones(1, lazy.bfloat16), made(other, lazy)
    assert ((x * other).dtype, lazy.where(x > 0, x, other).dtype) == (in_arithmetic, joined)


def test_in_place_operators_keep_the_dtype_and_refuse_another_kind():
    for target, other in itertools.product([*TENSORS, *WEAK], OPERANDS):
        x, array = made(target, lazy), made(target, np)
        dtype, operand = x.dtype, made(other, lazy)
        product = array * made(other, np)
        if product.dtype.kind.replace("u", "i") != dtype.kind.replace("u", "i"):
            with pytest.raises(TypeError, match="does not fit"):
                x *= operand
        else:
            x *= operand
            assert x.dtype is dtype
            assert_same(x, product.astype(dtype))


@pytest.mark.parametrize("name", ["lt", "le", "eq", "gt"])
def test_tensors_compare_as_exactly_as_in_numpy(name, host_device):
    compare = getattr(operator, name)
    signed = tiled([-1, 2**24 + 1, 2**62 + 1, 2**62, 5], np.int64)
    others = [
        tiled([2**64 - 1, 2**24, 2**62, 2**62 + 1, 5], np.uint64),
        tiled([-1, 2**24, 0.5, 2**62, 5], np.float32),
    ]
    for other in others:
        for a, b in ((signed, other), (other, signed)):
            assert_same(compare(lazy.asarray(a), lazy.asarray(b)), compare(a, b))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, count: x / 100_000,
        lambda x, count: 100_000 - x * 16,
        lambda x, count: x * 1e-8,
        lambda x, count: x * np.float64(0.1),
        lambda x, count: x**0.3,
        lambda x, count: x / count,
        lambda x, count: count // x,
        lambda x, count: x / (count * 0.5),
        lambda x, count: operator.itruediv(x.copy(), count),
        lambda x, count: lazy.hypot(x, count * 0.1),
        lambda x, count: (x / 4096)[:, None][:90] @ (count // 4)[None, :90],
    ],
)
@pytest.mark.parametrize("half", [lazy.float16, lazy.bfloat16], ids=str)
def test_what_is_beside_a_half_is_applied_in_float32_and_rounded_once(function, half, host_device):
    x = lazy.asarray(tiled([3072, 2560, 2304, 3584]), half)
    count = lazy.asarray(tiled([80_000, 70_001, 2_049], np.int32))
    assert_same(function(x, count), function(x.astype("f4"), count).numpy().astype(half))


def test_a_half_total_over_a_large_count_is_the_mean(device):
    x, is_kept = lazy.full(70_001, 0.75, "f2"), lazy.ones(70_001, bool)
    assert ((x * is_kept).sum() / is_kept.sum()).item() == pytest.approx(0.75, rel=1e-3)


@pytest.mark.parametrize("function", [lazy.std, lazy.nanstd])
def test_a_half_has_a_deviation_though_its_variance_overflows(function):
    assert_same(function(np.float16([-1000, 1000])), np.float16(1000))


def test_a_half_equals_the_number_that_it_was_made_from():
    assert (lazy.full(3, 0.1, "f2") == 0.1).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda xp: xp.asarray([1_600_000_000], "i4") * np.int64(1000),
        lambda xp: np.int16(300) + xp.asarray([200], "u1"),
        lambda xp: xp.asarray([200], "u1").clip(np.int64(-1), np.int64(300)),
        lambda xp: xp.asarray([200], "u1") ** np.int64(3),
        lambda xp: xp.dot(xp.asarray([200], "u1"), 2),
        lambda xp: xp.diff(xp.asarray([200, 7], "u1"), prepend=0),
        lambda xp: xp.add(np.float32(1), np.float32(2)),
        lambda xp: xp.full(2, np.float16(1)),
        lambda xp: xp.zeros(2, float),
        lambda xp: xp.arange(-3, 3, 1.5, dtype=int),
        lambda xp: xp.ones(2, complex),
        lambda xp: xp.reciprocal(xp.asarray([-2, -1, 1, 3], "i2")),
        lambda xp: xp.conj(xp.asarray([True, False])),
        lambda xp: xp.square(xp.asarray([True, False])),
        lambda xp: xp.rint(xp.asarray([-2, 2**40 + 1])),
        lambda xp: xp.round(xp.asarray([-25, 2**40 + 1]), -1),
        lambda xp: xp.round(xp.asarray([-25, 2**60 + 1])),
        lambda xp: xp.asarray([[-7, 2], [7, 2], [-4, -2]]).mean(1, "i8"),
        lambda xp: xp.quantile(xp.asarray([-np.inf, 1, 2, np.inf]), [0, 0.1, 0.3, 0.5, 0.7, 1]),
        lambda xp: xp.quantile(xp.asarray([1, 2, np.inf]), [0.25, 0.5, 0.75], method="midpoint"),
        lambda xp: xp.linalg.pinv(xp.diag(xp.asarray([1, 2.0**-30], "f4"))),
    ],
)
def test_corners_give_numpys_answer(function):
    with warnings.catch_warnings(action="ignore"):
        expected = function(np)
    assert_same(function(lazy), expected)


def test_an_integer_to_a_negative_power_is_an_error(host_device):
    exponents = lazy.asarray(tiled([2, 0, 3], np.int64))
    assert_same(2**exponents, 2 ** exponents.numpy())
    for base in (2, exponents):
        with pytest.raises(ValueError, match="negative powers"):
            (base ** (exponents - 1)).realize()
