"""The blocks of a transformer, with PyTorch's arguments and names of weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, TypeAlias

from lazy.nn import functional
from lazy.nn.attention import MultiheadAttention
from lazy.nn.layers import Dropout, Linear
from lazy.nn.module import Module
from lazy.nn.normalization import LayerNorm
from lazy.tensor import Tensor, TensorLike

Activation: TypeAlias = str | Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
}


class _Block(Module):
    """Attentions and then a feed-forward network, each as a residual branch with a norm."""

    _attentions: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise ValueError(f'activation must be "relu", "gelu" or a function, not {activation!r}')
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        for number in range(1, len(self._attentions) + 2):
            self.add_module(
                f"norm{number}", LayerNorm(d_model, layer_norm_eps, True, bias, dtype=dtype)
            )
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation

    def _through(self, x: Tensor, *attentions: Callable[[Tensor], Tensor]) -> Tensor:
        for number, branch in enumerate([*attentions, self._feed_forward], 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(branch(norm(x))) if self.norm_first else norm(x + dropout(branch(x)))
        return x

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attended(
    attention: MultiheadAttention,
    memory: Tensor | None,
    mask: TensorLike,
    padding: TensorLike,
    is_causal: bool | None,
    x: Tensor,
) -> Any:
    source = x if memory is None else memory
    return attention(x, source, source, padding, False, mask, is_causal=bool(is_causal))[0]


class TransformerEncoderLayer(_Block):
    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: TensorLike = None,
        src_key_padding_mask: TensorLike = None,
        is_causal: bool | None = False,
    ) -> Tensor:
        masks = (src_mask, src_key_padding_mask, is_causal)
        return self._through(src, partial(_attended, self.self_attn, None, *masks))


class TransformerDecoderLayer(_Block):
    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: TensorLike = None,
        memory_mask: TensorLike = None,
        tgt_key_padding_mask: TensorLike = None,
        memory_key_padding_mask: TensorLike = None,
        tgt_is_causal: bool | None = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        own = (tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        other = (memory_mask, memory_key_padding_mask, memory_is_causal)
        return self._through(
            tgt,
            partial(_attended, self.self_attn, None, *own),
            partial(_attended, self.multihead_attn, memory, *other),
        )
