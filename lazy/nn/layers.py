"""Linear maps, look-ups, dropout and reshaping, with PyTorch's arguments and initial weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazy import random
from lazy.functions.creation import asarray
from lazy.graph.build import with_length
from lazy.nn import functional
from lazy.nn.functional.basics import probability
from lazy.nn.module import Module, Parameter
from lazy.nn.quantization import Quantizable
from lazy.semantics.shapes import as_axis, integers
from lazy.tensor import Tensor, TensorLike


def drawn(shape: Sequence[int], fan_in: int, dtype: Any) -> Parameter:
    """What most of PyTorch's layers start with."""
    bound = max(1, fan_in) ** -0.5
    return Parameter(random.uniform(shape, low=-bound, high=bound, dtype=dtype))


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Takes any arguments, so that it can stand in for any layer."""

    def forward(self, input: Any) -> Any:
        return input


class Linear(Quantizable):
    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = drawn((out_features, in_features), in_features, dtype)
        self.bias = drawn((out_features,), in_features, dtype) if bias else None

    def forward(self, input: TensorLike) -> Tensor:
        return functional.linear(input, self._weight_for(input), self.bias)


class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx, self.sparse = padding_idx, sparse
        rows = random.normal((num_embeddings, embedding_dim), dtype=dtype)
        if padding_idx is not None:
            rows[padding_idx] = 0
        self.weight = Parameter(rows)


class Embedding(_Table, Quantizable):
    def forward(self, input: TensorLike) -> Tensor:
        if self.quantized is not None:
            return self.quantized.rows(input)
        return functional.embedding(input, self.weight, self.padding_idx, sparse=self.sparse)


class EmbeddingBag(_Table):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, sparse=sparse, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: TensorLike, offsets: TensorLike = None, per_sample_weights: TensorLike = None
    ) -> Tensor:
        return functional.embedding_bag(
            input,
            self.weight,
            offsets,
            mode=self.mode,
            sparse=self.sparse,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )


class Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = probability(p), inplace

    def forward(self, input: TensorLike) -> Tensor:
        return functional.dropout(input, self.p, self.training, self.inplace)


class Dropout2d(Dropout):
    def forward(self, input: TensorLike) -> Tensor:
        return functional.dropout2d(input, self.p, self.training, self.inplace)


class Flatten(Module):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: TensorLike) -> Tensor:
        x = asarray(input)
        start, stop = as_axis(self.start_dim, x.ndim), as_axis(self.end_dim, x.ndim) + 1
        if start >= stop:
            raise ValueError(f"axis {self.start_dim} of {x.shape} comes after axis {self.end_dim}")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


class Unflatten(Module):
    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, integers(unflattened_size)

    def forward(self, input: TensorLike) -> Tensor:
        x = asarray(input)
        return x.reshape(with_length(x.shape, as_axis(self.dim, x.ndim), *self.unflattened_size))
