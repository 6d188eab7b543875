"""Runs a NumPy function that we lack on realized values, unless that would cut a gradient."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.shortage import retried
from lazy.graph import dtypes
from lazy.handle import Handle
from lazy.interop.cuts import refuse_cut
from lazy.scheduler.realize import realize
from lazy.semantics.conversion import realized
from lazy.semantics.strides import Order
from lazy.trees import leaves, map_leaves

# These write to their first argument, which cuts a gradient even where the values stay the same.
_WRITERS = (".copyto", ".fill_diagonal", ".place", ".put", ".put_along_axis", ".putmask", ".at")


def from_shapes(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Answers a question about shapes or dtypes, for which nothing need be computed."""

    def blank(leaf: Any) -> Any:
        is_tensor = isinstance(leaf, Handle)
        return np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape) if is_tensor else leaf

    return function(*map_leaves(blank, args), **map_leaves(blank, kwargs))


def by_numpy(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    tensors: dict[int, Any] = {id(x): x for x in leaves([args, kwargs]) if isinstance(x, Handle)}
    realize([tensor._node for tensor in tensors.values()])
    values = {key: realized(tensor._node) for key, tensor in tensors.items()}

    def on_copies() -> tuple[dict[int, NDArray[Any]], Any]:
        copies = {key: _copy_in(x._memory_order, values[key]) for key, x in tensors.items()}
        arrays, options = map_leaves(lambda leaf: copies.get(id(leaf), leaf), [args, kwargs])
        return copies, function(*arrays, **options)

    copies, result = retried(on_copies)
    changed = [tensors[key] for key in tensors if not retried(_same_bits, copies[key], values[key])]
    first = [*args, *kwargs.values()][0] if name.endswith(_WRITERS) else None
    targets = leaves([changed, first, kwargs.get("out")])
    if any(map(_could_have_gradient, leaves([result, targets]))):
        _refuse_to_cut(name, list(tensors.values()))
    for target in targets:
        if id(target) in tensors:
            target[...] = copies[id(target)]
    for each in leaves(result):  # A write to a view of a copy would be lost.
        if isinstance(each, np.ndarray) and any(
            each is not copy and np.may_share_memory(each, copy) for copy in copies.values()
        ):
            each.flags.writeable = False
    warnings.warn(
        f"lazy has no {name} for these arguments, so the tensors were realized for NumPy",
        stacklevel=4,
    )
    originals = {id(copies[key]): tensor for key, tensor in tensors.items()}
    if originals.keys().isdisjoint(map(id, leaves(result))):
        return result
    return map_leaves(lambda leaf: originals.get(id(leaf), leaf), result)


def _copy_in(order: Order, array: NDArray[Any]) -> NDArray[Any]:
    """What `order="K"` and `order="A"` give depends on how the array is stored."""
    return array.transpose(order).copy().transpose(np.argsort(order)) if order else array.copy()


def _same_bits(left: NDArray[Any], right: NDArray[Any]) -> bool:
    return np.array_equal(left.ravel().view(np.uint8), right.ravel().view(np.uint8))


def written(name: str, result: Any, out: Any, mask: Any = True, *, may_widen: bool = False) -> Any:
    """Puts a result where `out=` and `where=` say."""
    if not hasattr(out, "dtype"):
        raise TypeError("out must be an array")
    # For a wider `out`, NumPy may compute in its dtype, and so keep what the result has lost.
    is_wider = result.dtype != out.dtype and np.can_cast(result.dtype, out.dtype)
    if (
        (is_wider and not may_widen)
        or result.shape != out.shape
        or not np.can_cast(result.dtype, out.dtype, "same_kind")
    ):
        raise NotImplementedError
    if mask is not True:
        result = np.where(mask, result.astype(out.dtype), out)
    if isinstance(out, Handle):
        target: Any = out
        target[...] = result
    else:
        _refuse_to_cut(f"{name} into a NumPy array", [result])
        np.copyto(out, realized(result._node))
    return out


def _could_have_gradient(value: Any) -> bool:
    return isinstance(value, float | complex) or getattr(value, "dtype", None) in dtypes.INEXACT


def _refuse_to_cut(name: str, tensors: Sequence[Handle]) -> None:
    for tensor in tensors:
        refuse_cut(tensor._node, f"{name} would run in NumPy, which")
