import operator
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spl

import lazy
from lazy import sparse
from tests.lazy.sparse.samples import (
    FORMATS,
    assert_same,
    check_gradient,
    pair,
    poisson,
    values,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::scipy.sparse.SparseEfficiencyWarning"
)


@pytest.fixture
def in_numpy():
    with lazy.use_device("numpy"):
        yield


OF_ONE = {
    "itself": lambda a, m: a,
    "formats": lambda a, m: a.tocsc().tocoo().T.tocsr().T.tocsr(),
    "scaled": lambda a, m: -(2 * a.astype(float) / 4) * 3 + 0,
    "functions": lambda a, m: abs(a.tocoo().tocsr()).sqrt().log1p().power(2).sign(),
    "sums": lambda a, m: a.sum(0).sum() + a.sum(-1).sum() + a.sum(),
    "row sums": lambda a, m: a.sum(axis=1),
    "diagonals": lambda a, m: a.diagonal(1).sum() + a.diagonal(-2).sum() + a.trace(),
    "with a number": lambda a, m: a.tocoo().tocsr().maximum(-1) + a.tocoo().tocsr().minimum(2),
    "compared": lambda a, m: a.tocoo().tocsr() > 1,
    "triangles": lambda a, m: m.tril(a, -1) + 2 * m.triu(a, 1),
    "counted": lambda a, m: a.count_nonzero(axis=0).astype(int),
    "reshaped": lambda a, m: a.reshape(a.shape[::-1], order="F").reshape(a.shape),
    "sliced": lambda a, m: a.tocsr()[1:, ::-2] + a.tocsc()[1:, ::-2],
}
OF_TWO = {
    "sum": lambda a, b, m: a + b,
    "difference": lambda a, b, m: a - b,
    "product": lambda a, b, m: a * b,
    "maximum": lambda a, b, m: a.maximum(b),
    "different": lambda a, b, m: a != b,
    "less": lambda a, b, m: a < b,
    "matrix product": lambda a, b, m: a.tocoo().tocsr() @ b.T.tocoo().tocsc(),
    "stacks": lambda a, b, m: m.vstack([m.hstack([a, b]), m.hstack([b, a], format="csc")]),
    "blocks": lambda a, b, m: m.block_array([[a, None], [None, b]]) + m.block_diag([b, a]),
    "kron": lambda a, b, m: m.kron(a, b, format="csr"),
}


@pytest.mark.parametrize("name", OF_ONE)
def test_operations_agree_with_scipy(name):
    rng = np.random.default_rng(len(name))
    for turn in range(18):
        ours, theirs = pair(rng, dtype=[np.float64, np.float32][turn % 2], special=turn % 3 == 0)
        assert_same(OF_ONE[name](ours, sparse), OF_ONE[name](theirs, sp))


@pytest.mark.parametrize("name", OF_TWO)
def test_operations_on_two_agree_with_scipy(name):
    rng = np.random.default_rng(len(name))
    for turn in range(18):
        special = turn % 3 == 0 and name != "maximum"  # SciPy's drops a NaN on one side only.
        a, first = pair(rng, special=special)
        b, second = pair(rng, a.shape, [np.float64, np.int64][turn % 3 == 1], special)
        assert_same(OF_TWO[name](a, b, sparse), OF_TWO[name](first, second, sp))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128, np.int32, bool])
def test_work_with_dense_arrays_agrees_with_scipy(dtype):
    rng = np.random.default_rng(1)
    for turn in range(20):
        special = turn % 2 and np.dtype(dtype).kind == "f"
        ours, theirs = pair(rng, dtype=dtype, special=special)
        rows, columns = ours.shape
        if ours.format == "coo":  # SciPy's drops axes of length one, and may sum duplicates first.
            theirs.sum_duplicates()
            ours, theirs = sparse.coo_array(theirs), theirs.tocsr()
        for shape in [(columns,), (columns, 3), (columns, 0)]:
            x = values(rng, shape, dtype, special)
            assert_same(ours @ x, theirs @ x)
            assert_same(lazy.asarray(x).T @ ours.T, x.T @ theirs.T)
        for shape in [(rows, columns), (columns,), (rows, 1)] if rows * columns else ():
            x = values(rng, shape, dtype)
            assert_same(x * ours, sp.coo_array(theirs.multiply(x)))
            assert_same(lazy.asarray(x) + ours, x + theirs.toarray())


def test_extremes_and_means_count_the_zeros_that_are_not_stored():
    rng = np.random.default_rng(2)
    for turn in range(18):
        ours, theirs = pair(rng, (3, 4), special=turn % 2)
        for axis in (None, 0, 1):
            for name in ("max", "min", "mean"):
                assert_same(getattr(ours, name)(axis), getattr(theirs, name)(axis))
        for options in (None, None), (1, None), (np.inf, None), (3, 0), (np.inf, 1):
            assert_same(sparse.linalg.norm(ours, *options), spl.norm(theirs, *options))
        assert_same(ours.min(1, explicit=True), theirs.min(1, explicit=True))


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_places_of_extremes_are_those_of_the_dense_array(name):
    rng = np.random.default_rng(7)
    for turn in range(30):
        dtype, shape = [float, np.uint8, bool][turn % 3], [(3, 4), (1, 2), (5, 1), (2, 9)][turn % 4]
        ours, theirs = pair(rng, shape, dtype, special=turn % 6 == 0)
        for axis in (None, 0, 1):
            assert_same(getattr(np, name)(ours, axis), getattr(theirs.toarray(), name)(axis))
    stored = sparse.csr_array(([-2, -1, 3, 4], ([0, 0, 2, 2], [1, 3, 0, 2])), (3, 4))
    expected = {"argmax": [3, 0, 2], "argmin": [1, 0, 0]}[name]
    assert getattr(stored, name)(1, explicit=True).tolist() == expected
    with pytest.raises(ValueError, match="empty"):
        getattr(stored[:0], name)(0)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix, sp.dia_array])
def test_a_tensor_times_a_matrix_of_scipys_is_deferred_and_has_a_gradient(kind):
    matrix = kind(values(np.random.default_rng(8), (3, 4)))
    x = lazy.ones((2, 3), requires_grad=True)
    y = x @ matrix
    assert not y.is_realized
    y.sum().backward()
    assert_same(y.detach(), np.ones((2, 3)) @ matrix)
    assert_same(x.grad[0], matrix.toarray().sum(1))


KEYS = [
    2, -1, (1, 3), (-2, -1), np.s_[:, 2], np.s_[1, 1:4], np.s_[3:1], np.s_[::2, 5:0:-1], np.s_[...],
    [3, 0, 3], np.s_[:, [5, 5, 0]], ([0, 4, 0], [1, -1, 1]), np.ix_([4, 0], [2, 2, 1]), [],
    np.arange(5) % 2 == 0, np.s_[1:, np.arange(6) > 2], np.s_[..., 1],
]  # fmt: skip


@pytest.mark.parametrize("format", FORMATS)
def test_indexing_agrees_with_scipy(format):
    rng = np.random.default_rng(3)
    for key in KEYS * 2:
        ours, theirs = pair(rng, (5, 6), format=format)
        assert_same(ours[key], theirs.tocsr()[key])
    np.testing.assert_array_equal(ours[ours > 0], theirs.toarray()[theirs.toarray() > 0])
    row, expected = ours[1], theirs.toarray()[1]
    assert_same(row @ ours.T, sp.coo_array(theirs @ expected))
    assert (row[2], row.sum(), row @ expected) == (expected[2], expected.sum(), expected @ expected)


@pytest.mark.parametrize("format", FORMATS)
def test_conversions_keep_the_structure_that_scipy_does(format):
    rng = np.random.default_rng(4)
    for _ in range(20):
        ours, theirs = pair(rng)
        found, expected = ours.asformat(format), theirs.asformat(format)
        for each in (found, pickle.loads(pickle.dumps(found)), type(found)(found.to_scipy())):
            assert (each.format, each.nnz) == (format, expected.nnz)
            for name in (
                ("row", "col", "data") if format == "coo" else ("indptr", "indices", "data")
            ):
                np.testing.assert_array_equal(getattr(each, name), getattr(expected, name))
        for each in (found, expected):
            each.sum_duplicates()
            each.eliminate_zeros()
        assert found.nnz == expected.nnz and found.has_canonical_format
        assert_same(found, expected)
        assert_same(type(found)(expected.toarray()), expected)


def test_constructors_agree_with_scipy():
    for make in [
        lambda m: m.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 2], shape=(4, 6)),
        lambda m: m.diags_array([[1.0, 2, 3], [4.0, 5]], offsets=[-1, 2], format="csc"),
        lambda m: m.diags_array(np.arange(3.0), offsets=-1),
        lambda m: m.eye_array(3, 5, k=1, dtype=np.int32),
        lambda m: m.eye_array(0),
        lambda m: m.kronsum(np.ones((2, 2)), m.eye_array(3, k=1)),
        lambda m: m.random_array((9, 7), density=0.3, rng=5, dtype=np.float32),
        lambda m: m.csr_array((3, 4), dtype=np.int8),
        lambda m: m.coo_array(([1, 2], ([0, 3], [1, 1]))),
        lambda m: m.csr_array(sp.dia_array(np.eye(3))) * m.csr_array([[1.0, 2.0, 0.0]]),
    ]:
        assert_same(make(sparse), make(sp))
    ours, theirs = pair(np.random.default_rng(5), (4, 5), format="csr")
    for each in ours, theirs:
        each.sum_duplicates()
        each.setdiag([7, 8], 1)
    assert_same(ours, theirs)


A = np.eye(3)


@pytest.mark.parametrize(
    ("error", "message", "mistake"),
    [
        (ValueError, "index 3", lambda: sparse.coo_array(([1], ([3], [0])), (3, 3))),
        (ValueError, "index -1", lambda: sparse.csr_array(([1], [-1], [0, 1]), (1, 3))),
        (ValueError, "never decrease", lambda: sparse.csr_array(([1], [0], [0, 2, 1]), (2, 3))),
        (ValueError, "only 1 entries", lambda: sparse.csc_array(([1], [0], [0, 2]), (3, 1))),
        (ValueError, "needs 3", lambda: sparse.csr_array(([1], [0], [0, 1]), (2, 3))),
        (ValueError, "like the data", lambda: sparse.coo_array(([1, 2], ([0], [0])))),
        (TypeError, "integers", lambda: sparse.coo_array(([1], ([0.5], [0])))),
        (ValueError, "1 or 2 axes", lambda: sparse.csr_array(np.ones((2, 2, 2)))),
        (ValueError, "cannot multiply", lambda: sparse.csr_array(A) @ np.ones(4)),
        (ValueError, "differ", lambda: sparse.csr_array(A) + sparse.eye_array(4)),
        (ValueError, "format", lambda: sparse.eye_array(3, format="lil")),
        (IndexError, "out of bounds", lambda: sparse.csr_array(A)[[0, 3]]),
        (NotImplementedError, "fill", lambda: sparse.csr_array(A) + 1),
        (TypeError, "toarray", lambda: lazy.exp(sparse.csr_array(A))),
        (ValueError, "fixed", lambda: operator.setitem(sparse.csr_array(A).indices, 0, 2)),
        (IndexError, "out of bounds", lambda: sparse.segment_max(A, [0, 1, 2], 2).numpy()),
    ],
)
def test_bad_input_gets_a_clear_error(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()


DIFFERENTIATED = {
    "times a matrix": lambda a, x: a @ x,
    "times a vector": lambda a, x: x[:5, 0] @ a,
    "times itself": lambda a, x: (a @ a.T) @ x[:5],
    "elementwise": lambda a, x: (a * a - (a * x.T[0]).T.tocsr().T).toarray(),
    "parts": lambda a, x: a[[0, 3], 1:].sum(0) * x[0, 0] + a[1, 2] + a.diagonal(),
    "built": lambda a, x: sparse.kron(sparse.diags_array(x[:2, 0]), sparse.vstack([a, x.T])).sum(1),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_gradients_agree_with_finite_differences(in_numpy, name):
    rng = np.random.default_rng(6)
    for format, dtype in zip(FORMATS, [np.float64, np.complex128, np.float64], strict=True):
        a, _ = pair(rng, (5, 6), format=format)

        def loss(data, x, a=a):
            return lazy.sin(abs(DIFFERENTIATED[name](a.with_data(data), x) + 3)).sum()

        data, x = (rng.normal(size=n) + values(rng, n, dtype) / 8 for n in (a.nnz, (6, 2)))
        check_gradient(loss, data, x)


def test_second_derivatives_and_tangents():
    rng = np.random.default_rng(7)
    a, _ = pair(rng, (5, 6), format="csc")
    data, x = rng.normal(size=a.nnz), rng.normal(size=6)

    def losses(multiply):
        return lambda v: (multiply(a.with_data(v[6:]), v[:6]) ** 3).sum() + a.with_data(v[6:]).max()

    ours, plain = losses(operator.matmul), losses(lambda a, x: a.toarray() @ x)
    point = np.concatenate([x, data])
    np.testing.assert_allclose(lazy.hessian(ours)(point), lazy.hessian(plain)(point), atol=1e-10)


@pytest.mark.parametrize(("format", "columns"), [("csr", ()), ("csc", (19,))])
def test_a_product_and_its_gradients_on_every_device(device, format, columns):
    rng = np.random.default_rng(8)
    theirs = sp.vstack([poisson(40), np.ones((1, 1600))]).asformat(format).astype(np.float32)
    x, g = (values(rng, (length, *columns), np.float32) for length in theirs.shape[::-1])
    ours = getattr(sparse, f"{format}_array")(theirs)
    y, pull_back = lazy.vjp(lambda data, x: ours.with_data(data) @ x, theirs.data, x)
    by_data, by_x = pull_back(g)
    lazy.realize(y, by_data, by_x)
    rows, places = theirs.tocoo().coords
    np.testing.assert_array_equal(y.numpy(), theirs @ x)
    np.testing.assert_array_equal(by_x.numpy(), theirs.T @ g)
    expected = (g[rows] * x[places]).reshape(len(rows), -1).sum(1)
    np.testing.assert_array_equal(by_data.numpy(), expected)


def test_products_under_jit_and_vmap(cpu):
    rng = np.random.default_rng(9)
    theirs = poisson(9) @ sp.diags_array(np.arange(81.0))
    ours, xs = sparse.csr_array(theirs), values(rng, (4, 81))
    step = lazy.jit(lambda x: lazy.tanh(ours.T @ (ours @ x) / 1e5))
    for scale, x in enumerate(xs, 1):
        ours.data[...] = theirs.data * scale
        np.testing.assert_allclose(step(x), np.tanh(scale**2 * theirs.T @ (theirs @ x) / 1e5))
    assert step.replays >= 2
    stack = np.stack([theirs.data * n for n in range(4)])
    found = lazy.vmap(lambda data, x: ours.with_data(data) @ x)(stack, xs)
    np.testing.assert_array_equal(found, [n * theirs @ xs[n] for n in range(4)])


def test_a_budget_tiles_a_product(cpu):
    theirs, x = poisson(128), np.ones((128 * 128, 2))
    ours, w = sparse.csr_array(theirs), np.linspace(0, 1, 512).reshape(2, 256)
    total = lazy.tanh((ours @ (lazy.asarray(x) @ w)) @ w.T).sum()
    with lazy.memory_budget("16MB"):  # Each operand of the product takes 34 MB.
        assert total.item() == pytest.approx(np.tanh(theirs @ (x @ w) @ w.T).sum())


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_segments_by_label_agree_with_numpy(host_device, name):
    rng = np.random.default_rng(10)
    x, ids = values(rng, (60, 3), special=True), rng.integers(0, 9, 60) * 2
    reduce = getattr(sparse, f"segment_{name}")
    empty = {"max": -np.inf, "min": np.inf}.get(name, 0)
    expected = [getattr(x[ids == n], name)(0) if n in ids else [empty] * 3 for n in range(18)]
    np.testing.assert_allclose(reduce(x, ids, 18), expected)
    both = lazy.vmap(lambda ids: reduce(x, ids, 18))(np.stack([ids, 17 - ids]))
    np.testing.assert_allclose(both, [expected, expected[::-1]])
    check_gradient(lambda x: lazy.sin(reduce(x, ids // 2, 9)).sum(), rng.normal(size=(60, 3)))


def test_scaling_in_place_reaches_every_name_and_the_transpose():
    results = []
    for library in (sparse, sp):
        array = same = library.csr_array(np.array([[1.0, 0], [2, 3]]))
        turned = array.T
        array *= 6
        array /= 2
        results.append([each.toarray().tolist() for each in (same, turned)])
    assert results[0] == results[1]
