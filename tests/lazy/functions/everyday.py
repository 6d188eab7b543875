"""Calls of NumPy's everyday functions, written once for arrays and for tensors.

Each takes two matrices of one shape and dtype, which have at least three rows and columns.
"""

import numpy as np

METHODS = [
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"),
    *("hazen", "weibull", "linear", "median_unbiased", "normal_unbiased", "midpoint"),
]
SHARES = [0, 0.1, 0.25, 0.5, 0.77, 1]


def written(write):
    """A function that writes to its first argument, as one that gives the result."""

    def call(x, y):
        write(x := x.copy(), y)
        return x

    return call


def grid(x):
    """Coordinates that increase unevenly, one for each column."""
    return np.cumsum(np.abs(np.nan_to_num(x[0], posinf=1, neginf=1)) + 1)


def whole(x, count):
    return (np.nan_to_num(x, posinf=1, neginf=2) * 3).astype(np.int64) % count


def as_partitioned(x, k):
    """NumPy leaves the order on each side of the place open."""
    return np.sort(x[:, :k]), x[:, k], np.sort(x[:, k + 1 :])


# These build a graph and compute nothing.
DEFERRED = {
    "gradient": lambda x, y: (np.gradient(x), np.gradient(x, 0.5, 2, edge_order=2)),
    "gradient uneven": lambda x, y: [np.gradient(x, grid(y), axis=1, edge_order=n) for n in (1, 2)],
    "gradient even": lambda x, y: np.gradient(x, np.arange(len(x)) * 2, axis=0),
    "trapezoid": lambda x, y: (
        np.trapezoid(x, y),
        np.trapezoid(x, y[:, 0], axis=0),
        np.trapezoid(x, dx=3),
    ),
    "interp": lambda x, y: np.interp(x * 3, grid(y) - 4, y[1]),
    "interp at knots": lambda x, y: np.interp(grid(y), grid(y), x[1], -1, 7),
    "interp ends": lambda x, y: (
        np.interp(x, [-1, 1], y[0, :2], y[1, 0], 9),
        np.interp(x, [0.1], y[0, :1]),
    ),
    "interp periodic": lambda x, y: np.interp(x * 5, [0.3, -1.1, 7.4], y[0, :3], period=3),
    "ediff1d": lambda x, y: np.ediff1d(x, y[0], y[1, 1]),
    "unwrap": lambda x, y: (np.unwrap(x * 4), np.unwrap(x * 3, 4, 0, period=5)),
    "convolve": lambda x, y: [
        np.convolve(x[0], y[0, :n], m) for n in (2, 3) for m in ("full", "same", "valid")
    ],
    "convolve long": lambda x, y: [
        np.convolve(np.resize(x, 34), np.resize(y, 50), m) for m in ("full", "same", "valid")
    ],
    "correlate": lambda x, y: [
        np.correlate(a, v, m)
        for a, v in [(x[0], y[0, :2]), (x[0, :2], y[0])]
        for m in ("full", "same", "valid")
    ],
    "cov": lambda x, y: (
        np.cov(x, y, bias=True),
        np.cov(x, None, False, aweights=grid(y.T), fweights=np.arange(len(x)) + 1),
    ),
    "corrcoef": lambda x, y: (
        np.corrcoef(x, y),
        np.corrcoef(x[0], y[0]),
        np.corrcoef(x, rowvar=False),
    ),
    "average": lambda x, y: (np.average(x, 1, grid(y), True), np.average(x, 0, returned=True)),
    "histogram": lambda x, y: (np.histogram(x, 7, (-1, 2)), np.histogram(x, 4, (-2, 2), weights=y)),
    "histogram edges": lambda x, y: np.histogram(x, grid(y) - 4, density=True),
    "histogram found": lambda x, y: np.histogram(np.nan_to_num(x, posinf=3, neginf=-3), 5),
    "histogram2d": lambda x, y: np.histogram2d(
        x.ravel(), y.ravel(), (3, [-2, 0, 1]), [(-2, 2), None], weights=y.ravel()
    ),
    "histogramdd": lambda x, y: np.histogramdd(x[:, :3], 2, [(-3, 3)] * 3, True),
    "digitize": lambda x, y: [
        np.digitize(x, (grid(y) - 4)[::way], r) for way in (1, -1) for r in (False, True)
    ],
    "quantile": lambda x, y: [
        np.nanquantile(np.clip(x, -9, 9), SHARES, 1, method=m) for m in METHODS
    ],
    "weighted quantile": lambda x, y: np.nanpercentile(
        x, [0, 33, 100], 1, weights=whole(y, 3) + 1, method="inverted_cdf"
    ),
    "partition": lambda x, y: as_partitioned(np.partition(x, 1), 1),
    "argpartition": lambda x, y: as_partitioned(
        np.take_along_axis(x, np.argpartition(x, [1, -1]), 1), 1
    ),
    "lexsort": lambda x, y: (np.lexsort((y, x > 0), 0), np.lexsort(x)),
    "isin": lambda x, y: (np.isin(x, y[0, :3]), np.isin(x, np.resize(y, 40), invert=True)),
    "append": lambda x, y: (np.append(x, y[0]), np.append(x, y, 1), np.append(x, 2)),
    "insert": lambda x, y: (
        np.insert(x, 1, y[0], 0),
        np.insert(x, [-1], y, 1),
        np.insert(x, slice(1, 5, 2), 7),
    ),
    "insert several": lambda x, y: np.insert(x, whole(y[0, :3], 5) - 2, y[:, :3], 1),
    "delete": lambda x, y: (
        np.delete(x, -2, 1),
        np.delete(x, [0, 2, 0], 0),
        np.delete(x, slice(None, None, 2)),
    ),
    "block": lambda x, y: (
        np.block([[x, y], [y[0], x[1]]]),
        np.block([x[0], 1]),
        np.dstack([x, y]),
    ),
    "resize": lambda x, y: (np.resize(x, (7, 11)), np.resize(x, 2), np.diagflat(x[:2, :2], -1)),
    "select": lambda x, y: np.select([x > 0.5, y[0] > 0], [x, y[1]], 3),
    "choose": lambda x, y: (
        np.choose(whole(y, 3), [x, y[0], 2]),
        [np.choose(whole(y, 5) - 1, [x, y], mode=m) for m in ("wrap", "clip")],
    ),
    "take": lambda x, y: [np.take(x, whole(y, 30) - 9, 1, mode=m) for m in ("wrap", "clip")],
    "apply": lambda x, y: (
        np.apply_along_axis(np.diag, 0, x),
        np.apply_over_axes(np.sum, x, [0, -1]),
    ),
    "copyto": written(lambda x, y: np.copyto(x, y[0], where=y > 0)),
    "put": written(lambda x, y: np.put(x.T, [1, -1, 40], y[0, :2], "wrap")),
    "put_along_axis": written(lambda x, y: np.put_along_axis(x, whole(y[:, :1], 3), y[:, 1:2], 1)),
    "putmask": written(lambda x, y: np.putmask(x, y > 0, y[0, :2])),
    "place": written(lambda x, y: np.place(x, y > 0, y[0, :2])),
    "fill_diagonal": written(lambda x, y: np.fill_diagonal(x[:, :2], y[0, :2], True)),
    "indices": lambda x, y: (
        np.unravel_index(whole(x, 24), (2, 3, 4), "F"),
        np.ravel_multi_index((whole(x, 3), whole(y, 9)), (3, 4), ("raise", "clip")),
    ),
    "ix_": lambda x, y: (x[np.ix_(whole(y[0], 3), [2, 0])], x[np.triu_indices_from(x, 1)]),
    "polyval": lambda x, y: (
        np.polyval(y[0, :3], x),
        np.vander(x[0], 3),
        np.vander(x[0, :3], increasing=True),
    ),
    "polynomials": lambda x, y: (
        np.polyadd(x[0], y[0, :2]),
        np.polysub(y[0, :2], x[0]),
        np.polyder(x[0], 2),
        np.polyint(x[0], 2, y[0]),
        np.poly(x[0, :3]),
    ),
    "polyfit": lambda x, y: (
        np.polyfit(grid(x), (z := np.nan_to_num(y, posinf=2, neginf=0)).T, 1, w=grid(y), cov=True),
        np.polyfit(grid(x), z[0], 1, full=True)[:4],
    ),
    "matvec": lambda x, y: (
        np.matvec(x, y),
        np.vecmat(y.T, x),
        np.cross(x[:3], y[:3].T, 0, 1, 0),
        np.i0(np.clip(x, -9, 9)),
    ),
    "logspace": lambda x, y: (
        np.logspace(x[0].clip(-2, 2), 2, 4, base=2, axis=1),
        np.geomspace(grid(x), grid(y), 4),
    ),
    "vdot": lambda x, y: (np.vdot(x, y), np.linalg.multi_dot([x[0], y.T, x, y.T])),
    "sum where": lambda x, y: (
        np.sum(x, 0, where=y > 0, initial=2),
        np.prod(x, where=y[0] > 0),
        np.nansum(x, where=y > 0),
    ),
    "max where": lambda x, y: (
        np.max(x, 1, where=y > 0, initial=-1),
        np.nanmin(x, 0, where=y > 0, initial=1),
        np.all(x, 0, where=y > 0),
    ),
    "var where": lambda x, y: [
        f(x, 1, where=y > 0) for f in (np.mean, np.var, np.nanmean, np.nanvar)
    ],
    "accumulate": lambda x, y: (
        np.maximum.accumulate(x),
        np.minimum.accumulate(x, 1),
        np.nancumprod(x, 0),
        np.fmax.reduce(x),
    ),
    "pad": lambda x, y: (
        np.pad(x, (2, 3), "linear_ramp", end_values=(1, -2)),
        np.pad(x, 2, "maximum", stat_length=(1, 2)),
    ),
    "pad odd": lambda x, y: [
        np.pad(x, ((7, 1), (0, 9)), m, reflect_type="odd") for m in ("reflect", "symmetric")
    ],
    "orders": lambda x, y: (
        np.reshape(x, (-1, len(x)), order="F"),
        np.ravel(x.T, "K"),
        np.ravel(x.T, "A"),
        np.ones_like(x, shape=2),
    ),
    "cbrt": lambda x, y: (np.cbrt(x), np.fabs(x), np.degrees(x), np.radians(x), np.fix(x * 3)),
    "fmod": lambda x, y: (
        np.fmod(x * 5, y),
        np.modf(x * 3),
        np.heaviside(x, y),
        np.logaddexp2(x, y),
    ),
    "float_power": lambda x, y: np.float_power(np.abs(x), y),
    "frexp": lambda x, y: (np.frexp(x), np.ldexp(x, whole(y, 9) - 4)),
    "kinds": lambda x, y: (np.isposinf(x), np.isneginf(x), np.isreal(x), np.iscomplex(x)),
    "gcd": lambda x, y: (
        np.gcd(whole(x, 60) - 9, whole(y, 9)),
        np.lcm(whole(x, 9) - 3, 6),
        np.bitwise_count(whole(x, 1 << 62) - 5),
    ),
    "bits": lambda x, y: (
        np.packbits(x > 0, 0),
        np.unpackbits(np.packbits(x > 0, 1, "little"), 1, -3),
    ),
}

# The shapes of these results depend on the data.
COUNTED = {
    "unique": lambda x, y: (
        np.unique(x, True, True, True),
        np.unique(whole(x, 2), True, True, True, 1),
    ),
    "sets": lambda x, y: (
        np.union1d(x, y),
        np.intersect1d(x, y, return_indices=True),
        np.setxor1d(x, y),
        np.setdiff1d(x, y),
    ),
    "compress": lambda x, y: (
        np.compress(y[0, :-1] > 0, x, 1),
        np.extract(y > 0, x),
        np.delete(x, whole(y[0], 3), 0),
    ),
    "piecewise": lambda x, y: np.piecewise(x, [x < 0, y > 1], [lambda v: v - v[0], 3, np.square]),
    "methods": lambda x, y: (
        x.compress(y[:, 0] > 0, 0),
        whole(y, 2).choose([x, y]),
        written(lambda x, y: (x.put([0, 4], y[0, 0]), x.partition(range(len(x)), 0)))(x, y),
    ),
    "trim_zeros": lambda x, y: np.trim_zeros(np.pad(x[0], 2)),
    "polymul": lambda x, y: (
        np.polymul(np.pad(x[0], (1, 0)), y[0]),
        np.polydiv(x[0].clip(-3, 3), grid(y)[:2]),
    ),
}
