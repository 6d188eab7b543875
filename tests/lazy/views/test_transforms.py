"""Transforms give, for a function with views, what the function gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazy
from lazy import nn


def smoothed(x):
    y = x * x
    inner = y[1:-1]
    inner += y[2:] * y[:-2]
    y.reshape(2, -1).T[0] *= 3
    return y


def functional(x):
    y = x * x
    y = lazy.concat([y[:1], y[1:-1] + y[2:] * y[:-2], y[-1:]])
    return y * lazy.asarray([3, 1, 1, 3, 1, 1])


@pytest.mark.parametrize(
    "transform",
    [
        lazy.jit,
        lazy.checkpoint,
        lazy.jacobian,
        lambda f: lambda x: lazy.jvp(f, (x,), (x + 1,))[1],
        lambda f: lazy.hessian(lambda x: f(x).sum()),
        lambda f: lambda x: lazy.vmap(lazy.grad(lambda x: f(x).sum()))(lazy.stack([x, -2 * x])),
    ],
)
def test_writes_through_views_transform_like_the_formula(transform):
    ours, plain = transform(smoothed), transform(functional)
    for x in map(lazy.asarray, np.random.default_rng(0).normal(size=(3, 6))):
        assert_allclose(ours(x).numpy(), plain(x).numpy())


@pytest.mark.parametrize("make", [lazy.asarray, np.array])
@pytest.mark.parametrize(
    "transform",
    [lazy.grad, lazy.hessian, lambda f: lazy.vmap(f, 1), lambda f: lazy.jit(lazy.grad(f))],
)
def test_a_write_to_an_argument_reaches_the_caller(transform, make):
    def double_the_first_row(x):
        x[:1] *= 2
        return (x * x).sum()

    x, transformed = make(np.ones((2, 3))), transform(double_the_first_row)
    for _ in range(3):
        transformed(x)
    assert np.asarray(x).tolist() == [[8] * 3, [1] * 3]


def scale_then_sum(first, second):
    first *= 2
    return second.sum()


def halves_of_a_result(x):
    y = x + 1
    return y[:3], y[2:], lazy.broadcast_to(y, (2, 4))


def written(results):
    results[0][-1] = -7
    return results


def flatten_and_write(x):
    x.reshape(-1)[0] += 1


# A function, and what is done with it and with `x` and `y`, which are 4 by 4.
USES = {
    "a view as an argument": (scale_then_sum, lambda f, x, y: [f(x[0] * 1, y[0]), f(x[0], y[0])]),
    "a base and then its view": (scale_then_sum, lambda f, x, y: [f(x, y[1]), f(x, x[1])]),
    "a view and then its base": (scale_then_sum, lambda f, x, y: f(x[1], x)),
    "siblings": (scale_then_sum, lambda f, x, y: f(*lazy.split((x + y)[[0, 1, 2]].ravel(), 2))),
    "reads only": (lambda a, b, c: a[1:] + b @ c, lambda f, x, y: f(x, x[1:], x.T)),
    "returns a view of an argument": (lambda a: [a[0]], lambda f, x, y: written(f(x))),
    "returns siblings": (halves_of_a_result, lambda f, x, y: written(f(x[0]))),
    "returns a base and its view": (lambda a: ((b := a * 2)[1], b), lambda f, x, y: written(f(x))),
    "strides": (flatten_and_write, lambda f, x, y: [f(t := (x * 1).T), t, f(y)]),
}


@pytest.mark.parametrize(("function", "use"), USES.values(), ids=USES)
def test_jit_keeps_every_alias(function, use):
    def history(f):
        x, y = (lazy.asarray(np.arange(16.0).reshape(4, 4) + n) for n in range(2))
        held = [x[1], y.T]
        leaves = (lazy.trees.leaves([use(f, x, y), x, y, held]) for _ in range(4))
        return [each.numpy() for turn in leaves for each in turn if each is not None]

    for mine, wanted in zip(history(lazy.jit(function)), history(function), strict=True):
        assert_array_equal(mine, wanted)


@pytest.mark.parametrize("name", ["reads only", "returns siblings", "returns a base and its view"])
def test_jit_replays_where_views_allow_it(name):
    function, use = USES[name]
    jitted, x = lazy.jit(function), lazy.asarray(np.ones((4, 4)))
    for _ in range(3):
        use(jitted, x, None)
    assert jitted.replays == 2


@pytest.mark.parametrize("rebinds", [False, True])
def test_a_jitted_step_through_data_follows_the_plain_one(rebinds):
    def history(wrap):
        p, data = (
            nn.Parameter(lazy.arange(4).astype(lazy.float32)),
            lazy.asarray(np.eye(8, 4, dtype="f")),
        )

        def step(batch):
            p.grad = None
            ((batch @ p) ** 2).sum().backward()
            if rebinds:
                p.data = p.data - 0.1 * p.grad
            else:
                p.data -= 0.1 * p.grad
                p.data[1:] *= 0.9

        step, held = wrap(step), []
        for turn in range(8):
            step(data[turn % 4 : turn % 4 + 4])
            held += [p.data] * (turn == 5)
        return step, [each.numpy() for each in (p, *held)]

    jitted, found = history(lazy.jit)
    assert_allclose(found, history(lambda f: f)[1], 1e-6)
    assert jitted.replays >= (4 if rebinds else 6)


def test_jit_refuses_a_write_to_a_read_only_argument():
    step = lazy.jit(lambda x: x.__iadd__(1).sum())
    for _ in range(2):
        step(lazy.ones(3, lazy.float32))
    with pytest.raises(ValueError, match="read-only"):
        step(nn.Linear(3, 3).state_dict()["bias"])
