"""Layers, with PyTorch's arguments, weight layouts and initial distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazy import random
from lazy.functions.creation import ones, zeros
from lazy.nn import functional
from lazy.nn.module import Module, Parameter
from lazy.semantics.shapes import as_shape
from lazy.tensor import Tensor, TensorLike


class Linear(Module):
    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        bound = max(1, in_features) ** -0.5

        def drawn(*shape: int) -> Parameter:
            return Parameter(random.uniform(shape, -bound, bound, dtype=dtype))

        self.weight = drawn(out_features, in_features)
        self.bias = drawn(out_features) if bias else None

    def forward(self, input: TensorLike) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class Embedding(Module):
    def __init__(self, num_embeddings: int, embedding_dim: int, *, dtype: Any = None) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.weight = Parameter(random.normal((num_embeddings, embedding_dim), dtype=dtype))

    def forward(self, input: TensorLike) -> Tensor:
        return functional.embedding(input, self.weight)


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.weight = Parameter(ones(normalized_shape, dtype)) if elementwise_affine else None
        self.bias = (
            Parameter(zeros(normalized_shape, dtype)) if elementwise_affine and bias else None
        )

    def forward(self, input: TensorLike) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class Dropout(Module):
    def __init__(self, p: float = 0.5) -> None:
        self.p = functional.probability(p)

    def forward(self, input: TensorLike) -> Tensor:
        return functional.dropout(input, self.p, self.training)


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: TensorLike) -> Tensor:
        return functional.gelu(input, self.approximate)


class ReLU(Module):
    def forward(self, input: TensorLike) -> Tensor:
        return functional.relu(input)


class CrossEntropyLoss(Module):
    def __init__(self, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        self.ignore_index, self.reduction = ignore_index, reduction

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return functional.cross_entropy(
            input, target, ignore_index=self.ignore_index, reduction=self.reduction
        )
