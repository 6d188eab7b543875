"""Pairwise distances, skewness and kurtosis against SciPy's."""

import itertools

import numpy as np
import pytest
import scipy.spatial.distance
import scipy.stats

import lazy
from lazy import stats
from lazy.spatial import distance
from tests.lazy.test_library_gradients import assert_matches_differences, squashed
from tests.oracles import assert_close, normal

WEIGHTS = {"w": np.array([1, 0, 2.5, 0.3])}
SMOOTH = "braycurtis canberra chebyshev cityblock correlation cosine euclidean sqeuclidean"
CASES = [
    *itertools.product([*SMOOTH.split(), "hamming", "jaccard"], [{}, WEIGHTS]),
    *(("minkowski", {"p": p} | more) for p in (0.5, 2, 3, np.inf) for more in ({}, WEIGHTS)),
    *[("seuclidean", {}), ("seuclidean", {"V": np.arange(1.0, 5)}), ("mahalanobis", {})],
    ("mahalanobis", {"VI": np.eye(4) + 0.3}),
]


@pytest.mark.parametrize(("metric", "options"), CASES)
def test_distances(metric, options):
    a, b = normal(7, 4, dtype=np.float64), normal(5, 4, dtype=np.float64)
    a[0, 0] = b[0, 0] = 0
    b[1] = a[1]
    theirs = scipy.spatial.distance
    assert_close(
        distance.cdist(a, b, metric, **options), theirs.cdist(a, b, metric, **options), 1e-13
    )
    assert_close(distance.pdist(a, metric, **options), theirs.pdist(a, metric, **options), 1e-13)
    assert distance.cdist(a[:0], b, metric, **options).numpy().shape == (0, 5)
    scalar = squashed(lambda x: distance.pdist(x, metric, **options))
    assert_matches_differences(scalar, (7, 4), False)


def test_distances_are_one_kernel_and_exact_for_close_points(cpu):
    a = normal(301, 37) + 1000
    points = lazy.asarray(a, requires_grad=True).realize()
    found = distance.cdist(points, points)
    assert len(lazy.explain(found).kernels) == 1
    np.testing.assert_allclose(found.numpy(), scipy.spatial.distance.cdist(a, a), rtol=1e-6)
    found.sum().backward()
    assert np.isfinite(points.grad.numpy()).all()


def test_squareform():
    for count in (0, 1, 10):
        square = distance.squareform(x := normal(count))
        np.testing.assert_array_equal(square, scipy.spatial.distance.squareform(x))
        np.testing.assert_array_equal(distance.squareform(square), x)
    for wrong in (np.ones((2, 2)), np.ones(4)):
        with pytest.raises(ValueError, match="distances"):
            distance.squareform(wrong).numpy()


def test_wrong_arguments():
    with pytest.raises(ValueError, match="one width"):
        distance.cdist(np.ones((2, 3)), np.ones((2, 1)))
    with pytest.raises(ValueError, match="cityblock"):
        distance.pdist(np.ones((2, 3)), "manhattan")
    with pytest.raises(TypeError, match="takes no p"):
        distance.pdist(np.ones((2, 3)), p=3)
    with pytest.raises(ValueError, match="has a NaN"):
        stats.skew([1, np.nan], nan_policy="raise").item()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["skew", "kurtosis"])
def test_moments(name):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    x = np.exp(normal(9, 3, dtype=np.float64))
    x[2, 1], x[4] = np.nan, 0.1
    for axis, bias, policy in itertools.product([0, 1, None], [True, False], ["propagate", "omit"]):
        options = {"axis": axis, "bias": bias, "nan_policy": policy, "keepdims": bias}
        np.testing.assert_allclose(ours(x, **options), theirs(x, **options), 1e-12, 1e-14)
    assert np.isnan(ours(np.empty((0, 2))).numpy()).tolist() == [True, True]
    assert_matches_differences(squashed(lambda x: ours(x, bias=False)), (9, 3), False)
    with lazy.use_device("cpu"):
        large = np.exp(normal(20_003, 3)) * 1e20
        assert_close(ours(large), theirs(large.astype(float)))
