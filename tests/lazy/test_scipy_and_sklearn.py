"""SciPy and scikit-learn take tensors and return tensors, through the Array API."""

import numpy as np
import pytest

import lazy
from tests.optional import required

sklearn = required("sklearn")
special = required("scipy.special")
load_digits = required("sklearn.datasets").load_digits
PCA = required("sklearn.decomposition").PCA
LinearDiscriminantAnalysis = required("sklearn.discriminant_analysis").LinearDiscriminantAnalysis
Ridge = required("sklearn.linear_model").Ridge
GaussianNB = required("sklearn.naive_bayes").GaussianNB
GaussianMixture = required("sklearn.mixture").GaussianMixture
preprocessing = required("sklearn.preprocessing")

each_precision = pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-9), ("f4", 2e-3)])


def assert_matches(found, expected, tolerance):
    assert isinstance(found, lazy.Tensor)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    scale = np.abs(expected).max()
    np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=tolerance * scale)


def assert_alike(use, dtype, tolerance):
    """`use(x, y)` gives the same arrays for the digits as tensors as it does in NumPy."""
    x, y = load_digits(return_X_y=True)
    expected = use(x.astype(dtype), y)
    with sklearn.config_context(array_api_dispatch=True):
        found = use(lazy.asarray(x, dtype), lazy.asarray(y))
    for pair in zip(found, expected, strict=True):
        assert_matches(*pair, tolerance)


@pytest.mark.parametrize(
    ("solver", "dtype", "tolerance"),
    [("full", "f4", 2e-3), ("covariance_eigh", "f8", 1e-9), ("randomized", "f8", 1e-9)],
)
def test_pca(solver, dtype, tolerance, cpu):
    def use(x, y):
        pca = PCA(8, svd_solver=solver, power_iteration_normalizer="QR", random_state=0)
        reduced = pca.fit_transform(x)
        return reduced, pca.components_, pca.explained_variance_, pca.inverse_transform(reduced)

    assert_alike(use, dtype, tolerance)


@each_precision
def test_ridge(dtype, tolerance, cpu):
    def use(x, y):
        ridge = Ridge(3.0, solver="svd").fit(x, y.astype(dtype))
        return ridge.coef_, ridge.intercept_, ridge.predict(x)

    assert_alike(use, dtype, tolerance)


@each_precision
def test_linear_discriminant_analysis(dtype, tolerance, cpu):
    def use(x, y):
        model = LinearDiscriminantAnalysis().fit(x, y)
        return (
            model.means_,
            model.coef_,
            model.predict_proba(x),
            model.predict(x),
            abs(model.transform(x)),
        )

    assert_alike(use, dtype, tolerance)


@pytest.mark.parametrize("dtype", ["f8", "i8"])
def test_scalers_and_naive_bayes(dtype, cpu):
    def use(x, y):
        late = x + 1_700_000_000
        scalers = preprocessing.StandardScaler(), preprocessing.MinMaxScaler()
        model = GaussianNB().fit(x[:200], y[:200])
        return *(each.fit_transform(late) for each in scalers), model.theta_, model.predict(x)

    assert_alike(use, dtype, 1e-6)


@each_precision
def test_gaussian_mixture_whose_covariances_are_written_through_views(dtype, tolerance, cpu):
    def use(x, y):
        mixture = GaussianMixture(3, tol=0, reg_covar=0.5, max_iter=3, init_params="random")
        with pytest.warns(match="did not converge"):
            mixture.set_params(random_state=0).fit(x := x[:300, 18:24])
        return mixture.means_, mixture.covariances_, mixture.precisions_, mixture.predict_proba(x)

    assert_alike(use, dtype, tolerance)


@each_precision
def test_logsumexp_and_softmax(dtype, tolerance, cpu):
    def use(x, y):
        signed = special.logsumexp(x, axis=0, b=x - 5.25, return_sign=True)
        return (
            special.logsumexp(x * 100, axis=1),
            special.logsumexp(x),
            *signed,
            special.softmax(x, axis=1),
        )

    assert_alike(use, dtype, tolerance)
