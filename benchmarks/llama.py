"""A Llama model, such as SmolLM2, with the names that its weights have in Hugging Face's files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

import lazy
from lazy import Tensor, nn
from lazy.nn import functional as F

Config: TypeAlias = Mapping[str, Any]
Cache: TypeAlias = dict[int, tuple[Tensor, Tensor]]  # Each layer's keys and values so far.


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cos + lazy.concat([-x[..., half:], x[..., :half]], axis=-1) * sin


class Attention(nn.Module):
    def __init__(self, config: Config, number: int) -> None:
        width, heads = config["hidden_size"], config["num_attention_heads"]
        self.number, self.groups, self.depth = number, config["num_key_value_heads"], width // heads
        self.q_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (
            nn.Linear(width, self.groups * self.depth, bias=False) for _ in range(2)
        )

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Cache | None) -> Tensor:
        batch, length, _ = x.shape
        # The heads of a group share their keys and values.
        query, key, value = (
            layer(x).reshape(batch, length, self.groups, -1, self.depth).transpose(0, 2, 3, 1, 4)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        query, key = rotated(query, cos, sin), rotated(key, cos, sin)
        if cache is not None:
            if self.number in cache:
                keys, values = cache[self.number]
                key, value = lazy.concat([keys, key], axis=3), lazy.concat([values, value], axis=3)
            cache[self.number] = key, value
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=length > 1)
        return self.o_proj(mixed.transpose(0, 3, 1, 2, 4).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        self.gate_proj, self.up_proj = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config: Config, number: int) -> None:
        width, eps = config["hidden_size"], config["rms_norm_eps"]
        self.input_layernorm, self.self_attn = nn.RMSNorm(width, eps), Attention(config, number)
        self.post_attention_layernorm = nn.RMSNorm(width, eps)
        self.mlp = FeedForward(width, config["intermediate_size"])

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Cache | None) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), cos, sin, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """Its output layer is its embedding. With a cache, it takes a prompt and then single tokens."""

    def __init__(self, config: Config) -> None:
        width, count = config["hidden_size"], config["num_hidden_layers"]
        self.embed_tokens = nn.Embedding(config["vocab_size"], width)
        self.layers = nn.ModuleList(Layer(config, number) for number in range(count))
        self.norm = nn.RMSNorm(width, config["rms_norm_eps"])
        depth = width // config["num_attention_heads"]
        speeds = np.tile(config["rope_theta"] ** -(np.arange(0, depth, 2) / depth), 2)
        angles = np.outer(np.arange(config["max_position_embeddings"]), speeds)
        self.tables = [lazy.asarray(each(angles).astype(np.float32)) for each in (np.cos, np.sin)]

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        start = cache[0][0].shape[3] if cache else 0
        cos, sin = (table[start : start + tokens.shape[1]] for table in self.tables)
        x = self.embed_tokens(tokens)
        for layer in self.layers:
            x = layer(x, cos, sin, cache)
        return F.linear(self.norm(x), self.embed_tokens.weight)
