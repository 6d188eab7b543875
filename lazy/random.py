"""Random tensors. A draw's key is fixed when it is built, so its bits never depend on the plan."""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
import os
from typing import Any

from lazy.functions.creation import asarray, finished
from lazy.functions.elementwise import cos, less, log, sqrt
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import apply, scalar
from lazy.graph.ops import Op
from lazy.semantics.shapes import ShapeLike, as_shape
from lazy.tensor import Tensor, TensorLike

__all__ = ["bernoulli", "categorical", "integers", "normal", "seed", "uniform"]

_SIGNIFICANT_BITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


class _Stream:
    seed = int.from_bytes(os.urandom(16))
    draws = itertools.count()


def seed(value: int) -> None:
    """Restarts the process's stream of draws."""
    _Stream.seed, _Stream.draws = operator.index(value), itertools.count()


def _words(shape: ShapeLike, device: str | None) -> Tensor:
    """Uniform uint32s: the encryption of each element's position under the next key."""
    lengths = as_shape(shape)
    digest = hashlib.blake2s(f"{_Stream.seed} {next(_Stream.draws)}".encode()).digest()
    count = math.prod(lengths)
    position = build.iota(count, build.index_dtype(count))
    key = (scalar(int.from_bytes(digest[at : at + 4]), (count,), dtypes.uint32) for at in (0, 4))
    high = build.cast(apply(Op.RIGHT_SHIFT, position, 32), dtypes.uint32)
    words = apply(
        Op.THREEFRY, *key, build.cast(position, dtypes.uint32), high if count >> 32 else 0
    )
    return finished(build.reshape(words, lengths), device)


def _long_words(shape: ShapeLike, device: str | None) -> Tensor:
    return (_words(shape, device).astype(dtypes.uint64) << 32) | _words(shape, device)


def _float_dtype(requested: Any) -> DType:
    dtype = dtypes.as_dtype(dtypes.float32 if requested is None else requested)
    if dtype not in dtypes.FLOATS:
        raise TypeError(f"this distribution needs a float dtype, not {dtype}")
    return dtype


def _unit(shape: ShapeLike, dtype: DType, device: str | None) -> Tensor:
    """Evenly spaced in [0, 1), with as many bits as the dtype holds exactly."""
    bits = _SIGNIFICANT_BITS[dtype]
    if bits > 32:
        whole = (_long_words(shape, device) >> (64 - bits)).astype(dtypes.int64)
    else:
        whole = (_words(shape, device) >> (32 - bits)).astype(dtypes.int32)
    return whole.astype(dtype) * 2.0**-bits


def uniform(
    shape: ShapeLike = (),
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    unit = _unit(shape, _float_dtype(dtype), device)
    return asarray(unit * (high - low) + low, unit.dtype)


def normal(
    shape: ShapeLike = (),
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    result = _float_dtype(dtype)
    # Box and Muller's transform.
    radius, turn = (_unit(shape, dtypes.accumulator(result), device) for _ in range(2))
    standard = sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * turn)
    return asarray(standard * scale + loc, result)


def integers(
    low: int,
    high: int | None = None,
    shape: ShapeLike = (),
    *,
    dtype: Any = dtypes.int64,
    device: str | None = None,
) -> Tensor:
    """Uniform over `range(low, high)`, or over `range(low)`."""
    low, high = map(operator.index, (0, low) if high is None else (low, high))
    result = dtypes.as_dtype(dtype)
    if result in dtypes.FLOATS:
        raise TypeError(f"integers needs an integer dtype, not {result}")
    lowest, highest = dtypes.extremes(result)
    if not lowest <= low < high <= highest + 1:
        raise ValueError(f"range({low}, {high}) is empty or does not fit in {result}")
    words = _long_words(shape, device)
    offsets = words % (high - low) if high - low < 1 << 64 else words
    return (offsets + low % (1 << 64)).astype(result)


def bernoulli(p: TensorLike = 0.5, shape: ShapeLike | None = None) -> Tensor:
    """True with probability `p`."""
    return less(_unit(asarray(p).shape if shape is None else shape, dtypes.float32, None), p)


def categorical(logits: TensorLike, axis: int = -1) -> Tensor:
    """Indices along an axis, drawn with the probabilities `softmax(logits)`."""
    scores = asarray(logits)
    return (scores - log(-log(_unit(scores.shape, dtypes.float32, None) + 2.0**-26))).argmax(axis)
