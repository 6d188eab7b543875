"""Norms of vectors, scaled so that the elements' powers neither overflow nor vanish."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lazy.functions.elementwise import isfinite, sqrt, where
from lazy.graph import build
from lazy.graph.node import Node, apply, literal
from lazy.graph.ops import Op
from lazy.semantics.formulas import balancing_scale
from lazy.semantics.reductions import reduce, squared_size
from lazy.semantics.shapes import Axes
from lazy.tensor import Tensor


class ScaledNorm(NamedTuple):
    """The norm `root * unit`, which has this form even where the product overflows."""

    root: Tensor
    unit: Tensor


def euclidean_norm(parts: Sequence[Tensor], axis: Axes = None) -> ScaledNorm:
    """The joint norm of float32 or float64 tensors, with no gradient. Given axes are kept.

    It reads each once, and sums the squares at three scales (Blue, 1978).
    """
    most = np.finfo(parts[0].dtype).maxexp
    limit, scale = 2.0 ** (most * 5 // 16), 2.0 ** (most * 3 // 4)

    def sums(x: Node) -> list[Node]:
        # Ordinary elements stay out of the last sum: scaled down, they are subnormal, and slow.
        large = build.where(x * x > limit**2, x, 0)
        versions = x * scale, x, large * (1 / scale)
        return [reduce(Op.ADD, each * each, axis, axis is not None) for each in versions]

    by_scale = zip(*(sums(build.detach(part._node)) for part in parts), strict=True)
    tiny, plain, huge = (functools.reduce(operator.add, each) for each in by_scale)
    is_tiny, is_huge = plain < limit**-2, plain.equals(math.inf)
    root = apply(Op.SQRT, build.where(is_tiny, tiny, build.where(is_huge, huge, plain)))
    one = literal(1, root.shape, root.dtype)
    unit = build.where(is_tiny, 1 / scale, build.where(is_huge, scale, one))
    return ScaledNorm(Tensor._of(root), Tensor._of(unit))


def power_norm(x: Tensor, order: float, axis: Axes = None) -> ScaledNorm:
    """The norm of any finite order but zero, which reads x twice. The axes are kept."""
    sizes = abs(x)
    extreme = Tensor.sum if not x.size else Tensor.max if order > 0 else Tensor.min
    peak = extreme(sizes.detach(), axis, keepdims=True)
    if order == 2:  # A power of two changes no digit of the result.
        scale = Tensor._of(balancing_scale(peak._node))
        total = Tensor._of(squared_size((x * scale)._node)).sum(axis, keepdims=True)
        root, unit = sqrt(total), 1 / scale
    else:
        unit = where(isfinite(peak) & (peak > 0), peak, 1)
        sizes = where(sizes == 0, 0, sizes)  # Below order one, the slope there is infinite.
        total = ((sizes / unit) ** order).sum(axis, keepdims=True)
        root = total ** (1 / order)
    return ScaledNorm(where(total == 0, root.detach(), root), unit)
