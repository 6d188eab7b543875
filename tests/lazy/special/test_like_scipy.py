"""Every public special function against SciPy's, and its gradients against finite differences."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
from scipy import special as theirs

import lazy
from lazy import special
from tests.oracles import assert_close, launches, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

OF_ARRAYS = {"softmax", "log_softmax", "logsumexp", "multigammaln", "polygamma"}
ELEMENTWISE = sorted(set(special.__all__) - OF_ARRAYS)
COMPOSED = """boxcox boxcox1p cosm1 entr expit exprel gammasgn huber inv_boxcox inv_boxcox1p kl_div
    log_expit loggamma logit pseudo_huber rel_entr softplus xlog1py xlogy""".split()  # noqa: SIM905
# The arguments that have no gradient. Others have their domains around 0.2 to 0.8.
FIXED = {
    **{name: [0] for name in ("jv", "jn", "yv", "iv", "kv", "ive", "kve", "hyp0f1", "zeta")},
    "hyp1f1": [0, 1],
    "hyperu": [0, 1],
    "hyp2f1": [0, 1, 2],
    "ellipj": [1],
}
OFFSETS = {"zeta": [2, 0], "ndtri_exp": [-1], "comb": [3, 0]}


def arguments_for(name, shape=(5,)):
    count = len(inspect.signature(getattr(special, name)).parameters)
    drawn = np.random.default_rng(1).uniform(0.2, 0.8, (count, *shape))
    return [each + by for each, by in zip(drawn, OFFSETS.get(name, [0] * count), strict=True)]


def stacked(found):
    return lazy.stack(found) if isinstance(found, tuple) else found


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_values_shapes_and_dtypes(name):
    function, arguments = getattr(special, name), arguments_for(name)
    expected = np.array(getattr(theirs, name)(*arguments))
    np.testing.assert_allclose(stacked(function(*arguments)), expected, rtol=1e-13)
    for dtype in (np.float16, np.float32):
        found = stacked(function(arguments[0].astype(dtype)[:, None], *map(min, arguments[1:])))
        assert found.dtype == dtype and found.numpy().shape[-2:] == (5, 1)
    assert stacked(function(*arguments_for(name, (0, 3)))).numpy().shape[-2:] == (0, 3)
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("name", COMPOSED)
def test_composed_functions_at_special_values(name, cpu):
    values = [0, 1, -1, 0.5, 0.501, -2.5, 3, 1e-9, -1e-9, 1e-310, 40, -40, np.inf, -np.inf, np.nan]
    count = len(arguments_for(name))
    if count == 2 or name == "loggamma":  # At these, SciPy's answers are accidents.
        values = [each for each in values if each != 1e-310 and not np.isinf(each)]
    grid = [np.array(each) for each in zip(*itertools.product(values, repeat=count), strict=True)]
    expected = getattr(theirs, name)(*grid)
    found = getattr(special, name)(*grid).numpy()
    np.testing.assert_allclose(found, expected, rtol=2e-13, atol=1e-16)


def assert_slope(function, point, which, tolerance):
    def at(by):
        return function(*(x + by * (n == which) for n, x in enumerate(point))).numpy()

    slope = lazy.grad(lambda *each: function(*each).sum(), which)(*point)
    step = 1e-4
    expected = (8 * (at(step) - at(-step)) - at(2 * step) + at(-2 * step)) / (12 * step)
    np.testing.assert_allclose(slope, expected, rtol=tolerance, atol=tolerance / 100)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_first_and_second_derivatives(name):
    point = arguments_for(name)

    def function(*arguments):
        found = getattr(special, name)(*arguments)
        return sum(x * n for n, x in enumerate(found, 1)) if isinstance(found, tuple) else found

    for which in range(len(point)):
        slope = lazy.grad(lambda *each: function(*each).sum(), which)
        if which in FIXED.get(name, ()):
            with pytest.raises(NotImplementedError, match=f"no gradient for argument {which + 1}"):
                slope(*point)
            continue
        assert_slope(function, point, which, 1e-8)
        assert_slope(slope, point, which, 1e-5)


@pytest.mark.parametrize(
    ("name", "at"),
    [
        *((name, [-7.3, -0.02, 0, 0.029, 0.031, 9]) for name in ("j1", "i1", "exprel", "softplus")),
        ("i1e", [-7.3, -0.02, 0.029, 0.031, 9]),
        ("rgamma", [-3, -2.5, -1, 0, 0.4, 0.6, 20]),
        ("erfcx", [-2, 0, 4.9, 5.1, 1e6]),
        ("log_ndtr", [-1e3, -40, 0, 5, 50]),
        ("digamma", [-3.3, 1e3]),
    ],
)
def test_slopes_where_their_formulas_change(name, at):
    assert_slope(getattr(special, name), [np.array(at, float)], 0, 1e-7)


def test_gradients_by_shapes_far_out_in_a_tail(cpu):
    a, x = np.array([0.01, 3, 50, 2000, 2]), np.array([0.5, 1e-30, 4, 2100, 0])
    found = lazy.grad(lambda a: special.gammainc(a, x).sum())(a)
    step = 1e-6 * np.sqrt(a)
    expected = (theirs.gammainc(a + step, x) - theirs.gammainc(a - step, x)) / (2 * step)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_branch_that_is_not_taken_adds_nothing():
    for function in (special.ndtri, special.ellipk):
        slope = lazy.grad(lambda x, f=function: lazy.where(x < 1, f(x * x), 0).sum())
        assert slope(np.array([0.5, 2])).numpy()[1] == 0


def test_xlogy_at_zero_has_the_slope_of_its_formula():
    by_x, by_y = lazy.grad(lambda x, y: special.xlogy(x, y).sum(), (0, 1))(
        *np.array([[0.0, 0], [2, 0]])
    )
    assert by_x.tolist() == [np.log(2), 0] and by_y.tolist() == [0, 0]


def test_every_device_has_them(device):
    x = normal(1003) * 3
    ours, wide = lazy.asarray(x).realize(), x.astype(float)

    def program(module, x):
        light = module.ndtr(x) + module.i0e(x) + module.gammaln(abs(x) + 1) + module.j1(x)
        return light + module.gammainc(2, abs(x)) + module.dawsn(x)

    assert_close(program(special, ours), program(theirs, wide))


def test_they_fuse_with_their_gradients_and_in_any_layout(cpu):
    x = normal(301, 70, dtype=np.float64)
    ours = lazy.asarray(x).realize()
    value, slope = lazy.vjp(lambda x: special.log_ndtr(x.T * 2) + special.erfc(x[0])[:, None], ours)
    assert launches(special.gammaln(ours), lazy.grad(lambda x: special.gammaln(x).sum())(ours)) == 1
    assert_close(value, theirs.log_ndtr(x.T * 2) + theirs.erfc(x[0])[:, None], 1e-14)
    assert slope(value)[0].shape == x.shape
    assert_close(special.ndtr(ours.T), theirs.ndtr(x.T), 1e-14)
    assert_close(
        special.ndtr(lazy.broadcast_to(ours[0], x.shape)), [theirs.ndtr(x[0])] * 301, 1e-14
    )


def test_they_run_in_loops_and_batches(cpu):
    def step(x, _):
        return special.ndtr(x) + special.gammainc(2.0, x), x

    expected = 0.3
    for _ in range(9):
        expected = theirs.ndtr(expected) + theirs.gammainc(2, expected)
    assert lazy.scan(step, lazy.asarray(0.3), None, length=9)[0].item() == pytest.approx(expected)
    x = normal(3, 4, dtype=np.float64)
    found = lazy.vmap(lambda row: special.erfc(row) + special.airy(row)[2])(x)
    assert_close(found, theirs.erfc(x) + theirs.airy(x)[2], 1e-14)


def test_a_budget_tiles_them_and_explain_names_them(cpu):
    x = lazy.linspace(0, 1, 700).realize()
    with lazy.memory_budget("3MB"):
        total = special.ndtr(special.dawsn(x[:, None] - x)).sum()
        assert "ndtr" in str(lazy.explain(total))
        assert total.item() == pytest.approx(700**2 / 2)  # The array is antisymmetric.


def test_scipys_ufuncs_reach_them():
    x = lazy.asarray([0.2, 0.7], requires_grad=True)
    for name, more in {"ndtri": [], "psi": [], "betainc": [2, 3], "xlogy": [2], "j0": []}.items():
        found = inspect.unwrap(getattr(theirs, name))(*more, x)
        assert found.requires_grad and not found.is_realized
        np.testing.assert_allclose(found.numpy(), getattr(theirs, name)(*more, x.numpy()))
    assert all(each.requires_grad for each in theirs.airy(x))
    with pytest.warns(UserWarning, match="lazy has no struve"):
        theirs.struve(1, x.detach())


def test_complex_arguments_go_to_scipy_or_are_refused(host_device):
    z = np.array([1 + 2j, -0.5j])
    for name in ("erf", "gamma", "loggamma"):
        np.testing.assert_allclose(getattr(special, name)(z), getattr(theirs, name)(z))
    with pytest.raises(TypeError, match="j0 needs real numbers"):
        special.j0(z)
    with pytest.raises(TypeError, match=r"gammainc\(a, x\) was given 1"):
        special.gammainc(1)


def test_functions_of_whole_arrays():
    x, b = normal(4, 5, dtype=np.float64) * 300, normal(5, dtype=np.float64) * [1, 0, 1, 1, 1]
    for axis in (None, 0, (0, 1)):
        assert_close(special.softmax(x, axis), theirs.softmax(x, axis), 1e-14)
        assert_close(special.log_softmax(x, axis), theirs.log_softmax(x, axis), 1e-14)
        assert_close(special.logsumexp(x, axis), theirs.logsumexp(x, axis), 1e-14)
        found = special.logsumexp(x, axis, b, True, True)
        assert_close(lazy.stack(found), theirs.logsumexp(x, axis, b, True, True), 1e-14)
    x = abs(x) / 100 + 2
    assert_close(special.multigammaln(x, 4), theirs.multigammaln(x, 4), 1e-14)
    for n in (0, 1, 3, np.arange(5)):
        assert_close(special.polygamma(n, x), theirs.polygamma(n, x), 1e-14)
        assert_slope(lambda x, n=n: special.polygamma(n, x), [x], 0, 1e-8)
    with pytest.raises(ValueError, match=r"a must be above 1\.5"):
        special.multigammaln([3, 1], 4).numpy()


def test_sums_of_exponentials_take_complex_values():
    z = np.array([1 + 1j, 3 - 2j, 0.5j])
    np.testing.assert_allclose(special.softmax(z).numpy(), theirs.softmax(z))
    found = special.logsumexp(z, b=[1, 2, 3]).numpy()
    np.testing.assert_allclose(found, theirs.logsumexp(z, b=[1, 2, 3]))
