"""Initialisers, with PyTorch's names and distributions. Each fills a tensor in place."""

from __future__ import annotations

import math

import numpy as np

from lazy import random
from lazy.functions.creation import asarray, eye, full
from lazy.functions.elementwise import copysign, erf, exp, log, log1p, sqrt, where
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape
from lazy.nn.loading import overwrite
from lazy.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_CONVOLUTIONS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
_GAINS = dict.fromkeys(["linear", "sigmoid", *_CONVOLUTIONS], 1.0)
_GAINS |= {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def _filled(tensor: Tensor, value: Tensor) -> Tensor:
    overwrite({tensor: value.astype(tensor.dtype)})
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    return _filled(tensor, full(tensor.shape, val, tensor.dtype))


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ValueError(f"shape {tensor.shape} is not that of a matrix")
    return _filled(tensor, eye(tensor.shape[0], tensor.shape[1], dtype=tensor.dtype))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return _filled(tensor, random.uniform(tensor.shape, low=a, high=b, dtype=tensor.dtype))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return _filled(tensor, random.normal(tensor.shape, loc=mean, scale=std, dtype=tensor.dtype))


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """A normal distribution without what lies outside [a, b]."""
    if not (std > 0 and a < b):
        raise ValueError(f"cannot draw from [{a}, {b}] with a standard deviation of {std}")
    low, high, dtype = (a - mean) / std, (b - mean) / std, dtypes.accumulator(tensor.dtype)
    if _is_tail(low, high):
        drawn = a + _tail_excess(low, high, tensor.shape, dtype) * std
    elif _is_tail(-high, -low):
        drawn = b - _tail_excess(-high, -low, tensor.shape, dtype) * std
    else:
        first, last = (math.erf(end / math.sqrt(2)) for end in (low, high))
        short_of_one = 1 - float(np.finfo(dtype).eps)
        levels = random.uniform(tensor.shape, low=first, high=last, dtype=dtype)
        drawn = _inverse_erf(levels.clip(-short_of_one, short_of_one)) * (std * math.sqrt(2)) + mean
    return _filled(tensor, drawn.clip(a, b))


def _is_tail(low: float, high: float) -> bool:
    """Whether erf changes too little over an interval to be inverted there."""
    return low >= 2 or low > 0.85 * high > 0


def _tail_excess(low: float, high: float, shape: Shape, dtype: DType) -> Tensor:
    """By how much standard normal draws in [low, high] exceed `low`, by Marsaglia's rejection.

    Each round accepts at least 84% of its proposals, so one in 10 ** 8 is left after ten.
    """
    mass = -math.expm1((low - high) * (low + high) / 2)

    def proposal() -> Tensor:
        # Of a Rayleigh draw x: (x ** 2 - low ** 2) / low, and then x - low with no cancellation.
        rise = log1p(random.uniform(shape, dtype=dtype) * -mass) * (-2 / low)
        return rise / (1 + sqrt(1 + rise / low))

    excess = proposal()
    for _ in range(10):
        proposed = proposal()
        is_accepted = random.uniform(shape, dtype=dtype) * (1 + proposed / low) < 1
        excess = where(is_accepted, proposed, excess)
    return excess


def _inverse_erf(y: Tensor) -> Tensor:
    """Winitzki's approximation, which is within 0.2%, and then a step of Newton's method."""
    depth = -log((1 - y) * (1 + y))
    middle = 2 / (math.pi * 0.147) - depth / 2
    x = copysign(sqrt(abs(sqrt(middle * middle + depth / 0.147) - middle)), y)
    return x - (erf(x) - y) * exp(x * x) * (math.sqrt(math.pi) / 2)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor by which weights make up for what the nonlinearity does to the variance."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"no gain is known for {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ValueError(f"shape {tensor.shape} has no inputs and outputs to count")
    made, taken, *window = tensor.shape
    return {
        "fan_in": max(1, taken * math.prod(window)),
        "fan_out": max(1, made * math.prod(window)),
    }


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(tensor)):
        raise ValueError(f'mode must be "fan_in" or "fan_out", not {mode!r}')
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def _uniform_with(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    return _uniform_with(tensor, _xavier_std(tensor, gain))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    return normal_(tensor, 0, _xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    return _uniform_with(tensor, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Makes the rows orthonormal, or the columns if they are fewer. This computes at once."""
    rows, columns = len(tensor), _fans(tensor)["fan_in"]
    drawn = random.normal((max(rows, columns), min(rows, columns))).numpy().astype(np.float64)
    basis, triangle = np.linalg.qr(drawn)
    basis = basis * np.copysign(gain, triangle.diagonal() * gain)  # Or the draw is not uniform.
    return _filled(
        tensor, asarray((basis.T if rows < columns else basis), tensor.dtype).reshape(tensor.shape)
    )
