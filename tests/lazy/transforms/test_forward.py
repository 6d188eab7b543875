"""`jvp`, Jacobians and Hessians, against finite differences and closed forms."""

import numpy as np
import pytest

import lazy
from tests.devices.test_gradient_rules import FUNCTIONS, SHAPE
from tests.oracles import assert_close, launches, normal


@pytest.mark.parametrize("name", FUNCTIONS)
@lazy.use_device("numpy")
def test_every_primitive_pushes_a_tangent_forward(name):
    function, step = FUNCTIONS[name], 1e-7
    a, b, along_a, along_b = (normal(*SHAPE, dtype=np.float64, seed=n) for n in range(1, 5))
    _, tangent = lazy.jvp(function, (a, b), (along_a, along_b))
    ahead, behind = (
        function(lazy.asarray(a + by * along_a), lazy.asarray(b + by * along_b)).numpy()
        for by in (step, -step)
    )
    assert_close(tangent, (ahead - behind) / (2 * step), 1e-5)


def test_a_tangent_fuses_with_its_value(cpu):
    x, along = normal(300, 67), normal(300, 67, seed=1)
    value, tangent = lazy.jvp(lambda x: lazy.exp(x).sum(1), (x,), (along,))
    assert launches(value, tangent) == 1
    assert_close(tangent, (np.exp(x) * along).sum(1))


def test_tangents_have_the_structure_of_the_output():
    def function(weights, x):
        return {"y": weights["w"] * x, "count": (x > 0).sum(), "same": x}, "aux"

    primals, tangents = ({"w": 2.0, "unused": 1.0}, 3.0), ({"unused": 9.0, "w": 1.0}, 10.0)
    output, tangent, aux = lazy.jvp(function, primals, tangents, has_aux=True)
    assert (output["y"].item(), aux) == (6, "aux")
    assert {name: each.item() for name, each in tangent.items()} == {
        "y": 23,
        "count": 0,
        "same": 10,
    }
    assert not tangent["y"].requires_grad


def test_a_branch_not_taken_adds_nothing_to_a_tangent():
    x = np.float32([-1, 0, 4])
    _, tangent = lazy.jvp(lambda x: lazy.where(x > 0, lazy.sqrt(x), 0), (x,), (np.ones(3),))
    assert tangent.tolist() == [0, 0, 0.25]


def forward(function):
    return lambda x: lazy.jvp(function, (x,), (1.0,))[1]


@pytest.mark.parametrize("outer", [forward, lazy.grad, lazy.jacobian, lazy.jacfwd])
@pytest.mark.parametrize("inner", [forward, lazy.grad, lazy.jacobian, lazy.jacfwd])
def test_the_modes_nest_without_confusing_their_variables(outer, inner):
    assert outer(inner(lambda x: x**4))(2.0).item() == 48
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(3.0).item() == 1
    assert outer(lambda x: inner(lambda y: x * y * y)(x))(3.0).item() == 12


def test_backward_reaches_through_a_tangent():
    weight, along = (lazy.asarray(each, requires_grad=True) for each in (3.0, 5.0))
    lazy.jvp(lambda x: weight * x * x, (2.0,), (along,))[1].backward()
    assert (weight.grad.item(), along.grad.item()) == (20, 12)


@pytest.mark.parametrize("jacobian", [lazy.jacobian, lazy.jacfwd])
def test_a_jacobian_has_the_outputs_axes_and_then_the_arguments(jacobian, device):
    w, x = normal(4, 3), normal(3, 19)
    found = jacobian(lambda w, x: {"y": lazy.tanh(w @ x), "sum": w.sum()}, argnums=(0, 1))(w, x)
    slope = 1 - np.tanh(w @ x) ** 2
    assert_close(found["y"][0], np.einsum("ij,ia,bj->ijab", slope, np.eye(4), x))
    assert_close(found["y"][1], np.einsum("ij,ia,jb->ijab", slope, w, np.eye(19)))
    assert_close(found["sum"][0], np.ones((4, 3)))
    assert_close(found["sum"][1], np.zeros((3, 19)))


def test_the_hessian_of_log_sum_exp(host_device):
    x = normal(67, dtype=np.float64)
    found, aux = lazy.hessian(lambda x: (lazy.log(lazy.exp(x).sum()), x + 1), has_aux=True)(x)
    shares = np.exp(x) / np.exp(x).sum()
    assert_close(found, np.diag(shares) - np.outer(shares, shares), 1e-12)
    assert_close(aux, x + 1)


def test_a_hessian_of_a_tree_is_a_tree_of_trees():
    found = lazy.hessian(lambda p: p["a"] ** 3 * p["b"].sum())({"a": 2.0, "b": np.ones(2)})
    assert [[each.tolist() for each in row.values()] for row in found.values()] == [
        [24, [12, 12]],
        [[12, 12], [[0, 0], [0, 0]]],
    ]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "tuple of primals", lambda: lazy.jvp(lazy.sin, 1.0, 1.0)),
        (ValueError, "tuple of 1", lambda: lazy.jvp(lazy.sin, (1.0,), (1.0, 2.0))),
        (ValueError, r"shape \(\), but got \(1,\)", lambda: lazy.jvp(abs, (1.0,), (np.ones(1),))),
        (TypeError, "not bool", lambda: lazy.jacobian(lambda x: x > 0)(1.0)),
    ],
)
def test_misuse_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
