"""Distances and similarities between vectors."""

from __future__ import annotations

from lazy.functions.elementwise import maximum
from lazy.functions.views import broadcast_to
from lazy.linalg import vector_norm
from lazy.nn.functional.precision import widened
from lazy.semantics.shapes import broadcast_shapes
from lazy.tensor import Tensor, TensorLike


def normalize(input: TensorLike, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    x, dtype = widened(input)
    return (x / maximum(vector_norm(x, axis=dim, keepdims=True, ord=p), eps)).astype(dtype)


def cosine_similarity(x1: TensorLike, x2: TensorLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    (first, dtype), (second, _) = widened(x1, x2), widened(x2, x1)
    shape = broadcast_shapes(first.shape, second.shape)
    first, second = broadcast_to(first, shape), broadcast_to(second, shape)
    return (normalize(first, 2, dim, eps) * normalize(second, 2, dim, eps)).sum(dim).astype(dtype)


def pairwise_distance(
    x1: TensorLike, x2: TensorLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    x, dtype = widened(x1, x2)
    return vector_norm(x - x2 + eps, axis=-1, keepdims=keepdim, ord=p).astype(dtype)
