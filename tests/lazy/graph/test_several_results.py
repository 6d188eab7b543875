from dataclasses import dataclass

import numpy as np
import pytest

import lazy
from lazy.fusion.ir.kernels import Call
from lazy.graph import build
from lazy.graph.calls import ArrayType, Routine, call_with_results
from lazy.graph.library import ArrayRoutine


@dataclass(frozen=True)
class Summary(Routine):
    """Each row's position of its maximum, its squares, and its sum."""

    def run(self, xp, x):
        return xp.argsort(x, axis=-1, kind="stable")[..., -1], x * x, x.sum(-1)

    def gradients(self, gs, ys, inputs):
        (x,) = inputs
        by_sums = build.broadcast(build.reshape(gs[2], (*gs[2].shape, 1)), x.shape)
        return {0: gs[1] * x * 2 + by_sums}


@dataclass(frozen=True)
class RowSummary(Summary, ArrayRoutine):
    pass


def summary(x, routine=RowSummary):
    rows = x.shape[:-1]
    types = [ArrayType(rows, lazy.int32), ArrayType(x.shape, x.dtype), ArrayType(rows, x.dtype)]
    return [lazy.Tensor._of(n) for n in call_with_results(routine(), [x._node], types)]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def calls_in(*tensors):
    return [each for each in lazy.explain(*tensors).kernels if isinstance(each.step.work, Call)]


def test_one_step_gives_results_of_different_shapes_and_dtypes(device):
    data = normal(37, 101)
    best, squares, sums = summary(lazy.asarray(data) * 2)
    outputs = best + 1, squares, sums * 3
    assert [len(each.writes) for each in calls_in(*outputs)] == [3]
    lazy.realize(*outputs)
    np.testing.assert_array_equal(outputs[0], data.argmax(-1) + 1)
    np.testing.assert_array_equal(outputs[1], (2 * data) ** 2)
    np.testing.assert_allclose(outputs[2], 6 * data.sum(-1), atol=1e-4)


def test_an_unused_result_gets_no_buffer_and_can_be_read_later(device):
    data = normal(37, 101)
    squares, sums = summary(x := lazy.asarray(data))[1:]
    assert [each.step.work.positions for each in calls_in(sums)] == [(2,)]
    np.testing.assert_allclose(sums, data.sum(-1), atol=1e-4)
    np.testing.assert_array_equal(squares, x.numpy() ** 2)


def test_the_gradients_of_all_results_reach_one_rule(host_device):
    def loss(x):
        _, squares, sums = summary(x)
        return 3 * squares.sum() + (sums * sums).sum()

    data = normal(5, 7, dtype=np.float64)
    np.testing.assert_allclose(lazy.grad(loss)(data), 6 * data + 2 * data.sum(-1, keepdims=True))
    np.testing.assert_allclose(lazy.grad(lambda x: summary(x)[1].sum())(data), 2 * data)


def test_a_second_derivative_adds_the_results_that_the_rule_built(host_device):
    def loss(a):
        q, r = lazy.linalg.qr(a)
        return (q**3).sum() + (r**3).sum()

    a, direction, step = normal(4, 3, dtype=np.float64), np.eye(4, 3) + 0.5, 1e-6
    slope = lazy.grad(loss)
    found = lazy.grad(lambda a: (slope(a) * direction).sum() + loss(a))(a) - slope(a)
    expected = (slope(a + step * direction) - slope(a - step * direction)) / (2 * step)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("routine", "calls"), [(Summary, 3), (RowSummary, 1)])
@pytest.mark.parametrize("size", [3, 0])
def test_vmap_shares_each_call_among_its_results(routine, calls, size, host_device):
    data = normal(size, 5, 7)
    best, squares, sums = lazy.vmap(lambda x: summary(x, routine))(data)
    assert len(calls_in(best, squares, sums)) == (calls if size else 0)
    np.testing.assert_array_equal(best, data.argmax(-1))
    np.testing.assert_array_equal(squares, data * data)
    gradient = lazy.grad(lambda xs: lazy.vmap(lambda x: summary(x, routine)[1])(xs).sum())(data)
    np.testing.assert_array_equal(gradient, 2 * data)


def test_a_call_before_a_tiled_loop_runs_once(cpu):
    data = normal(2000, 3)
    _, squares, sums = summary(lazy.asarray(data))
    kernel = lazy.exp(-(squares @ squares.T)).cumsum(1)  # No chain can keep this in cache.
    result = (kernel @ squares).sum(1) + sums
    with lazy.memory_budget("4MB"):
        assert max(each.launches for each in lazy.explain(result).kernels) > 1
        assert [each.launches for each in calls_in(result)] == [1]
        result.realize()
    expected = (np.exp(-(data**2 @ (data**2).T)).cumsum(1) @ data**2).sum(1) + data.sum(1)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-3)


def test_a_checkpoint_repeats_the_call_for_the_backward_pass(cpu):
    def loss(x):
        _, squares, sums = summary(x)
        return (lazy.sin(squares) * sums[:, None]) @ normal(60, 60)

    def total(function):
        weights, data = normal(60, 60), normal(50, 60, dtype=np.float64)
        return lazy.value_and_grad(lambda x: ((function(x) @ weights) ** 2).sum())(data)

    value, gradient = total(lazy.checkpoint(loss))
    assert [each.is_repeat for each in calls_in(value, gradient)] == [False, True]
    lazy.realize(value, gradient)
    np.testing.assert_allclose(gradient, total(loss)[1], rtol=1e-9)


def test_jit_replays_a_call_with_several_results(host_device):
    factorise = lazy.jit(lambda a: tuple(lazy.linalg.qr(a)))
    for scale in (1, 2, 3):
        q, r = factorise(lazy.asarray(scale * normal(6, 4)))
        np.testing.assert_allclose(q @ r, scale * normal(6, 4), atol=1e-5)


def test_debug_nans_blames_only_the_results_that_are_used():
    sign, logarithm = lazy.linalg.slogdet(np.zeros((3, 3)))
    with lazy.debug_nans():
        assert sign.item() == 0
        with pytest.raises(FloatingPointError, match="slogdet gave -inf"):
            logarithm.item()


def test_explain_names_the_call_and_its_results(cpu, tmp_path):
    q, r = lazy.linalg.qr(normal(40, 30))
    report = lazy.explain(q * 2, r)
    report.save(tmp_path / "plan.dot")
    assert "qr[1]" in (tmp_path / "plan.dot").read_text()
    assert report.kernels[0].name == "qr"
    assert report.kernels[1].reads[0].unfused.startswith("kernel 1 calls a library for qr")


def test_some_results_may_be_empty(host_device):
    with lazy.debug_nans():
        q, r = lazy.linalg.qr(np.zeros((3, 0)), "complete")
        lazy.realize(q, r)
    np.testing.assert_array_equal(q, np.eye(3))
    assert r.shape == (3, 0)
