"""NumPy's own functions, handed a tensor, stay lazy and give NumPy's answers."""

import numpy as np
import pytest

import lazy
from tests.oracles import assert_close, assert_same, normal

X = normal(6, 37, 5)
GAPPY = np.where(normal(6, 37, 5, seed=1) > 0.8, np.float32("nan"), X)
GAPPY[2, :, 3] = np.nan
TIED = np.round(X * 2).astype(np.int32)
window = np.lib.stride_tricks.sliding_window_view


def assert_lazy_and_right(function, array, tolerance=2e-5):
    with lazy.profile() as profile:
        found = function(lazy.asarray(array))
    assert profile.launches == 0
    expected = function(array.astype(np.float64) if array.dtype.kind == "f" else array)
    assert found.dtype.kind == np.asarray(expected).dtype.kind
    assert_close(found, expected, tolerance)


ON_FLOATS = [
    lambda x: np.where(x > 0, np.exp(x), np.arctan2(x, 2)) + np.sum(x, axis=0),
    lambda x: np.power(np.absolute(x), x) + np.true_divide(x, 3) + np.mod(x, 0.7) + np.exp2(x),
    lambda x: np.round(x, 1) + np.around(x * 100, -1) + np.rint(x) + np.sinc(x) + np.deg2rad(x),
    lambda x: np.clip(x, a_min=-1, a_max=x[0]) + np.zeros_like(x) + np.copy(x).real,
    lambda x: np.concatenate([np.transpose(x, (2, 1, 0)), X.T], axis=1),
    lambda x: np.vstack([x[0, 0], x[1]]) + np.hstack([x[0, :, 0], x[0, 0, 0]])[:, None],
    lambda x: np.column_stack([np.ravel(x[0])[:37], x[1]]),
    lambda x: np.tile(np.repeat(x, 2, axis=1), (2, 1, 1, 3)),
    lambda x: np.repeat(x, np.arange(6), axis=0),
    lambda x: np.roll(x, (1, -40, 2), (0, 1, 0)) + np.roll(x, 7),
    lambda x: np.diff(x, 2, axis=1, prepend=0.5, append=x[:, :2]),
    lambda x: window(x, (3, 2), axis=(1, 0)).sum(-1),
    lambda x: window(x[0], (4, 5)),
    lambda x: np.diagonal(x, -2, 1, 2).sum(-1) + np.trace(x, 1, 2, 1),
    lambda x: np.diag(x[0, 0], 2) + np.diag(np.diag(x[0], -1), -2),
    lambda x: np.stack(np.meshgrid(x[0, 0], x[:, 0, 0], x[0, :3, 0])),
    lambda x: np.linspace(x[0], 2.0, 7, endpoint=False),
    lambda x: np.cumprod(x, 0) + np.cumulative_sum(x, axis=1, include_initial=True)[:, :-1],
    lambda x: np.sort(x, axis=1, kind="stable") + np.sort(x, axis=None)[-1],
    lambda x: np.searchsorted(np.sort(x[0, :, 0]), x, "right"),
    lambda x: np.median(x, axis=(0, 2)) + np.median(x, 0, keepdims=True)[0, :, 1] + np.median(x),
    lambda x: np.quantile(x, [[0, 0.31], [0.9, 1]], axis=1, keepdims=True),
    lambda x: sum(np.percentile(x, 37, 1, method=how) for how in ("lower", "higher", "nearest")),
    lambda x: np.average(x, (2, 0), np.abs(x[:, 0].T)) + np.average(x, weights=x * x),
    lambda x: np.dot(x, x[:2].mT) + np.dot(x[0, 0], x[0, 1]) + np.dot(2.0, x[0, 0, 0]),
    lambda x: np.tensordot(x, x.T, ([0, 2], [2, 0])) + np.outer(x[0, :, 0], x[1, :, :1]),
    lambda x: np.cross(x[:3], x[3:, :1], axis=0) + np.vecdot(x, x[0], axis=-2)[0],
    lambda x: np.add.reduce(x) + np.maximum.reduce(x, axis=None) + np.logaddexp.reduce(x),
    lambda x: np.inner(x[0], x[1]) + np.cov(x[2]) + np.cov(x[0].T, rowvar=False, ddof=0),
    lambda x: np.atleast_2d(np.ptp(x, (0, 1))) + np.linalg.svd(x, compute_uv=False),
    lambda x: np.add.accumulate(x) + np.subtract.outer(x[0, :, 0], x[0, 0]),
    lambda x: np.isclose(x, np.round(x, 1), atol=0.0123) | np.signbit(x),
    lambda x: (
        np.linalg.norm(x, axis=1).sum() + np.linalg.norm(x, np.inf, (2, 1)) + np.linalg.norm(x)
    ),
    lambda x: sum(np.linalg.matrix_norm(x, ord=p) for p in ("fro", "nuc", 1, -1, 2, -2, -np.inf)),
    lambda x: np.linalg.solve(x.mT @ x, x[0, 0]) + np.linalg.pinv(x)[..., 0],
    lambda x: np.linalg.matrix_power(x.mT @ x / 37, -5) + np.linalg.cholesky(x.mT @ x, upper=True),
    lambda x: np.linalg.eigh(x.mT @ x).eigenvalues + np.linalg.svd(x).S + np.linalg.qr(x).R[:, 0],
    lambda x: np.fft.irfft2(np.fft.rfft2(x) ** 2, x.shape[1:]) + np.fft.fftshift(x),
]


@pytest.mark.parametrize("function", ON_FLOATS)
def test_on_floats(function, host_device):
    assert_lazy_and_right(function, X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function",
    [
        *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin),
        *(np.nanmedian, np.nancumsum, np.median, np.sort),
        lambda x, axis: np.nanquantile(x, [0.2, 1], axis),
        lambda x, axis: np.nanvar(x, axis, ddof=30, keepdims=True),
        lambda x, axis: np.nanargmax(x[:2], axis) - np.nanargmin(x[:2], axis),
        lambda x, axis: np.fmax(x, np.flip(x, axis)) + np.fmin(0.5, x),
        lambda x, axis: np.nan_to_num(x / (x > 0), posinf=3, neginf=-4),
    ],
)
def test_with_missing_values(function, host_device):
    assert_lazy_and_right(lambda x: function(x, axis=1), GAPPY)


@pytest.mark.parametrize(
    "mode", ["edge", "reflect", "symmetric", "wrap", "maximum", "minimum", "mean", "median"]
)
@pytest.mark.parametrize("widths", [((1, 2), (0, 4)), ((13, 6), (5, 0))])
def test_pad_modes(mode, widths, host_device):
    assert_lazy_and_right(lambda x: np.pad(x[:, 0], widths, mode), X)
    assert_lazy_and_right(lambda x: np.pad(x[:1, 0], widths, mode), TIED)


def test_each_side_can_have_its_own_constant(host_device):
    assert_lazy_and_right(lambda x: np.pad(x[0], (1, 2), constant_values=((1, 2), (3, 4))), X)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(40, 50), (50, 30)]),
        ("ii", [(5, 5)]),
        ("iji->j", [(4, 3, 4)]),
        ("iii,i->i", [(3, 3, 3), (3,)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 20, 16), (2, 3, 24, 16)]),
        ("...ij, j...", [(2, 1, 3, 4), (4, 5)]),
        ("Ba,aA", [(2, 1), (4, 5)]),
        ("i,j,->ji", [(3,), (4,), ()]),
        ("ab,bc,cd,de,ef,fa,g->", [(2, 3), (3, 4), (4, 5), (5, 2), (2, 3), (3, 2), (2,)]),
        ("ij,jk->ik", [(3, 0), (0, 2)]),
    ],
)
def test_einsum(subscripts, shapes, host_device):
    arrays = [normal(*shape, dtype=np.float64) for shape in shapes]
    assert_close(lazy.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays), 1e-12)


def test_einsum_takes_lists_of_numbers_too():
    assert_lazy_and_right(lambda x: np.einsum(x, [..., 30, 1], x[0], [30, 2], [2, ..., 1]), X)


def test_einsum_contracts_in_an_order_that_keeps_intermediates_small(cpu):
    tall = lazy.asarray(normal(3000, 2))
    chain = lazy.einsum("ij,kj,kl,ml,m->i", tall, tall, tall, tall, tall[:, 0])
    assert lazy.explain(chain).peak_bytes < 3000 * 3000 * 4 // 50


@pytest.mark.parametrize(
    "subscripts", ["i,j", "ij", "i1,jk", "ij,jk->ii", "ij,jk->z", "ij,ij", "ii,jk"]
)
def test_bad_subscripts_are_refused(subscripts):
    with pytest.raises(ValueError, match=r"subscript"):
        lazy.einsum(subscripts, lazy.ones((2, 3)), lazy.ones((3, 4)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_and_counts_nan_as_largest(descending, dtype, device):
    signs = normal(6, 37, 5, seed=2)
    x = np.copysign(np.where(np.isnan(GAPPY), np.nan, TIED), signs).astype(dtype)
    key = np.nan_to_num(x, nan=99)
    order = np.argsort(-key if descending else key, axis=1, kind="stable")
    assert_same(lazy.argsort(x, 1, descending=descending), order)
    assert_same(lazy.sort(x, 1, descending=descending), np.take_along_axis(x, order, 1))
    for k in (0, 9, 37):
        values, indices = lazy.topk(x, k, 1, largest=descending)
        assert_same(indices, order[:, :k])
        assert_same(values, np.take_along_axis(x, order[:, :k], 1))


def test_results_whose_shapes_depend_on_the_data(host_device):
    x = lazy.asarray(TIED)
    for function in (np.nonzero, np.where, np.unique_all, lambda a: np.unique(a, True, True, True)):
        for found, expected in zip(function(x), function(TIED), strict=True):
            assert_same(found, expected)
    assert_same(
        np.bincount(abs(x).ravel(), minlength=12), np.bincount(abs(TIED).ravel(), minlength=12)
    )
    assert_close(np.bincount(abs(x).ravel(), X.ravel()), np.bincount(abs(TIED).ravel(), X.ravel()))
    assert_same(np.argwhere(x), np.argwhere(TIED))
    assert [len(each([np.nan, np.nan])) for each in (lazy.unique, lazy.unique_values)] == [1, 2]


def test_methods_are_numpys():
    def use(x):
        x = x.copy()
        x.sort(1)
        parts = x.take([1, 2], 0).repeat(2, 0).round(1).diagonal(0, 1, 2) + x[1].argsort(0)[:4]
        return parts + divmod(x, 2)[0].cumprod(2)[1:5, 0] + x[1].dot(x[1, 0]).sum() + x[1].trace()

    assert_close(use(lazy.asarray(X)), use(X))


def test_a_quantile_out_of_range_is_refused_as_soon_as_it_is_known():
    with pytest.raises(ValueError, match="between 0 and 1"):
        lazy.quantile(X, 1.5)
    pending = lazy.quantile(X, lazy.ones(()) * 2)
    with pytest.raises(ValueError, match="between 0 and 1"):
        pending.numpy()
    with pytest.raises(ValueError, match="only NaN"):
        lazy.nanargmax(GAPPY, 1).numpy()


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x, n: xp.diag(x, n),
        lambda xp, x, n: xp.tile(x, n),
        lambda xp, x, n: xp.repeat(x, n),
        lambda xp, x, n: xp.pad(x, n),
        lambda xp, x, n: xp.broadcast_to(x, (n, 2)),
        lambda xp, x, n: xp.full((n, n), 1) + xp.eye(n),
        lambda xp, x, n: xp.bincount(x, minlength=n),
    ],
)
def test_a_numpy_integer_as_a_size_becomes_a_python_one(function, cpu):
    """It would overflow in later sums, and shapes that are equal share what is cached for them."""
    x = np.array([1, 2])
    found = function(lazy, lazy.asarray(x), np.int8(100))
    assert {type(length) for length in found.shape} == {int}
    np.testing.assert_array_equal(found.numpy(), function(np, x, 100))
