"""Look-ups in a table. Their gradient stays a list of rows for as long as nothing reads it."""

from __future__ import annotations

from lazy.functions.checks import required
from lazy.functions.creation import arange, asarray, full, ones
from lazy.functions.elementwise import maximum, where
from lazy.functions.manipulation import concat
from lazy.graph import build, dtypes
from lazy.graph.ops import Op
from lazy.graph.primitives.segments import between_pointers
from lazy.graph.row_sums import SPARSE
from lazy.nn.functional.basics import class_indices
from lazy.semantics.shapes import as_axis
from lazy.tensor import Tensor, TensorLike

BAG_MODES = ("sum", "mean", "max")


def embedding(
    input: TensorLike, weight: Tensor, padding_idx: int | None = None, *, sparse: bool = False
) -> Tensor:
    """The rows of `weight` that the input names. The row `padding_idx` gets no gradient.

    With `sparse`, the gradient remembers which rows those were, for `SparseAdam`.
    """
    indices = class_indices(input, len(weight))
    places = build.mark(Op.IDENTITY, indices._node, SPARSE) if sparse else indices._node
    rows = Tensor._of(build.gather(weight._node, [places]))
    if padding_idx is None:
        return rows
    return where(indices[..., None] == as_axis(padding_idx, len(weight)), rows.detach(), rows)


def _pointers(indices: Tensor, offsets: TensorLike, include_last_offset: bool) -> Tensor:
    """Where each bag begins among the flattened indices, and where the last one ends."""
    dtype = build.index_dtype(indices.size + 1)
    if indices.ndim == 2 and offsets is None:
        return arange(len(indices) + 1, dtype=dtype) * indices.shape[1]
    if indices.ndim != 1 or offsets is None or (starts := asarray(offsets)).ndim != 1:
        raise ValueError("the input must be a matrix with no offsets, or a vector with some")
    if starts.dtype not in dtypes.INTEGERS:
        raise TypeError(f"offsets must be integers, not {starts.dtype}")
    if include_last_offset and not starts.size:
        raise ValueError("with include_last_offset, there must be an offset")
    ends = concat([starts.astype(dtypes.int64), full(1, indices.size, dtypes.int64)])
    holds = concat([starts[:1] == 0, ends[1:] >= ends[:-1]])
    complaint = f"offsets must start at 0, never decrease, and not pass {indices.size}"
    pointers = required(ends, holds, complaint, IndexError)
    return (pointers[:-1] if include_last_offset else pointers).astype(dtype)


def embedding_bag(
    input: TensorLike,
    weight: Tensor,
    offsets: TensorLike = None,
    *,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: TensorLike = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or maximum of each bag's rows, which are never stored. An empty bag gives 0.

    A bag is a row of a matrix of indices, or the part of a vector from one offset to the next.
    """
    if mode not in BAG_MODES:
        raise ValueError(f"mode must be one of {', '.join(BAG_MODES)}, not {mode!r}")
    if weight.ndim != 2:
        raise ValueError(f"the weight must be a matrix, not of shape {weight.shape}")
    indices = asarray(input)
    pointers, flat = _pointers(indices, offsets, include_last_offset)._node, indices.reshape(-1)

    def by_bag(combine: Op, x: Tensor) -> Tensor:
        return Tensor._of(between_pointers(combine, x._node, pointers))

    rows = embedding(flat, weight, sparse=sparse).astype(dtypes.accumulator(weight.dtype))
    if per_sample_weights is not None:
        if mode != "sum" or (shares := asarray(per_sample_weights)).shape != indices.shape:
            raise ValueError("per_sample_weights need mode='sum', and the shape of the input")
        rows = rows * shares.reshape(-1, 1).astype(rows.dtype)
    counts = ones(flat.shape, dtypes.int32)
    if padding_idx is not None:
        is_real = flat != as_axis(padding_idx, len(weight))
        rows = where(is_real[:, None], rows, float("-inf") if mode == "max" else 0)
        counts = is_real.astype(dtypes.int32)
    bags, sizes = by_bag(Op.MAXIMUM if mode == "max" else Op.ADD, rows), by_bag(Op.ADD, counts)
    if mode != "sum":
        bags = (
            where(sizes[:, None] > 0, bags, 0)
            if mode == "max"
            else bags / maximum(sizes, 1)[:, None]
        )
    return bags.astype(weight.dtype)
