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


def test_elimination_with_pivots_transforms_like_the_inverse():
    def inverse(a):
        rows = lazy.concat([a, lazy.eye(3)], axis=1)
        for k in range(3):
            pivot = rows[k + abs(rows[k:, k]).argmax()]
            scaled = pivot / pivot[k]
            pivot[:] = rows[k]
            rows -= rows[:, k, None] * scaled
            rows[k] = scaled
        return rows[:, 3:]

    stack, jitted = lazy.asarray(np.random.default_rng(0).normal(size=(3, 3, 3))), lazy.jit(inverse)
    wanted = np.linalg.inv(stack.numpy())
    assert_allclose([jitted(each).numpy() for each in stack], wanted)
    assert jitted.replays == 2
    assert_allclose(lazy.vmap(inverse)(stack).numpy(), wanted)
    gradient = lazy.grad(lambda a: inverse(a).trace())(stack[0])
    assert_allclose(gradient.numpy(), -(wanted[0] @ wanted[0]).T)


def test_jit_gives_a_row_at_a_computed_position_as_a_view():
    jitted = lazy.jit(lambda x: (y := x * 1, y[x[:, 0].argmax()]))
    for position in (0, 1, 2):
        whole, row = jitted(lazy.roll(lazy.eye(3), position, 0))
        row -= 5
        assert whole.sum(1).argmin() == position


@pytest.mark.parametrize("clears_in_place", [False, True])
def test_jit_leaves_a_view_of_an_earlier_gradient_as_a_plain_call_does(clears_in_place):
    def kept_rows(wrap):
        p, rows = nn.Parameter(lazy.ones((2, 2))), []

        @wrap
        def step(scale):
            if clears_in_place and p.grad is not None:
                p.grad *= 0.5
            (p * scale).sum().backward()

        for turn in range(6):
            step(float(turn))
            rows += [p.grad[0]] * (turn > 2)
        return [row.tolist() for row in rows]

    assert kept_rows(lazy.jit) == kept_rows(lambda f: f)


@pytest.mark.parametrize("make", [lazy.asarray, np.array])
@pytest.mark.parametrize("transform", [lazy.grad, lazy.jit])
def test_an_argument_keeps_its_memory_order_and_stays_an_array(transform, make):
    def write(x):
        x.reshape(-1)[0] += 1
        return x.sum()

    turned, single = make(np.zeros((2, 3))).T, make(0.0)
    transform(write)(turned)
    transform(write)(single)
    assert (turned.sum(), single) == (0, 1)


def increment_both(a, b):
    a += 1
    b += 1
    return (a * b).sum()


@pytest.mark.parametrize(
    ("transform", "make"),
    [
        (lambda f: lazy.grad(f, (0, 1)), lazy.asarray),
        (lazy.vmap, lazy.asarray),
        (lazy.jit, np.array),
    ],
)
def test_no_write_to_an_argument_undoes_another(transform, make):
    x = make(np.zeros((4, 1)))
    transform(increment_both)(x[::2], x[1::2])
    with pytest.raises(ValueError, match="share elements"):
        transform(increment_both)(x[:2], x[1:3])
    assert x.tolist() == [[1]] * 4


def differentiated_by_a_rule(f):
    function = lazy.custom_vjp(lambda scale, a: scale * f(a))
    function.defvjp(lambda *args: (function(*args), None), lambda _, g: (g, None))
    return lambda a: lazy.grad(function)(1.0, a)


@pytest.mark.parametrize(
    ("transform", "make"),
    [
        (lazy.grad, lazy.asarray),
        (lazy.grad, np.array),
        (lazy.vmap, lazy.asarray),
        (differentiated_by_a_rule, lazy.asarray),
        (lazy.jit, np.array),
    ],
)
def test_no_write_to_an_argument_undoes_one_under_another_name(transform, make):
    x = make(np.zeros((4, 1)))

    def increment_with_last_row(a):
        a += 1
        x[-1] += 2
        return a.sum()

    transform(increment_with_last_row)(x[:3])
    with pytest.raises(ValueError, match="under another name"):
        transform(increment_with_last_row)(x)
    assert x.tolist() == [[1], [1], [1], [4]]


def test_a_custom_rule_writes_to_its_argument_when_a_gradient_is_needed():
    def counted(x, calls):
        calls += 1
        return x * 2

    function, calls = lazy.custom_vjp(counted), lazy.zeros((), int)
    function.defvjp(lambda *args: (counted(*args), None), lambda _, g: (3 * g, None))
    assert lazy.grad(function)(1.0, calls) == 3
    assert calls == 1


def test_the_results_of_a_checkpoint_stay_views():
    p = nn.Parameter(lazy.ones(4))
    given = p * 1
    same, whole, part = lazy.checkpoint(lambda x: (x, y := x * 2, y[:2]))(given)
    part *= 3
    whole.sum().backward()
    assert same is given
    assert whole.tolist() == p.grad.tolist() == [6, 6, 2, 2]
