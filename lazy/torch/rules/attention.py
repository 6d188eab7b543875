"""Attention and its gradients, each as products that one kernel can chain."""

from __future__ import annotations

import math
from typing import Any

from lazy import functions as xp
from lazy.tensor import Tensor
from lazy.torch.rules.table import Wanted, rule, wide


def _grouped(x: Tensor, groups: int) -> Tensor:
    """Splits the heads by the key and value that they share, which are then broadcast in place."""
    if x.ndim < 3:
        return wide(x)
    groups = min(groups, x.shape[-3])
    return wide(x).reshape(*x.shape[:-3], groups, x.shape[-3] // groups, *x.shape[-2:])


def _weights(
    query: Tensor, key: Tensor, is_causal: bool, mask: Any, scale: float
) -> tuple[Tensor, Tensor]:
    """With the log of each row's total. A row that sees nothing gets zeros."""
    scores = (query @ key.mT) * scale
    if is_causal:
        scores = xp.where(xp.tril(xp.ones(scores.shape[-2:], dtype=bool)), scores, -math.inf)
    scores = scores if mask is None else scores + _grouped(mask, key.shape[1])
    top = scores.max(-1, keepdims=True)
    top = top if mask is None else xp.where(top == -math.inf, 0, top)
    powers = xp.exp(scores - top)
    total = powers.sum(-1, keepdims=True)
    total = total if mask is None else xp.where(total == 0, 1, total)
    return powers * (1 / total), top + xp.log(total)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    out: Wanted,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    if dropout_p:
        return NotImplemented
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    query, key, value = (_grouped(each, key.shape[1]) for each in (query, key, value))
    weights, log_total = _weights(query, key, is_causal, attn_mask, scale)
    return weights @ value, log_total


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_gradients(
    out: Wanted,
    g: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    y: Tensor,
    log_total: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    scale, groups = query.shape[-1] ** -0.5 if scale is None else scale, key.shape[1]
    g, query, key, value, y = (_grouped(each, groups) for each in (g, query, key, value, y))
    weights, _ = _weights(query, key, is_causal, attn_mask, scale)
    of_scores = weights * (g @ value.mT - (g * y).sum(-1, keepdims=True)) * scale
    return of_scores @ key, (of_scores.mT @ query).sum(2), (weights.mT @ g).sum(2)
