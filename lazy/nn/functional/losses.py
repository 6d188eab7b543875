"""Losses of values, margins and distances. Each is computed in float32 even for halves."""

from __future__ import annotations

import math

from lazy.functions.checks import required
from lazy.functions.creation import asarray
from lazy.functions.data_types import finfo
from lazy.functions.elementwise import exp, isfinite, log, log1p, maximum, minimum, sigmoid, where
from lazy.functions.floats import hypot
from lazy.graph.dtypes import DType, real_of
from lazy.linalg import vector_norm
from lazy.nn.functional.distances import pairwise_distance
from lazy.nn.functional.precision import widened
from lazy.semantics.reductions import require_real
from lazy.tensor import Tensor, TensorLike


def reduced(losses: Tensor, reduction: str, dtype: DType, weights: Tensor | None = None) -> Tensor:
    """A mean is over the total of the `weights`, if there are any."""
    require_real(losses._node, "this loss")
    if reduction == "mean":
        losses = (
            losses.mean() if weights is None else losses.sum() / weights.sum(dtype=losses.dtype)
        )
    elif reduction == "sum":
        losses = losses.sum()
    elif reduction != "none":
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    return losses.astype(real_of(dtype))


def paired(input: TensorLike, target: TensorLike) -> tuple[Tensor, Tensor, DType]:
    """Shapes must match: (n, 1) against (n,) would broadcast to a loss that means nothing."""
    x, dtype = widened(input, target)
    y = asarray(target, x.dtype)
    if x.shape != y.shape:
        raise ValueError(f"an input of shape {x.shape} does not fit a target of shape {y.shape}")
    return x, y, dtype


def weighted(values: Tensor, weights: TensorLike) -> Tensor:
    """The product, in which a weight of zero counts for nothing even beside an infinity."""
    if weights is None:
        return values
    weights = asarray(weights, values.dtype)
    return where((weights == 0) & ~isfinite(values), 0, values * weights)


def hinged(x: Tensor) -> Tensor:
    return where(x < 0, 0, x)


def mse_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    x, y, dtype = paired(input, target)
    return reduced((x - y) ** 2, reduction, dtype)


def l1_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    x, y, dtype = paired(input, target)
    return reduced(abs(x - y), reduction, dtype)


def _huber(gap: Tensor, delta: float) -> Tensor:
    if not delta > 0:
        raise ValueError(f"the width of the quadratic part must be positive, not {delta}")
    return where(abs(gap) < delta, 0.5 * gap * gap, delta * (abs(gap) - 0.5 * delta))


def huber_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    x, y, dtype = paired(input, target)
    return reduced(_huber(x - y, delta), reduction, dtype)


def smooth_l1_loss(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    x, y, dtype = paired(input, target)
    return reduced(_huber(x - y, beta) / beta if beta else abs(x - y), reduction, dtype)


def binary_cross_entropy(
    input: TensorLike, target: TensorLike, weight: TensorLike = None, *, reduction: str = "mean"
) -> Tensor:
    """Of probabilities. Their logarithms stop at -100, so that the loss stays finite."""
    x, y, dtype = paired(input, target)
    x = required(x, (x >= 0) & (x <= 1), "probabilities must be in [0, 1]")
    losses = -(y * _floored_log(x, dtype) + (1 - y) * _floored_log(1 - x, dtype))
    return reduced(weighted(losses, weight), reduction, dtype)


def _floored_log(p: Tensor, dtype: DType) -> Tensor:
    """At the floor it keeps PyTorch's slope of 1e12, or as much as the input's dtype can hold."""
    least, fixed = finfo(dtype).smallest_normal, p.detach()
    floor = maximum(log(fixed), -100) + (p - fixed) / max(least, 1e-12)
    return where(p < max(finfo(p).smallest_normal, math.exp(-100)), floor, log(p))


def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike = None,
    *,
    reduction: str = "mean",
    pos_weight: TensorLike = None,
) -> Tensor:
    x, y, dtype = paired(input, target)
    yes, no = y if pos_weight is None else y * pos_weight, 1 - y
    # Both classes pay the likelier one's surprise, and the other also pays the logit's size.
    is_low = x < 0
    size = where(is_low, -x, x)
    losses = (yes + no) * log1p(exp(-size)) + weighted(size, where(is_low, yes, no))
    return reduced(weighted(losses, weight), reduction, dtype)


def sigmoid_focal_loss(
    input: TensorLike,
    target: TensorLike,
    alpha: float = 0.25,
    gamma: float = 2,
    reduction: str = "none",
) -> Tensor:
    """Binary cross-entropy that discounts easy cases (Lin et al., 2017), as in torchvision.

    `alpha` is the weight of the positive class; -1 weighs both classes by one.
    """
    if not (0 <= alpha <= 1 or alpha == -1):
        raise ValueError(f"alpha must be between 0 and 1, or -1, not {alpha}")
    x, y, dtype = paired(input, target)
    miss = y * sigmoid(-x) + (1 - y) * sigmoid(x)
    losses = binary_cross_entropy_with_logits(x, y, reduction="none") * discount(miss, gamma)
    if alpha >= 0:
        losses = weighted(losses, alpha * y + (1 - alpha) * (1 - y))
    return reduced(losses, reduction, dtype)


def discount(miss: Tensor, gamma: float) -> Tensor:
    """`miss ** gamma`, with a finite gradient where nothing is missed."""
    if not gamma >= 0:
        raise ValueError(f"gamma must not be negative, but is {gamma}")
    return where(miss <= 0, float(gamma == 0), miss**gamma)


def kl_div(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """The input holds log-probabilities. The reduction "batchmean" gives the true divergence."""
    x, y, dtype = paired(input, target)
    losses = weighted(y - x, exp(y)) if log_target else weighted(log(y) - x, y)
    if reduction == "batchmean":
        return reduced(losses.sum() / (len(x) if x.ndim else 1), "none", dtype)
    return reduced(losses, reduction, dtype)


def hinge_embedding_loss(
    input: TensorLike, target: TensorLike, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    x, y, dtype = paired(input, target)
    return reduced(where(y == 1, x, hinged(margin - x)), reduction, dtype)


def margin_ranking_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0,
    *,
    reduction: str = "mean",
) -> Tensor:
    (first, second, dtype), (_, y, _) = paired(input1, input2), paired(input1, target)
    return reduced(hinged(margin - y * (first - second)), reduction, dtype)


def cosine_embedding_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0,
    *,
    reduction: str = "mean",
) -> Tensor:
    (first, dtype), (second, _) = widened(input1, input2), widened(input2, input1)
    first, second = (
        each / hypot(vector_norm(each, axis=-1, keepdims=True), 1e-6) for each in (first, second)
    )
    cosine, y, _ = paired((first * second).sum(-1), target)
    return reduced(where(y == 1, 1 - cosine, hinged(cosine - margin)), reduction, dtype)


def triplet_margin_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    (x, dtype), (alike, _) = widened(anchor, positive, negative), widened(positive, anchor)
    near, far = (pairwise_distance(x, other, p, eps) for other in (alike, negative))
    if swap:
        far = minimum(far, pairwise_distance(alike, negative, p, eps))
    return reduced(hinged(margin + near - far), reduction, dtype)
