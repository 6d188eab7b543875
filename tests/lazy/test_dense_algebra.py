"""LU, least squares, general eigenproblems and matrix functions against SciPy and NumPy."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import lazy
from lazy import linalg
from tests.lazy.test_library_gradients import assert_matches_differences, drawn, squashed

either_kind = pytest.mark.parametrize("is_complex", [False, True])


def assert_alike(ours, theirs, tolerance=1e-11):
    if not isinstance(theirs, tuple):
        ours, theirs = [ours], [theirs]
    for mine, reference in zip(ours, theirs, strict=True):
        assert mine.shape == np.shape(reference)
        np.testing.assert_allclose(mine.numpy(), reference, rtol=tolerance, atol=tolerance)


@either_kind
@pytest.mark.parametrize("shape", [(6, 6), (7, 3), (3, 7), (1, 1), (0, 0), (0, 3), (3, 0)])
def test_lu_and_lstsq(shape, is_complex):
    a, b = drawn(shape, is_complex, 1), drawn((shape[0], 2), is_complex, 2)
    for options in ({}, {"permute_l": True}, {"p_indices": True}) if a.size else ():
        assert_alike(linalg.lu(a, **options), scipy.linalg.lu(a, **options))
    p, lower, upper = linalg.lu(a)
    assert_alike(p @ lower @ upper, a)
    assert_alike(linalg.lu_factor(a)[0], scipy.linalg.lu_factor(a)[0])
    for right, rcond in itertools.product((b, b[:, 0]), (None, -1)):
        assert_alike(linalg.lstsq(a, right, rcond), np.linalg.lstsq(a, right, rcond))


def test_lstsq_of_a_lower_rank_is_the_shortest_solution():
    a, b = drawn((7, 2), False, 1) @ drawn((2, 4), False, 2), drawn((7,), False, 3)
    for rcond in (None, 0.9):
        x, residuals, rank, _ = np.linalg.lstsq(lazy.asarray(a), b, rcond=rcond)
        expected = np.linalg.lstsq(a, b, rcond)
        assert_alike((x, rank), (expected[0], expected[2]))
        assert_alike(residuals, [np.sum((b - a @ expected[0]) ** 2)])
    assert np.isnan(linalg.lstsq(a * np.nan, b).solution.numpy()).all()


@either_kind
@pytest.mark.parametrize("trans", [0, 1, 2])
def test_solving_with_factors(trans, is_complex):
    a, b = drawn((3, 5, 5), is_complex, 1), drawn((5, 2), is_complex, 2)
    expected = np.linalg.solve([a, a.mT, a.mT.conj()][trans], b)
    assert_alike(linalg.lu_solve(linalg.lu_factor(a), b, trans), expected)
    assert_alike(linalg.lu_solve(scipy.linalg.lu_factor(a[0]), b[:, 0], trans), expected[0, :, 0])
    for options in itertools.product([trans], [False, True], [False, True]):
        expected = scipy.linalg.solve_triangular(a[0], b, *options)
        assert_alike(linalg.solve_triangular(a, b, *options)[0], expected)


@either_kind
@pytest.mark.parametrize("length", [0, 1, 6])
def test_square_matrices(length, is_complex):
    a = drawn((2, length, length), is_complex, 1)
    assert_alike(np.linalg.eig(lazy.asarray(a)), tuple(np.linalg.eig(a)))
    assert_alike(linalg.eigvals(a), np.linalg.eigvals(a))
    for output in ("real", "complex"):
        assert_alike([x[1] for x in linalg.schur(a, output)], scipy.linalg.schur(a[1], output))
    assert_alike(linalg.expm(a), scipy.linalg.expm(a))
    a = a + 5 * np.eye(length)
    assert_alike(linalg.expm(linalg.logm(a)), a)
    assert_alike(linalg.sqrtm(a)[1], scipy.linalg.sqrtm(a[1]))


def test_numpys_eig_has_numpys_dtype_and_keeps_the_gradient():
    for a in (np.array([[2.0, 1], [0, 3]]), np.array([[1.0, 1], [-1, 1]])):
        ours = lazy.asarray(a, requires_grad=True)
        assert np.linalg.eigvals(ours).dtype == np.linalg.eigvals(a).dtype
        values, vectors = np.linalg.eig(ours)
        assert vectors.dtype == np.linalg.eig(a).eigenvectors.dtype
        values.sum().real.backward()
        assert_alike(ours.grad, np.eye(2))


def test_dtypes_among_compiled_kernels(cpu):
    a = drawn((2, 4, 4), False, 1) + 4 * np.eye(4)
    narrow = lazy.asarray(a, lazy.float32) * 1
    found = [*linalg.lu(narrow), *linalg.schur(narrow), linalg.lstsq(narrow, narrow)[0]]
    found += [f(narrow) for f in (linalg.expm, linalg.logm, linalg.sqrtm)]
    assert {each.numpy().dtype for each in found} == {lazy.float32}
    assert linalg.eigvals(narrow).numpy().dtype == lazy.complex64
    assert_alike(lazy.vmap(linalg.sqrtm)(narrow)[0], scipy.linalg.sqrtm(a[0]), 1e-5)
    assert_alike(lazy.vmap(lambda x: linalg.lu(x, True)[0])(narrow), linalg.lu(a, True)[0], 1e-5)


def test_failures_are_errors_or_spoil_only_their_matrix():
    for function in (linalg.sqrtm, linalg.logm):
        with pytest.raises(linalg.LinAlgError, match="cast it to a complex dtype"):
            function(-np.eye(2)).numpy()
    assert_alike(linalg.sqrtm(-np.eye(2) + 0j), 1j * np.eye(2))
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.lu_solve(linalg.lu_factor(np.ones((2, 2))), np.ones(2)).numpy()
    with pytest.raises(IndexError):
        linalg.lu_solve((np.eye(2), [0, 2]), np.ones(2)).numpy()
    stack = np.array([np.eye(2), [[np.inf, 0], [0, np.nan]]])
    for function in (linalg.expm, linalg.logm, linalg.eigvals, lambda a: linalg.schur(a)[0]):
        good, bad = function(stack).numpy()
        assert np.isfinite(good).all() and np.isnan(bad).all()


def test_a_covariance_of_lower_rank_has_a_real_root():
    factor = drawn((9, 3), False, 1)
    root = linalg.sqrtm(factor @ factor.T)
    assert_alike(root @ root, factor @ factor.T, 1e-6)


@pytest.mark.parametrize(
    "shapes", [[(2, 3), (4, 2)], [(3,), (2, 2, 2)], [(), (2,)], [(0, 2), (3, 1)]]
)
def test_kron(shapes):
    a, b = (drawn(shape, False, 1) for shape in shapes)
    assert_alike(np.kron(lazy.asarray(a), b), np.kron(a, b))


def test_numpys_further_arguments():
    a = drawn((4, 4), True, 1)
    a -= 1j * np.diag(a.imag.diagonal())
    ours = lazy.asarray(a)
    assert_alike(np.linalg.eigvalsh(ours, UPLO="U"), np.linalg.eigvalsh(a, "U"))
    assert_alike(np.linalg.eigh(ours, "U")[0], np.linalg.eigvalsh(a, "U"))
    assert_alike(np.linalg.pinv(ours, hermitian=True), np.linalg.pinv(a, hermitian=True))
    assert_alike(np.linalg.svd(ours, hermitian=True).S, np.linalg.svd(a, hermitian=True).S)
    assert_alike(np.linalg.matrix_rank(ours, 2.0, True), np.linalg.matrix_rank(a, 2.0, True))


def of_lstsq(a):
    return lazy.concat(linalg.lstsq(a, lazy.sin(a[..., :2]))[:2], axis=None)


def of_lower_rank(a):
    return linalg.lstsq(a[..., :2] @ a[..., :2, :], lazy.sin(a[..., :2]), 1e-10).solution


def shifted(a):
    return a + 4 * lazy.eye(a.shape[-1])


RECTANGLES = [(2, 4, 4), (5, 3), (3, 5)]
DIFFERENTIABLE = {
    "lu": (lambda a: lazy.concat(linalg.lu(a, True), axis=None), RECTANGLES),
    "lstsq": (of_lstsq, RECTANGLES),
    "lstsq of a lower rank": (of_lower_rank, [(5, 4)]),
    "lu_solve": (
        lambda a: sum(linalg.lu_solve(linalg.lu_factor(a), a * a, n) for n in (0, 1)),
        None,
    ),
    "solve_triangular": (lambda a: linalg.solve_triangular(shifted(a), a, 2, True), None),
    "eig": (lambda a: lazy.concat(linalg.eig(a), axis=None), None),
    "eigvals": (linalg.eigvals, None),
    "expm": (linalg.expm, None),
    "logm": (lambda a: linalg.logm(shifted(a)), None),
    "sqrtm": (lambda a: linalg.sqrtm(shifted(a)), None),
    "kron": (lambda a: lazy.kron(a, a[0]), None),
}


@either_kind
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_and_second_derivatives(name, is_complex):
    function, shapes = DIFFERENTIABLE[name]
    for shape in shapes or RECTANGLES[:1]:
        assert_matches_differences(squashed(function), shape, is_complex)
        assert_matches_differences(squashed(lazy.grad(squashed(function))), shape, is_complex)


@either_kind
def test_the_gradient_of_schur(is_complex):
    def function(a):
        """This does not depend on the phases of the basis."""
        t, z = linalg.schur(a)
        return t * t.conj() + z * z.conj() + (z @ t) * z.conj()

    assert_matches_differences(squashed(function), (3, 7, 7), is_complex)


def test_repeated_eigenvalues_spoil_only_gradients_through_their_vectors():
    def gradient(function):
        return lazy.grad(lambda a: function(a).real.sum())(np.diag([1.0, 1, 2])).numpy()

    np.testing.assert_allclose(gradient(lambda a: linalg.eig(a)[0]), np.eye(3))
    np.testing.assert_allclose(gradient(lambda a: linalg.schur(a)[0].diagonal()), np.eye(3))
    assert np.isfinite(gradient(lambda a: linalg.eig(a)[1][:, 2])).all()
    assert np.isnan(gradient(lambda a: linalg.eig(a)[1][:, 0])).any()
