"""Activations. At a kink, each has the gradient that PyTorch gives it."""

from __future__ import annotations

import math
from collections.abc import Callable

from lazy.functions.creation import asarray
from lazy.functions.elementwise import erf, exp, expm1, log, log1p, sigmoid, tanh, where
from lazy.functions.views import split
from lazy.nn.functional.precision import widened
from lazy.nn.functional.recipes import from_recipe
from lazy.tensor import Tensor, TensorLike

# The values at which SELU keeps a mean of 0 and a variance of 1 (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _activated(input: TensorLike, formula: Callable[[Tensor], Tensor], inplace: bool) -> Tensor:
    x, dtype = widened(input)
    return assigned(input, formula(x).astype(dtype), inplace)


def assigned(input: TensorLike, result: Tensor, inplace: bool) -> Tensor:
    """With `inplace`, the input takes the result. That saves nothing: the planner reuses memory."""
    if not (inplace and isinstance(input, Tensor)):
        return result
    input._assign(result._node)
    return input


def relu(input: TensorLike, inplace: bool = False) -> Tensor:
    return assigned(input, _relu(asarray(input))._ordered_like(input), inplace)


@from_recipe
def _relu(x: Tensor) -> Tensor:
    return where(x <= 0, 0, x)


def _clamped(x: Tensor, low: float, high: float) -> Tensor:
    return where(x <= low, low, where(x >= high, high, x))


def hardtanh(
    input: TensorLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    if min_val > max_val:
        raise ValueError(f"min_val {min_val} is above max_val {max_val}")
    return assigned(input, _hardtanh(input, min_val, max_val)._ordered_like(input), inplace)


@from_recipe
def _hardtanh(input: TensorLike, low: float, high: float) -> Tensor:
    x, dtype = widened(input)
    return _clamped(x, low, high).astype(dtype)


def relu6(input: TensorLike, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


def hardsigmoid(input: TensorLike, inplace: bool = False) -> Tensor:
    return _activated(input, lambda x: _clamped(x + 3, 0, 6) / 6, inplace)


def hardswish(input: TensorLike, inplace: bool = False) -> Tensor:
    return _activated(input, lambda x: x * hardsigmoid(x), inplace)


def leaky_relu(input: TensorLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _activated(input, lambda x: where(x > 0, x, x * negative_slope), inplace)


def prelu(input: TensorLike, weight: Tensor) -> Tensor:
    """`weight` holds one slope, or one for each channel."""
    x = asarray(input)
    if weight.size != 1 and x.shape[1:2] != (weight.size,):
        raise ValueError(f"{weight.size} slopes do not fit the channels of shape {x.shape}")
    slopes = weight.reshape(() if weight.size == 1 else (-1,) + (1,) * (x.ndim - 2))
    scaled = x * slopes
    return where(x > 0, x.astype(scaled.dtype), scaled)


def elu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _activated(input, lambda x: where(x > 0, x, alpha * expm1(x)), inplace)


def selu(input: TensorLike, inplace: bool = False) -> Tensor:
    return _activated(input, lambda x: _SELU_SCALE * elu(x, _SELU_ALPHA), inplace)


def gelu(input: TensorLike, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return _gelu(input, approximate == "none")._ordered_like(input)


@from_recipe
def _gelu(input: TensorLike, is_exact: bool) -> Tensor:
    x, dtype = widened(input)
    if is_exact:
        gate = erf(x * math.sqrt(0.5))
    else:
        gate = tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return (0.5 * x * (1 + gate)).astype(dtype)


def silu(input: TensorLike, inplace: bool = False) -> Tensor:
    return assigned(input, _silu(input)._ordered_like(input), inplace)


@from_recipe
def _silu(input: TensorLike) -> Tensor:
    x, dtype = widened(input)
    return (x * sigmoid(x)).astype(dtype)


def logsigmoid(input: TensorLike) -> Tensor:
    x, dtype = widened(input)
    # Not `minimum` and `abs`, whose second derivatives would be wrong at zero.
    is_low = x < 0
    return (where(is_low, x, 0) - log1p(exp(where(is_low, x, -x)))).astype(dtype)


def softplus(input: TensorLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    x, dtype = widened(input)
    return where(x * beta > threshold, x, -logsigmoid(x * -beta) / beta).astype(dtype)


def mish(input: TensorLike, inplace: bool = False) -> Tensor:
    return _activated(input, lambda x: x * tanh(softplus(x)), inplace)


def softsign(input: TensorLike) -> Tensor:
    x, dtype = widened(input)
    return (x / (1 + abs(x))).astype(dtype)


def glu(input: TensorLike, dim: int = -1) -> Tensor:
    value, gate = split(input, 2, axis=dim)
    return value * sigmoid(gate)


def below_peak(x: Tensor, dim: int) -> Tensor:
    """Shifted so that `exp` cannot overflow. The shift cancels, and so needs no gradient."""
    return x - x.detach().max(dim, keepdims=True) if x.size else x


def softmax(input: TensorLike, dim: int = -1) -> Tensor:
    x, dtype = widened(input)
    weights = exp(below_peak(x, dim))
    return (weights * weights.sum(dim, keepdims=True) ** -1).astype(dtype)


def log_softmax(input: TensorLike, dim: int = -1) -> Tensor:
    x, dtype = widened(input)
    shifted = below_peak(x, dim)
    return (shifted - log(exp(shifted).sum(dim, keepdims=True))).astype(dtype)
