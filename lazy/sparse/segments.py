"""Reductions over the rows that share a label, as in message passing. The names are JAX's."""

from __future__ import annotations

import operator

from lazy.functions.creation import asarray, ones
from lazy.functions.elementwise import maximum
from lazy.graph import build, dtypes
from lazy.graph.grouping import by_keys
from lazy.graph.node import literal
from lazy.graph.ops import Op, identity_of
from lazy.semantics import indexing, reductions
from lazy.tensor import Tensor, TensorLike


def _reduced(combine: Op, data: TensorLike, ids: TensorLike, count: int | None) -> Tensor:
    x, labels = asarray(data), asarray(ids)
    if labels.ndim != 1 or labels.shape != x.shape[:1]:
        raise ValueError(f"ids of shape {labels.shape} do not label the rows of shape {x.shape}")
    if count is None:
        count = int(labels.max()) + 1 if labels.size else 0
    if (count := operator.index(count)) < 0:
        raise ValueError(f"there cannot be {count} segments")
    rows = x._node if combine is Op.ADD else reductions.require_real(x._node, combine)
    if combine is Op.ADD and x.dtype == dtypes.bool_:
        rows = build.cast(rows, dtypes.int64)
    start = literal(identity_of(combine, rows.dtype), (count, *x.shape[1:]), rows.dtype)
    if not x.size:
        return Tensor._of(start)
    keys = indexing.checked(labels._node, count, wraps=False)
    if combine is Op.ADD:  # The planner knows when sorting repays itself.
        return Tensor._of(build.scatter(start, rows, [keys], combine))
    return Tensor._of(by_keys(combine, rows, keys, count))


def segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None
) -> Tensor:
    """The sum of the rows with each id. The ids may be in any order.

    Without `num_segments` it realizes the greatest.
    """
    return _reduced(Op.ADD, data, segment_ids, num_segments)


def segment_mean(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None
) -> Tensor:
    """As `segment_sum`. A segment with no rows gives zero."""
    x = asarray(data)
    totals = segment_sum(x.astype(dtypes.accumulator(x.dtype)), segment_ids, num_segments)
    counts = segment_sum(ones(x.shape[:1], dtypes.int32), segment_ids, len(totals))
    means = totals / maximum(counts, 1).reshape(-1, *(1,) * (x.ndim - 1))
    return means.astype(x.dtype) if x.dtype in dtypes.HALVES else means


def segment_max(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None
) -> Tensor:
    """As `segment_sum`. A segment with no rows gives the dtype's least value."""
    return _reduced(Op.MAXIMUM, data, segment_ids, num_segments)


def segment_min(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None
) -> Tensor:
    """As `segment_sum`. A segment with no rows gives the dtype's greatest value."""
    return _reduced(Op.MINIMUM, data, segment_ids, num_segments)
