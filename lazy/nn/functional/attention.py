"""Attention, as plain array code: a chain takes it a block of queries at a time."""

from __future__ import annotations

import math

from lazy.functions.creation import arange, asarray
from lazy.functions.elementwise import where
from lazy.graph import dtypes
from lazy.nn.functional.activations import softmax
from lazy.nn.functional.basics import dropout
from lazy.nn.functional.precision import widened
from lazy.nn.functional.recipes import from_recipe
from lazy.tensor import Tensor, TensorLike


def as_mask(mask: TensorLike, name: str, meaning: str) -> Tensor:
    """Integers are refused: they could be flags of either meaning, or amounts to add."""
    tensor = asarray(mask)
    if tensor.dtype != dtypes.bool_ and tensor.dtype not in dtypes.FLOATS:
        raise TypeError(
            f"{name} must hold booleans, or floats to add to the scores, not {tensor.dtype}; "
            f"{meaning}"
        )
    return tensor


@from_recipe
def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    query, dtype = widened(query, key)  # Scores in float16 could overflow before they are scaled.
    scores = (query @ key.mT) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        queries, keys = (arange(each, dtype=dtypes.int32) for each in scores.shape[-2:])
        scores = where(keys <= queries[:, None], scores, -math.inf)
    if mask is None:
        return softmax(scores).astype(dtype)
    scores = where(mask, scores, -math.inf) if mask.dtype == dtypes.bool_ else scores + mask
    sees_nothing = (scores == -math.inf).all(-1, keepdims=True)
    return where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores))).astype(dtype)


@from_recipe
def _attended(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    return attention_weights(query, key, mask, is_causal, scale) @ value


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
    meaning = "True may be looked at, so for a tokenizer's mask pass `mask == 1`"
    mask = None if attn_mask is None else as_mask(attn_mask, "attn_mask", meaning)
    if dropout_p == 0:
        return _attended(query, key, value, mask, is_causal, scale)
    return dropout(attention_weights(query, key, mask, is_causal, scale), dropout_p) @ value
