"""Answers that fusion must not change, on every device."""

import numpy as np
import pytest
from numpy import inf, nan

import lazy
from lazy.nn.functional import softmax
from tests.guarded_memory import guarded_memory
from tests.oracles import WIDE, assert_close, assert_same, normal, this_line, tiled
from tests.random_programs import DTYPES, FLOATS, INTEGERS

pytestmark = pytest.mark.usefixtures("device")


def wide(values, dtype=np.float32):
    return lazy.asarray(tiled(values, dtype))


def test_algebra_does_not_hide_nan_or_the_sign_of_zero():
    assert_same(wide([nan, inf, -2]) * 0, tiled([nan, nan, -0.0]))
    assert_same(wide([nan, inf, -2]) * lazy.zeros(WIDE, "float32"), tiled([nan, nan, -0.0]))
    x = wide([nan, inf])
    assert_same(x - x, tiled([nan]))
    assert_same(x / x, tiled([nan]))


def test_each_op_rounds_by_itself():
    assert_same((wide([1, 3]) + 1e8) - 1e8, tiled([0]))
    assert_same(lazy.log(lazy.exp(wide([100]))), tiled([inf]))
    assert_same(wide([41, 82]) / 41, tiled([1, 2]))


def test_a_product_is_not_contracted_into_the_next_sum():
    a, b, c = (normal(WIDE, seed=seed) for seed in range(3))
    assert_same(lazy.asarray(a) * b + c, a * b + c)
    logits = np.tile(np.float32([1.1e10, 3.3e10]), (20_001, 1))
    assert_same(softmax(lazy.asarray(logits) * 0.7), np.tile(np.float32([0, 1]), (20_001, 1)))


@pytest.mark.parametrize("place", [0, 777, WIDE - 1])
def test_nan_wins_every_extreme(place):
    x = tiled([1, 2])
    x[place] = nan
    tensor = lazy.asarray(x)
    assert np.isnan(lazy.stack([tensor.max(), tensor.min()]).numpy()).all()
    assert tensor.argmax().item() == tensor.argmin().item() == place


def test_nan_wins_on_either_side():
    assert_same(lazy.maximum(wide([1, nan]), wide([nan, 1])), tiled([nan]))
    assert_same(lazy.minimum(wide([1, nan]), wide([nan, 1])), tiled([nan]))


def test_special_arguments_give_exact_results():
    assert_same(lazy.isnan(wide([nan, inf])), tiled([True, False], bool))
    assert_same(lazy.tanh(wide([200, -200])), tiled([1, -1]))
    assert_same(wide([-2, 0]) ** wide([3, 0]), tiled([-8, 1]))


def test_a_cast_there_and_back_still_rounds():
    assert_same(wide([2049, 70000]).astype("float16").astype("float32"), tiled([2048, inf]))


def test_float64_rounds_to_float16_once():
    just_past_a_tie = tiled([2049 + 1e-9, -2051 + 1e-9, 2.0**-25 * (1 + 1e-12)], np.float64)
    assert_same(lazy.asarray(just_past_a_tie).astype("float16"), just_past_a_tie.astype("float16"))


def test_integer_division_floors_and_never_traps():
    a, b = wide([-7, 7], np.int32), wide([2, -2], np.int32)
    assert_same(a // b, tiled([-4, -4], np.int32))
    assert_same(a % b, tiled([1, -1], np.int32))
    a, b = wide([-(2**31), 5], np.int32), wide([-1, 0], np.int32)
    assert_same(a // b, tiled([-(2**31), 0], np.int32))
    assert_same(a % b, tiled([0], np.int32))


def test_integers_wrap():
    x = wide([2**31 - 1], np.int32)
    assert_same(x + 1 > x, tiled([False], bool))
    assert_same((wide([200], np.uint8) + 200) // 2, tiled([72], np.uint8))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_integer_powers_wrap(dtype):
    base, exponent = tiled(np.arange(-5, 6).astype(dtype), dtype), tiled(range(37), dtype)
    assert_same(lazy.asarray(base) ** lazy.asarray(exponent), base**exponent)


@pytest.mark.parametrize("fill", [lazy.full, lambda *args: lazy.asarray(np.full(*args))])
def test_long_sums_do_not_drift(fill):
    assert fill(2_000_000, 0.1, np.float32).sum().item() == pytest.approx(200_000, rel=1e-6)
    assert_same(fill((20_000_000, 2), 1.0, np.float32).mean(0), np.float32([1, 1]))


@pytest.mark.parametrize("shape", [(9, 1_000_003), (100_003, 70)])
@pytest.mark.parametrize("axis", [0, 1])
def test_sums_are_accurate_along_every_axis(shape, axis):
    total = lazy.asarray(np.full(shape, 0.1, np.float32)).sum(axis)
    assert_close(total, np.full(shape[1 - axis], shape[axis] * float(np.float32(0.1))), 1e-6)


def test_halves_accumulate_in_float32():
    assert lazy.asarray(np.ones(4096, np.float16)).sum().item() == 4096
    assert lazy.asarray(np.ones(4096, lazy.bfloat16)).sum().item() == 4096
    assert lazy.asarray(np.full(70_000, 2, np.float16)).mean().item() == 2
    repeated = lazy.broadcast_to(lazy.asarray(np.float16(0.001)), 70_000)
    assert repeated.sum().item() == pytest.approx(70, abs=0.1)


def test_empty_reductions():
    empty = lazy.zeros((0, 4), "float32")
    assert_same(empty.sum(1), np.zeros(0, np.float32))
    assert_same(empty.sum(), np.float32(0))
    assert_same(empty.mean(0), np.full(4, nan, np.float32))
    with pytest.raises(ValueError, match=r"\(0, 4\)"):
        empty.max(0)


def test_a_huge_broadcast_is_summed_without_a_large_buffer():
    with lazy.profile() as profile:
        assert lazy.broadcast_to(lazy.asarray(np.uint8(1)), 2**31 + 8).sum().item() == 2147483656
    assert profile.peak_bytes < 10_000


@pytest.mark.parametrize("index", [7, -4, 2**40, -(2**62)])
def test_an_index_out_of_range_names_its_line(index):
    taken, line = lazy.asarray([1, 2, 3])[[0] * 5000 + [index]], this_line()
    with pytest.raises(IndexError) as error:
        (taken * 2).sum().item()
    assert f"index {index} " in str(error.value)
    assert line in str(error.value)


def test_shapes_that_do_not_broadcast_are_refused_on_their_line():
    with pytest.raises(ValueError, match=r"\(3,\) and \(4,\)"):
        lazy.ones(3, "float32") + lazy.ones(4, "float32")


def test_a_write_out_of_range_raises_and_changes_nothing():
    x = lazy.asarray(np.arange(5000))
    with pytest.raises(IndexError):
        x[lazy.asarray([3, 10**12])] = -1
    x[lazy.asarray([3, 10**12]) + 1] = -1  # Computed indices raise later.
    with pytest.raises(IndexError):
        x.numpy()
    assert_same(x, np.arange(5000))


UNARY = ["exp", "expm1", "log", "log1p", "log2", "sin", "cos", "tan", "tanh", "sqrt"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_functions(dtype, device):
    x = np.concatenate([normal(4001) * 3, [0, -0.0, inf, -inf, nan, 1e-3, 200, -200]]).astype(dtype)
    with np.errstate(all="ignore"):
        exact = x.astype(np.float64)
        cases = {name: (getattr(lazy, name)(x), getattr(np, name)(exact)) for name in UNARY}
        cases["sigmoid"] = lazy.sigmoid(x), 1 / (1 + np.exp(-exact))
        cases["atan2"] = lazy.atan2(x, x[::-1]), np.arctan2(exact, exact[::-1])
        cases["pow"] = lazy.pow(abs(x), x[::-1]), abs(exact) ** exact[::-1]
        if dtype is np.float64 and device.startswith("webgpu"):
            with pytest.raises(lazy.DeviceError, match="no float64 exp; use float32"):
                cases["exp"][0].numpy()
            return
        lazy.realize([tensor for tensor, _ in cases.values()])
        last_place = float(np.spacing(np.ones((), dtype)))
        for name, (tensor, expected) in cases.items():
            actual, rounded = (
                each.astype(np.float64) for each in (tensor.numpy(), expected.astype(dtype))
            )
            np.testing.assert_allclose(
                actual, rounded, 8 * last_place, 1e-7 * last_place, err_msg=name
            )


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_functions(dtype):
    x = np.resize([0.5, 1.5, 2.5, -0.5, -0.2, -1.7, 0, -0.0, inf, -inf, nan, 3], 1003).astype(dtype)
    for name in ["round", "trunc", "ceil", "floor", "isinf", "isfinite"]:
        with np.errstate(invalid="ignore"):
            expected = getattr(np, name)(x.astype(np.float32))
        assert_same(getattr(lazy, name)(x), expected.astype(dtype if name[0] != "i" else bool))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast(source):
    x = np.resize([0, 1, 2.7, 100.5, 127], 1003).astype(source)
    if source in INTEGERS:
        x[:2] = np.iinfo(source).min, np.iinfo(source).max
    results = {dtype: lazy.astype(x, dtype) for dtype in DTYPES}
    lazy.realize(results)
    for dtype, result in results.items():
        with np.errstate(over="ignore"):
            assert_same(result, x.astype(dtype))


@pytest.mark.parametrize("length", [17, 33, 1025])
@pytest.mark.parametrize("dtype", ["int8", "int16", lazy.bfloat16], ids=str)
def test_a_tail_of_one_narrowed_element_writes_only_that_element(dtype, length):
    x = np.arange(7 * 3 * length, dtype=np.int32).reshape(7, 3, length) % 10
    with guarded_memory():
        sums = lazy.asarray(x).sum(1, "int32").astype(dtype) + 0
        assert_same(sums, x.sum(1).astype(dtype))
