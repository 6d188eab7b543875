"""Norms. Their statistics are in float32 even for halves."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazy.functions.elementwise import sqrt
from lazy.graph import build
from lazy.graph.ops import Op
from lazy.modes import no_grad
from lazy.nn.assignments import assign_in_forward
from lazy.nn.functional.precision import widened
from lazy.nn.functional.recipes import from_recipe
from lazy.scheduler.autodiff.backward import MIXES
from lazy.semantics.shapes import integers
from lazy.tensor import Tensor, TensorLike


def _trailing_axes(x: Tensor, normalized_shape: int | Sequence[int]) -> range:
    trailing = integers(normalized_shape)
    if x.shape[-len(trailing) :] != trailing:
        raise ValueError(f"shape {x.shape} does not end in the normalized shape {trailing}")
    return range(-len(trailing), 0)


def layer_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _layer_norm(input, normalized_shape, weight, bias, eps)._ordered_like(input)


@from_recipe
def _layer_norm(
    input: TensorLike,
    shape: int | Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    x, dtype = widened(input, weight, bias)
    centred = x - x.mean(_trailing_axes(x, shape), keepdims=True)
    x = _rms_norm(centred, shape, weight, eps)
    return (x if bias is None else x + bias).astype(dtype)


def rms_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    return _rms_norm(input, normalized_shape, weight, eps)._ordered_like(input)


@from_recipe
def _rms_norm(
    input: TensorLike, shape: int | Sequence[int], weight: Tensor | None, eps: float | None
) -> Tensor:
    x, dtype = widened(input, weight)
    mean_square = (x * x).mean(_trailing_axes(x, shape), keepdims=True)
    x = x * sqrt(mean_square + (np.finfo(x.dtype).eps if eps is None else eps)) ** -1
    return (x if weight is None else x * weight).astype(dtype)


def _by_channel(x: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    """Vectors of one value a channel, shaped to broadcast against (batch, channels, ...)."""
    if x.ndim < 2:
        raise ValueError(f"shape {x.shape} has no batch and channels")
    for vector in vectors:
        if vector is not None and vector.shape != x.shape[1:2]:
            raise ValueError(f"shape {x.shape} does not have the {vector.size} channels expected")
    shape = (1, x.shape[1]) + (1,) * (x.ndim - 2)
    return [None if each is None else each.astype(x.dtype).reshape(shape) for each in vectors]


def _standardized(
    x: Tensor, axes: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and the mean and variance over the axes."""
    mean = x.mean(axes, keepdims=True)
    # The mean's gradient flows through `drift`, which is zero but small in shape. So the backward
    # pass takes all its sums in one sweep over x, instead of two in a row.
    centred, drift = x - mean.detach(), mean - mean.detach()
    variance = (centred * centred).mean(axes, keepdims=True) - drift * drift
    scale = _scale(variance, weight, eps)
    return centred * scale + ((0 if bias is None else bias) - drift * scale), mean, variance


def _scale(variance: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    return (1 if weight is None else weight) / sqrt(variance + eps)


def _channel_norm(
    input: TensorLike,
    running: tuple[Tensor | None, Tensor | None],
    affine: tuple[Tensor | None, Tensor | None],
    over_batch: bool,
    measures: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    if not measures:
        return _by_running_statistics(input, *running, *affine, eps)._ordered_like(input)
    output, *updated = _by_own_statistics(input, *running, *affine, over_batch, momentum, eps)
    if updated:
        kept = [each for each in running if each is not None]
        assign_in_forward(dict(zip(kept, updated, strict=True)))
    return output._ordered_like(input)


@from_recipe
def _by_running_statistics(
    input: TensorLike,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    x, dtype = widened(input, *((mean, variance) if weight is None else (weight, bias)))
    weight, bias, mean, variance = _by_channel(x, weight, bias, mean, variance)
    if mean is None or variance is None:
        raise ValueError("outside training, running_mean and running_var are needed")
    x = (x - mean) * _scale(variance, weight, eps)
    return (x if bias is None else x + bias).astype(dtype)


@from_recipe
def _by_own_statistics(
    input: TensorLike,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    over_batch: bool,
    momentum: float | Tensor,
    eps: float,
) -> tuple[Tensor, ...]:
    """The output, and the next value of each running statistic."""
    running = running_mean, running_var
    x, dtype = widened(input, *(running if weight is None else (weight, bias)))
    weight, bias, *_ = _by_channel(x, weight, bias, *running)
    axes = [0] * over_batch + list(range(2, x.ndim))
    if (count := math.prod(x.shape[axis] for axis in axes)) == 1:
        raise ValueError(f"shape {x.shape} has only one value a channel, so it has no variance")
    output, mean, variance = _standardized(x, axes, weight, bias, eps)
    if over_batch and output.requires_grad:  # Every example depends on every other.
        output = Tensor._of(build.mark(Op.IDENTITY, output._node, MIXES))
    with no_grad():
        measured = (mean, variance * (count / (count - 1)))
        updated = [
            kept.astype(x.dtype) * (1 - momentum) + latest.mean(0).flatten() * momentum
            for kept, latest in zip(running, measured, strict=True)
            if kept is not None and x.size
        ]
    return output.astype(dtype), *updated


def batch_norm(
    input: TensorLike,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """In training, this assigns to the running statistics."""
    running = running_mean, running_var
    return _channel_norm(input, running, (weight, bias), True, training, momentum, eps)


def instance_norm(
    input: TensorLike,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    running = running_mean, running_var
    return _channel_norm(input, running, (weight, bias), False, use_input_stats, momentum, eps)


def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    x, dtype = widened(input, weight, bias)
    affine = _by_channel(x, weight, bias)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"the channels of shape {x.shape} do not make {num_groups} groups")
    split = (num_groups, x.shape[1] // num_groups)
    weight, bias = (None if each is None else each.reshape(1, *split, 1) for each in affine)
    grouped = x.reshape(len(x), *split, math.prod(x.shape[2:]))
    output, _, _ = _standardized(grouped, (2, 3), weight, bias, eps)
    return output.reshape(x.shape).astype(dtype)
