"""Convolutions of every kind, and both their gradients, agree with PyTorch on each device."""

import numpy as np
import pytest

import lazy
from lazy.fusion.ir.kernels import Matmul
from lazy.scheduler.attempts import plans_for
from tests.oracles import assert_close, normal
from tests.pytorch import torch

F = lazy.nn.functional
# The function, the shapes of the input and the weight, and the settings.
KINDS = {
    "3x3": ("conv2d", (3, 37, 21, 19), (41, 37, 3, 3), {"padding": 1}),
    "stem": ("conv2d", (2, 3, 45, 38), (24, 3, 7, 7), {"stride": 2, "padding": 3}),
    "strided 1x1": ("conv2d", (2, 33, 14, 15), (17, 33, 1, 1), {"stride": 2}),
    "dilated": ("conv2d", (2, 16, 20, 23), (9, 16, 3, 2), {"dilation": (2, 3), "stride": (1, 2)}),
    "grouped": ("conv2d", (2, 30, 12, 13), (21, 10, 3, 3), {"groups": 3, "padding": (0, 3)}),
    "depthwise": ("conv2d", (3, 43, 19, 18), (43, 1, 3, 3), {"groups": 43, "padding": 1}),
    "strided depthwise": ("conv2d", (2, 19, 17, 16), (38, 1, 5, 3), {"groups": 19, "stride": 2}),
    "long": ("conv1d", (2, 5, 2600), (7, 5, 130), {"stride": 3, "padding": 40}),
    "volume": ("conv3d", (2, 6, 7, 9, 8), (19, 6, 2, 3, 3), {"padding": 1, "stride": (1, 2, 1)}),
    "doubling": ("conv_transpose2d", (2, 20, 9, 11), (20, 13, 2, 2), {"stride": 2}),
    "transposed": (
        "conv_transpose2d",
        (2, 20, 9, 8),
        (20, 7, 4, 5),
        {"stride": (2, 3), "padding": 1, "output_padding": 1, "groups": 2},
    ),
}


def with_gradients(library, kind):
    name, *shapes, settings = KINDS[kind]
    make = lazy.asarray if library is lazy else lambda x, **how: torch.tensor(np.float64(x), **how)
    x, weight = (make(normal(*each, seed=len(each)), requires_grad=True) for each in shapes)
    y = getattr(library.nn.functional, name)(x, weight, **settings)
    (y * make(normal(*y.shape, seed=9))).sum().backward()
    return [y.detach(), x.grad, weight.grad]


def check(kind):
    lazy.realize(ours := with_gradients(lazy, kind))
    for mine, reference in zip(ours, with_gradients(torch, kind), strict=True):
        assert_close(mine, reference.numpy(), 2e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_on_the_host(kind, host_device):
    check(kind)


@pytest.mark.parametrize("kind", ["strided depthwise", "transposed"])
def test_on_every_device(kind, device):
    check(kind)


@pytest.mark.parametrize("kind", KINDS)
def test_the_interpreter_has_a_loop_of_its_own(kind):
    name, *shapes, settings = KINDS[kind]
    x, weight = (lazy.asarray(normal(*each, seed=len(each)), requires_grad=True) for each in shapes)
    node = getattr(F, name)(x, weight, **settings)._node
    rules, probe = (
        lazy.graph.primitives.STRUCTURAL[node.op],
        lazy.asarray(normal(*node.shape, seed=9)),
    )
    arrays = {each._node: each.numpy() for each in (x, weight, probe)}
    gradients = [rules.gradient(probe._node, node, node.inputs, n) for n in range(2)]
    gradients.sort(key=lambda each: each.params.gives == lazy.graph.primitives.convolutions.WEIGHT)
    for each, reference in zip([node, *gradients], with_gradients(torch, kind), strict=True):
        found = rules.evaluate(each.params, each.shape, [arrays[n] for n in each.inputs])
        assert_close(lazy.asarray(found), reference.numpy(), 2e-5)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_complex_numbers(name, host_device):
    shapes = (2, 4, 7, 6), (4, 2, 3, 2)
    arrays = [normal(*each) + 1j * normal(*each, seed=1) for each in shapes]

    def results(library):
        x, weight = (library.asarray(each.copy(), requires_grad=True) for each in arrays)
        y = getattr(library.nn.functional, name)(x, weight, stride=2, groups=2)
        abs(y).sum().backward()
        return y.detach().numpy(), x.grad.numpy(), weight.grad.numpy()

    for mine, reference in zip(results(lazy), results(torch), strict=True):
        np.testing.assert_allclose(mine, reference, atol=1e-4)


def test_a_stencil_reads_a_stored_input_from_a_copy_with_channels_last(cpu):
    y = F.conv2d(normal(2, 24, 20, 20), lazy.asarray(normal(24, 1, 5, 5)), padding=2, groups=24)
    assert "float32[2, 24, 24, 24]" in str(lazy.explain(y))


def test_thin_groups_find_the_weights_gradient_without_packing_windows(cpu):
    x, weight = lazy.asarray(normal(2, 16, 12, 12)), lazy.asarray(normal(16, 4, 3, 3))
    gradient = lazy.grad(lambda taps: F.conv2d(x, taps, groups=4).sum())(weight)
    (scheduled,) = plans_for([gradient._node])
    (work,) = (n.work for n in scheduled.executable.plan.steps if isinstance(n.work, Matmul))
    assert work.left.is_nested and not work.right.is_nested


@pytest.mark.parametrize("kind", KINDS)
def test_no_patches_are_stored(kind, cpu):
    results = with_gradients(lazy, kind)
    (scheduled,) = plans_for([each._node for each in results])
    largest = max(slot.nbytes for slot in scheduled.executable.plan.slots)
    assert largest <= 1.6 * max(each.nbytes for each in results)


def test_windows_written_by_hand_are_read_in_place_on_either_side(cpu):
    x, weight = normal(18, 31, 29), normal(23, 18 * 9)

    def both_ways(windows, weight):
        by_rows = windows.transpose(1, 2, 0, 3, 4).reshape(-1, 18 * 9)
        return by_rows @ weight.T, weight @ windows.transpose(0, 3, 4, 1, 2).reshape(18 * 9, -1)

    ours = both_ways(
        lazy.sliding_window_view(lazy.asarray(x), (3, 3), (1, 2)), lazy.asarray(weight)
    )
    (scheduled,) = plans_for([each._node for each in ours])
    assert [type(step.work) for step in scheduled.executable.plan.steps] == [Matmul, Matmul]
    windows = np.lib.stride_tricks.sliding_window_view(np.float64(x), (3, 3), (1, 2))
    for mine, reference in zip(ours, both_ways(windows, weight), strict=True):
        assert_close(mine, reference)


def test_a_nan_reaches_only_the_outputs_whose_windows_hold_it(host_device):
    x, weight = normal(1, 20, 9, 9), normal(20, 20, 3, 3)
    x[0, 3, 4, 4] = np.nan
    for name, groups in ("conv2d", 1), ("conv_transpose2d", 1), ("conv_transpose2d", 20):
        arrays, settings = (x, weight[:, : 20 // groups]), {"stride": 2, "groups": groups}
        ours = getattr(F, name)(*map(lazy.asarray, arrays), **settings).numpy()
        theirs = getattr(torch.nn.functional, name)(
            *map(torch.tensor, map(np.float64, arrays)), **settings
        )
        np.testing.assert_array_equal(np.isnan(ours), theirs.isnan().numpy())


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)], ids=str)
def test_each_example_may_have_its_own_input_or_weight(axes, cpu):
    shapes = (2, 4, 9, 8), (6, 2, 3, 3)
    arrays = [normal(*[3] * (axis == 0), *each) for axis, each in zip(axes, shapes, strict=True)]

    def gradients(library, transforms):
        def loss(x, weight):
            return (library.nn.functional.conv2d(x, weight, None, 2, 1, 1, 2) ** 2).sum()

        return transforms.vmap(transforms.grad(loss, (0, 1)), axes)(*map(library.asarray, arrays))

    for mine, reference in zip(gradients(lazy, lazy), gradients(torch, torch.func), strict=True):
        assert_close(mine, reference.numpy(), 2e-5)


@pytest.mark.parametrize("groups", [1, 16])
def test_a_budget_cuts_the_batch_or_the_channels(groups, cpu):
    x, weight = normal(64 // groups, 16, 24 * groups, 24), normal(64, 16 // groups, 3, 3)
    weight = weight[: 64 if groups == 1 else 16]

    def gradient(library):
        taps = library.asarray(weight, requires_grad=True)
        y = library.nn.functional.conv2d(library.asarray(x), taps, padding=1, groups=groups)
        (y * y).mean().backward()
        return taps.grad.numpy()

    with lazy.memory_budget(int(1.4 * x.nbytes)):
        assert_close(lazy.asarray(gradient(lazy)), gradient(torch), 1e-4)


def test_one_plan_serves_every_batch_and_length(cpu):
    weight = normal(20, 6, 5)
    for number, (batch, length) in enumerate([(2, 300), (3, 411), (5, 350), (4, 377), (6, 333)]):
        x = normal(batch, 6, length)
        with lazy.profile() as profile:
            ours = F.conv1d(lazy.asarray(x), lazy.asarray(weight), padding=2).realize()
        assert_close(ours, torch.conv1d(torch.tensor(x), torch.tensor(weight), padding=2).numpy())
        assert number < 3 or not profile.compiles


def test_one_plan_serves_a_strided_gradient_for_every_height_and_width(cpu):
    weight = normal(8, 5, 3, 3)
    for number, space in enumerate([(41, 56), (58, 33), (36, 47), (53, 52), (44, 39), (39, 58)]):
        gradients = []
        with lazy.profile() as profile:
            for library in lazy, torch:
                x = library.asarray(normal(3, 5, *space), requires_grad=True)
                y = library.nn.functional.conv2d(x, library.asarray(weight), None, 2, 1)
                (y * y).sum().backward()
                gradients.append(x.grad.numpy())
        np.testing.assert_allclose(*gradients, atol=1e-3)
        assert number < 3 or not profile.compiles


def test_empty_batches_and_channels(host_device):
    assert F.conv2d(lazy.zeros((0, 2, 5, 5)), lazy.ones((3, 2, 2, 2))).numpy().shape == (0, 3, 4, 4)
    assert not F.conv2d(lazy.ones((1, 0, 5, 5)), lazy.ones((3, 0, 2, 2))).numpy().any()
