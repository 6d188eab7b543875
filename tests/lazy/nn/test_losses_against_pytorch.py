"""Each loss has PyTorch's value and gradients, under every reduction."""

import numpy as np
import pytest

import lazy
from lazy.nn import functional as F
from tests.oracles import normal
from tests.pytorch import assert_all_close, assert_trains_alike, both, torch, twins

X, Y, Z = (normal(21, 37, seed=seed) * 2 for seed in range(3))
CHANCES, SIGNS = 1 / (1 + np.exp(Y)), np.sign(Z).astype(int)
LABELS, WEIGHTS = np.arange(21) * 5 % 37, abs(normal(37))
IGNORING = np.where(LABELS % 4 == 1, -100, LABELS)
EXTREME = np.where(Z > 2, X * 60, X)

CASES = [
    ("MSELoss", {}, X, Y),
    ("L1Loss", {}, X, Y),
    ("HuberLoss", {"delta": 1.5}, X, Y),
    ("SmoothL1Loss", {"beta": 0.5}, X, Y),
    ("BCELoss", {"weight": WEIGHTS}, 1 / (1 + np.exp(X)), CHANCES),
    ("BCEWithLogitsLoss", {"weight": WEIGHTS, "pos_weight": WEIGHTS * 2}, EXTREME, CHANCES),
    ("NLLLoss", {"weight": WEIGHTS}, X, IGNORING),
    ("CrossEntropyLoss", {}, EXTREME, IGNORING),
    ("CrossEntropyLoss", {"weight": WEIGHTS, "label_smoothing": 0.2}, X, IGNORING),
    (
        "CrossEntropyLoss",
        {"ignore_index": 2},
        X.reshape(3, 7, 37),
        np.arange(111).reshape(3, 37) % 7,
    ),
    ("CrossEntropyLoss", {"weight": WEIGHTS, "label_smoothing": 0.2}, X, CHANCES),
    ("KLDivLoss", {}, X, CHANCES),
    ("KLDivLoss", {"log_target": True}, X, Y),
    ("HingeEmbeddingLoss", {"margin": 0.5}, X, SIGNS),
    ("MultiMarginLoss", {"p": 2, "margin": 0.5, "weight": WEIGHTS}, X, LABELS),
    ("MarginRankingLoss", {"margin": 0.5}, X, Y, SIGNS),
    ("CosineEmbeddingLoss", {"margin": 0.1}, X, Y, SIGNS[:, 0]),
    ("TripletMarginLoss", {"margin": 2.0, "swap": True}, X, Y, Z),
    ("TripletMarginLoss", {"p": 1}, X, Y, Z),
]


def losses(name, options):
    sides = zip((lazy.nn, torch.nn), both(options, requires_grad=False), strict=True)
    return [getattr(nn, name)(**settings) for nn, settings in sides]


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]} {' '.join(case[1])}")
def test_loss(case, cpu):
    name, options, *inputs = case
    pairs = [losses(name, options | {"reduction": each}) for each in ("mean", "sum", "none")]
    ours, theirs = (lambda *args, n=n: [pair[n](*args) for pair in pairs] for n in (0, 1))
    assert_trains_alike(ours, theirs, *inputs)


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]} {' '.join(case[1])}")
def test_training_under_loss(case):
    name, options, first, *others = case
    trained = []
    sides = (lazy, torch), losses(name, options), both([first, *others], requires_grad=False)
    for library, loss, (start, *rest) in zip(*sides, strict=True):
        weight = library.nn.Parameter(start)
        optimizer = library.optim.SGD([weight], lr=0.05, momentum=0.9)
        for _ in range(3):
            loss(weight, *rest).backward()
            optimizer.step()
            optimizer.zero_grad()
        trained.append(weight - library.asarray(first))
    assert_all_close(*trained, 2e-2 if first is EXTREME else 2e-3)


def test_divergence_by_batch_ignores_impossible_classes(cpu):
    ours, theirs = losses("KLDivLoss", {"reduction": "batchmean"})
    target = CHANCES * (Z > 0)
    assert_trains_alike(lambda x: ours(x, target), lambda x: theirs(x, torch.tensor(target)), X)


@pytest.mark.parametrize("name", ["CosineSimilarity", "PairwiseDistance"])
def test_distance(name, cpu):
    assert_trains_alike(*twins(lambda nn: getattr(nn, name)()), X, Y[:1])


def test_focal_losses_follow_their_definitions(cpu):
    reference = torch.nn.functional

    def binary(x, y):
        right = x.sigmoid() * y + (1 - x.sigmoid()) * (1 - y)
        plain = reference.binary_cross_entropy_with_logits(x, y, reduction="none")
        return (0.25 * y + 0.75 * (1 - y)) * (1 - right) ** 2 * plain

    def several(x, labels):
        plain = reference.cross_entropy(x, labels, reduction="none")
        return ((1 - (-plain).exp()) ** 1.5 * plain).sum() / (labels >= 0).sum()

    assert_trains_alike(F.sigmoid_focal_loss, binary, X, CHANCES)
    assert_trains_alike(lazy.nn.FocalLoss(gamma=1.5), several, X, IGNORING)
