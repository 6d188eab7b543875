"""Linear algebra at repeated values and singular matrices, and with a bad matrix in a stack."""

import itertools

import numpy as np
import pytest

import lazy
from lazy import linalg
from tests.oracles import normal

WEIGHTS = normal(5, 5, dtype=np.float64)
ROTATION = np.linalg.qr(normal(5, 5, dtype=np.float64, seed=1))[0]


def with_spectrum(values, is_rotated):
    """Rotated, equal values come back unequal by a rounding error."""
    return ROTATION * values @ ROTATION.T if is_rotated else np.diag(np.float64(values))


def of_eigenvalues(function):
    def apply(a):
        values, vectors = linalg.eigh((a + a.T) / 2)
        return vectors * function(values) @ vectors.T

    return apply


def projector(kept):
    def apply(a):
        vectors = linalg.eigh((a + a.T) / 2)[1][:, kept]
        return vectors @ vectors.T

    return apply


def whitened_top(a):
    values, vectors = linalg.eigh((a + a.T) / 2)
    return linalg.outer(vectors[:, -1], vectors.T[-1]) / values[-1]


def polar(a):
    u, _, vh = linalg.svd(a, full_matrices=False)
    return u @ vh


def rank(count):
    def apply(a):
        u, values, vh = linalg.svd(a, full_matrices=False)
        return u[:, :count] * values[:count] @ vh[:count]

    return apply


def central_difference(function, point, direction):
    ahead, behind = (function(lazy.asarray(point + by * direction)).numpy() for by in (1e-6, -1e-6))
    return (ahead - behind) / 2e-6


@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize(
    ("function", "spectrum"),
    [
        (projector([4, 3]), [0, 0, 0, 2, 3]),
        (whitened_top, [0, 0, 1, 1, 3]),
        (rank(1), [3, 1, 1, 0, 0]),
        (lambda a: rank(2)(a[:, :4]), [3, 2, 0, 0, 0]),
        (lambda a: rank(2)(a[:4] * 1j).imag, [3, 2, 0, 0, 0]),
        (lazy.grad(lambda a: linalg.eigvalsh(a + a.T)[-1]), [1, 1, 1, 1, 3]),
        (lazy.grad(lambda a: linalg.svdvals(a)[0]), [1, 1, 0, 0, 3]),
    ],
)
def test_a_derivative_that_repeated_values_leave_determined(function, spectrum, is_rotated):
    point = with_spectrum(spectrum, is_rotated)
    expected = central_difference(function, point, WEIGHTS)
    np.testing.assert_allclose(lazy.jvp(function, (point,), (WEIGHTS,))[1], expected, atol=1e-7)
    probe = normal(*expected.shape, dtype=np.float64, seed=2)
    gradient = lazy.grad(lambda a: (function(a) * probe).sum())(point).numpy()
    assert (gradient * WEIGHTS).sum() == pytest.approx((expected * probe).sum(), abs=1e-6)


@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: of_eigenvalues(lazy.sqrt)(a) * WEIGHTS,
        lambda a: of_eigenvalues(lazy.log)(a)[0, 1],  # Every gradient that reaches eigh is zero.
        lambda a: rank(5)(a) * WEIGHTS,
        lambda a: polar(a) * WEIGHTS,
        lambda a: linalg.eigh(a)[1][:, 0] * WEIGHTS[0],
        lambda a: lazy.grad(lambda m: (linalg.eigvalsh(m) ** 2).sum())(a) * WEIGHTS,
        lambda a: lazy.grad(lambda m: (linalg.svdvals(m) ** 2).sum())(a) * WEIGHTS,
    ],
)
def test_a_derivative_that_depends_on_an_unknown_limit_is_nan(function, is_rotated):
    point = with_spectrum([1] * 5, is_rotated)
    assert np.isnan(lazy.grad(lambda a: function(a).sum())(point).numpy()).any()


def test_eigenvalues_that_are_zero_but_for_rounding_count_as_repeated(cpu):
    point = with_spectrum([0, 0, 0, 2, 3], True)
    for function in (of_eigenvalues(lazy.exp), projector(slice(3))):
        assert np.isnan(
            lazy.grad(lambda a, f=function: (f(a) * WEIGHTS).sum())(point).numpy()
        ).any()
    whitening = of_eigenvalues(lambda values: (values + 1e-6) ** -0.5)  # Steep enough to be known.
    assert np.isfinite(lazy.grad(lambda a: (whitening(a) * WEIGHTS).sum())(point).numpy()).all()


def test_the_vector_of_a_zero_singular_value_has_no_plausible_gradient():
    point = np.diag([3.0, 2, 0, 0, 0])[:, :3]
    assert np.isnan(lazy.grad(lambda a: (rank(3)(a) * WEIGHTS[:, :3]).sum())(point).numpy()).any()


def leibniz(a):
    """The determinant as a polynomial."""
    rows, orders = list(range(len(a))), itertools.permutations(range(len(a)))
    return sum(round(np.linalg.det(np.eye(len(a))[[*p]])) * a[rows, [*p]].prod() for p in orders)


def slope_of(function):
    return lambda a: (lazy.grad(lambda m: function(m).real)(a) * WEIGHTS[:3, :3]).sum()


@pytest.mark.parametrize("factor", [1, 1 + 2j])
def test_the_determinant_has_its_second_derivative_at_every_rank(factor):
    points = [WEIGHTS[:3, :n] @ ROTATION[:n, :3] * factor for n in range(4)]
    points = np.stack([*points, np.eye(3), np.ones((3, 3))])
    with lazy.use_device("numpy"):
        found, expected = (
            lazy.vmap(lazy.grad(lambda a, f=f: slope_of(f)(a).real))(points)
            for f in (linalg.det, leibniz)
        )
        np.testing.assert_allclose(found, expected, atol=1e-12)
        found, expected = (
            lazy.vmap(lazy.grad(lambda a, f=f: slope_of(slope_of(f))(a).real))(points).numpy()
            for f in (linalg.det, leibniz)
        )
    np.testing.assert_allclose(found[3:5], expected[3:5], atol=1e-9)
    assert np.isnan(found[[0, 1, 2, 5]]).all()


ROUTINES = {
    "svd": lambda a: linalg.svd(a)[0] ** 2,
    "svdvals": linalg.svdvals,
    "eigh": lambda a: linalg.eigh(a)[1] ** 2,
    "eigvalsh": linalg.eigvalsh,
    "pinv": linalg.pinv,
    "qr": lambda a: linalg.qr(a)[1],
    "det": linalg.det,
    "slogdet": lambda a: linalg.slogdet(a)[1],
    "nuclear norm": lambda a: linalg.matrix_norm(a, ord="nuc"),
    "inv": linalg.inv,
    "solve": lambda a: linalg.solve(a, np.ones(3)),
    "cholesky": linalg.cholesky,
}
NEED_FULL_RANK = ["inv", "solve", "cholesky"]


def stack_with(*bad):
    """Positive definite matrices, in which these replace the first few odd ones."""
    roots = normal(12, 3, 3, dtype=np.float64)
    stack = roots @ roots.mT + np.eye(3)
    stack[1 : 2 * len(bad) : 2] = np.reshape(bad, (-1, 3, 3))
    return stack


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("name", ROUTINES)
def test_bad_matrices_leave_the_rest_of_a_stack_alone(name, is_mapped):
    bad = [np.diag([np.nan, 1, 2]), np.full((3, 3), np.nan), np.diag([1, np.inf, 2])]
    bad += [] if name in NEED_FULL_RANK else [np.ones((3, 3)), np.zeros((3, 3))]

    def both(a):
        return ROUTINES[name](a), lazy.grad(lambda m: lazy.sin(ROUTINES[name](m)).sum())(a)

    def results(stack):
        if is_mapped:
            return [each.numpy() for each in lazy.vmap(both)(stack)]
        found = both(lazy.asarray(stack.reshape(2, 6, 3, 3)))
        return [each.numpy().reshape(12, *each.shape[2:]) for each in found]

    for found, expected in zip(results(stack_with(*bad)), results(stack_with()), strict=True):
        np.testing.assert_allclose(found[::2], expected[::2], atol=1e-12, equal_nan=False)
        assert np.isnan(found[1]).any()


@pytest.mark.parametrize("name", NEED_FULL_RANK)
def test_a_nan_in_one_matrix_does_not_hide_that_another_is_singular(name, host_device):
    stack = stack_with(np.full((3, 3), np.nan), np.ones((3, 3)))
    for function in (ROUTINES[name], lazy.vmap(ROUTINES[name])):
        with pytest.raises(linalg.LinAlgError, match="the matrix is"):
            function(stack).numpy()


def test_a_matrix_with_nan_has_no_rank():
    with pytest.raises(linalg.LinAlgError, match="not finite"):
        linalg.matrix_rank(stack_with(np.diag([np.nan, 1, 2]))).numpy()


def test_eigh_ignores_the_upper_triangle():
    assert linalg.eigvalsh(np.array([[1, np.nan], [0, 2]])).tolist() == [1, 2]


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)])
@pytest.mark.parametrize("name", ["svd", "eigh", "det"])
def test_empty_stacks_have_gradients(name, shape):
    slope = lazy.grad(lambda a: ROUTINES[name](a).sum())
    assert lazy.grad(lambda a: slope(a).sum())(np.zeros(shape)).numpy().shape == shape


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda a: linalg.slogdet(a).logabsdet, 1.0),
        (lambda a: linalg.slogdet(a).logabsdet, np.nan),
        (linalg.det, np.nan),
        (lambda a: linalg.inv(a).sum((-2, -1)), np.nan),
        (lambda a: linalg.solve(a, a.mT + 1).sum((-2, -1)), np.inf),
        (lambda a: linalg.pinv(a).sum((-2, -1)), np.nan),
        (lambda a: linalg.svdvals(a).sum(-1), np.nan),
        (lambda a: (linalg.eigh(a).eigenvectors ** 4).sum((-2, -1)), 1.0),
    ],
)
def test_a_matrix_that_where_does_not_take_adds_nothing(function, bad):
    a = normal(5, 3, 3).astype(float)
    a[2], is_taken = bad, np.arange(5) != 2
    expected = lazy.grad(lambda x: function(x * 2).sum())(a[is_taken]).numpy()

    def loss(x):
        return lazy.where(is_taken, function(x * 2), 0).sum()

    found = lazy.grad(loss)(a).numpy()
    np.testing.assert_allclose(found, np.insert(expected, 2, 0, axis=0), rtol=1e-9)
    each = lazy.vmap(lazy.grad(lambda x, ok: lazy.where(ok, function(x * 2), 0)))(a, is_taken)
    np.testing.assert_allclose(each.numpy(), found, rtol=1e-9)


def test_a_singular_matrix_that_is_taken_has_no_plausible_gradient():
    def determinant(a):
        return lazy.where(lazy.asarray(True), lazy.exp(linalg.slogdet(a).logabsdet), 0)

    assert np.isnan(lazy.grad(determinant)(np.ones((2, 2))).numpy()).all()
