import gc

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spl

import lazy
from lazy import sparse
from lazy.sparse import linalg
from lazy.sparse.linalg import host_maps
from tests.lazy.sparse.samples import check_gradient, poisson

SOLVERS = ["cg", "minres", "bicgstab", "gmres"]


def system(name, rng, dtype=np.float64, size=36):
    """A matrix that suits the solver and none of the simpler ones, and a right side."""
    a = sp.random_array((size, size), density=0.1, rng=rng, dtype=dtype)
    a = a + a.T.conj() if name in ("cg", "minres") else a
    signs = np.where(np.arange(size) % 2, -1, 1) if name == "minres" else 1
    a = a + sp.diags_array(signs * rng.uniform(6, 30, size))
    b = rng.normal(size=size) + (1j * rng.normal(size=size) if np.dtype(dtype).kind == "c" else 0)
    return a.tocsr().astype(dtype), b.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128])
@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_reach_their_tolerance(name, dtype):
    rng, rtol = np.random.default_rng(0), 1e-5 if dtype == np.float32 else 1e-10
    a, b = system(name, rng, dtype)
    jacobi = sparse.diags_array(1 / abs(a.diagonal()))
    for scale, options in (1, {}), (1e-30, {"M": jacobi, "x0": b * 1e-30}):
        with lazy.use_device("numpy"):
            x, info = getattr(linalg, name)(sparse.csr_array(a), b * scale, rtol=rtol, **options)
        assert info == 0 and x.dtype == dtype
        assert np.linalg.norm(a @ (x.numpy() / scale) - b) <= 1.1 * rtol * np.linalg.norm(b)


@pytest.mark.parametrize("name", SOLVERS)
def test_iterates_and_failures_are_scipys(cpu, name):
    a, b = poisson(12), np.random.default_rng(1).normal(size=144)
    options = {"maxiter": 3, "rtol": 1e-12} | ({"restart": 4} if name == "gmres" else {})
    (x, info), (expected, its_info) = (getattr(m, name)(a, b, **options) for m in (linalg, spl))
    assert info == its_info == 3
    np.testing.assert_allclose(x, expected, rtol=1e-9)
    x, info = getattr(linalg, name)(a, b * 0, x0=b, **options)
    assert info == 0 and not x.any()
    assert getattr(linalg, name)(a, b * np.nan, **options)[1] < 0


@pytest.mark.parametrize("name", SOLVERS)
def test_systems_that_are_empty_trivial_or_singular(name):
    solve = getattr(linalg, name)
    with lazy.use_device("numpy"):
        x, info = solve(sparse.csr_array((0, 0)), [])
        assert x.shape == (0,) and x.tolist() == [] and info == 0
        x, info = solve(2 * sparse.eye_array(3, dtype=int), [[2], [4], [6]])
        assert x.tolist() == pytest.approx([1, 2, 3]) and info == 0
        assert solve(sparse.diags_array([1.0, 2.0, 0.0]), np.ones(3))[1] != 0


def test_a_callback_sees_each_iterate():
    a, b, ours, theirs = poisson(4), np.arange(16.0), [], []
    linalg.cg(a, b, callback=lambda x: ours.append(x.numpy()))
    spl.cg(a, b, callback=lambda x: theirs.append(x.copy()))
    np.testing.assert_allclose(ours, theirs)
    ours, theirs = [], []
    linalg.gmres(a, b, callback=lambda norm: ours.append(norm.item()), rtol=1e-3)
    spl.gmres(a, b, callback=theirs.append, callback_type="pr_norm", rtol=1e-3)
    np.testing.assert_allclose(ours, theirs, atol=1e-14)


def solution(name, a, b):
    if name == "splu":
        return linalg.splu(a).solve(b, "T")
    if name == "spsolve":
        return linalg.spsolve(a, b)
    if name in ("cg", "minres"):  # So that a step in any direction leaves it Hermitian.
        a = (a + a.T.conj()) / 2
    return getattr(linalg, name)(a, b, rtol=1e-13)[0]


@pytest.mark.parametrize("name", [*SOLVERS, "spsolve", "splu"])
def test_gradients_agree_with_finite_differences(name):
    a, b = system(name, np.random.default_rng(2), np.complex128, 8)
    ours = sparse.csr_array(a)
    with lazy.use_device("numpy"):
        check_gradient(
            lambda data, b: abs(solution(name, ours.with_data(data), b) + 1).sum(), a.data, b
        )


def test_derivatives_of_any_kind_reach_what_an_operator_closes_over():
    a, b = system("gmres", np.random.default_rng(3), size=8)
    ours = sparse.csr_array(a)

    def implicit(p):
        operator = linalg.LinearOperator(a.shape, lambda v: p[0] * (ours @ v) + p[1] ** 2 * v[::-1])
        return (linalg.bicgstab(operator, b * p[1], rtol=1e-13)[0] ** 2).sum()

    def dense(p):
        matrix = p[0] * a.toarray() + p[1] ** 2 * np.eye(8)[::-1]
        return (lazy.linalg.solve(matrix, b * p[1]) ** 2).sum()

    point = np.array([0.7, 1.3])
    with lazy.use_device("numpy"):
        for derivative in (lazy.jacfwd, lazy.hessian):
            np.testing.assert_allclose(derivative(implicit)(point), derivative(dense)(point), 1e-8)
        points = np.stack([point, 2 * point])
        found, expected = (lazy.vmap(lazy.grad(f))(points) for f in (implicit, dense))
        np.testing.assert_allclose(found, expected, 1e-8)


def test_a_gradient_keeps_no_iterates(cpu):
    a, b = sparse.csr_array(poisson(100)), lazy.ones(10_000)
    gradient = lazy.grad(lambda b: linalg.cg(a, b)[0].sum())(b)
    assert lazy.explain(gradient).peak_bytes < 30 * b.nbytes
    np.testing.assert_allclose(gradient, spl.spsolve(poisson(100), np.ones(10_000)), rtol=1e-4)


def test_a_solver_that_does_not_converge_says_so_inside_transforms(cpu):
    a, b = sparse.csr_array(poisson(12)), np.random.default_rng(4).normal(size=144)
    easy = np.sin(np.pi * np.arange(1, 13) / 13)
    easy = np.outer(easy, easy).ravel()  # An eigenvector, which takes one step.

    def solve(b):
        return linalg.cg(a, b, maxiter=3)

    jitted = lazy.jit(solve)
    assert [jitted(each)[1].item() for each in (easy, easy, easy, b)] == [0, 0, 0, 3]
    assert jitted.replays >= 2
    assert lazy.vmap(solve)(np.stack([easy, b]))[1].tolist() == [0, 3]
    gradient = lazy.jit(lazy.grad(lambda b: solve(b)[0].sum()))
    for _ in range(3):
        assert lazy.isfinite(gradient(easy)).all()
    with pytest.raises(linalg.ConvergenceError, match="cg did not converge, so"):
        gradient(b)
    with pytest.raises(linalg.ConvergenceError):
        lazy.jvp(lambda b: solve(b)[0], (b,), (easy,))[1].numpy()
    singular = sparse.diags_array([1.0, 0.0])
    with pytest.raises(linalg.ConvergenceError, match="system for its gradient"):
        lazy.grad(lambda b: linalg.cg(singular, b)[0].sum())(np.array([1.0, 0.0])).numpy()


def test_reading_one_result_and_then_another_solves_once():
    products = []
    a, b = poisson(3), lazy.asarray(np.arange(9.0), requires_grad=True)
    counted = spl.LinearOperator(a.shape, lambda v: products.append(v) or a @ v, dtype=float)
    with lazy.use_device("numpy"):
        x, info = linalg.cg(counted, b.detach())
        assert info == 0
        once = len(products)
        x.realize()
        assert len(products) == once > 5
        loss = (linalg.cg(counted, b)[0] ** 2).sum()
        loss.item()
        loss.backward()
        b.grad.realize()
    assert len(products) <= 3 * once + 1


def test_cg_on_every_device(device):
    a, b = poisson(6).astype(np.float32), np.arange(36, dtype=np.float32)
    x, info = linalg.cg(a, b)
    lazy.realize(x, info)
    assert info == 0
    np.testing.assert_allclose(x, spl.spsolve(a, b), rtol=1e-4)


def test_an_incomplete_factorisation_preconditions_and_is_then_freed(cpu):
    a = (poisson(14) + sp.diags_array([0.5], offsets=[1], shape=(196, 196))).tocsc()
    b, before = np.ones(196), len(host_maps._functions)
    theirs = spl.LinearOperator(a.shape, spl.spilu(a).solve)
    for inverse in linalg.LinearOperator(a.shape, linalg.spilu(a).solve), theirs:
        x, info = linalg.bicgstab(a, b, M=inverse, maxiter=3, rtol=1e-8)
        assert info == 0
        np.testing.assert_allclose(x, spl.spsolve(a, b), rtol=1e-6)
    assert linalg.bicgstab(a, b, maxiter=3, rtol=1e-8)[1] == 3
    del inverse, x, info
    gc.collect()
    assert len(host_maps._functions) == before


def test_direct_solves_agree_with_scipy():
    a, b = system("gmres", np.random.default_rng(5), np.complex128, 9)
    for right in b.real, b[:, None], np.outer(b, [1, 2]):
        np.testing.assert_allclose(linalg.spsolve(a, right), spl.spsolve(a, right))
    np.testing.assert_allclose(linalg.spsolve(a, a).toarray(), np.eye(9), atol=1e-14)
    np.testing.assert_allclose(linalg.splu(a.real).solve(b, "H"), spl.spsolve(a.real.T, b))
    x = linalg.spsolve(sparse.diags_array([1.0, 0.0]), [1.0, 1.0])
    with pytest.raises(lazy.linalg.LinAlgError, match="singular"):
        x.numpy()


@pytest.mark.parametrize(("shape", "damp"), [((14, 6), 0), ((6, 14), 0), ((6, 14), 0.7)])
def test_lsqr_agrees_with_scipy_and_with_finite_differences(shape, damp):
    rng = np.random.default_rng(6)
    a, b = sp.random_array(shape, density=0.6, rng=rng), rng.normal(size=shape[0])
    ours, x0 = sparse.coo_array(a), rng.normal(size=shape[1])
    with lazy.use_device("numpy"):
        options = {"iter_lim": 3, "calc_var": True, "x0": x0}
        found = linalg.lsqr(ours, b, damp, **options)
        lazy.realize(*found)
        theirs = list(spl.lsqr(a, b, damp, **options))
        theirs[3] = np.linalg.norm(a @ theirs[0] - b)  # With damping, SciPy only estimates it.
        for each, expected in zip(found, theirs, strict=True):
            np.testing.assert_allclose(each, expected, rtol=1e-9)
        assert linalg.lsqr(ours, b, damp).istop == spl.lsqr(a, b, damp)[1]

        def loss(data, b, turns=99):
            return lazy.sin(
                linalg.lsqr(ours.with_data(data), b, damp, 1e-14, 1e-14, 0, turns).x
            ).sum()

        check_gradient(loss, a.data, b)
        with pytest.raises(linalg.ConvergenceError, match="lsqr"):
            lazy.grad(loss)(a.data, b, 2).numpy()


@pytest.mark.parametrize(
    "options",
    [{}, {"which": "SA"}, {"which": "BE", "k": 3}, {"sigma": 4.0}, {"M": True, "which": "LA"}],
    ids=str,
)
def test_eigsh_agrees_with_scipy(cpu, options):
    a, _ = system("minres", np.random.default_rng(7), size=80)
    mass = system("cg", np.random.default_rng(8), size=80)[0] if "M" in options else None
    options = {"k": 4, **options, "M": mass}
    values, vectors = (each.numpy() for each in linalg.eigsh(a, **options))
    np.testing.assert_allclose(values, np.sort(spl.eigsh(a, **options)[0]), rtol=1e-11)
    weighted = vectors if mass is None else mass @ vectors
    np.testing.assert_allclose(a @ vectors, weighted * values, atol=1e-10)
    np.testing.assert_allclose(vectors.T @ weighted, np.eye(len(values)), atol=1e-12)


def test_eigsh_finds_repeated_values_or_says_that_it_has_not_converged():
    with lazy.use_device("numpy"):
        for a in poisson(9), sp.eye_array(30), sp.csr_array((7, 7)):
            found = linalg.eigsh(a, 5, which="SA", return_eigenvectors=False)
            np.testing.assert_allclose(found, np.linalg.eigvalsh(a.toarray())[:5], atol=1e-12)
        with pytest.raises(linalg.ConvergenceError, match="eigsh"):
            linalg.eigsh(poisson(9), 5, which="SA", maxiter=1)[0].numpy()


def test_gradients_of_eigenpairs_agree_with_finite_differences():
    rng = np.random.default_rng(9)
    a, mass = sparse.csr_array(system("minres", rng, np.complex128, 10)[0]), rng.uniform(1, 2, 10)

    def loss(data, mass):
        half, options = a.with_data(data), {"M": sparse.diags_array(mass)}
        values, vectors = linalg.eigsh(half + half.T.conj(), 2, **options)
        return lazy.sin(values / 9).sum() + (abs(vectors) ** 2 * np.arange(20).reshape(10, 2)).sum()

    with lazy.use_device("numpy"):
        check_gradient(loss, a.data.numpy(), mass)


def test_an_operator_with_no_dtype_is_as_precise_as_what_it_uses():
    a = np.eye(6) * 3 + np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)
    ring = linalg.LinearOperator(a.shape, lambda v: 3 * v + lazy.roll(v, 1) + lazy.roll(v, -1))
    b = lazy.arange(6) / 7
    np.testing.assert_allclose(linalg.cg(ring, b, rtol=1e-13)[0], np.linalg.solve(a, b), 1e-11)
    np.testing.assert_allclose(ring.rmatvec(b), a @ b.numpy(), 1e-14)
    np.testing.assert_allclose(linalg.eigsh(ring, 1)[0], 5, 1e-13)
    assert linalg.cg(ring, b.astype(lazy.float32))[0].dtype == lazy.float32
    narrow = linalg.LinearOperator(a.shape, lambda v: a.astype(np.float32) @ v)
    assert linalg.cg(narrow, b)[0].dtype == lazy.float32


def test_operators_compose_and_derive_their_other_products():
    rng = np.random.default_rng(10)
    a, x = rng.normal(size=(3, 4)) + 1j * rng.normal(size=(3, 4)), rng.normal(size=(3, 2))

    class Product(linalg.LinearOperator):
        def __init__(self):
            super().__init__(a.dtype, a.shape)

        def _matvec(self, v):
            return a @ v

    for op in (
        Product(),
        linalg.LinearOperator(a.shape, lambda v: a @ v),
        linalg.aslinearoperator(a),
    ):
        assert op.dtype == a.dtype
        found = (2j * op @ op.H - op @ op.T / 2 + sparse.eye_array(3)).H @ x
        expected = (2j * a @ a.T.conj() - a @ a.T / 2 + np.eye(3)).T.conj() @ x
        np.testing.assert_allclose(found, expected)
        np.testing.assert_allclose(x[:, 0] @ op, x[:, 0] @ a)


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("square", lambda: linalg.cg(np.ones((2, 3)), np.ones(2))),
        ("length 3", lambda: linalg.gmres(np.eye(3), np.ones(4))),
        ("M must", lambda: linalg.minres(np.eye(3), np.ones(3), M=np.eye(2))),
        ("negative", lambda: linalg.bicgstab(np.eye(3), np.ones(3), rtol=-1)),
        ("gave a product", lambda: linalg.cg(linalg.LinearOperator((3, 3), lazy.sum), np.ones(3))),
        ("between 1 and 2", lambda: linalg.eigsh(np.eye(3), 3)),
        ("cannot solve", lambda: linalg.spsolve(np.eye(3), np.ones(2))),
    ],
)
def test_bad_input_gets_a_clear_error(message, mistake):
    with pytest.raises(ValueError, match=message):
        mistake()
