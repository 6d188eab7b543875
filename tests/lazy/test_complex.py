"""Complex tensors give NumPy's answers on every device, and their arithmetic fuses."""

import pickle

import numpy as np
import pytest

import lazy
from tests.optional import required
from tests.oracles import normal

Z = normal(41, 67) + 1j * normal(41, 67, seed=1)


def assert_matches(tensor, expected, tolerance=1e-5):
    assert (tensor.shape, tensor.dtype.kind) == (expected.shape, expected.dtype.kind)
    np.testing.assert_allclose(tensor.numpy(), expected, 0, tolerance * abs(expected).max())


def assigned(z):
    z = z.copy()
    z[::2, 1] = 2j
    z[[1, 3]] *= z.real[0]
    z[z.imag > 1] = 0
    return z


FUNCTIONS = [
    lambda z: (z * z[::-1] - 1j) / (z.conj() + 5) + np.exp(z) * abs(z) + z**-2 / 1e4,
    lambda z: np.concatenate([z.T @ z / 9, np.where(z.real > 0, z, 1)]).cumsum(0),
    lambda z: np.fft.ifft(np.fft.fft(z) * np.sqrt(z)).mean(0) + z.std() + (z == z[0]).sum(),
    assigned,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_on_every_device(function, device):
    assert_matches(function(lazy.asarray(Z)), function(Z.astype(np.complex128)))


def test_a_chain_is_one_kernel(cpu):
    z = c = lazy.asarray(Z / 9)
    expected = Z / 9
    for _ in range(4):
        z, expected = z * z + c, expected * expected + Z / 9
    with lazy.profile() as profile:
        assert_matches(z, expected)
    assert profile.launches == 1


def test_library_calls_stay_on_a_cuda_gpu(device):
    spectrum = lazy.fft.fft(lazy.asarray(Z) * 2).realize()
    assert spectrum.location == ("cpu" if device.startswith("webgpu") else device)


def test_extreme_magnitudes(host_device):
    z = np.complex64([3e38 + 3e38j, 1e-30 + 1e-30j, 1e-9j, -1])
    for function in (np.log, np.log1p, lambda x: (x / 4) / (x / 8)):
        # NumPy's own complex log1p loses small values.
        oracle = required("scipy.special").log1p if function is np.log1p else function
        with np.errstate(divide="ignore"):
            np.testing.assert_allclose(function(lazy.asarray(z)), oracle(z.astype(complex)), 1e-6)


@pytest.mark.parametrize(
    ("made", "dtype"),
    [
        (lambda: lazy.asarray([1j]), "complex128"),
        (lambda: lazy.ones(1, "int8") * 1j, "complex128"),
        (lambda: lazy.ones(1, "float64") * 1j, "complex128"),
        (lambda: lazy.ones(1, "float64") + lazy.ones(1, "complex64"), "complex128"),
        (lambda: lazy.ones(1, "complex64") * np.complex128(2), "complex64"),
        (lambda: abs(lazy.ones(1, "complex128")), "float64"),
        (lambda: pickle.loads(pickle.dumps(lazy.asarray(Z))), "complex64"),
    ],
)
def test_dtypes(made, dtype):
    assert made().dtype == made().numpy().dtype == dtype


@pytest.mark.parametrize(
    "mistake",
    [
        lambda z: z < 1,
        lambda z: z.max(),
        lambda z: z.argmin(),
        lambda z: z // 2,
        lambda z: lazy.asarray(Z, "float32"),
        lambda z: z.real.__iadd__(z),
        lambda z: z.real.fill(1j),
        lambda z: lazy.fft.rfft(z),
    ],
)
def test_an_imaginary_part_is_never_dropped_or_ordered(mistake):
    with pytest.raises(TypeError, match="complex"):
        mistake(lazy.asarray(Z))


def test_descent_follows_the_gradient_of_a_complex_leaf():
    z = lazy.asarray([1 + 2j], requires_grad=True)
    (abs(z) ** 2).sum().backward()
    assert z.grad.item() == pytest.approx(2 + 4j)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_the_sign_of_an_infinity_is_its_direction(dtype, host_device):
    parts = [0, -2, 3, np.inf, -np.inf, np.nan]
    z = np.tile(np.array([complex(a, b) for a in parts for b in parts], dtype), 61)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(
            lazy.sign(lazy.asarray(z)).numpy(), np.sign(z), 1e-6, strict=True
        )
