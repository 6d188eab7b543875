"""Ops that read and write at computed indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from lazy import functions as xp
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.semantics import indexing
from lazy.semantics.conversion import to_host
from lazy.tensor import Tensor
from lazy.torch.rules.table import Wanted, cast, filled, require_one_dtype, rule


def require_in_range(known: NDArray[Any], size: int, *, wraps: bool = False) -> None:
    if known.size and (known.max() >= size or known.min() < (-size if wraps else 0)):
        raise IndexError("an index is out of range")


def checked(index: Tensor, size: int, *, wraps: bool = False) -> Node:
    """Indices that are at hand are refused now, and others when they are computed."""
    node = index._node
    if node.dtype not in (dtypes.int32, dtypes.int64):
        raise TypeError(f"{node.dtype} is no dtype for indices")
    if node.buffer:
        require_in_range(to_host(node), size, wraps=wraps)
    return indexing.checked(node, size, wraps=wraps)


def _key(x: Tensor, indices: Sequence[Tensor | None]) -> list[Any]:
    for index, size in zip(indices, x.shape, strict=False):
        if index is not None:
            checked(index, size, wraps=True)
    return [slice(None) if each is None else each._node for each in indices]


@rule("index.Tensor", "_unsafe_index")
def _index(out: Wanted, x: Tensor, indices: Sequence[Tensor | None]) -> Node:
    return indexing.get(x._node, _key(x, indices))


@rule("index_put", "_unsafe_index_put")
def _index_put(
    out: Wanted, x: Tensor, indices: Any, values: Tensor, accumulate: bool = False
) -> Any:
    require_one_dtype(x, values)
    if accumulate and x.dtype == dtypes.bool_:
        return NotImplemented
    return indexing.put(x._node, _key(x, indices), values._node, Op.ADD if accumulate else None)


def _along(x: Tensor, dim: int, index: Tensor) -> tuple[Node, list[Any]]:
    node = x._node if x.ndim else build.reshape(x._node, (1,))
    places = build.reshape(checked(index, node.shape[dim]), (index.size,))
    return node, [*[slice(None)] * (dim % len(node.shape)), places]


@rule("index_select")
def _index_select(out: Wanted, x: Tensor, dim: int, index: Tensor) -> Node:
    return indexing.get(*_along(x, dim, index))


@rule("index_add")
def _index_add(
    out: Wanted, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1
) -> Any:
    require_one_dtype(x, source)
    if x.dtype == dtypes.bool_:
        return NotImplemented
    source = source if alpha == 1 else source * filled(alpha, (), source.dtype)
    return indexing.put(*_along(x, dim, index), source._node, Op.ADD)


@rule("embedding")
def _embedding(out: Wanted, weight: Tensor, index: Tensor, *_: Any) -> Node:
    return build.gather(weight._node, [checked(index, len(weight))])


@rule("embedding_dense_backward")
def _embedding_gradient(
    out: Wanted, g: Tensor, index: Tensor, count: int, padding: int, by_frequency: bool
) -> Node:
    places = [checked(index, count)]
    if by_frequency:
        ones = filled(1, index.shape, dtypes.int32)._node
        uses = build.scatter(build.number(0, (count,), ones.dtype), ones, places, Op.ADD)
        g = g / cast(Tensor._of(build.gather(uses, places)), g.dtype)[..., None]
    if padding >= 0:
        g = xp.where(index[..., None] == padding, 0, g)
    return build.scatter(build.number(0, *out), g._node, places, Op.ADD)


def _element_key(x: Tensor, dim: int, index: Tensor) -> tuple[Node, list[Node]]:
    """x with at least one axis, and an index for each axis. The others count from zero."""
    node, shape = build.reshape(x._node, x.shape or (1,)), index.shape or (1,)
    key = [build.positions(shape, n, build.index_dtype(size)) for n, size in enumerate(node.shape)]
    key[dim] = build.reshape(checked(index, node.shape[dim]), shape)
    return node, key


@rule("gather")
def _gather(out: Wanted, x: Tensor, dim: int, index: Tensor, **_: Any) -> Any:
    return build.gather(*_element_key(x, dim, index)) if index.size else filled(0, *out)


def _scattered(x: Tensor, dim: int, index: Tensor, source: Any, combine: Op | None) -> Tensor:
    if not index.size:
        return x
    if combine and x.dtype == dtypes.bool_:
        return (
            _scattered(cast(x, dtypes.int64), dim, index, cast(source, dtypes.int64), combine) > 0
        )
    node, key = _element_key(x, dim, index)
    if isinstance(source, Tensor):
        require_one_dtype(x, source)
        source = source.reshape(source.shape or (1,))[tuple(map(slice, key[0].shape))]
    updates = filled(source, key[0].shape, x.dtype)._node
    return Tensor._of(build.reshape(build.scatter(node, updates, key, combine), x.shape))


@rule("scatter.src", "scatter.value")
def _scatter(out: Wanted, x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    return _scattered(x, dim, index, source, None)


@rule("scatter_add")
def _scatter_add(out: Wanted, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scattered(x, dim, index, source, Op.ADD)


@rule("scatter_reduce")
def _scatter_reduce(
    out: Wanted,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool = True,
) -> Any:
    if not index.size or x.dtype == dtypes.bool_:
        return x if not index.size else NotImplemented
    counts = _scattered(filled(0, x.shape, dtypes.int64), dim, index, 1, Op.ADD)
    if reduce in ("sum", "mean"):
        start = x if include_self else xp.where(counts > 0, 0, x)
        total = _scattered(start, dim, index, source, Op.ADD)
        terms = cast(xp.maximum(counts + int(include_self), 1), x.dtype)
        if reduce == "sum":
            return total
        return total // terms if x.dtype in dtypes.INTEGERS else total / terms
    combine = {"prod": xp.multiply, "amax": xp.maximum, "amin": xp.minimum}[reduce]
    x, index, source = (each.reshape(each.shape or (1,)) for each in (x, index, source))
    places, totals = _run_totals(combine, dim, index, source[tuple(map(slice, index.shape))])
    reduced = _scattered(x, dim, places, totals, None)  # The last write has the whole run's total.
    return xp.where(counts > 0, combine(x, reduced), x) if include_self else reduced


def _run_totals(combine: Any, dim: int, index: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The indices sorted along an axis, and the running totals of each run of equal ones."""
    order = xp.argsort(index, axis=dim, stable=True)
    index, values = (xp.take_along_axis(each, order, axis=dim) for each in (index, values))
    position = Tensor._of(build.positions(index.shape, dim % index.ndim, dtypes.int64))
    for doubling in range((index.shape[dim] - 1).bit_length()):
        shift = 1 << doubling
        is_same = (position >= shift) & (xp.roll(index, shift, axis=dim) == index)
        values = xp.where(is_same, combine(values, xp.roll(values, shift, axis=dim)), values)
    return index, values


@rule("masked_scatter")
def _masked_scatter(out: Wanted, x: Tensor, mask: Tensor, source: Tensor) -> Any:
    if not (x.size and source.size):
        return NotImplemented if x.size else x
    flags = xp.broadcast_to(mask, out.shape).reshape(-1)
    places = xp.maximum(xp.cumsum(cast(flags, dtypes.int64)) - 1, 0)
    taken = Tensor._of(build.gather(source.reshape(-1)._node, [checked(places, source.size)]))
    return xp.where(mask, taken.reshape(out.shape), x)


@rule("masked_scatter_backward")
def _masked_scatter_gradient(out: Wanted, g: Tensor, mask: Tensor, sizes: Sequence[int]) -> Any:
    size, flags = math.prod(sizes), xp.broadcast_to(mask, g.shape).reshape(-1)
    places = xp.where(flags, xp.cumsum(cast(flags, dtypes.int64)) - 1, size)  # Or a spare one.
    return _scattered(filled(0, (size + 1,), g.dtype), 0, places, g.reshape(-1), None)[:size]


@rule("adaptive_max_pool2d_backward")
def _adaptive_max_pool_gradient(out: Wanted, g: Tensor, x: Tensor, places: Tensor) -> Tensor:
    planes = math.prod(x.shape[:-2])
    blank = filled(0, (planes, math.prod(x.shape[-2:])), g.dtype)
    return _scattered(blank, 1, places.reshape(planes, -1), g.reshape(planes, -1), Op.ADD)
