"""`grad`, `value_and_grad` and `vjp` over trees, nested in each other and in `backward`."""

import numpy as np
import pytest

import lazy


def test_gradients_have_the_structure_of_their_arguments():
    def loss(weights, scale, unused):
        return (weights["w"][0] * weights["b"]).sum() * scale, {"seen": weights["b"] + 1, "n": 3}

    weights = {"w": [lazy.asarray([1.0, 2.0])], "b": lazy.asarray(3.0)}
    (value, aux), (by_weights, by_unused) = lazy.value_and_grad(loss, (0, 2), True)(weights, 2, 1.0)
    assert (value.item(), aux["seen"].item(), aux["n"], by_unused.item()) == (18, 4, 3, 0)
    assert (by_weights["w"][0].tolist(), by_weights["b"].item()) == ([6, 6], 6)
    assert not any(each.requires_grad for each in (value, aux["seen"], by_weights["b"]))


def test_derivatives_to_any_order(host_device):
    function = lambda x: lazy.sin(x) * x  # noqa: E731
    for _ in range(4):
        function = lazy.grad(function)
    assert function(np.float64(0.7)).item() == pytest.approx(0.7 * np.sin(0.7) - 4 * np.cos(0.7))


def test_nested_derivatives_do_not_confuse_their_variables():
    assert lazy.grad(lambda x: x * lazy.grad(lambda y: x + y)(x))(3.0).item() == 1
    assert lazy.grad(lambda x: lazy.grad(lambda y: x * y * y)(x))(3.0).item() == 12


def test_backward_reaches_through_grad():
    weight = lazy.asarray(3.0, requires_grad=True)
    slope = lazy.grad(lambda x: weight * x * x)(2.0)
    assert weight.grad is None
    (slope * slope).backward()
    assert weight.grad.item() == 2 * 12 * 4
    with lazy.no_grad():
        slope = lazy.grad(lambda x: weight * x * x)(2.0)
    assert (slope.item(), slope.requires_grad) == (12, False)


def test_reading_a_value_inside_the_function_cuts_nothing():
    def function(x):
        y = x * x
        return y * x if y.item() > 1 else y

    assert lazy.grad(function)(2.0).item() == 12


def test_a_pullback_works_again_and_after_its_output_is_realized():
    (product, total), pullback = lazy.vjp(lambda a, b: (a * b, a.sum()), np.float32([1, 2]), 3.0)
    lazy.realize(product, total)
    for scale in (1, 2):
        by_a, by_b = pullback((np.float32([scale, 0]), 10.0))
        assert (by_a.tolist(), by_b.item()) == ([3 * scale + 10, 10], scale)
    with pytest.raises(ValueError, match=r"\(2,\), but got \(3,\)"):
        pullback((np.ones(3), 1.0))
    with pytest.raises(ValueError, match="tuple of 2"):
        pullback(1.0)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("one float", lambda: lazy.grad(lambda x: x)(np.ones(2))),
        ("int64", lambda: lazy.grad(lambda x: x * 1.0)(1)),
        ("pair", lambda: lazy.grad(lambda x: x, has_aux=True)(1.0)),
        ("argnums", lambda: lazy.grad(lambda x: x, argnums=1)(1.0)),
    ],
)
def test_misuse_is_named(message, call):
    with pytest.raises(TypeError, match=message):
        call()
