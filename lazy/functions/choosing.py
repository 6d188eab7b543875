"""Functions that choose among arrays, or apply a function to parts of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazy.functions.checks import validated
from lazy.functions.creation import asarray, float_dtype, zeros_like
from lazy.functions.elementwise import where
from lazy.functions.manipulation import stack
from lazy.functions.picking import flatnonzero, in_range, picked
from lazy.functions.positions import indices
from lazy.functions.views import broadcast_to, expand_dims, moveaxis
from lazy.graph import dtypes
from lazy.semantics import arithmetic
from lazy.semantics.promotion import joined_dtype
from lazy.semantics.shapes import Axes, as_axis, integers
from lazy.tensor import Tensor, TensorLike, operands_of

__all__ = [
    "apply_along_axis", "apply_over_axes", "choose", "fromfunction", "piecewise", "select",
]  # fmt: skip


def _alike(choices: Sequence[TensorLike], shape: tuple[int, ...] = ()) -> list[Tensor]:
    operands = operands_of(*choices)
    return list(map(Tensor._of, arithmetic.matched(operands, joined_dtype(operands), shape)))


def select(
    condlist: Sequence[TensorLike], choicelist: Sequence[TensorLike], default: TensorLike = 0
) -> Tensor:
    """The choice of the first condition that holds, or else the default."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs one or more conditions, and as many choices")
    *choices, result = _alike([*choicelist, default])
    for condition, choice in reversed(list(zip(map(asarray, condlist), choices, strict=True))):
        if condition.dtype != dtypes.bool_:
            raise TypeError(f"a condition must be of bools, not {condition.dtype}")
        result = where(condition, choice, result)
    return result


def choose(a: TensorLike, choices: Sequence[TensorLike], mode: str = "raise") -> Tensor:
    """At each place, the choice whose number is in `a`. A bad one may "raise", "wrap" or "clip"."""
    if (dtype := asarray(a).dtype) in dtypes.INEXACT:
        raise TypeError(f"choose needs integers, not {dtype}")
    if not (count := len(choices)):
        raise ValueError("there is nothing to choose from")
    if mode == "raise":
        numbers = validated(
            a, lambda n: (n >= 0) & (n < count), f"a choice is not in range({count})"
        )
    else:
        numbers = in_range(asarray(a, dtypes.int64), count, mode)
    *others, result = _alike([*choices], numbers.shape)
    for number, choice in enumerate(others):
        result = where(numbers == number, choice, result)
    return result if others else where(numbers == 0, result, result)


def piecewise(
    x: TensorLike, condlist: Any, funclist: Sequence[Any], /, *args: Any, **kw: Any
) -> Tensor:
    """Where each condition holds, its value or its function of x. One more is for the rest.

    A function gets only its own elements, so their number is computed. `select` computes nothing.
    """
    x = asarray(x)
    is_one = not np.ndim(condlist) if not isinstance(condlist, Sequence) else False
    is_one = is_one or (x.ndim > 0 and not np.ndim(asarray(condlist[0])))
    masks = asarray([condlist] if is_one else condlist, bool)
    conditions = list(masks)
    if len(funclist) == len(conditions) + 1:
        conditions.append(~masks.any(0))
    if len(funclist) != len(conditions):
        count = len(masks)
        raise ValueError(
            f"with {count} condition(s), either {count} or {count + 1} functions are expected"
        )
    flat, result = x.flatten(), zeros_like(x).flatten()
    for condition, piece in zip(conditions, funclist, strict=True):
        spread = condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim))
        flags = broadcast_to(spread, x.shape).flatten()
        if not callable(piece):
            result[flags] = piece
        elif (places := flatnonzero(flags)).size:
            result[places] = piece(picked(flat, places), *args, **kw)
    return result.reshape(x.shape, copy=True)


def fromfunction(
    function: Callable[..., Any], shape: Sequence[int], *, dtype: Any = None, **kwargs: Any
) -> Any:
    """A function of the indices along each axis of a shape."""
    return function(*indices(shape, float_dtype(dtype, None)), **kwargs)


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: TensorLike, /, *args: Any, **kwargs: Any
) -> Tensor:
    """A function of each vector along an axis. It is called for each; `vmap` would call it once."""
    x = asarray(arr)
    rows = moveaxis(x, axis := as_axis(axis, x.ndim), -1)
    if 0 in (batch := rows.shape[:-1]):
        raise ValueError(f"shape {x.shape} has no vectors along axis {axis} to apply a function to")
    first, *rest = (asarray(func1d(rows[at], *args, **kwargs)) for at in np.ndindex(batch))
    results = stack([first, *(broadcast_to(y.astype(first.dtype), first.shape) for y in rest)])
    own = range(len(batch), len(batch) + first.ndim)
    whole = results.reshape(batch + first.shape)
    return moveaxis(whole, own, range(axis, axis + first.ndim)).copy()


def apply_over_axes(func: Callable[[Tensor, int], Any], a: TensorLike, axes: Axes) -> Tensor:
    """`func(a, axis)` for each axis in turn. An axis that it removes is put back."""
    x = asarray(a)
    for axis in (as_axis(each, x.ndim) for each in integers(axes)):
        result = asarray(func(x, axis))
        if x.ndim - result.ndim not in (0, 1):
            raise ValueError(f"the function turned shape {x.shape} into {result.shape}")
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x
