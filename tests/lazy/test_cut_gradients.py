"""No conversion cuts a gradient without a word."""

import math

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

import lazy
from lazy import nn

CUTS = {
    "sparse": lambda x: scipy.sparse.eye_array(2).tocsr() @ x,
    "math": lambda x: math.exp(x[0]),
    "complex": lambda x: complex(x[0]).real,
    "list": lambda x: np.array([x[0], x[1]]),
    "element": lambda x: np.zeros(2).__setitem__(0, x[0]) or 1,
    "ufunc": lambda x: scipy.special.struve(0, x),
    "dlpack": lambda x: np.from_dlpack(x),
}
DERIVATIVES = {
    "grad": lambda f, x: lazy.grad(f)(x),
    "jvp": lambda f, x: lazy.jvp(f, (x,), (x,)),
    "jit": lambda f, x: lazy.jit(lazy.grad(f))(x),
    "custom rule under a second derivative": lambda f, x: lazy.hessian(ruled(f))(x),
}


def ruled(function):
    wrapped = lazy.custom_vjp(function)
    wrapped.defvjp(lambda x: (function(x), x), lambda x, g: (g * x,))
    return wrapped


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_a_conversion_inside_a_derivative_raises(cut, derivative):
    with pytest.raises((TypeError, ValueError)) as caught:
        derivative(lambda x: (x * cut(x)).sum(), lazy.asarray(np.array([1.0, 2.0])))
    # NumPy words the error of an assignment itself.
    assert "cut the gradient" in f"{caught.value} {caught.value.__cause__}"


def test_values_can_still_be_asked_for_inside_a_derivative():
    seen, weight = [], nn.Parameter(lazy.ones(()))

    def f(x):
        with lazy.no_grad():
            seen.append(float(x))
        seen.extend([x.item(), x.numpy(), float(x.detach()), float(f"{x:.1f}"), 2 * float(weight)])
        return x * x if x > 0 else x

    assert lazy.grad(f)(2.0) == 4
    assert seen == [2] * 6


def test_an_array_is_refused_only_while_a_gradient_can_flow():
    layer = nn.Linear(3, 2)
    logits = layer(lazy.ones((4, 3)))
    loss, spread = logits.sum(), logits.std()
    for each in (layer.weight, logits, loss):
        with pytest.raises(TypeError, match="cut the gradient"):
            np.asarray(each)
        with lazy.no_grad():
            assert_allclose(np.asarray(each), each.numpy())
    assert float(loss) == loss.item()
    loss.backward()
    assert_allclose(np.array([loss, spread]), [loss.item(), spread.item()])
    assert_allclose(np.asarray(layer.bias.grad), 4)


@pytest.mark.parametrize("by_backward", [False, True])
def test_a_custom_rule_may_use_any_library(by_backward):
    @lazy.custom_vjp
    def j0(x):
        return lazy.asarray(scipy.special.j0(np.asarray(x)))

    j0.defvjp(lambda x: (j0(x), x), lambda x, g: (-g * scipy.special.j1(np.asarray(x)),))
    x = lazy.asarray(np.array([1.0, 2.0]), requires_grad=by_backward)
    if by_backward:
        j0(x).sum().backward()
    found = x.grad if by_backward else lazy.grad(lambda x: j0(x).sum())(x)
    assert_allclose(found.numpy(), -scipy.special.j1([1, 2]))


def bowl(w):
    return ((w - lazy.arange(3)) ** 2).sum() + (w[0] * w[1]) ** 2


@pytest.mark.parametrize(
    "method",
    [
        "L-BFGS-B",
        "BFGS",
        "CG",
        "TNC",
        "SLSQP",
        "Newton-CG",
        "trust-constr",
        "trust-exact",
        "trust-krylov",
        "trust-ncg",
        "dogleg",
    ],
)
def test_scipys_optimizers_take_value_and_grad(method):
    hess = lazy.hessian(bowl) if "trust" in method or method in ("dogleg", "Newton-CG") else None
    found = scipy.optimize.minimize(
        lazy.value_and_grad(bowl), np.full(3, 0.2), jac=True, hess=hess, method=method
    )
    assert type(found.x) is np.ndarray
    assert_allclose(found.x, [0, 1, 2], atol=1e-3)


@pytest.mark.parametrize("solve", [scipy.optimize.least_squares, scipy.optimize.root])
def test_scipys_solvers_take_jacobians(solve):
    def residuals(w):
        return lazy.asarray(w) ** 3 - lazy.asarray([1, 8])

    assert_allclose(solve(residuals, np.full(2, 1.5), jac=lazy.jacobian(residuals)).x, [1, 2], 1e-6)
