"""The parts of a language model's attention: rotary positions, shared keys, and their cache."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from lazy.functions.creation import arange, asarray, zeros
from lazy.functions.elementwise import cos, sin
from lazy.functions.manipulation import concat
from lazy.graph import dtypes
from lazy.nn import functional
from lazy.nn.functional.recipes import from_recipe
from lazy.nn.layers import Linear
from lazy.nn.module import Module
from lazy.tensor import Tensor, TensorLike
from lazy.tracing import recorder


class Rotation(NamedTuple):
    """For each position, the angles by which `RotaryEmbedding` turns the pairs in a head."""

    cos: Tensor
    sin: Tensor

    def apply(self, x: Tensor) -> Tensor:
        """Turns (batch, heads, length, head_dim). Element i pairs with i + head_dim / 2."""
        length, pairs = self.cos.shape[-2:]
        if x.shape[2:] != (length, 2 * pairs):
            raise ValueError(f"shape {x.shape} is not (batch, heads, {length}, {2 * pairs})")
        return _turned(x, self.cos, self.sin)


@from_recipe
def _turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
    return concat([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x.dtype)


class RotaryEmbedding(Module):
    """Rotary positions (Su et al., 2021), as Llama has them. Call it once for all the layers."""

    def __init__(self, head_dim: int, base: float = 10_000.0) -> None:
        if head_dim < 2 or head_dim % 2 or not base > 0:
            raise ValueError(f"head_dim must be even and base positive, not {head_dim} and {base}")
        self.head_dim, self.base = head_dim, base

    def forward(self, positions: TensorLike) -> Rotation:
        """The positions are (length,) or (batch, length). Angles are in float32 for any model."""
        places = asarray(positions).astype(dtypes.float32)
        if places.ndim not in (1, 2):
            raise ValueError(f"positions must be (length,) or (batch, length), not {places.shape}")
        speeds = self.base ** (
            arange(self.head_dim // 2, dtype=dtypes.float32) * (-2 / self.head_dim)
        )
        angles = places[..., None, :, None] * speeds
        return Rotation(cos(angles), sin(angles))


class KVCache:
    """The keys and values that each attention layer has seen of one batch of texts.

    With a `capacity` they are written in place, and lengths are tensors. No shape then changes from
    one token to the next, so `jit` can replay a step. Positions beyond it raise `IndexError`.
    `copy.copy` gives a cache that continues the same texts in another way.
    """

    def __init__(self, capacity: int | None = None) -> None:
        if capacity is not None and (capacity := operator.index(capacity)) < 1:
            raise ValueError(f"capacity must be positive, not {capacity}")
        self.capacity = capacity
        self._layers: dict[object, tuple[Tensor, Tensor]] = {}
        self._filled: dict[object, Tensor] = {}
        self._takes_new_layers = True

    def __deepcopy__(self, memo: dict[int, Any]) -> KVCache:
        """It goes on by itself, for the same layers, or for copies that this call has made."""
        twin = KVCache(self.capacity)
        twin._takes_new_layers = not self._layers
        for layer, (keys, values) in self._layers.items():
            own = memo.get(id(layer), layer)
            twin._layers[own] = keys.copy(), values.copy()
            if layer in self._filled:
                twin._filled[own] = self._filled[layer].copy()
        return twin

    def __copy__(self) -> KVCache:
        return self.__deepcopy__({})

    @property
    def length(self) -> int | Tensor:
        """How many positions it holds. Read it before a pass, to number the new ones."""
        return next(map(self.length_of, self._layers), 0)

    def length_of(self, layer: object) -> int | Tensor:
        """How many positions one layer has seen."""
        if layer in self._filled:
            return self._filled[layer].copy()
        return self._layers[layer][0].shape[-2] if layer in self._layers else 0

    def extend(self, layer: object, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Appends along the last axis but one. Gives all that the layer has seen, and then zeros
        up to any capacity.
        """
        if not (layer in self._layers or self._takes_new_layers):
            raise ValueError(
                "this copy of a cache is for other layers; to copy a model too, put it first, "
                "as in copy.deepcopy((model, cache))"
            )
        if self.capacity is not None:
            return self._write(layer, key, value, self.capacity)
        if layer in self._layers:
            keys, values = self._layers[layer]
            key, value = concat([keys, key], axis=-2), concat([values, value], axis=-2)
        self._layers[layer] = key, value
        return key, value

    def _write(self, layer: object, key: Tensor, value: Tensor, room: int) -> tuple[Tensor, Tensor]:
        # A trace must not read a value. A replay checks the indices, and then changes nothing.
        wanted = key.shape[-2] + (0 if recorder.get() else int(self.length_of(layer)))
        if wanted > room:
            raise IndexError(f"{wanted} positions do not fit a capacity of {room}")
        shapes = [(*each.shape[:-2], room, each.shape[-1]) for each in (key, value)]
        if layer not in self._layers:
            self._layers[layer] = zeros(shapes[0], key.dtype), zeros(shapes[1], value.dtype)
            self._filled[layer] = zeros((), dtypes.int64)
        (keys, values), filled = self._layers[layer], self._filled[layer]
        if [keys.shape, values.shape] != shapes:  # The writes would broadcast.
            raise ValueError(f"keys of shape {key.shape} do not continue those of {keys.shape}")
        places = arange(key.shape[-2]) + filled
        keys[..., places, :], values[..., places, :] = key, value
        filled += len(places)
        return keys.copy(), values.copy()


class GroupedQueryAttention(Module):
    """Causal self-attention in which heads share keys and values (Ainslie et al., 2023).

    Its weights have the names that they have in Llama's files.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        bias: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        if min(num_heads, num_kv_heads) < 1 or num_heads % num_kv_heads:
            raise ValueError(f"{num_heads} heads do not make {num_kv_heads} groups")
        self.head_dim = embed_dim // num_heads if head_dim is None else head_dim
        queries, keys = num_heads * self.head_dim, num_kv_heads * self.head_dim
        self.q_proj, self.k_proj, self.v_proj = (
            Linear(embed_dim, width, bias, dtype=dtype) for width in (queries, keys, keys)
        )
        self.o_proj = Linear(queries, embed_dim, bias, dtype=dtype)

    def forward(
        self,
        input: Tensor,
        rotation: Rotation | None = None,
        cache: KVCache | None = None,
        key_mask: TensorLike = None,
    ) -> Tensor:
        """`input` is (batch, length, embed_dim). `key_mask` is False at padding. Its shape is
        (batch, cached + length), or (batch, capacity) if the cache has one.
        """
        if input.ndim != 3:
            raise ValueError(f"shape {input.shape} is not (batch, length, embed_dim)")
        batch, length, _ = input.shape
        query, key, value = (
            layer(input)
            .reshape(batch, length, layer.out_features // self.head_dim, self.head_dim)
            .swapaxes(1, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        if rotation is not None:
            query, key = rotation.apply(query), rotation.apply(key)
        cached = 0 if cache is None else cache.length_of(self)
        room = (cache and cache.capacity) or int(cached) + length
        mask = None if key_mask is None else _over_keys(key_mask, (batch, room))
        if cache is not None:
            key, value = cache.extend(self, key, value)
        # `is_causal` lines the queries up with the first keys.
        is_causal = isinstance(cached, int) and not cached
        if not is_causal and (length > 1 or isinstance(cached, Tensor)):
            earlier = arange(room) <= arange(length)[:, None] + cached
            mask = earlier if mask is None else mask & earlier
        mixed = functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=is_causal, enable_gqa=True
        )
        output: Tensor = self.o_proj(
            mixed.swapaxes(1, 2).reshape(batch, length, self.o_proj.in_features)
        )
        return output


def _over_keys(key_mask: TensorLike, shape: tuple[int, int]) -> Tensor:
    mask = asarray(key_mask)
    if mask.dtype != dtypes.bool_:
        raise TypeError(f"key_mask must hold booleans, not {mask.dtype}; pass `mask == 1`")
    if mask.shape != shape:
        raise ValueError(f"key_mask has the shape {mask.shape}, but all the keys need {shape}")
    return mask[:, None, None]
