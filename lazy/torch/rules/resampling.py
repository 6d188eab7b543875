"""The gradients of `interpolate` and of padding by replication, which have no decompositions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lazy import functions as xp
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op
from lazy.semantics import indexing
from lazy.tensor import Tensor
from lazy.torch.host import TORCH_DTYPES
from lazy.torch.rules.table import RULES, Wanted, filled, require_floats, rule, wide

_KERNEL_WIDTH = 8  # In inputs. The bicubic kernel's is 4, and aligned corners may double that.
_LONGEST_AXIS = 1 << 18  # Up to here, float32 tells one position from the next with room to spare.


@functools.lru_cache(maxsize=64)
def _taps(
    name: str, rank: int, inputs: int, outputs: int, options: tuple[Any, ...], dtype: DType
) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each input along an axis, the outputs that read it and their weights.

    PyTorch's own op finds them, from combs whose teeth are too far apart to share an input.
    """
    period = min(outputs, math.ceil(_KERNEL_WIDTH * max(1, outputs / inputs)) + 2)
    places, ones = np.arange(outputs), (1,) * (rank - 1)
    combs = places % period == np.arange(period)[:, None]
    probes = torch.tensor(np.stack([combs, combs * places]), dtype=TORCH_DTYPES[dtype])
    sizes = (*ones, outputs), (2, period, *ones, inputs)
    found = getattr(torch.ops.aten, name)(probes.view(2, period, *sizes[0]), *sizes, *options)
    weights, moments = found.numpy().reshape(2, period, inputs).mT
    kept = np.argsort(weights == 0, stable=True)[:, : max(1, (weights != 0).sum(1).max())]
    weights, moments = (np.take_along_axis(each, kept, 1) for each in (weights, moments))
    return np.rint(moments / np.where(weights, weights, 1)).astype(np.int32), weights


def _interpolation_gradient(
    name: str, out: Wanted, g: Tensor, size: Sequence[int], _: Any, *options: Any
) -> Any:
    """It is separable: along each axis in turn, an input sums its outputs' weighted gradients."""
    require_floats(g)
    g, rank, flags = wide(g), len(size), 0 if "nearest" in name else 1
    scales = [*options[flags:], *[None] * rank]
    for axis, outputs, scale in zip(range(2, g.ndim), size, scales, strict=False):
        inputs = out.shape[axis]
        if outputs > _LONGEST_AXIS or (scale and abs(inputs * scale - outputs) > 1):
            return NotImplemented
        own = (*options[:flags], *[None] * (rank - 1), scale)
        places, weights = _taps(name, rank, inputs, outputs, own, g.dtype)
        factors = xp.asarray(weights.reshape(*weights.shape, *[1] * (g.ndim - axis - 1)))
        taken = g[(slice(None),) * axis + (xp.asarray(places),)]
        g = xp.where(factors == 0, 0, taken * factors).sum(axis + 1)
    return g


for _name in (
    *(f"upsample_{kind}d" for kind in ("linear1", "bilinear2", "trilinear3", "bicubic2")),
    *(f"_upsample_{kind}2d_aa" for kind in ("bilinear", "bicubic")),
    *(f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)),
):
    RULES[f"{_name}_backward"] = functools.partial(_interpolation_gradient, f"{_name}_backward")


@rule(*(f"replication_pad{rank}d_backward" for rank in (1, 2, 3)))
def _replication_gradient(out: Wanted, g: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
    g = wide(g)
    for axis, before in zip(reversed(range(g.ndim)), padding[::2], strict=False):
        places = xp.clip(xp.arange(g.shape[axis]) - before, 0, x.shape[axis] - 1)
        blank = filled(0, (*g.shape[:axis], *x.shape[axis:]), g.dtype)
        key = [*[slice(None)] * axis, places._node]
        g = Tensor._of(indexing.put(blank._node, key, g._node, Op.ADD))
    return g
