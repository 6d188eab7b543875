"""Losses of scores (batch, classes, ...) against class indices (batch, ...)."""

from __future__ import annotations

from typing import NamedTuple

from lazy.functions.creation import asarray
from lazy.functions.elementwise import exp, expm1, log, where
from lazy.functions.views import moveaxis
from lazy.graph import dtypes
from lazy.nn.functional.activations import below_peak, log_softmax
from lazy.nn.functional.basics import is_class, probability
from lazy.nn.functional.losses import discount, reduced, weighted
from lazy.nn.functional.precision import widened
from lazy.tensor import Tensor, TensorLike


def _classes_last(
    input: TensorLike, weight: TensorLike, target: Tensor | None = None
) -> tuple[Tensor, Tensor | None, dtypes.DType]:
    x, dtype = widened(input, weight, target)
    if not x.ndim:
        raise ValueError("the input needs an axis of classes")
    scores = moveaxis(x, 1, -1) if x.ndim > 2 else x
    weights = None if weight is None else asarray(weight, x.dtype)
    if weights is not None and weights.shape != scores.shape[-1:]:
        raise ValueError(f"weights of shape {weights.shape} do not fit {scores.shape[-1]} classes")
    return scores, weights, dtype


class _Labels(NamedTuple):
    is_label: Tensor  # For each case and class.
    is_counted: Tensor
    shares: Tensor | None  # The weight of each case's class.

    def chosen(self, scores: Tensor) -> Tensor:
        return where(self.is_label, scores, 0).sum(-1)

    def weighted(self, losses: Tensor) -> Tensor:
        return weighted(losses, self.shares)

    def reduced(self, losses: Tensor, reduction: str, dtype: dtypes.DType) -> Tensor:
        counts = self.is_counted if self.shares is None else where(self.is_counted, self.shares, 0)
        return reduced(where(self.is_counted, losses, 0), reduction, dtype, counts)


def _labels(
    scores: Tensor, target: TensorLike, weights: Tensor | None, ignore_index: int | None
) -> _Labels:
    labels = asarray(target)
    if labels.dtype not in dtypes.INTEGERS:
        raise TypeError(f"the target must hold class indices, not {labels.dtype}")
    if scores.shape[:-1] != labels.shape:
        shape = moveaxis(scores, -1, 1).shape if scores.ndim > 2 else scores.shape
        raise ValueError(f"scores of shape {shape} do not fit a target of {labels.shape}")
    if ignore_index is None:
        is_counted = labels == labels
    else:
        # `!=` is cheap enough to be inlined. The count would then fuse with the losses' sum, and
        # the backward pass, which needs the count, could not join the forward one.
        is_counted = (labels < ignore_index) | (labels > ignore_index)
    is_label = is_class(where(is_counted, labels, 0), scores.shape[-1])
    shares = None if weights is None else where(is_label, weights, 0).sum(-1)
    return _Labels(is_label, is_counted, shares)


def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The input holds log-probabilities."""
    scores, weights, dtype = _classes_last(input, weight)
    labels = _labels(scores, target, weights, ignore_index)
    return labels.reduced(labels.weighted(-labels.chosen(scores)), reduction, dtype)


def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The input holds logits. The target may also be probabilities, of the input's shape."""
    input, target, smoothing = asarray(input), asarray(target), probability(label_smoothing)
    scores, weights, dtype = _classes_last(input, weight, target)
    if target.dtype in dtypes.FLOATS and target.shape == input.shape:
        wanted = _classes_last(target, None)[0] * (1 - smoothing) + smoothing / scores.shape[-1]
        wanted = wanted if weights is None else wanted * weights
        return reduced(-weighted(log_softmax(scores), wanted).sum(-1), reduction, dtype)

    labels, shifted = _labels(scores, target, weights, ignore_index), below_peak(scores, -1)
    log_total = log(exp(shifted).sum(-1))
    losses = labels.weighted(log_total - labels.chosen(shifted))
    if smoothing:
        surprises = log_total[..., None] - shifted
        evenly = weighted(surprises, weights).mean(-1)
        losses = weighted(losses, 1 - smoothing) + evenly * smoothing
    return labels.reduced(losses, reduction, dtype)


def focal_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    gamma: float = 2.0,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Cross-entropy times `(1 - p) ** gamma`, where p is the probability of the right class."""
    scores, weights, dtype = _classes_last(input, weight)
    labels = _labels(scores, target, weights, ignore_index)
    log_p = labels.chosen(log_softmax(scores))
    losses = labels.weighted(-log_p * discount(-expm1(log_p), gamma))
    return labels.reduced(losses, reduction, dtype)


def multi_margin_loss(
    input: TensorLike,
    target: TensorLike,
    p: int = 1,
    margin: float = 1.0,
    weight: TensorLike = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of a support vector machine with several classes."""
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    scores, weights, dtype = _classes_last(input, weight)
    labels = _labels(scores, target, weights, None)
    shortfall = margin - labels.chosen(scores)[..., None] + scores
    losses = where(labels.is_label | (shortfall <= 0), 0, shortfall**p).mean(-1)
    return reduced(labels.weighted(losses), reduction, dtype)
