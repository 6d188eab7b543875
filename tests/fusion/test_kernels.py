"""Which programs become one kernel, and that the kernel is right."""

import math

import numpy as np
import pytest

import lazy
from benchmarks import workloads
from benchmarks.engines import ENGINES
from lazy.fusion.ir.kernels import Reduce
from lazy.fusion.ir.terms import walk
from tests.fusion.works import works_of
from tests.oracles import assert_close, assert_same, launches, normal

pytestmark = pytest.mark.usefixtures("cpu")


class Float64:
    """NumPy, with the one function that it lacks."""

    erf = staticmethod(np.vectorize(math.erf))

    def __getattr__(self, name):
        return getattr(np, name)


def positive(length):
    return [abs(normal(length, seed=seed)) + 0.5 for seed in range(3)]


ONE_KERNEL = {
    "bias-gelu-residual": (workloads.bias_gelu_residual, [(257, 1001), (1001,), (257, 1001)]),
    "black-scholes": (workloads.black_scholes, None),
    "softmax": (lambda xp, x: [workloads.softmax(xp, x)], [(257, 1001)]),
    "softmax of short rows": (lambda xp, x: [workloads.softmax(xp, x)], [(40_001, 5)]),
    "layer norm": (lambda *args: [workloads.layer_norm(*args)], [(3, 87, 1001), (1001,), (1001,)]),
    "channel norm": (lambda xp, x: [workloads.standardised(xp, x, 1)], [(33, 19, 21, 23)]),
    "nearest centroid": (workloads.nearest_centroid, [(5003, 31), (65, 31)]),
    "which centroid": (
        lambda xp, x, c: [((x[:, None] - c) ** 2).sum(-1).argmin(-1)],
        [(5003, 31), (65, 31)],
    ),
    "n-body": (workloads.n_body, [(1001, 3), (1001,)]),
    "views": (lambda xp, x: [xp.exp(x).T[::2].reshape(-1, 7).sum(1)], [(259, 402)]),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_runs_as_one_launch_with_no_temporary(name):
    function, shapes = ONE_KERNEL[name]
    arrays = (
        [normal(*each, seed=n) for n, each in enumerate(shapes)] if shapes else positive(50_001)
    )
    results = function(lazy, *map(lazy.asarray, arrays))
    (kernel,) = lazy.explain(results).kernels
    assert (len(kernel.writes), launches(results)) == (len(results), 1)
    expected = function(Float64(), *(each.astype(np.float64) for each in arrays))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)


def test_column_sums_share_the_pass_over_the_rows():
    arrays = [normal(*shape, seed=n) for n, shape in enumerate([(2048, 300)] * 2 + [(300,)] * 2)]
    run = ENGINES["lazy"][1]().prepare(workloads.layer_norm_gradient)
    with lazy.profile() as profile:
        _, by_weight, by_bias = run(*map(lazy.asarray, arrays))
    upstream, x = (each.astype(np.float64) for each in arrays[:2])
    assert_close(by_weight, (upstream * workloads.standardised(np, x, -1)).sum(0))
    assert_close(by_bias, upstream.sum(0))
    assert profile.peak_bytes < 3.3 * arrays[0].nbytes
    assert profile.launches == 3


def test_common_subexpressions_merge_and_dead_work_is_dropped():
    x = lazy.asarray(normal(5001))
    unused = lazy.sin(x)
    (kernel,) = lazy.explain(lazy.exp(x * 2) + lazy.exp(x * 2), lazy.exp(x * 3)).kernels
    assert (kernel.source.count("exp("), kernel.source.count("sin(")) == (2, 0)
    assert not unused.is_realized


def test_an_elementwise_value_has_the_same_bits_however_it_is_fused():
    def steps(x, between):
        for function in (lazy.tanh, lambda y: y * y + y, lazy.exp, lambda y: y / 7, lazy.erf):
            x = between(function(x))
        return x

    x = lazy.asarray(normal(301, 333))
    separate = steps(x, lazy.Tensor.realize).numpy()
    assert_same(steps(x, lambda y: y), separate)
    assert_same(steps(x.T, lambda y: y).T, separate)
    assert_same(steps(x[7, 9], lambda y: y), separate[7, 9])


def test_a_matmul_reads_views_in_place():
    packed = normal(3, 70, 2, 4, 16)
    q, k = lazy.unstack(lazy.asarray(packed).transpose(2, 0, 3, 1, 4))
    scores = q @ k.mT[..., ::-1]
    assert launches(scores) == 1
    assert_close(scores, np.einsum("bihd,bjhd->bhij", packed[:, :, 0], packed[:, ::-1, 1]))


def test_a_long_formula_is_cut_into_kernels():
    arrays = [normal(3001, seed=seed) for seed in range(1000)]
    total, stacked = sum(map(lazy.asarray, arrays)), lazy.stack(arrays)
    assert 1 < launches(total) < 20
    assert_same(total, sum(arrays))
    assert_same(stacked, np.stack(arrays))


def test_large_arrays_are_streamed_correctly():
    x = normal(2049, 2048)
    assert_same(lazy.asarray(x) * 2, x * 2)
    assert_same(
        lazy.asarray(x)[:, 1:].max(1, keepdims=True) - x, x[:, 1:].max(1, keepdims=True) - x
    )


def test_a_value_read_at_two_places_is_not_inlined_over_and_over():
    x = lazy.asarray(normal(4096))
    for _ in range(40):
        x = lazy.concat([x, x])[1000:5096]
    assert_same(x, np.roll(normal(4096), -40 * 1000))


@pytest.mark.parametrize("join", ["concat", "pad"])
def test_a_sum_that_joins_a_larger_array_is_computed_only_for_its_own_part(join):
    cache, terms = normal(33, 40, 64), normal(33, 1, 64, 301)

    def joined(xp, cache, new):
        if join == "pad":
            return xp.pad(new, [(0, 0), (40, 0), (0, 0)])
        return xp.concatenate([cache, new], axis=1)

    found = joined(lazy, lazy.asarray(cache), lazy.asarray(terms).sum(-1))
    summed = sum(
        math.prod(loop.extent for loop in (*work.domain, *stage.serial, *stage.parallel))
        for work in works_of(found)
        for stage in work.stages
        if any(isinstance(term, Reduce) for term in walk(stage.stores))
    )
    assert summed == 33 * 64
    assert_close(found, joined(np, cache, terms.sum(-1)), 1e-4)
