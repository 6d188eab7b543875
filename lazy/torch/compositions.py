"""Ops that are written in terms of PyTorch's tensors, as they need values, strides or randomness.

Each takes the op's own arguments, and may return NotImplemented to leave the op to its rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lazy.graph import build, dtypes
from lazy.graph.node import apply
from lazy.graph.ops import Op
from lazy.semantics.conversion import from_host
from lazy.torch import host, layouts, schemas, tensor
from lazy.torch.rules.table import registrar
from lazy.torch.tensor import LazyTensor

aten = torch.ops.aten

COMPOSITIONS: dict[str, Callable[..., Any]] = {}
composition = registrar(COMPOSITIONS)


@composition("_local_scalar_dense")
def _item(x: LazyTensor) -> Any:
    return tensor.borrowed(x).item()


@composition("nonzero.default")
def _nonzero(x: LazyTensor) -> torch.Tensor:
    """Its shape depends on the values, so they are computed now."""
    return tensor.adopted(tensor.borrowed(x).nonzero())


def _is_mask(index: torch.Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(x: torch.Tensor, indices: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    for index in indices:
        if not _is_mask(index):
            found.append(index)
        elif index.shape == x.shape[len(found) : len(found) + index.dim()]:
            found += index.nonzero().unbind(1)
        else:
            raise IndexError(f"a mask of shape {index.shape} does not fit a tensor of {x.shape}")
    return found


@composition("index.Tensor")
def _index(x: torch.Tensor, indices: Sequence[Any]) -> Any:
    if not any(_is_mask(each) and each.dim() for each in indices):
        return NotImplemented
    return aten.index(x, _without_masks(x, indices))


@composition("index_put.default")
def _index_put(
    x: torch.Tensor, indices: Sequence[Any], values: Any, accumulate: bool = False
) -> Any:
    if not any(_is_mask(each) and each.dim() for each in indices):
        return NotImplemented
    mask, is_single = indices[0], len(indices) == 1 and values.dim() == 0 and not accumulate
    if is_single and mask.shape == x.shape[: mask.dim()] and values.dtype == x.dtype:
        flags = mask.bool().reshape(*mask.shape, *[1] * (x.dim() - mask.dim()))
        return torch.empty_like(x).copy_(torch.where(flags, values, x))
    return aten.index_put(x, _without_masks(x, indices), values, accumulate)


@composition("_index_put_impl_")
def _index_put_impl(x: Any, indices: Any, values: Any, accumulate: bool = False, *_: Any) -> Any:
    return aten.index_put_(x, indices, values, accumulate)


@composition("masked_select.default")
def _masked_select(x: torch.Tensor, mask: torch.Tensor) -> Any:
    if mask.dtype is not torch.bool:
        return NotImplemented
    x, mask = torch.broadcast_tensors(x, mask)
    return aten.index(x.reshape(-1), [mask.reshape(-1)])


@composition("_embedding_bag.default", "_embedding_bag_forward_only.default")
def _embedding_bag(
    weight: Any,
    indices: Any,
    offsets: Any,
    by_frequency: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    factors: Any = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """Modes 0 to 2 are the sum, the mean and the maximum. The other results serve the gradient."""
    count, width = len(offsets) - has_last_offset, weight.shape[1]
    if not (len(indices) and count > 0 and width):
        return NotImplemented
    places, rows = torch.arange(len(indices)), aten.embedding(weight, indices)
    starts = weight.new_zeros(len(indices) + 1, dtype=torch.int64)
    bags = (
        starts.index_add(0, offsets, torch.ones_like(offsets, dtype=torch.int64)).cumsum(0)[:-1] - 1
    )
    # What is padding, or lies past the last offset, goes to a spare bag.
    targets = torch.where(indices == padding, count, bags.clamp(max=count))
    sizes = starts.new_zeros(count + 1).index_add(0, targets, torch.ones_like(targets))
    spread, blank = targets[:, None].expand(rows.shape), weight.new_zeros(count + 1, width)
    if mode == 2:
        totals = blank.scatter_reduce(0, spread, rows, "amax", include_self=False)
        winners = torch.where(rows == totals[targets], places[:, None], len(indices) - 1)
        first = blank.long().scatter_reduce(0, spread, winners, "amin", include_self=False)
        chosen = torch.where(sizes[:, None] > 0, indices[first], 0)
    else:
        totals = blank.index_add(0, targets, rows if factors is None else rows * factors[:, None])
        totals, chosen = totals / sizes.clamp(min=1)[:, None] if mode else totals, sizes
    extras = (bags.clamp(max=count - 1), sizes[:count], chosen[:count])
    return totals[:count].clone(), *(each.to(indices.dtype, copy=True) for each in extras)


@composition("as_strided_scatter.default")
def _as_strided_scatter(x: Any, part: Any, *layout: Any) -> Any:
    if type(x) is not LazyTensor or tensor.contents_of(x).layout != host.layout_of(x):
        return NotImplemented
    result = x.clone()
    if (view := result.as_strided(*layout)).shape != part.shape:
        return NotImplemented
    view.copy_(part)
    return result


@composition("bernoulli_.float")
def _bernoulli(x: LazyTensor, p: float = 0.5, *, generator: Any = None) -> Any:
    """Dropout's mask is PyTorch's own draw. Kept as one bit an element, it outlasts recomputing."""
    layout = host.layout_of(x)
    if not (x.numel() and layouts.is_dense(layout) and tensor.can_read(x)):
        return NotImplemented
    flags = schemas.TensorType(layout, torch.bool).empty("cpu").bernoulli_(p, generator=generator)
    rows = np.atleast_1d(host.as_array(flags))
    packed = from_host(np.packbits(rows, axis=-1, bitorder="little"))
    shape = (*packed.shape, 8)
    repeated = build.broadcast(build.reshape(packed, (*packed.shape, 1)), shape)
    shifts = build.positions(shape, len(shape) - 1, dtypes.int32)
    bits = apply(Op.AND, apply(Op.RIGHT_SHIFT, build.cast(repeated, dtypes.int32), shifts), 1)
    bits = build.reshape(bits, (*rows.shape[:-1], 8 * packed.shape[-1]))
    bits = build.piece(bits, rows.ndim - 1, range(rows.shape[-1]))
    tensor.write(x, build.cast(build.reshape(bits, layout.shape), host.DTYPES[x.dtype]))
    return x


@composition("native_dropout.default")
def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    if train is False or not x.numel():
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = torch.empty_like(x).bernoulli_(1 - p)
    return x * mask * (1 / (1 - p) if p < 1 else 0.0), mask.bool()


def _drawn_like(name: str, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch draws the numbers, for which it needs no values."""
    if not host.can_hold(x):
        return NotImplemented
    drawn = getattr(aten, name)(schemas.type_of(x).empty("cpu"), *args, **kwargs)
    if name.endswith("_"):
        return x.copy_(drawn)
    return tensor.adopted(drawn) if host.can_hold(drawn) else drawn


for _name in (
    *("normal_", "uniform_", "random_", "exponential_", "cauchy_", "geometric_", "log_normal_"),
    *("rand_like.default", "randn_like.default", "randint_like.default", "randint_like.low_dtype"),
):
    COMPOSITIONS[_name] = functools.partial(_drawn_like, _name.partition(".")[0])


@composition("native_batch_norm.default", "_native_batch_norm_legit.default")
def _batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if not x.numel() or x.dim() < 2 or (mean is None) != (variance is None):
        return NotImplemented
    if not training:
        return aten._native_batch_norm_legit_no_training(
            x, weight, bias, mean, variance, momentum, eps
        )
    results = aten._native_batch_norm_legit.no_stats(x, weight, bias, True, momentum, eps)
    if mean is not None:
        # The statistics are no part of the gradient, and must not keep the batch's history.
        now = tensor.context.get() or tensor.OpContext()
        token = tensor.context.set(now._replace(is_recorded=False))
        axes, wide = [0, *range(2, x.dim())], x.to(torch.promote_types(x.dtype, torch.float32))
        mean.lerp_(wide.mean(axes).to(mean.dtype), momentum)
        variance.lerp_(wide.var(axes).to(variance.dtype), momentum)
        tensor.context.reset(token)
    return results


@composition(*(f"upsample_{kind}d.default" for kind in ("linear1", "bilinear2", "trilinear3")))
def _linearly_resized(x: torch.Tensor, size: Sequence[int], aligns: bool, *scales: Any) -> Any:
    """PyTorch's kernels ignore the scale of an axis that keeps its length. Its formulas do not."""
    given = zip(scales, size, x.shape[2:], strict=False)
    used = [None if new == old else scale for scale, new, old in given]
    if used == list(scales):
        return NotImplemented
    op = (aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d)[
        len(size) - 1
    ]
    return op.default(x, size, aligns, *used)
