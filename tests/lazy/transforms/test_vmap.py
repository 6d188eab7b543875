"""`vmap`, against a Python loop over the examples."""

from dataclasses import dataclass

import numpy as np
import pytest

import lazy
from lazy.graph import build
from lazy.graph.calls import Routine, call
from lazy.graph.library import ArrayRoutine
from lazy.nn import functional as F
from lazy.scheduler.requests import limits
from tests.devices.test_gradient_rules import FUNCTIONS, SHAPE
from tests.oracles import assert_close, launches, normal, this_line


def looped(function, axes, *arrays):
    size = next(len(array) for array, axis in zip(arrays, axes, strict=True) if axis == 0)
    with lazy.use_device("numpy"):
        examples = (
            [
                lazy.asarray(x if axis is None else x[n])
                for x, axis in zip(arrays, axes, strict=True)
            ]
            for n in range(size)
        )
        return np.stack([function(*example).numpy() for example in examples])


def assert_matches_loop(function, axes, *stacks, tolerance=1e-10):
    arrays = [x[0] if axis is None else x for x, axis in zip(stacks, axes, strict=True)]
    given = map(lazy.asarray, arrays)
    assert_close(lazy.vmap(function, axes)(*given), looped(function, axes, *arrays), tolerance)


def pair(dtype=np.float64):
    return [normal(3, *SHAPE, dtype=dtype, seed=seed) for seed in (1, 2)]


def gradient_of(function):
    both = lazy.grad(lambda a, b: lazy.tanh(function(a, b) / 10).sum(), argnums=(0, 1))
    return lambda a, b: lazy.stack(both(a, b))


@pytest.mark.parametrize("name", FUNCTIONS)
@lazy.use_device("numpy")
def test_every_primitive_and_its_gradient_is_batched(name):
    for axes in [(0, 0), (0, None), (None, 0)]:
        assert_matches_loop(FUNCTIONS[name], axes, *pair())
        assert_matches_loop(gradient_of(FUNCTIONS[name]), axes, *pair())


@pytest.mark.parametrize("name", ["assign", "gather", "scatter add", "matmul", "cross entropy"])
def test_per_example_gradients_on_each_device(name, device):
    assert_matches_loop(gradient_of(FUNCTIONS[name]), (None, 0), *pair(np.float32), tolerance=1e-4)


@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 0, None), (0, None, None), (None, None, 0)])
def test_indices_may_differ_between_examples(axes, host_device):
    def function(x, rows, new):
        x = x.copy()
        taken = x[rows]
        x[rows, rows] = new
        return lazy.concat([taken, x])

    rows = np.array([[0, -1, 2], [4, 4, 1], [3, 2, 0]])
    assert_matches_loop(function, axes, pair()[0], rows, normal(3, 3, dtype=np.float64))


def test_an_index_is_checked_against_its_own_examples_axis():
    line, picked = this_line(), lazy.vmap(lambda x, n: x[n])(np.ones((9, 3)), np.arange(9) % 4)
    with pytest.raises(IndexError, match=f"index 3 .* size 3, at {line}"):
        picked.numpy()


@dataclass(frozen=True)
class Flipped(Routine):
    def run(self, xp, x, y):
        return xp.flip(x) + y


@dataclass(frozen=True)
class SortedRows(ArrayRoutine):
    def run(self, xp, x, y):
        return xp.sort(x) + y


@pytest.mark.parametrize(("routine", "calls"), [(Flipped(), 3), (SortedRows(), 1)])
def test_a_library_call_takes_the_whole_batch_if_it_can(routine, calls, host_device):
    def function(a, b):
        return lazy.Tensor._of(call(routine, [a._node, b._node], a.shape, a.dtype))

    assert_matches_loop(function, (0, None), *pair())
    kernels = lazy.explain(lazy.vmap(function)(*pair())).kernels
    assert sum(type(routine).__name__ in each.source for each in kernels) == calls


def test_windows_are_batched(host_device):
    def function(a, b):
        return lazy.Tensor._of(build.window(a._node, 1, 3, 2, 4)) * b[0, :3]

    assert_matches_loop(function, (0, 0), *pair())
    assert_matches_loop(gradient_of(function), (0, None), *pair())


def test_a_shared_matrix_is_multiplied_once(cpu):
    w, x = lazy.asarray(normal(70, 70)), normal(300, 70)
    for function in (lambda x: w @ x, lambda x: x @ w.T):
        product = lazy.vmap(function)(x)
        assert launches(product) == 1
        assert_close(product, x @ w.numpy().T)


def test_axes_follow_the_trees_of_arguments_and_outputs():
    def function(weights, label, *, shift):
        return {"y": weights["w"] * weights["b"] + shift, "shared": (weights["b"], label), "one": 1}

    w, b = normal(2, 3), normal(2)
    mapped = lazy.vmap(function, ({"w": -1, "b": None}, None), {"y": 1, "shared": None, "one": 0})
    found = mapped({"w": w, "b": lazy.asarray(b)}, "text", shift=np.float32([1, 2, 3]))
    assert_close(found["y"], w * b[:, None] + [1, 2, 3])
    assert (found["shared"][0].shape, found["shared"][1]) == ((2,), "text")
    assert found["one"].tolist() == [1, 1, 1]


def test_vmaps_nest_and_close_over_each_others_examples(host_device):
    x, y = normal(30, 5), normal(17, 5)
    distances = lazy.vmap(lambda a: lazy.vmap(lambda b: abs(a - b).sum())(y))(x)
    assert_close(distances, abs(x[:, None] - y).sum(2))


def test_an_empty_batch_has_the_shape_of_its_results():
    assert lazy.vmap(lambda x: x @ x.T)(np.ones((0, 2, 3))).numpy().shape == (0, 2, 2)


def test_gradients_flow_out_of_a_vmap_and_stop_at_detach():
    layer, x = lazy.nn.Linear(4, 2), lazy.asarray(normal(6, 4), requires_grad=True)
    lazy.vmap(lambda row: layer(row).sum() + row.detach().sum())(x).sum().backward()
    assert_close(layer.weight.grad, np.tile(x.numpy().sum(0), (2, 1)))
    assert_close(x.grad, np.tile(layer.weight.numpy().sum(0), (6, 1)))
    with lazy.no_grad():
        assert not lazy.vmap(layer)(x).requires_grad


def test_vmap_composes_with_jvp_and_hessian_in_either_order():
    x, cube = normal(6, 4), lambda x: (x**3).sum()
    assert_close(lazy.vmap(lazy.hessian(cube))(x), 6 * x[:, None] * np.eye(4))
    inside = lazy.vmap(lambda row: lazy.jvp(cube, (row,), (row,))[1])(x)
    for found in (inside, lazy.jvp(lazy.vmap(cube), (x,), (x,))[1]):
        assert_close(found, 3 * (x**3).sum(1))


def test_each_example_draws_its_own_numbers_unless_told_otherwise(host_device):
    def distinct(outer, inner):
        draw = lazy.vmap(lambda: lazy.random.uniform(7), axis_size=4, randomness=inner)
        return len(np.unique(lazy.vmap(draw, axis_size=3, randomness=outer)().numpy())) // 7

    lazy.random.seed(0)
    kinds = ["different", "same"]
    assert [distinct(outer, inner) for outer in kinds for inner in kinds] == [12, 3, 4, 1]
    earlier = lazy.random.uniform(7)
    assert len(np.unique(lazy.vmap(lambda: earlier + 0, axis_size=3)().numpy())) == 7


def test_draws_that_a_library_makes_differ_between_examples_too():
    assert (
        len(np.unique(lazy.vmap(lambda shape: lazy.random.gamma(shape))(np.ones(4)).numpy())) == 4
    )


def test_each_examples_gradient_sees_its_own_dropout_mask(host_device):
    def function(x):
        return (dropped := F.dropout(x)).sum(), dropped

    gradient, dropped = lazy.vmap(lazy.grad(function, has_aux=True))(np.ones((9, 300)))
    assert_close(gradient, dropped.numpy(), 0)
    assert len(np.unique(dropped.numpy(), axis=0)) == 9


@pytest.mark.parametrize(
    "read", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: lazy.random.normal().item()]
)
def test_what_differs_between_examples_cannot_be_read(read, host_device):
    with pytest.raises(TypeError, match="differs between the examples of a vmap"):
        lazy.vmap(read)(np.ones((2, 3)))


def test_what_examples_share_can_be_read():
    scale = lazy.asarray(2.0) + 1
    assert lazy.vmap(lambda x: x * scale.item() + scale)(np.arange(2.0)).tolist() == [3, 6]


def test_a_long_function_does_not_realize_its_stand_ins(monkeypatch):
    monkeypatch.setattr(limits, "MOST_PENDING_NODES", 200)
    monkeypatch.setattr(limits.next_check, "tick", 0)

    def function(x):
        for _ in range(1500):
            x = x + 1
        return x

    with lazy.use_device("numpy"):
        assert lazy.vmap(function)(np.arange(2)).tolist() == [1500, 1501]


def test_results_keep_the_budget_that_they_were_built_under():
    x = lazy.asarray(normal(600, 600))
    with lazy.memory_budget("1kB"):
        results = [lazy.vmap(lazy.exp)(x), lazy.grad(lambda x: lazy.exp(x).sum())(x)]
    for result in results:
        with pytest.raises(lazy.BudgetError):
            result.realize()


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (r"one length, but have \[2, 3\]", lambda: lazy.vmap(lazy.add)(X, X.T)),
        (r"shape \(\) has no axis 0", lambda: lazy.vmap(lazy.add)(X, 1.0)),
        ("in_axes=.* tuple of 2", lambda: lazy.vmap(lazy.add, (0,))(X, X)),
        ("integer or None", lambda: lazy.vmap(lazy.sin, (0.5,))(X)),
        ("or axis_size", lambda: lazy.vmap(lazy.sin, None)(X)),
        ("out_axes=2", lambda: lazy.vmap(lazy.sin, 0, 2)(X)),
        ("out_axes is None", lambda: lazy.vmap(lazy.sin, 0, None)(X)),
        ("inside vmap", lambda: lazy.vmap(lazy.nn.BatchNorm1d(3))(X[None])),
        ("randomness", lambda: lazy.vmap(lazy.sin, randomness="error")),
        (
            r"use vmap\(grad",
            lambda: lazy.vmap(lambda x: x.sum().backward())(lazy.asarray(X, requires_grad=True)),
        ),
    ],
)
def test_misuse_is_named(message, call):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
