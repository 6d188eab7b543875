"""Custom rules and hooks. The rules here are wrong on purpose, so that it shows when they count."""

import functools
import gc
from functools import partial

import numpy as np
import pytest

import lazy
from lazy.devices.usage import Usage
from tests.oracles import assert_close, launches, normal


@lazy.custom_vjp
def product(a, b):
    return a * b


product.defvjp(lambda a, b: (product(a, b), (a, b)), lambda r, g: (10 * g * r[1], 100 * g * r[0]))


def leaf(value):
    return lazy.asarray(value, requires_grad=True)


def test_every_kind_of_derivative_uses_the_rule():
    a, b = leaf(2.0), leaf(3.0)
    (result := product(a, b=b) + 1).item()
    result.backward()
    assert (result.item(), a.grad.item(), b.grad.item()) == (7, 30, 200)
    assert lazy.grad(product, 1)(2.0, 3.0).item() == 200
    assert lazy.jvp(product, (2.0, 3.0), (1.0, 0.5))[1].item() == 130
    for jacobian in (lazy.jacobian, lazy.jacfwd):
        assert jacobian(product)(np.ones(2), np.float64([2, 3])).tolist() == [[20, 0], [0, 30]]
    assert lazy.hessian(product, (0, 1))(2.0, 3.0)[0][1].item() == 10


def test_a_rule_that_calls_its_own_function_holds_at_every_order():
    exp = lazy.custom_vjp(lazy.exp)
    exp.defvjp(lambda x: (y := exp(x), y), lambda y, g: (2 * g * y,))
    function = exp
    for order in range(1, 4):
        function = lazy.grad(function)
        assert function(0.0).item() == 2**order


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_a_rule_survives_vmap_in_either_order(axes):
    a, b = (normal(4, 3, seed=n)[0 if axis is None else ...] for n, axis in enumerate(axes))
    a, b = lazy.asarray(a), lazy.asarray(b)
    expected = [np.broadcast_to(each, (4, 3)) for each in (10 * b.numpy(), 100 * a.numpy())]
    inside = lazy.vmap(lazy.grad(lambda a, b: product(a, b).sum(), (0, 1)), axes)(a, b)
    outside = lazy.grad(lambda a, b: lazy.vmap(product, axes)(a, b).sum(), (0, 1))(a, b)
    for axis, each, total, right in zip(axes, inside, outside, expected, strict=True):
        assert_close(each, right)
        assert_close(total, right.sum(0) if axis is None else right)


def test_a_rule_survives_two_vmaps_and_an_output_that_examples_share():
    swap = lazy.custom_vjp(lambda shown, hidden: shown)
    swap.defvjp(lambda shown, hidden: (shown, None), lambda _, g: (None, g))
    mapped = lazy.vmap(lazy.vmap(swap, (None, 0)), (None, 0))
    weights = normal(2, 3)
    found = lazy.grad(lambda x: (mapped(lazy.asarray(1.0), x) * weights).sum())(weights * 0)
    assert_close(found, weights)


def test_one_call_of_the_rule_serves_trees_of_arguments_and_outputs():
    seen = []

    @functools.partial(lazy.custom_vjp, nondiff_argnums=(0,))
    def function(name, pair, rows, scale=2):
        return {"a": pair[0][rows], "b": pair[1] * scale, "rows": rows}

    def backward(name, residuals, g):
        seen.append((name, residuals, g["b"].tolist()))
        return (lazy.ones(2) * g["a"], None), None, None

    function.defvjp(lambda *args: (function(*args), "kept"), backward)
    a, b = leaf([1.0, 2.0]), leaf(3.0)
    result = function("label", (a, b), lazy.asarray(1))
    (result["a"] * 5 + result["a"]).backward()
    assert (seen, a.grad.tolist(), b.grad.item()) == ([("label", "kept", 0)], [6, 6], 0)


def test_a_random_residual_is_the_draw_that_the_output_used():
    def forward(x):
        return x * (noise := lazy.random.uniform(x.shape)), noise

    noisy = lazy.custom_vjp(lambda x: forward(x)[0])
    noisy.defvjp(forward, lambda noise, g: (g * noise,))
    (result := noisy(x := leaf(np.ones(50)))).sum().backward()
    assert_close(x.grad, result.numpy(), 0)


def test_a_rule_fuses_and_its_residuals_are_freed_with_the_history(cpu):
    a, b = leaf(normal(100_003)), leaf(normal(100_003, seed=1))
    gc.collect()
    before = Usage.live
    result = product((a + 1).realize(), b)
    result.backward(b.detach())
    assert launches(result, a.grad, b.grad) == 1
    assert_close(a.grad, 10 * b.numpy() ** 2)
    a.grad = b.grad = None
    assert Usage.live - before == result.nbytes
    with pytest.raises(RuntimeError, match="released"):
        result.sum().backward()


@pytest.mark.parametrize(
    ("message", "rules"),
    [
        ("no rules yet", None),
        ("pair", (lambda x: x, None)),
        ("tuple of 1", (lambda x: (x, None), lambda _, g: g)),
        (r"sin: .* shape \(\), but got \(2,\)", (lambda x: (x, None), lambda _, g: (np.ones(2),))),
        ("not its argument", (lambda x: (x * leaf(1.0), None), None)),
    ],
)
def test_a_misused_rule_is_named(message, rules):
    function = lazy.custom_vjp(lazy.sin)
    if rules:
        function.defvjp(*rules)
    with pytest.raises((TypeError, ValueError), match=message):
        lazy.grad(function)(1.0)


def test_hooks_see_the_whole_gradient_in_turn_and_may_replace_it():
    x, seen = leaf([1.0, 2.0]), []
    y = x * 3
    loss = (y * y).sum() + y[0]
    y.register_hook(lambda g: seen.append(g.tolist()))
    y.register_hook(lambda g: g.clip(max=10))
    y.register_hook(lambda g: g * 1000).remove()
    loss.backward()
    assert (seen, x.grad.tolist()) == ([[7, 12]], [21, 30])


def test_a_parameters_hook_outlasts_its_updates_and_precedes_accumulation():
    weight = lazy.nn.Parameter(0.0)
    optimizer, handle = lazy.optim.SGD([weight], lr=1), weight.register_hook(lambda g: g + 10)
    for _ in range(2):
        optimizer.zero_grad()
        for _ in range(2):
            (weight * 1).backward()
        optimizer.step()
    assert weight.item() == -44
    handle.remove()
    (weight * 1).backward()
    assert weight.grad.item() == 23


def test_a_hook_is_called_once_for_a_leaf_that_changed_between_uses():
    weight, seen = leaf(1.0), []
    weight.register_hook(lambda g: seen.append(g.item()))
    first = weight * weight
    weight.data = 5.0
    (first + weight * weight).backward()
    assert (seen, weight.grad.item()) == ([12], 12)


def test_a_hook_inside_vmap_sees_one_example_and_jvp_does_not_call_it():
    def function(x):
        (y := x * 1).register_hook(lambda g: g / g.sum())
        return (y * y).sum()

    x = np.float32([[1, 3], [2, 2]])
    shares = [[0.25, 0.75], [0.5, 0.5]]
    assert lazy.vmap(lazy.grad(function))(x).tolist() == shares
    assert lazy.grad(lambda x: lazy.vmap(function)(x).sum())(x).tolist() == shares
    assert lazy.jvp(function, (x[0],), (np.ones(2),))[1].item() == 8


def test_a_misused_hook_is_named():
    with pytest.raises(RuntimeError, match="needs no gradient"):
        lazy.ones(2).register_hook(print)
    (x := leaf(1.0)).register_hook(lambda g: np.ones(2))
    with pytest.raises(ValueError, match=r"shape \(\), but got \(2,\)"):
        (x * 2).backward()
    assert x.grad is None


def test_a_method_can_have_a_rule():
    class Reversal:
        strength = 5

        @partial(lazy.custom_vjp, nondiff_argnums=[0])
        def apply(self, x):
            return x

        apply.defvjp(lambda self, x: (x, None), lambda self, _, g: (-self.strength * g,))

    assert lazy.grad(Reversal().apply)(1.0).item() == -5
