"""Patches, warping, CTC and weight normalisation against PyTorch."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import lazy
from lazy import nn
from tests.oracles import assert_close, normal
from tests.pytorch import assert_all_close, assert_trains_alike, both, torch, twins

F, TF = nn.functional, torch.nn.functional


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda nn: nn.PixelShuffle(2), (2, 3, 8, 5, 3)),
        (lambda nn: nn.PixelUnshuffle(3), (2, 6, 9)),
        (lambda nn: nn.Unfold((2, 3), 2, (1, 2), (2, 1)), (2, 3, 7, 6)),
        (lambda nn: nn.Unfold(1), (3, 4, 5)),
        (lambda nn: nn.Fold((7, 6), (2, 3), 2, (1, 2), (2, 1)), (2, 18, 24)),
        (lambda nn: nn.Fold(4, 2, stride=2), (12, 4)),
    ],
)
def test_patches(make, shape, cpu):
    assert_trains_alike(*twins(make), normal(*shape))


def test_folding_needs_no_gradients_and_counts_its_windows():
    x = normal(2, 8, 9)
    with lazy.no_grad():
        assert_close(F.fold(x, 4, 2), TF.fold(torch.tensor(x), 4, 2))
    assert F.fold(x[:0], 4, 2).numpy().shape == (0, 2, 4, 4)
    with pytest.raises(ValueError, match="16 windows, and the input 9"):
        F.fold(x, 5, 2)


WARPS = [*itertools.product(["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"])]


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(("mode", "padding_mode"), WARPS)
def test_grid_sample(mode, padding_mode, align_corners):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    for space in [(5, 7), (1, 4), *[(3, 4, 5)] * (mode != "bicubic")]:
        x, grid = normal(2, 3, *space), normal(2, *[4] * len(space), len(space)) * 1.5
        assert_trains_alike(F.grid_sample, TF.grid_sample, x, grid, **options)


@pytest.mark.parametrize("align_corners", [False, True])
def test_a_spatial_transformer(align_corners, cpu):
    def warp_with(F):
        def warp(x, theta):
            grid = F.affine_grid(theta, (2, 3, 33, 37), align_corners)
            return F.grid_sample(x, grid, align_corners=align_corners)

        return warp

    assert_trains_alike(warp_with(F), warp_with(TF), normal(2, 3, 20, 30), normal(2, 2, 3) / 2)
    theta, size = normal(2, 3, 4), (2, 1, 2, 3, 4)
    expected = TF.affine_grid(torch.tensor(theta), size, align_corners)
    assert_close(F.affine_grid(theta, size, align_corners), expected)


def test_places_at_pixels_and_far_away():
    x = normal(1, 1, 3, 3)
    grid = np.array([[[[0, 0], [1, -1], [1e30, 0], [-1e30, 0.3]]]], np.float32)
    for padding_mode in ("zeros", "border"):
        options = {"padding_mode": padding_mode, "align_corners": True}
        assert_trains_alike(F.grid_sample, TF.grid_sample, x, grid, **options)
    assert F.grid_sample(x[:0], grid[:0]).numpy().shape == (0, 1, 1, 4)
    with pytest.raises(ValueError, match="cannot sample"):
        F.grid_sample(x, grid[..., :1])


LABELS = np.array([[1, 1, 2, 3], [4, 2, -1, -1], [-1] * 4, [3, 3, 3, 3]])
COUNTS, DURATIONS = (4, 2, 0, 4), (12, 7, 3, 6)  # The last needs seven steps.


def ctc_with(library, targets, durations=DURATIONS, counts=COUNTS, **options):
    layer, targets = library.nn.CTCLoss(**options), library.asarray(targets)
    return lambda x: layer(library.nn.functional.log_softmax(x, -1), targets, durations, counts)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("targets", [LABELS, LABELS[LABELS > 0]])
def test_ctc_loss(targets, reduction, cpu):
    losses = (ctc_with(x, targets, reduction=reduction, zero_infinity=True) for x in (lazy, torch))
    assert_trains_alike(*losses, normal(12, 4, 5))


def test_ctc_loss_at_its_edges():
    x, joined = normal(12, 4, 5), LABELS[LABELS > 0] - 1
    results = [
        ctc_with(library, joined, *lengths, blank=4, reduction="none")(scores)
        for library, (scores, *lengths) in zip(
            (lazy, torch), both([x, np.array([0, 7, 0, 6]), np.array(COUNTS)], False), strict=True
        )
    ]
    np.testing.assert_allclose(*results, rtol=1e-5)
    single = (ctc_with(each, LABELS[0], (12,), (4,), reduction="none") for each in (lazy, torch))
    assert_trains_alike(*single, x[:, 0])
    too_long = F.ctc_loss(x[:2, :1], [1, 2, 3], [2], lazy.asarray([3]))
    assert too_long.item() == np.inf
    for wrong in [
        (LABELS, (13,) * 4, COUNTS),
        (LABELS, DURATIONS, (4,) * 4),
        (joined, COUNTS, [3] * 4),
    ]:
        with pytest.raises(ValueError, match=r"must be from|add up"):
            F.ctc_loss(x, *wrong).item()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("dim", [0, 1, None])
def test_weight_norm(dim):
    ours, theirs = twins(lambda nn: nn.utils.weight_norm(nn.Conv1d(3, 4, 2), dim=dim))
    x = normal(2, 3, 9)
    assert_trains_alike(ours, theirs, x)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_close(twin(x), ours(x).numpy())
    nn.utils.remove_weight_norm(ours), torch.nn.utils.remove_weight_norm(theirs)
    assert type(ours) is nn.Conv1d and list(ours.state_dict()) == list(theirs.state_dict())
    assert_all_close(ours.state_dict(), theirs.state_dict())


@lazy.no_grad()
def test_weight_norm_keeps_the_weight_and_follows_it_under_jit():
    layer, x = nn.Linear(3, 4), normal(2, 3)
    before, jitted = layer(x).numpy(), lazy.jit(nn.utils.weight_norm(layer))
    for factor in (1, 2, 4):
        assert_close(jitted(x) - layer.bias, (before - layer.bias.numpy()) * factor)
        layer.weight_g.data[...] *= 2
    assert jitted.replays
    with pytest.raises(ValueError, match="no parameter 'weight'"):
        nn.utils.weight_norm(layer)


def test_requires_grad_():
    x = lazy.ones(3)
    assert x.requires_grad_() is x
    (x * 2).sum().backward()
    assert x.grad.tolist() == [2, 2, 2] and not x.requires_grad_(False).requires_grad
