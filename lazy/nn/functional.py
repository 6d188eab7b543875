"""Layers and losses as functions. Each is plain array code, and fuses like the user's own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lazy import random
from lazy.functions.creation import arange, asarray, ones
from lazy.functions.elementwise import erf, exp, log, sigmoid, sqrt, tanh, where
from lazy.functions.manipulation import moveaxis, tril
from lazy.graph import build, dtypes
from lazy.semantics import indexing
from lazy.semantics.shapes import integers
from lazy.tensor import Tensor, TensorLike

__all__ = [
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "softmax",
    "tanh",
]


def _widened(input: TensorLike) -> tuple[Tensor, dtypes.DType]:
    """The input in the dtype to compute in, and the dtype of the result."""
    x = asarray(input)
    dtype = dtypes.floating(x.dtype)
    return x.astype(dtypes.accumulator(dtype)), dtype


def relu(input: TensorLike) -> Tensor:
    x = asarray(input)
    return where(x <= 0, 0, x)


def gelu(input: TensorLike, approximate: str = "none") -> Tensor:
    x, dtype = _widened(input)
    if approximate == "none":
        gate = erf(x * math.sqrt(0.5))
    elif approximate == "tanh":
        gate = tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    else:
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return (0.5 * x * (1 + gate)).astype(dtype)


def _below_peak(x: Tensor, dim: int) -> Tensor:
    """Shifted so that `exp` cannot overflow. The shift cancels, and so needs no gradient."""
    return x - x.detach().max(dim, keepdims=True) if x.size else x


def softmax(input: TensorLike, dim: int = -1) -> Tensor:
    x, dtype = _widened(input)
    weights = exp(_below_peak(x, dim))
    return (weights * weights.sum(dim, keepdims=True) ** -1).astype(dtype)


def log_softmax(input: TensorLike, dim: int = -1) -> Tensor:
    x, dtype = _widened(input)
    shifted = _below_peak(x, dim)
    return (shifted - log(exp(shifted).sum(dim, keepdims=True))).astype(dtype)


def linear(input: TensorLike, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`weight` has the shape (out_features, in_features)."""
    product = asarray(input) @ weight.T
    return product if bias is None else product + bias


def embedding(input: TensorLike, weight: Tensor) -> Tensor:
    """The rows of `weight` that the input names. A negative index is out of range."""
    rows = indexing.checked(asarray(input)._node, len(weight), wraps=False)
    return Tensor._of(build.gather(weight._node, [rows]))


def layer_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    (x, dtype), trailing = _widened(input), integers(normalized_shape)
    if x.shape[-len(trailing) :] != trailing:
        raise ValueError(f"shape {x.shape} does not end in the normalized shape {trailing}")
    axes = range(-len(trailing), 0)
    centred = x - x.mean(axes, keepdims=True)
    x = centred * sqrt((centred * centred).mean(axes, keepdims=True) + eps) ** -1
    if weight is not None:
        x = x * weight
    return (x if bias is None else x + bias).astype(dtype)


def probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"a probability must be between 0 and 1, not {p}")
    return p


def dropout(input: TensorLike, p: float = 0.5, training: bool = True) -> Tensor:
    x = asarray(input)
    if probability(p) == 0 or not training:
        return x
    return where(random.bernoulli(p, x.shape), 0, x * (1 / (1 - p) if p < 1 else 0.0))


def attention_weights(
    query: Tensor, key: Tensor, mask: TensorLike, is_causal: bool, scale: float | None
) -> Tensor:
    scores = (query @ key.mT) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = where(tril(ones(scores.shape[-2:], bool)), scores, -math.inf)
    if mask is None:
        return softmax(scores).astype(query.dtype)
    mask = asarray(mask)
    scores = where(mask, scores, -math.inf) if mask.dtype == dtypes.bool_ else scores + mask
    sees_nothing = (scores == -math.inf).all(-1, keepdims=True)
    return where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores))).astype(query.dtype)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: TensorLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """A boolean mask is True where a query may look; a float one is added to the scores."""
    return dropout(attention_weights(query, key, attn_mask, is_causal, scale), dropout_p) @ value


def cross_entropy(
    input: TensorLike, target: TensorLike, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The loss of logits (batch, classes, ...) against class indices (batch, ...)."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    (logits, dtype), labels = _widened(input), asarray(target)
    if labels.dtype not in dtypes.INTEGERS:
        raise TypeError(f"the target must hold class indices, not {labels.dtype}")
    scores = moveaxis(logits, 1, -1) if logits.ndim > 2 else logits
    if not logits.ndim or scores.shape[:-1] != labels.shape:
        raise ValueError(f"logits of shape {logits.shape} do not fit a target of {labels.shape}")

    classes, counted = scores.shape[-1], labels != ignore_index
    labels = Tensor._of(indexing.checked(where(counted, labels, 0)._node, classes, wraps=False))
    # A comparison picks the label, where a gather would make the gradient a scatter.
    is_label = labels.astype(dtypes.int32)[..., None] == arange(classes, dtype=dtypes.int32)
    shifted = _below_peak(scores, -1)
    losses = where(counted, log(exp(shifted).sum(-1)) - where(is_label, shifted, 0).sum(-1), 0)
    if reduction != "none":
        losses = (
            losses.sum() / counted.sum(dtype=losses.dtype) if reduction == "mean" else losses.sum()
        )
    return losses.astype(dtype)
