"""Immediate tensors give what deferred ones give: values, dtypes, weakness and errors."""

import itertools
import operator
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazy
from lazy.graph import dtypes
from lazy.graph.node import Clock
from tests.lazy.immediate.loops import heated, hot, is_immediate
from tests.lazy.views.programs import draw_program

SCALE = int(os.environ.get("VIEW_PROGRAMS", 1))
WEAK = dtypes.weak_float64
DTYPES = [bool, np.int8, np.uint8, np.int64, np.uint64, np.float32, np.float64, WEAK, np.complex64]
NUMBERS = [True, 2, 3, -1, 300, 2**70, 0.5, 0.1, 1j, np.float64(0.1), np.float32(2), np.int64(3)]
OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and_",
    "xor",
    "lshift",
    "lt",
    "ge",
    "eq",
    "ne",
    "isub",
    "imul",
]


def outcome(function, *operands):
    try:
        result = function(*operands)
        return result.numpy(), dtypes.is_weak(result.dtype), result._is_scalar
    except (TypeError, ValueError, OverflowError, IndexError, UserWarning) as error:
        return type(error)


def assert_alike(function, *recipes):
    """A recipe is values with their dtype, or a number. The third call takes every shortcut."""

    def cold(values, dtype):
        return (
            lazy.asarray(values, dtype)[()] if np.ndim(values) == 0 else lazy.array(values, dtype)
        )

    def operands(make):
        return [make(*each) if type(each) is tuple else each for each in recipes]

    with lazy.use_device("numpy"):
        wanted = outcome(function, *operands(cold))
    given = operands(hot)
    for _ in range(3):
        found = outcome(function, *(x.copy() if isinstance(x, lazy.Tensor) else x for x in given))
        if isinstance(wanted, type) or isinstance(found, type):
            assert found is wanted, recipes
            return
        assert (found[0].dtype, *found[1:]) == (wanted[0].dtype, *wanted[1:]), recipes
        if found[0].dtype.kind in "fc":
            assert_allclose(found[0], wanted[0], 1e-5, 1e-6, err_msg=str(recipes), strict=True)
        else:
            assert_array_equal(found[0], wanted[0], str(recipes), strict=True)


def recipes(shape):
    values = np.resize([3, 0, 1.1, 100, 7], shape)
    return [(values.astype(dtype), dtype) for dtype in DTYPES]


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    random, function = np.random.default_rng(0), getattr(operator, name)
    tensors = [*recipes(()), *recipes(4), *recipes((2, 4))]
    pairs = [*itertools.product(tensors, tensors + NUMBERS), *itertools.product(NUMBERS, tensors)]
    for number in random.permutation(len(pairs))[: 60 * SCALE]:
        assert_alike(function, *pairs[number])


FUNCTIONS = {
    "sqrt": lazy.sqrt,
    "exp": np.exp,
    "abs": abs,
    "negative": operator.neg,
    "invert": operator.invert,
    "sign": lazy.sign,
    "floor": lazy.floor,
    "square": lazy.square,
    "isfinite": lazy.isfinite,
    "maximum": lambda x: lazy.maximum(x, 2.5),
    "where": lambda x: lazy.where(x == 0, -1.5, x),
    "sum": lambda x: x.sum(axis=0),
    "mean": lazy.mean,
    "max": lambda x: x.max(1, keepdims=True),
    "argmin": np.argmin,
    "cumsum": lambda x: x.cumsum(),
    "all": lambda x: x.all(0),
    "matmul": lambda x: x @ x.T,
    "dot": lambda x: np.dot(x[0], x[1]),
    "outer": lambda x: lazy.outer(x, x[0]),
    "array": lambda x: lazy.array([[x[0, 0], 2.5], [1, x[1, 0]]]),
    "concat": lambda x: lazy.concat([x, x[:1]]),
    "stack": lambda x: lazy.stack((x[0], x[1]), axis=1),
    "roll": lambda x: np.roll(x, 1, axis=1),
    "diff": lazy.diff,
    "norm": lazy.linalg.norm,
    "inv": lazy.linalg.inv,
    "solve": lambda x: lazy.linalg.solve(x, x[0]),
    "arcsinh": np.arcsinh,
    "hypot": lambda x: lazy.hypot(x, x[0]),
    "clip": lambda x: x.clip(1, None),
    "std": lambda x: lazy.std(x, 0, ddof=1),
    "median": lazy.median,
    "argsort": lazy.argsort,
    "tril": lambda x: lazy.tril(x, -1),
    "det": lazy.linalg.det,
    "flatten": lambda x: x.T.flatten(),
    "astype": lambda x: x.astype(np.int16),
    "zeros_like": lambda x: np.zeros_like(x.T),
    "full": lambda x: lazy.full((2, 1), x[0, 0]),
    "parts": lambda x: x[0, 0].real - 2 * x[1, 0].imag,
    "positive": operator.pos,
    "trunc": lazy.trunc,
    "pow": lambda x: lazy.pow(x, 3),
    "floor_divide": lambda x: lazy.floor_divide(x[0, 0], 2),
    "np.matmul": lambda x: np.matmul(x, x[0]),
    "inner": lambda x: lazy.inner(x, x),
    "einsum": lambda x: lazy.einsum("ij,j->i", x, x[0]),
    "vstack": lambda x: lazy.vstack([x[0], x]),
    "hstack": lambda x: lazy.hstack([x[0], x[1, 1]]),
    "column_stack": lambda x: lazy.column_stack([x[0], x]),
    "diag": lambda x: lazy.diag(x[0], -1),
    "repeat": lambda x: lazy.repeat(x, 2, axis=1),
    "tile": lambda x: lazy.tile(x, (2, 1)),
    "linspace": lambda x: lazy.linspace(x[0, 0], x[1, 1], 4),
    "copied": lambda x: lazy.array(x.T),
    "distances": lambda x: lazy.linalg.norm(x - x[0], axis=1),
    "cholesky": lambda x: lazy.linalg.cholesky(x @ x.T),
    "searchsorted": lambda x: lazy.searchsorted(lazy.sort(x[0]), x, side="right"),
    "gather": lambda x: x[[1, 0], x[0].argmin()],
    "mask": lambda x: x[x != 0],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    for recipe in recipes((2, 2)):
        assert_alike(FUNCTIONS[name], recipe)


def test_the_shortcuts_build_no_node():
    x = hot(np.array([[2.0, 1], [1, 3]]))
    for name in FUNCTIONS.keys() - {"invert"}:
        for _ in range(3):
            before = Clock.ticks
            result = FUNCTIONS[name](x)
        assert Clock.ticks == before and is_immediate(result), name


@pytest.mark.parametrize("size", [1e-200, 1e200, 0.0])
def test_a_norm_is_still_scaled(size):
    x = hot([3 * size, 4 * size])
    for _ in range(3):
        for norm in (lazy.linalg.norm(x), lazy.linalg.norm(x[None], axis=1)):
            assert norm.item() == pytest.approx(5 * size, rel=1e-15, abs=0)


@pytest.mark.parametrize(
    ("function", "earlier", "later"),
    [
        (operator.pow, [(3, np.float32), (2.5, float)], [(3, np.float32), (2, float)]),
        (operator.pow, [(3, np.float32), (2, WEAK)], [(3, np.float32), (2.5, WEAK)]),
        (
            lambda x, v: x @ v @ v,
            [(np.eye(2), float), ([1, 2], float)],
            [(np.ones((2, 2, 2)), float), ([1, 2], float)],
        ),
        (lazy.dot, [([1, 2], float), (3, float)], [([np.inf, 2], float), (0, float)]),
        (lazy.cross, [([1, 2, 3], float)] * 2, [([1, 2], float)] * 2),
        (lambda x: x.var(0, ddof=1), [(np.eye(2), float)], [([[1, 2]], float)]),
        (lambda x, y: lazy.where(x, x, y), [([0, 1], np.uint8), 2], [([0, 1], np.uint8), -1]),
        (
            lambda n, y: lazy.full(n, y, np.uint8),
            [(2, int), np.int64(3)],
            [(2, int), np.int64(300)],
        ),
        (
            operator.getitem,
            [([1, 2], int), ([0], np.uint64)],
            [([1, 2], int), ([2**64 - 1], np.uint64)],
        ),
    ],
)
def test_a_shortcut_is_right_for_other_values_of_the_same_kinds(function, earlier, later):
    assert_alike(function, *earlier)
    assert_alike(function, *later)


@pytest.mark.parametrize("value", [np.int64(-1), [7, 8, 300]])
def test_an_integer_that_does_not_fit_is_refused_and_nothing_is_written(value):
    x = hot([1, 2, 3], np.uint8)
    with pytest.raises(OverflowError):
        x[:] = value
    assert x.tolist() == [1, 2, 3]


def test_no_warning_and_no_error_comes_from_the_values():
    zero, huge, most = hot(0.0), hot(1e308), hot(2**63 - 1)
    narrow = hot(np.zeros(2, np.float32))
    with np.errstate(all="raise"):
        for _ in range(3):
            assert np.isnan((zero / zero).item()) and (huge * huge).item() == np.inf
            assert (most + 1).item() == -(2**63) and (most // 0).item() == 0
            assert lazy.log(zero).item() == -np.inf and (huge * huge // 2).item() == np.inf
            narrow[0] = huge
    assert narrow.tolist() == [np.inf, 0]


@pytest.mark.parametrize(
    ("shapes", "seeds"), [([(4, 6), (2, 3, 4), (12,)], 60), ([(90, 100), (3, 60, 50)], 10)]
)
def test_programs_of_views_and_writes_give_numpys_values(shapes, seeds):
    kinds = [np.int32, np.float32, np.int64, np.float64, np.complex64]
    immediate = 0
    for seed in range(seeds * SCALE):
        random = np.random.default_rng(seed)
        theirs = [random.integers(-2, 3, shape).astype(random.choice(kinds)) for shape in shapes]
        ours = [hot(each) for each in theirs]
        snapshots = []
        for statement in draw_program(random, theirs, 24, computes=True):
            statement(ours)
            number, chance = random.integers(len(ours)), random.random()
            immediate += is_immediate(ours[number])
            if chance < 0.1:
                assert_array_equal(ours[number].numpy(), theirs[number], f"seed {seed}")
            elif chance < 0.3:
                heated(ours[number])
            elif chance < 0.45:  # Pending work, which must not see later writes.
                with lazy.use_device("numpy"):
                    snapshots.append((ours[number] * 1, theirs[number].copy()))
        for mine, wanted in [*zip(ours, theirs, strict=True), *snapshots]:
            assert_array_equal(mine.numpy(), wanted, f"seed {seed}", strict=True)
    assert immediate > 8 * seeds * SCALE


@pytest.mark.parametrize("other", [0.1, [0.1, 0.2, 0.3], (0.1, 0.2, 1)], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        operator.eq,
        lazy.less_equal,
        lazy.isin,
        lambda x, other: lazy.isin(other, x),
        lambda x, other: lazy.searchsorted(x, other, "right"),
        lambda x, other: lazy.digitize(other, x),
    ],
)
def test_pythons_floats_are_rounded_to_meet_float32(function, other):
    assert_alike(lambda x: function(x, other), ([0.1, 0.2, 0.3], np.float32))
