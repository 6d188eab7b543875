"""NumPy's everyday functions give NumPy's answers, and have gradients."""

import numpy as np
import pytest

import lazy
from lazy.trees import leaves
from tests.lazy.functions.everyday import COUNTED, DEFERRED
from tests.oracles import normal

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
