"""What gradients are at the awkward points, and what the backward pass reads and releases."""

import numpy as np
import pytest

import lazy
from lazy.graph.traversal import ancestry, needed
from lazy.nn.functional import dropout, relu
from tests.oracles import WIDE, assert_close, assert_same, launches, normal, tiled


def leaf(values, dtype=np.float32):
    return lazy.asarray(np.array(values, dtype), requires_grad=True)


def gradient_of(function, values):
    x = leaf(tiled(values))
    function(x).sum().backward()
    return x.grad


def test_backward_runs_nothing_and_reaches_through_a_chain(device):
    with lazy.profile() as profile:
        gradient = gradient_of(lambda x: lazy.exp(2 * x), [0, 1])
    assert profile.launches == 0
    assert_close(gradient, tiled([2, 2 * np.exp(2)]))


SLOPES = {
    lazy.negative: lambda x: -np.ones_like(x),
    lazy.abs: np.sign,
    lazy.square: lambda x: 2 * x,
    lazy.sqrt: lambda x: 0.5 / np.sqrt(x),
    lazy.reciprocal: lambda x: -1 / x**2,
    lazy.exp: np.exp,
    lazy.expm1: np.exp,
    lazy.log: lambda x: 1 / x,
    lazy.log1p: lambda x: 1 / (1 + x),
    lazy.log2: lambda x: 1 / (x * np.log(2)),
    lazy.sin: np.cos,
    lazy.cos: lambda x: -np.sin(x),
    lazy.tan: lambda x: 1 / np.cos(x) ** 2,
    lazy.tanh: lambda x: 1 / np.cosh(x) ** 2,
    lazy.sigmoid: lambda x: 0.25 / np.cosh(x / 2) ** 2,
    lazy.erf: lambda x: 2 / np.sqrt(np.pi) * np.exp(-(x**2)),
}


def test_the_chain_passes_through_each_unary_op(device):
    points = [0.1, 0.35, 0.6]
    gradients = [gradient_of(lambda x, f=f: f(2 * x), points) for f in SLOPES]
    lazy.realize(gradients)
    for gradient, slope in zip(gradients, SLOPES.values(), strict=True):
        assert_close(gradient, 2 * slope(2 * tiled(points, np.float64)))


def test_only_what_depends_on_a_leaf_needs_a_gradient():
    x, constant = leaf([1, 2]), lazy.asarray([3.0, 4.0], "float32")
    assert (x * constant).requires_grad
    assert not any(each.requires_grad for each in (constant * 2, x > 1, x.detach(), x.argmax()))
    with lazy.no_grad():
        assert not any(each.requires_grad for each in (x * 2, x.reshape(2), x[:], lazy.array(x)))
    with pytest.raises(RuntimeError, match="requires_grad"):
        constant.sum().backward()
    with pytest.raises(TypeError, match="int64"):
        lazy.asarray([1], requires_grad=True)


def test_no_work_is_planned_for_an_operand_that_needs_no_gradient(cpu):
    weight, data = leaf(normal(64, 64)), lazy.asarray(normal(64, 64))
    (data @ weight).backward(normal(64, 64, seed=1))
    assert data.grad is None
    assert [kernel.name for kernel in lazy.explain(weight.grad).kernels] == ["matmul"]


NOTHING = [lazy.negative, lazy.sum, lazy.mean, lambda x: (x + 1) * 2 / 3, lambda x: x - x + x]
OUTPUT = [lazy.exp, lazy.sqrt, lazy.tanh, lazy.reciprocal, lazy.sigmoid]
INPUT = [lazy.log, lazy.sin, lazy.cos, lazy.tan, lazy.square, lazy.abs]
INPUT += [lambda x: x * x, lambda x: x / x, lambda x: x @ x]


@pytest.mark.parametrize("function", [*NOTHING, *OUTPUT, *INPUT])
def test_backward_reads_only_what_it_must(function):
    x = leaf(np.ones((2, 2)))
    y = function(x).realize()
    y.backward(lazy.ones(y.shape, "float32"))
    read = set(needed([x.grad._node]))
    assert (x._node in read, y._node in read) == (function in INPUT, function in OUTPUT)


@pytest.mark.parametrize("axes", [None, (), 0, (0, 2), -1])
def test_the_gradient_of_a_sum_or_mean_is_a_broadcast(axes, device):
    x = leaf(normal(30, 40, 50))
    upstream = normal(*x.sum(axes).shape)
    (x.sum(axes) + x.mean(axes)).backward(upstream)
    spread = np.broadcast_to(upstream.reshape(x.sum(axes, keepdims=True).shape), x.shape)
    assert_close(x.grad, spread * (1 + upstream.size / x.size))


def test_that_broadcast_is_never_stored_on_the_way(device):
    x = leaf(normal(1000, 1))
    lazy.broadcast_to(x * 2, (1000, 10_000)).mean().backward()
    with lazy.profile() as profile:
        assert_close(x.grad, np.full((1000, 1), 2e-3))
    assert profile.peak_bytes < 50_000


def test_an_empty_axis_has_an_empty_gradient(device):
    x = leaf(np.ones((0, 3)))
    (x.sum(0) + x.mean(1).sum() + x.prod(0)).sum().backward()
    assert x.grad.numpy().shape == (0, 3)


@pytest.mark.parametrize(("shape", "given"), [((), (1,)), ((3,), (2,)), ((3,), ()), ((3,), (1, 3))])
def test_a_gradient_of_the_wrong_shape_is_refused(shape, given):
    with pytest.raises(ValueError) as error:
        (leaf(np.ones(shape)) * 2).backward(np.ones(given))
    assert f"{shape}, but got {given}" in str(error.value)


def test_summing_a_broadcast_scales_instead(device):
    x = leaf(np.ones((3, 1)))
    total = lazy.broadcast_to(x, (4, 3, 2)).sum()
    total.backward()
    planned = " ".join(kernel.source for kernel in lazy.explain(total).kernels)
    assert "multiply" in planned
    assert "< 24" not in planned and "(4, 3, 2)" not in planned
    assert (total.item(), x.grad.tolist()) == (24, [[8], [8], [8]])


def test_a_float16_gradient_accumulates_in_float32(device):
    x = leaf([1], np.float16)
    (x * np.ones(4096, np.float16)).sum().backward()
    assert x.grad.tolist() == [4096]


@pytest.mark.parametrize("both", [False, True])
def test_the_gradient_of_a_divisor_neither_overflows_nor_vanishes(both, device):
    a = lazy.asarray(tiled([1e30, 1e-25, 0]), requires_grad=both)
    b = leaf(tiled([1e30, 1e-25, 1e-25]))
    (a / b).sum().backward()
    np.testing.assert_allclose(b.grad.numpy(), tiled([-1e-30, -1e25, 0]), rtol=1e-6)


def test_each_gradient_is_summed_to_its_operands_shape(device):
    a, b = leaf(np.full((70, 1), 8)), leaf(np.full(33, 2))
    (a / b).sum().backward()
    assert_same(a.grad, np.full((70, 1), 16.5, np.float32))
    assert_same(b.grad, np.full(33, -140, np.float32))


def test_shared_work_is_differentiated_once(device):
    y = x = leaf(np.ones(2001))
    for _ in range(60):
        y = y / y + y
    y.sum().backward()
    assert len(ancestry([x.grad._node])) < 1000
    assert_close(x.grad, np.ones(2001))


def test_gradients_at_corners(device):
    assert_same(gradient_of(relu, [0, 1, -1]), tiled([0, 1, 0]))
    assert_same(gradient_of(abs, [0, 2, -2]), tiled([0, 1, -1]))
    assert_same(gradient_of(lambda x: lazy.maximum(x, 0), [0, 1, -1]), tiled([0.5, 1, 0]))
    assert_close(gradient_of(lambda x: x**0.0, [0, 2]), tiled([0]))
    assert_same(gradient_of(lambda x: x**2.0, [0, -3]), tiled([0, -6]))
    assert_same(gradient_of(lazy.linalg.vector_norm, [0]), tiled([0]))
    assert_close(gradient_of(lazy.std, [3]), tiled([0]))
    ties = leaf([[3, 3, 1]] * 1001)
    ties.max(1).sum().backward()
    assert ties.grad.tolist() == [[0.5, 0.5, 0]] * 1001


def test_a_product_with_zeros_has_a_gradient(device):
    x = leaf([[2, 0, 3], [0, 0, 3], [2, 5, 3]])
    x.prod(1).sum().backward()
    assert x.grad.tolist() == [[0, 6, 0], [0, 0, 0], [15, 6, 10]]


def test_a_branch_not_taken_adds_nothing(device):
    expected = tiled([0, 0, 0.25])
    assert_same(gradient_of(lambda x: lazy.where(x > 0, lazy.sqrt(x), 0), [-1, 0, 4]), expected)

    def broadcast(x):
        return lazy.where(x > 0, lazy.sqrt(x) * lazy.ones((2, 1), "float32"), 0)

    assert_same(gradient_of(broadcast, [-1, 0, 4]), 2 * expected)

    def shared_by_two_branches(x):
        root = lazy.exp(lazy.log(x) * 0.5)
        return lazy.where(x > 1, root, 0) + lazy.where(x <= 2, 0, root * 3) + x

    assert_close(gradient_of(shared_by_two_branches, [-1, 0, 4]), tiled([1, 1, 2]))


def test_reading_the_loss_first_changes_no_gradient(device):
    def gradient(read_first):
        weight = leaf(normal(40, 50))
        loss = (normal(30, 40) @ weight).max(1).sum()
        if read_first:
            loss.item()
        loss.backward()
        return weight.grad

    assert_same(gradient(True), gradient(False).numpy())


def test_dropout_has_the_same_mask_forward_and_backward(device):
    x = leaf(np.ones(WIDE))
    y = dropout(x, 0.25).realize()
    y.sum().backward()
    assert_same(x.grad, y.numpy())
    assert (y == 0).mean().item() == pytest.approx(0.25, abs=0.01)


def test_gradients_accumulate_and_history_is_released():
    x = leaf([1, 2])
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert x.grad.tolist() == [4, 8]
    assert not x.grad.requires_grad
    with pytest.raises(RuntimeError, match="retain_graph"):
        (loss * 2).backward()
    assert loss.realize()._node.inputs == ()


def test_a_leaf_changes_in_place_only_without_gradients():
    x = leaf([1, 2])
    with pytest.raises(RuntimeError, match="no_grad"):
        x += 1
    with lazy.no_grad():
        x += 1
        x[0] = 5
    (x * x).sum().backward()
    assert x.grad.tolist() == [10, 6]


def test_forward_and_backward_fuse_together(cpu):
    x = leaf(normal(300, 200))
    y = lazy.nn.functional.softmax(lazy.tanh(x))
    y.backward(normal(300, 200, seed=1))
    assert launches(y, x.grad) == 1
