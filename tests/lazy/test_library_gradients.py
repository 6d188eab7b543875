"""Gradients of library calls and of complex arithmetic, against finite differences."""

import numpy as np
import pytest

import lazy
from lazy import fft, linalg
from tests.oracles import normal


def gram(a):
    return a @ a.mT.conj() + lazy.eye(a.shape[-2])


def projector(vectors):
    """This does not depend on the sign, phase or basis that the library chose."""
    return vectors @ vectors.mT.conj()


def of_svd(a, full):
    u, s, vh = linalg.svd(a, full_matrices=full)
    k = s.shape[-1]
    parts = [
        u[..., :1] @ vh[..., :1, :],
        s,
        projector(u[..., k - 1 :]),
        projector(vh[..., k - 1 :, :].mT),
    ]
    return lazy.concat(parts, axis=None)


def of_qr(a, mode):
    (q, r), k = linalg.qr(a, mode), min(a.shape[-2:])
    return lazy.concat([q[..., :k], r, projector(q[..., k:])], axis=None)


def of_eigh(a):
    values, vectors = linalg.eigh(gram(a))
    return projector(vectors[..., :2]) * values[..., None]


ANY_SHAPE = {
    "svd": lambda a: of_svd(a, False),
    "full svd": lambda a: of_svd(a, True),
    "svdvals": linalg.svdvals,
    "qr": lambda a: of_qr(a, "reduced"),
    "complete qr": lambda a: of_qr(a, "complete"),
    "pinv": linalg.pinv,
}
SQUARE = {
    "solve": lambda a: linalg.solve(a, a[0].mT ** 2) + linalg.solve(a, a[0, 0])[..., None],
    "inv": linalg.inv,
    "det": linalg.det,
    "slogdet": lambda a: lazy.stack(linalg.slogdet(a)),
    "cholesky": lambda a: linalg.cholesky(gram(a)) + linalg.cholesky(gram(a), upper=True),
    "eigh": of_eigh,
    "eigvalsh": lambda a: linalg.eigvalsh(gram(a)),
    "fft": lambda a: fft.fft(a, 6, norm="ortho")[..., :3] + fft.ifftn(a, (4, 3), (1, 2)),
    "irfft": lambda a: lazy.concat([fft.irfftn(a), fft.irfft(a, 5, 1), fft.hfft(a, 3)], axis=None),
    "rfft": lambda a: lazy.concat([fft.rfftn(a.real), fft.ihfft(a.real, 5, 0)], axis=None),
    "cumprod": lambda a: lazy.cumprod(a * [1, 0, 1, 1], 2) + a.cumprod(0) + a.prod(1)[:, None],
    "sort": lambda a: lazy.sort(a.real, 1, descending=True) + lazy.topk(a.real, 1).values,
    "quantile": lambda a: lazy.quantile(a.real, [0.3, 0.5], 1) + lazy.nanmedian(a.real),
    "arithmetic": lambda a: a**3 / (a.mT + 2) + abs(a) * a.conj() + lazy.exp(a) + a.var(),
    "logarithms": lambda a: lazy.log(a * a + 1) + lazy.log1p(a * a) + lazy.expm1(a) + (a * a) ** a,
    "analytic": lambda a: (
        sum(
            getattr(lazy, prefix + name)(a / 9 + (prefix + name == "acosh") * 2)
            for prefix in ("", "a")
            for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
        )
        + lazy.sqrt(a + 9)
    ),
}
CASES = [(name, (2, 4, 4)) for name in SQUARE]
CASES += [(name, shape) for name in ANY_SHAPE for shape in [(2, 5, 3), (3, 5)]]


def drawn(shape, is_complex, seed):
    parts = (normal(*shape, dtype=np.float64, seed=each) for each in (seed, seed + 100))
    return next(parts) + 1j * next(parts) if is_complex else next(parts)


def squashed(function):
    def scalar(a):
        result = function(a)
        return lazy.sin((result * drawn(result.shape, True, 7)).real / 20).sum()

    return scalar


def assert_matches_differences(scalar, shape, is_complex):
    point, direction, step = drawn(shape, is_complex, 1), drawn(shape, is_complex, 2), 1e-6
    ahead, behind = (scalar(lazy.asarray(point + by * direction)).item() for by in (step, -step))
    slope = np.vdot(lazy.grad(scalar)(point).numpy(), direction).real
    assert slope == pytest.approx((ahead - behind) / (2 * step), rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("name", "shape"), CASES)
def test_first_and_second_derivatives(name, shape, is_complex):
    scalar = squashed({**ANY_SHAPE, **SQUARE}[name])
    with lazy.use_device("numpy"):
        assert_matches_differences(scalar, shape, is_complex)
        assert_matches_differences(squashed(lazy.grad(scalar)), shape, is_complex)


@pytest.mark.parametrize("name", ["solve", "eigh", "rfft", "sort"])
def test_among_compiled_kernels(name, cpu):
    assert_matches_differences(squashed(SQUARE[name]), (2, 4, 4), True)


def test_a_singular_matrix_has_its_cofactors_as_the_gradient_of_its_determinant():
    gradient = lazy.grad(linalg.det)(np.array([[1.0, 2], [2, 4]]))
    np.testing.assert_allclose(gradient, [[4, -2], [-2, 1]], atol=1e-12)


def test_equal_eigenvalues_do_not_spoil_the_gradient():
    for function in (lambda a: linalg.eigh(a)[0], lambda a: linalg.svd(a)[1], linalg.svdvals):
        np.testing.assert_allclose(
            lazy.grad(lambda a, f=function: f(a).sum())(np.eye(3)), np.eye(3)
        )
    np.testing.assert_allclose(
        lazy.grad(lambda a: linalg.pinv(a).sum())(np.eye(3)), -np.ones((3, 3))
    )


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a[0])])
def test_a_failed_factorisation_names_its_line(function, device):
    pending = function(lazy.ones((3, 3)))
    with pytest.raises(linalg.LinAlgError, match=r"the matrix is .*test_library_gradients.py:\d+"):
        pending.numpy()
    assert np.isnan(function(lazy.full((3, 3), np.nan)).numpy()).any()
