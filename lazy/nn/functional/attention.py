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
    enable_gqa: bool = False,
) -> Tensor:
    """A boolean mask is True where a query may look; a float one is added to the scores.

    With `enable_gqa`, each head of the key and the value serves several of the query's.
    """
    meaning = "True may be looked at, so for a tokenizer's mask pass `mask == 1`"
    mask = None if attn_mask is None else as_mask(attn_mask, "attn_mask", meaning)
    if enable_gqa and query.ndim > 2 and key.ndim > 2 and query.shape[-3] != key.shape[-3]:
        heads, groups = query.shape[-3], key.shape[-3]
        if not groups or heads % groups or value.shape[-3:-2] != (groups,):
            raise ValueError(
                f"the heads of {query.shape} do not share {key.shape} and {value.shape}"
            )
        query, key, value = (_in_groups(each, groups) for each in (query, key, value))
        mask = mask if mask is None else _in_groups(mask, groups)
        mixed = scaled_dot_product_attention(
            query, key, value, mask, dropout_p, is_causal, scale=scale
        )
        return mixed.reshape(*mixed.shape[:-4], heads, *mixed.shape[-2:])
    if dropout_p == 0:
        return _attended(query, key, value, mask, is_causal, scale)
    return dropout(attention_weights(query, key, mask, is_causal, scale), dropout_p) @ value


def _in_groups(x: Tensor, groups: int) -> Tensor:
    """Splits the axis of heads in two, so that a group's keys broadcast over its queries."""
    if x.ndim < 3:
        return x
    groups = min(groups, x.shape[-3])
    return x.reshape(*x.shape[:-3], groups, x.shape[-3] // groups, *x.shape[-2:])
