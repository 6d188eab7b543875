"""Random sparse arrays in pairs, ours and SciPy's, and a check of gradients."""

import numpy as np
import pytest
import scipy.sparse as sp

import lazy
from lazy import sparse

FORMATS = ["csr", "csc", "coo"]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan]


def values(rng, shape, dtype=np.float64, special=False):
    """Small integers, so that sums are exact in any order."""
    x = rng.integers(-4, 5, shape).astype(np.float64)
    if special:
        x = np.where(rng.random(shape) < 0.15, rng.choice(SPECIAL, shape), x)
    if np.dtype(dtype).kind == "c":
        return (x + 1j * rng.integers(-4, 5, shape)).astype(dtype)
    return x.astype(dtype)


def pair(rng, shape=None, dtype=np.float64, special=False, format=None):
    """Unsorted, with duplicates and stored zeros. An axis or the entries may be empty."""
    shape = shape or tuple(rng.choice([0, 1, 2, 5, 9], 2, p=[0.07, 0.13, 0.2, 0.3, 0.3]).tolist())
    count = int(rng.integers(0, 1 + 2 * min(np.prod(shape), 12)))
    coords = [rng.integers(0, max(1, length), count) for length in shape]
    data, format = values(rng, count, dtype, special), format or rng.choice(FORMATS)
    parts = data, tuple(coords)
    if format != "coo":
        axis = FORMATS.index(format)
        parts = (
            data,
            coords[1 - axis],
            np.searchsorted(np.sort(coords[axis]), range(shape[axis] + 1)),
        )
    ours = getattr(sparse, f"{format}_array")(parts, shape)
    return ours, getattr(sp, f"{format}_array")(parts, shape, copy=True)


def dense(x):
    return np.asarray(x.toarray() if hasattr(x, "toarray") else x)


def assert_same(ours, theirs):
    assert sparse.issparse(ours) == sp.issparse(theirs)
    ours, theirs = dense(ours), dense(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    tolerance = 1e-6 if ours.dtype == np.float32 else 1e-14
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


def check_gradient(function, *args, rel=1e-6, step=1e-6):
    """Of a function that gives one float, along a random direction in each argument."""
    rng = np.random.default_rng(0)
    gradients = lazy.grad(function, tuple(range(len(args))))(*args)
    lazy.realize(*gradients)
    for n, (x, gradient) in enumerate(zip(args, gradients, strict=True)):
        direction = rng.normal(size=np.shape(x)) * (1 + 0.5j if np.iscomplexobj(x) else 1)
        moved = (x + step * direction, x - step * direction)
        up, down = (function(*map(lazy.asarray, (*args[:n], y, *args[n + 1 :]))) for y in moved)
        found = np.sum(gradient.numpy().conj() * direction).real
        assert found == pytest.approx((up.item() - down.item()) / (2 * step), rel=rel, abs=1e-8)


def poisson(side):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kronsum(line, line, format="csr")
