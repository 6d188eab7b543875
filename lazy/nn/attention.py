"""Multi-head attention, with PyTorch's arguments and weight layout."""

from __future__ import annotations

import math
from typing import Any

from lazy.functions.creation import zeros
from lazy.functions.elementwise import where
from lazy.functions.views import expand_dims, split
from lazy.graph import dtypes
from lazy.nn import functional, init
from lazy.nn.functional.attention import as_mask, attention_weights
from lazy.nn.functional.basics import probability
from lazy.nn.layers import Linear
from lazy.nn.module import Module, Parameter
from lazy.tensor import Tensor, TensorLike


class MultiheadAttention(Module):
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Any = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"a width of {embed_dim} cannot be shared among {num_heads} heads")
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout, self.batch_first = probability(dropout), batch_first
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim

        def projection(rows: int, columns: int) -> Parameter:
            return Parameter(init.xavier_uniform_(zeros((rows, columns), dtype or dtypes.float32)))

        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = projection(3 * embed_dim, embed_dim) if is_packed else None
        if not is_packed:
            self.q_proj_weight = projection(embed_dim, embed_dim)
            self.k_proj_weight = projection(embed_dim, self.kdim)
            self.v_proj_weight = projection(embed_dim, self.vdim)
        self.in_proj_bias = Parameter(zeros(3 * embed_dim, dtype)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias=False, dtype=dtype)
        self.out_proj.bias = Parameter(zeros(embed_dim, dtype)) if bias else None

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: TensorLike = None,
        need_weights: bool = True,
        attn_mask: TensorLike = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output and attention weights. A boolean mask is True where a query may not look."""
        if not query.ndim == key.ndim == value.ndim in (2, 3):
            shapes = ", ".join(str(each.shape) for each in (query, key, value))
            raise ValueError(
                f"query, key and value need a length, a width and all or none a batch, not {shapes}"
            )
        q, k, v = map(self._heads, self._projected(query, key, value))

        mask = None if attn_mask is None else _additive(attn_mask, "attn_mask")
        if mask is not None and mask.ndim == 3:
            mask = mask.reshape(-1, self.num_heads, *mask.shape[1:])
        if key_padding_mask is not None:
            padding = _additive(key_padding_mask, "key_padding_mask")[..., None, None, :]
            mask = padding if mask is None else mask + padding
        weights = attention_weights(q, k, mask, is_causal, None)
        weights = functional.dropout(weights, self.dropout, self.training)

        mixed = (weights @ v).transpose((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        output = self.out_proj(mixed.reshape(query.shape))
        if not need_weights:
            return output, None
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights if query.ndim == 3 else weights.squeeze(0)

    def _projected(self, *inputs: Tensor) -> list[Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and all(each is inputs[0] for each in inputs):
            return split(functional.linear(inputs[0], weight, bias), 3, axis=-1)
        biases = [None] * 3 if bias is None else split(bias, 3)
        if weight is None:
            weights: list[Tensor] = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        else:
            weights = split(weight, 3)
        return list(map(functional.linear, inputs, weights, biases))

    def _heads(self, x: Tensor) -> Tensor:
        """As (batch, head, position, feature)."""
        x = x if x.ndim == 3 else expand_dims(x, 0 if self.batch_first else 1)
        x = x.reshape(*x.shape[:2], self.num_heads, self.embed_dim // self.num_heads)
        return x.transpose((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))


def _additive(mask: TensorLike, name: str) -> Tensor:
    tensor = as_mask(mask, name, "True is hidden, so for a tokenizer's mask pass `mask == 0`")
    if tensor.dtype != dtypes.bool_:
        return tensor
    return where(tensor, -math.inf, zeros((), dtypes.float32))
