"""NumPy's everyday functions give NumPy's answers, and have gradients."""

import subprocess
import sys

import numpy as np
import pytest

import lazy
from lazy.trees import leaves
from tests.lazy.functions.everyday import COUNTED, DEFERRED
from tests.oracles import WIDE, assert_same, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CALLS = DEFERRED | COUNTED
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 1.0, -2.0]


def drawn(seed, kind, shape=None):
    """Two matrices. Those with special values have ties too."""
    random = np.random.default_rng(seed)
    pair = random.standard_normal((2, *(shape or random.integers(3, 8, 2))))
    if kind == "special":
        return np.where(random.random(pair.shape) < 0.3, random.choice(SPECIAL, pair.shape), pair)
    return (pair * 3 if kind == "int64" else pair).astype(kind)


def assert_agrees(call, arrays, tolerance=1e-10):
    expected = leaves(call(*arrays))
    found = leaves(call(*map(lazy.asarray, arrays)))
    lazy.realize(found)
    for ours, theirs in zip(found, map(np.asarray, expected), strict=True):
        assert isinstance(ours, lazy.Tensor)
        is_narrow = ours.dtype == arrays[0].dtype == np.float32 and theirs.dtype == np.float64
        assert (ours.shape, ours.dtype) == (theirs.shape, ours.dtype if is_narrow else theirs.dtype)
        np.testing.assert_allclose(ours.numpy(), theirs, tolerance, tolerance)


@pytest.mark.parametrize("name", CALLS)
def test_values(name):
    for seed, kind in enumerate(["float64", "special", "special", "special", "int64", "float32"]):
        assert_agrees(CALLS[name], drawn(seed, kind), 2e-4 if kind == "float32" else 1e-10)


@pytest.mark.parametrize("name", CALLS)
def test_compiled_values(name, cpu):
    assert_agrees(CALLS[name], drawn(7, "special", (5, 37)))


@pytest.mark.parametrize("name", DEFERRED)
def test_nothing_is_computed_and_a_batch_is_its_examples(name):
    def call(x, y):
        return leaves(DEFERRED[name](x, y))

    examples = [drawn(seed, "float64", (3, 4)) for seed in (1, 2)]
    batches = lazy.vmap(call)(*map(lazy.asarray, np.stack(examples, 1)))
    for batch, *expected in zip(batches, *(call(*each) for each in examples), strict=True):
        np.testing.assert_allclose(batch.numpy(), expected, 1e-10, 1e-10)


# At a knot, `interp` has a different slope on each side.
@pytest.mark.parametrize("name", sorted(set(CALLS) - {"interp at knots"}))
def test_gradients_match_finite_differences(name):
    def loss(x, y):
        results = [each for each in leaves(CALLS[name](x, y)) if each.dtype.kind == "f"]
        terms = (np.nan_to_num(z) * normal(z.size, dtype="f8").reshape(z.shape) for z in results)
        return sum((term.sum() for term in terms), x.sum() + y.sum())

    point, step = drawn(3, "float64", (4, 5)), 1e-6
    gradients = np.stack(lazy.grad(loss, (0, 1))(*map(lazy.asarray, point))).numpy()
    for direction in (drawn(seed, "float64", (4, 5)) for seed in (4, 5)):
        rise = loss(*point + step * direction) - loss(*point - step * direction)
        assert np.vdot(gradients, direction) == pytest.approx(rise / (2 * step), 1e-5, 1e-6)


EMPTY = [
    lambda x: (np.trapezoid(x), np.unwrap(x), np.ediff1d(x, 1), np.interp(x, [0, 1], [1, 2])),
    lambda x: (
        np.histogram(x),
        np.histogramdd(x, 2),
        np.digitize(x, [1, 2]),
        np.digitize(2, x[:, 0]),
    ),
    lambda x: (
        np.isin(x, [1]),
        np.isin([1], x),
        np.unique(x, True, True, True),
        np.unique(x, axis=1),
    ),
    lambda x: (np.union1d(x, x), np.intersect1d(x, [1]), np.setxor1d(x, x), np.setdiff1d(x, [1])),
    lambda x: (
        np.append(x, x),
        np.insert(x, 0, 1, 0),
        np.insert(x, [0, 0], 1, 0),
        np.delete(x, 1, 1),
    ),
    lambda x: (np.resize(x, 2), np.block([x, x]), np.compress([], x), np.trim_zeros(x[:, 0])),
    lambda x: (np.partition(x, 1), np.argpartition(x, 0, 0), np.lexsort(x.T), np.nonzero(x)),
    lambda x: (np.select([x > 0], [x]), np.piecewise(x, [x > 0], [np.exp]), np.packbits(x > 0, 0)),
    lambda x: (
        np.polyval(x[:, 0], 2.0),
        np.polyval([1, 2], x),
        np.vander(x[:, 0], 2),
        np.polyder(x[:, 0]),
    ),
    lambda x: (
        np.max(x, 0, initial=1),
        np.nanmean(x, 0),
        np.maximum.accumulate(x),
        np.corrcoef(x.T),
    ),
    lambda x: (np.cbrt(x), np.frexp(x), np.spacing(x), np.vdot(x, x), np.nanpercentile(x, 5, 0)),
]


@pytest.mark.parametrize("call", EMPTY)
def test_empty_arrays(call, host_device):
    assert_agrees(call, [np.zeros((0, 3))])


@pytest.mark.parametrize(
    "name",
    [
        *("gradient", "trapezoid", "convolve", "convolve long", "correlate", "corrcoef", "append"),
        *("block", "polyval", "vdot", "partition", "isin"),
    ],
)
def test_complex_values(name):
    assert_agrees(CALLS[name], drawn(1, "f8", (4, 5)) + 1j * drawn(2, "f8", (4, 5)))


LONG = {
    "search": lambda x, y: [
        np.searchsorted(np.sort(y[:50]), x, side) for side in ("left", "right")
    ],
    "interp": lambda x, y: [
        np.interp(z, np.arange(-9, 9) / 4, y[:18]) for z in (x, np.sort(x)[:70_000])
    ],
    "histogram": lambda x, y: (
        np.histogram(np.round(x, 1), 30, (-1.5, 1.5)),
        np.histogram(x, [-1, 0, 0, 1]),
    ),
    "isin": lambda x, y: (np.isin(x, y[:99]), np.isin((x > 0) + 3 * (y > 0), np.arange(1, 99))),
    "convolve": lambda x, y: np.convolve(x, y[:7], "same"),
    "elementwise": lambda x, y: (
        np.cbrt(x),
        np.fmod(x, y),
        np.modf(x),
        np.gradient(x),
        np.spacing(x),
    ),
}


@pytest.mark.parametrize("name", LONG)
def test_long_arrays_on_the_cpu(name, cpu):
    assert_agrees(LONG[name], drawn(0, "special", (WIDE,)))


@pytest.mark.parametrize(
    "name", ["convolve long", "partition", "argpartition", "accumulate", "frexp", "gcd", "compress"]
)
def test_library_calls_on_every_device(name, device):
    assert_agrees(CALLS[name], drawn(0, "float32", (3, 4)), 1e-4)


def test_interp_meets_a_knot_whose_slope_overflows():
    assert np.interp(lazy.zeros(1), [0, 1e-200], [1, 1e200]).tolist() == [1]


def test_exact_results_are_exact(cpu):
    cubes = np.arange(-2000.0, 2000)
    assert_same(np.cbrt(lazy.asarray(cubes**3)), cubes)
    x, y = drawn(0, "special", (999,))
    for call in (np.fmod, lambda a, b: np.modf(a)[0], lambda a, b: np.ldexp(a, -1070)):
        assert_same(call(lazy.asarray(x), y), call(x, y))
    tenths = np.arange(-30, 31, dtype=np.float32) / 10
    for found, expected in zip(lazy.histogram(tenths, 60), np.histogram(tenths, 60), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize(
    "call",
    [
        *(lambda xp, n=n: xp.kaiser(n, 5) for n in (0, 1, 8)),
        lambda xp: [
            each(n)
            for each in (xp.hanning, xp.hamming, xp.bartlett, xp.blackman)
            for n in (0, 1, 9)
        ],
        lambda xp: (
            xp.indices((2, 3)),
            xp.tri(2, 3, 1),
            xp.mask_indices(3, xp.triu, 1),
            xp.diag_indices(2),
        ),
        lambda xp: (xp.mgrid[:2, 0:1:3j], xp.ogrid[:2, 1:4], xp.fromfunction(xp.hypot, (2, 3))),
        lambda xp: (xp.r_[:3, 7, xp.ones(2)], xp.c_[xp.ones(2), :2], xp.r_["0,2", [1, 2], [3, 4]]),
        lambda xp: (xp.linspace(0, [1, 2], 3, retstep=True, axis=1), xp.geomspace(-1, -1000, 4)),
        lambda xp: [xp.sort(xp.roots(p)) for p in ([0, 1, -3, 2, 0], [1, 0, 4])],
        lambda xp: (xp.poly([1j, -1j]), xp.poly([[1, 2], [3, 4]]), xp.sort_complex([2, 1])),
        lambda xp: [
            xp.linalg.cond([[[1, 2], [3, 4]], [[1, 0], [0, 0]]], p) for p in (None, -2, 1, "fro")
        ],
        lambda xp: xp.linalg.tensorinv(xp.eye(6).reshape(2, 3, 6) * 2),
        lambda xp: xp.linalg.tensorsolve(xp.tri(6).reshape(2, 3, 6), xp.ones(6), (0, 1)),
    ],
)
def test_calls_that_need_no_tensor(call):
    for found, expected in zip(leaves(call(lazy)), leaves(call(np)), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found.numpy(), expected, 1e-12, 1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.gradient(x[:1]),
        lambda x: np.gradient(x, 1, 2),
        lambda x: np.interp(1, x, x[1:]),
        lambda x: np.convolve(x, []),
        lambda x: np.histogram(x, 0),
        lambda x: np.histogram(x, -x),
        lambda x: np.histogram(x / 0),
        lambda x: np.histogram(x, range=(1, 0)),
        lambda x: np.digitize(x, x % 2),
        lambda x: np.partition(x, 4),
        lambda x: np.insert(x, (x + 9).astype(int), 0),
        lambda x: np.delete(x, 4),
        lambda x: np.block([x, [x]]),
        lambda x: np.select([x], [x]),
        lambda x: np.choose(x.astype(int), [1, 2]),
        lambda x: np.unravel_index(x.astype(int), (1, 3)),
        lambda x: np.cov(x, fweights=x / 2),
        lambda x: np.polyfit(x, x[1:], 1),
        lambda x: np.geomspace(x, 2),
        lambda x: np.copyto(x, 1j),
        lambda x: np.quantile(x, 0.5, weights=-x, method="inverted_cdf"),
    ],
)
def test_mistakes_raise_numpys_errors(call):
    with pytest.raises((TypeError, ValueError, IndexError)) as expected:
        call(np.arange(4.0))
    with pytest.raises(expected.type):
        lazy.realize(call(lazy.arange(4.0)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.histogram(x, 9)[0],
        lambda x: np.interp(x, [0, 0.3, 1], [1, 5, 2]).sum(),
        lambda x: np.polyval([1, 2, 3], x).sum() + np.digitize(x, [0, 0.5]).sum(),
    ],
)
def test_a_budget_need_not_hold_the_input(call, cpu):
    with lazy.memory_budget("2MB"):
        found = call(lazy.linspace(0, 1, 1_000_000) ** 2).numpy()
    np.testing.assert_allclose(found, call(np.linspace(0, 1, 1_000_000) ** 2))


def test_a_function_that_loads_on_first_use_costs_jit_no_trace():
    script = """
import lazy
f = lazy.jit(lambda x: lazy.interp(x, x, x))
for n in range(3): f(lazy.arange(4.0) + n)
assert (f.traces, f.replays) == (1, 2)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
