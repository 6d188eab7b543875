"""Every gradient rule, and its own gradient, against finite differences in float64."""

import numpy as np
import pytest

import lazy
from lazy.graph.ops import ELEMENTWISE, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.traversal import ancestry
from lazy.nn import functional as F
from lazy.scheduler.autodiff import rules
from tests.oracles import assert_close, normal

SHAPE = (5, 37)
ROWS, COLUMNS = np.array([4, 0, 4, -1, 2]), np.array([36, 1, 36, 5, 0])
STARTS = np.array([0, 9, 9, 37])


def assigned(x, key, value):
    x = x * 1
    x[key] = value
    return x


def gradient_of_rows(x):
    """In an array this large, each row's gradient is added in place."""
    rows = lazy.grad(lambda large: (lazy.sin(large[1]) * large[3] + large[1, ::-1] ** 2).sum())
    return rows(lazy.tile(x, (40, 1)))[:5]


UNARY = [
    "negative",
    "abs",
    "floor",
    "round",
    "exp",
    "expm1",
    "sin",
    "cos",
    "tanh",
    "sigmoid",
    "erf",
]
ON_POSITIVES = ["sqrt", "reciprocal", "log", "log1p", "log2", "square"]
BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "atan2", "copysign"]
BY_POSITIVES = ["divide", "floor_divide", "remainder"]
FUNCTIONS = {
    **{name: lambda a, b, name=name: getattr(lazy, name)(2 * a) for name in UNARY},
    **{name: lambda a, b, name=name: getattr(lazy, name)(a * a + 0.5) for name in ON_POSITIVES},
    **{name: getattr(lazy, name) for name in BINARY},
    **{name: lambda a, b, name=name: getattr(lazy, name)(a, b * b + 0.5) for name in BY_POSITIVES},
    "special": lambda a, b: lazy.special.ndtr(a * b),
    "tan": lambda a, b: lazy.tan(a / 4),
    "pow": lambda a, b: (a * a + 0.5) ** b,
    "where": lambda a, b: lazy.where(a > b, a * b, lazy.where(a > 0, a, b)),
    "move": lambda a, b: (a * b).to("numpy").to("auto"),
    "complex": lambda a, b: lazy.imag((a + 1j * b) ** 2) + abs(lazy.exp(1j * a) / (b + 2j)),
    "windows": lambda a, b: lazy.sliding_window_view(a * b, (2, 30)),
    "sort": lambda a, b: lazy.sort(a * b),
    "broadcast": lambda a, b: a[:, :1] * b[0],
    "permute": lambda a, b: lazy.stack([a, b * a]).transpose(2, 0, 1).reshape(-1),
    "slice": lambda a, b: a[1:4, ::-3] * b[:3, 2:15],
    "pad": lambda a, b: lazy.pad(a * b, [(1, 0), (2, 3)], constant_values=b[0, 0]),
    "assign": lambda a, b: assigned(a, np.s_[::2, 30:3:-2], b[:3, :14] ** 2),
    "gather": lambda a, b: a[ROWS] * b[ROWS, COLUMNS][:, None],
    "take along": lambda a, b: lazy.take_along_axis(a * b, COLUMNS[:, None], 1),
    "scatter": lambda a, b: assigned(a, ROWS, b * b),
    "scatter add": lambda a, b: lazy.scatter_add(a, (ROWS, COLUMNS), b[:, 0] ** 2),
    "sum": lambda a, b: (a * b).sum(0) + a.mean() + b.var(0),
    "prod": lambda a, b: a.prod(0) + (1 + b / 9).prod(),
    "extremes": lambda a, b: (a * b).max(1) + a.min(),
    "cumsum": lambda a, b: (a * b).cumsum(1),
    "matmul": lambda a, b: a @ b.T @ a,
    "batched matmul": lambda a, b: lazy.stack([a, b]) @ lazy.stack([b]).mT @ a[:, 0],
    "layer norm": lambda a, b: F.layer_norm(a, 37, b[0], b[1]),
    "attention": lambda a, b: F.scaled_dot_product_attention(a, b, a * b, is_causal=True),
    "cross entropy": lambda a, b: F.cross_entropy(a * b, COLUMNS),
    "convolve": lambda a, b: F.conv1d(a[None], b[:, :30].reshape(10, 5, 3), stride=2, padding=1),
    "segments": lambda a, b: lazy.sparse.csr_array((a[0], np.arange(37) % 5, STARTS), (3, 5)) @ b,
    "add slice": lambda a, b: gradient_of_rows(a * b),
}


def squashed(function):
    """A scalar whose every derivative depends on every element of the function's result."""

    def scalar(a, b):
        result = function(a, b)
        return lazy.sin(result * normal(*result.shape, dtype=np.float64)).sum()

    return scalar


def assert_matches_differences(scalar):
    point = [normal(*SHAPE, dtype=np.float64, seed=seed) for seed in (1, 2)]
    found = lazy.grad(scalar, argnums=(0, 1))(*point)
    lazy.realize(found)
    for which, seed in [(0, 3), (0, 4), (1, 5), (1, 6)]:
        direction, step = normal(*SHAPE, dtype=np.float64, seed=seed), 1e-7

        def moved(by, which=which, direction=direction):
            with lazy.use_device("numpy"):
                arrays = [each + by * direction * (n == which) for n, each in enumerate(point)]
                return scalar(*map(lazy.asarray, arrays)).item()

        slope = (moved(step) - moved(-step)) / (2 * step)
        assert (found[which].numpy() * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.usefixtures("host_device")
def test_first_derivative(name):
    assert_matches_differences(squashed(FUNCTIONS[name]))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.usefixtures("host_device")
def test_second_derivative(name):
    first = lazy.grad(squashed(FUNCTIONS[name]), argnums=(0, 1))
    assert_matches_differences(squashed(lambda a, b: lazy.stack(first(a, b)) / 100))


@pytest.mark.parametrize("name", list(FUNCTIONS)[-21:])
def test_float32_gradients_agree_with_the_reference(name, device):
    def gradient(dtype):
        def scalar(a, b):
            return lazy.tanh(FUNCTIONS[name](a, b) / 10).sum()

        point = [normal(*SHAPE, seed=seed).astype(dtype) for seed in (1, 2)]
        return lazy.stack(lazy.grad(scalar, argnums=(0, 1))(*point))

    with lazy.use_device("numpy"):
        expected = gradient(np.float64).numpy()
    assert_close(gradient(np.float32), expected, 1e-4)


def test_a_cast_passes_the_gradient_back_in_its_input_dtype(device):
    gradient = lazy.grad(lambda x: (x.astype("float32") * 3).sum())(np.ones(2001, np.float16))
    assert gradient.dtype == lazy.float16
    assert (gradient.numpy() == 3).all()


def test_these_functions_reach_every_rule():
    a, b = lazy.ones(SHAPE, "float32"), lazy.ones(SHAPE, "float32")
    a, b = a.realize() * 2, b.realize() * 2
    reached = {node.op for node in ancestry(each(a, b)._node for each in FUNCTIONS.values())}
    assert reached | {Op.IDENTITY} >= {*rules.ELEMENTWISE, *STRUCTURAL}
    without_floats = {Op.INVERT, Op.AND, Op.OR, Op.XOR, Op.LEFT_SHIFT, Op.RIGHT_SHIFT, Op.THREEFRY}
    comparisons = {Op.LESS, Op.LESS_EQUAL, Op.EQUAL}
    assert ELEMENTWISE - set(rules.ELEMENTWISE) == without_floats | comparisons | {Op.WHERE}
