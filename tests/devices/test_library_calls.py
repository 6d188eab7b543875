"""Whichever library a device calls, it gives NumPy's answers at the edges."""

import numpy as np
import pytest

import lazy
from tests.devices.cuda.samples import edge_values
from tests.oracles import assert_close, assert_same, normal

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])
# One row and many, since CuPy sorts and selects differently in each.
each_shape = pytest.mark.parametrize("shape", [(40_000,), (40, 1000)], ids=str)


def awkward(shape, dtype):
    """Numbers with ties, among them both zeros, subnormals, infinities and NaN of both signs."""
    least, random = np.finfo(dtype).smallest_subnormal, np.random.default_rng(0)
    edges = np.array([0, least, 3 * least, np.inf, np.nan], dtype)
    x = random.integers(-99, 99, shape).astype(dtype)
    chosen = random.random(shape) < 0.02
    x[chosen] = random.choice(np.concatenate([edges, -edges]), chosen.sum())
    return x


def descending_order(x):
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


@each_float
@each_shape
def test_sorting_is_stable_and_puts_nan_last(device, shape, dtype):
    x = awkward(shape, dtype)
    np.testing.assert_array_equal(lazy.argsort(x), np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(lazy.argsort(x, descending=True), descending_order(x))
    assert_same(lazy.sort(x), np.sort(x, kind="stable"))


@each_float
@each_shape
@pytest.mark.parametrize("largest", [False, True])
def test_the_best_few_are_those_of_a_stable_sort(device, shape, dtype, largest):
    x = abs(awkward(shape, dtype))
    order = descending_order(x) if largest else np.argsort(x, kind="stable")
    np.testing.assert_array_equal(lazy.topk(x, 20, largest=largest)[1], order[..., :20])


@each_float
@pytest.mark.parametrize("side", ["left", "right"])
def test_searching_tells_subnormals_from_zero(device, dtype, side):
    x = awkward((3000,), dtype)
    np.testing.assert_array_equal(
        lazy.searchsorted(np.sort(x), x, side), np.searchsorted(np.sort(x), x, side)
    )


@pytest.mark.parametrize("dtype", [np.float16, lazy.bfloat16, np.float32, np.float64])
def test_neighbours(device, dtype):
    x, y = np.meshgrid(*[edge_values(np.dtype(dtype))] * 2)
    with np.errstate(all="ignore"):
        assert_same(lazy.nextafter(x, y), np.where(x == y, y, np.nextafter(x, y)))
        assert_same(lazy.nextafter(x[0, 0, ...], y[1, 1, ...]), y[1, 1])


@pytest.mark.parametrize("length", [1, 64, 97])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "rfft2", "irfft2", "fftn"])
def test_fourier_transforms(device, name, length):
    """The inverse real ones ignore imaginary parts that a real signal's spectrum cannot have."""
    x = normal(5, length + 1)
    x = x if name.startswith("r") else x + 1j * normal(5, length + 1, seed=1)
    actual, expected = getattr(lazy.fft, name)(x), getattr(np.fft, name)(x)
    assert_close(lazy.real(actual), expected.real)
    assert_close(lazy.imag(actual + 0j), expected.imag)


@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
@pytest.mark.parametrize("name", ["inv", "cholesky", "det", "eigvalsh", "svdvals", "pinv"])
def test_linear_algebra(device, name, batch):
    x = normal(*batch, 12, 12)
    x = x @ x.mT + np.eye(12, dtype=np.float32)
    assert_close(getattr(lazy.linalg, name)(x), getattr(np.linalg, name)(x.astype(float)), 1e-4)


@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_a_singular_matrix_is_an_error(device, name, batch):
    with pytest.raises(np.linalg.LinAlgError):
        getattr(lazy.linalg, name)(np.ones((*batch, 4, 4), np.float32)).numpy()
