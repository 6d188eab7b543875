"""Linear maps, look-ups, dropout and padding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lazy import functions, random
from lazy.functions.creation import arange, asarray
from lazy.functions.elementwise import where
from lazy.graph import build, dtypes
from lazy.nn.functional.activations import assigned
from lazy.nn.functional.recipes import from_recipe
from lazy.semantics import arithmetic, indexing
from lazy.semantics.shapes import integers
from lazy.tensor import Tensor, TensorLike, nodes_of

# PyTorch's name for each of NumPy's modes.
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def linear(input: TensorLike, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`weight` has the shape (out_features, in_features)."""
    return _linear(input, weight, bias)


@from_recipe
def _linear(input: TensorLike, weight: Tensor, bias: Tensor | None) -> Tensor:
    x, w = nodes_of(input, weight)  # `weight.T` would make a view, at twice the cost.
    product = Tensor._of(arithmetic.matmul(x, build.permute(w, range(len(w.shape))[::-1])))
    return product if bias is None else product + bias


def class_indices(input: TensorLike, count: int) -> Tensor:
    """Indices that raise IndexError, when they are computed, unless they are in `range(count)`."""
    indices = asarray(input)
    if indices.dtype not in dtypes.INTEGERS:
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    return Tensor._of(indexing.checked(indices._node, count, wraps=False))


def is_class(indices: TensorLike, count: int) -> Tensor:
    """A comparison picks a class, where a gather would make the gradient a scatter."""
    checked = class_indices(indices, count).astype(dtypes.int32)
    return checked[..., None] == arange(count, dtype=dtypes.int32)


def one_hot(tensor: TensorLike, num_classes: int) -> Tensor:
    if num_classes < 0:
        raise ValueError(f"num_classes cannot be {num_classes}; pass int(tensor.max()) + 1")
    return is_class(tensor, num_classes).astype(dtypes.int64)


def probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"a probability must be between 0 and 1, not {p}")
    return p


def _dropped(input: TensorLike, p: float, training: bool, axes: int | None) -> Tensor:
    """Elements that differ only after the first `axes` axes are dropped together."""
    x = asarray(input)
    if probability(p) == 0 or not training:
        return x
    draws = x.shape[:axes] + (1,) * (x.ndim - len(x.shape[:axes]))
    return where(random.bernoulli(p, draws), 0, x * (1 / (1 - p) if p < 1 else 0.0))


def dropout(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    return assigned(input, _dropped(input, p, training, None), inplace)


def dropout2d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Drops whole channels of (batch, channels, ...)."""
    return assigned(input, _dropped(input, p, training, 2), inplace)


def pad(
    input: TensorLike, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """`pad` holds a width before and one after each axis, from the last. A negative one crops."""
    x, widths = asarray(input), integers(pad)
    if mode not in PAD_MODES:
        raise ValueError(f"mode must be one of {', '.join(PAD_MODES)}, not {mode!r}")
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ValueError(f"cannot pad shape {x.shape} by {pad}")
    pairs = np.array([*widths, *[0] * (2 * x.ndim - len(widths))], int).reshape(-1, 2)[::-1]
    if mode == "circular":  # What is cropped does not wrap around.
        x, pairs = _cropped(x, pairs), pairs.clip(0)
    if mode == "constant":
        return _cropped(functions.pad(x, pairs.clip(0), constant_values=value or 0), pairs)
    return _cropped(functions.pad(x, pairs.clip(0), PAD_MODES[mode]), pairs)


def _cropped(x: Tensor, pairs: NDArray[np.int64]) -> Tensor:
    cuts = zip((-pairs).clip(0).tolist(), x.shape, strict=True)
    kept = [range(before, length - after) for (before, after), length in cuts]
    if any(each.stop < each.start for each in kept):
        raise ValueError(f"shape {x.shape} is too small to crop by {(-pairs).clip(0).tolist()}")
    return Tensor._of(build.slice_(x._node, kept, fixed=True))
