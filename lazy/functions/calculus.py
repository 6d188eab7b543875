"""Derivatives, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazy.functions.creation import asarray, asarrays
from lazy.functions.elementwise import isfinite, isnan, where
from lazy.functions.manipulation import concat
from lazy.functions.picking import picked
from lazy.functions.repetition import diff, piece_of
from lazy.functions.sorting import argsort, search
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.semantics.promotion import common_dtype, double, floating
from lazy.semantics.shapes import Axes, as_axes, as_axis
from lazy.tensor import Tensor, TensorLike, operands_of, shortcut

__all__ = ["ediff1d", "gradient", "interp", "trapezoid", "unwrap"]


def _along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return vector.reshape(build.with_length((1,) * rank, axis, vector.size))


@shortcut(np.gradient)
def gradient(
    f: TensorLike, /, *varargs: TensorLike, axis: Axes = None, edge_order: int = 1
) -> Tensor | tuple[Tensor, ...]:
    """The derivative along each axis, by central differences, and one-sided ones at the ends.

    `varargs` is one spacing for all axes, or for each a spacing or a vector of coordinates.
    """
    x = asarray(f)
    axes, dtype = as_axes(axis, x.ndim), floating(x._node)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"{len(varargs)} spacings do not fit {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    slopes = [
        _slopes(x.astype(dtype), along, spacing, edge_order).astype(dtype)._ordered_like(x)
        for along, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(x: Tensor, axis: int, spacing: TensorLike, order: int) -> Tensor:
    if x.shape[axis] <= order:
        raise ValueError(f"a gradient of edge order {order} needs more than {order} elements")

    def part(of: Tensor, start: int, stop: int | None) -> Tensor:
        return piece_of(of, axis, start, stop)

    before, at, after = part(x, 0, -2), part(x, 1, -1), part(x, 2, None)
    if not np.ndim(spacing):
        inner, first_steps, last_steps = (after - before) / (2.0 * spacing), [spacing], [spacing]
    else:
        if (places := asarray(spacing)).shape != (x.shape[axis],):
            raise ValueError(
                f"coordinates of shape {places.shape} do not fit axis {axis} of {x.shape}"
            )
        steps = _along(diff(places.astype(floating(places._node))), axis, x.ndim)
        back, ahead = part(steps, 0, -1), part(steps, 1, None)
        # On an even grid a slope does not read its own point, which may be missing.
        own = where((steps == part(steps, 0, 1)).all() & ~isfinite(at), 0, at)
        inner = (
            -ahead / (back * (back + ahead)) * before
            + (ahead - back) / (back * ahead) * own
            + back / (ahead * (back + ahead)) * after
        )
        first_steps = [part(steps, n, n + 1) for n in range(order)]
        last_steps = [part(steps, -n - 1, -n or None) for n in range(order)]
    first = _one_sided([part(x, n, n + 1) for n in range(order + 1)], first_steps)
    last_points = [part(x, -n - 1, -n or None) for n in range(order + 1)]
    last = _one_sided(last_points, [-1.0 * step for step in last_steps])
    return concat([first, inner, last], axis)


def _one_sided(points: list[Tensor], steps: list[Any]) -> Any:
    """The slope at the first point of the line or parabola through them all."""
    if len(points) == 2:
        return (points[1] - points[0]) / steps[0]
    near, far = steps[0], steps[-1]
    weights = (
        -(2.0 * near + far) / (near * (near + far)),
        (near + far) / (near * far),
        -near / (far * (near + far)),
    )
    return weights[0] * points[0] + weights[1] * points[1] + weights[2] * points[2]


@shortcut(np.trapezoid)
def trapezoid(y: TensorLike, x: TensorLike = None, dx: TensorLike = 1.0, axis: int = -1) -> Tensor:
    """The integral along an axis by the trapezoidal rule, at the points x or at steps of `dx`."""
    heights = asarray(y)
    along = as_axis(axis, heights.ndim)
    if x is not None:
        is_vector = (places := asarrays(x, heights)[0]).ndim == 1
        dx = _along(diff(places), along, heights.ndim) if is_vector else diff(places, axis=axis)
    sums = piece_of(heights, along, 1, None) + piece_of(heights, along, 0, -1)
    return asarray(sums * dx / 2.0).sum(axis)


@shortcut(np.interp)
def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike = None,
    right: TensorLike = None,
    period: TensorLike = None,
) -> Tensor:
    """The values at x of the straight lines between the points `(xp, fp)`, whose `xp` increase.

    Beyond the ends it is `left` and `right`, or else the nearest value. All have gradients.
    """
    x, xp, fp = asarrays(x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}")
    dtype = double(x._node, xp._node, fp._node)
    x, xp, fp = x.astype(real := dtypes.real_of(dtype)), xp.astype(real), fp.astype(dtype)
    if not xp.size:
        if x.size:
            raise ValueError("there are no points to interpolate between")
        return asarray(x, dtype)
    if period is not None:
        if not isinstance(period, Tensor) and period == 0:
            raise ValueError("the period cannot be zero")
        period = abs(asarray(period, real))
        order = argsort(xp % period)
        x, xp, fp, left, right = (
            x % period,
            picked(xp % period, order),
            picked(fp, order),
            None,
            None,
        )
        xp, fp = concat([xp[-1:] - period, xp, xp[:1] + period]), concat([fp[-1:], fp, fp[:1]])
    if xp.size == 1:
        inside = fp[0]
    else:
        segment = search(xp[1:-1], x, "right", may_be_sorted=True)
        parts = [fp.real, fp.imag] if dtype in dtypes.COMPLEX else [fp]
        found = [_on_line(x, xp, part, segment)._node for part in parts]
        inside = Tensor._of(build.complex_(*found) if found[1:] else found[0])
    low = fp[0] if left is None else asarray(left, dtype)
    high = fp[-1] if right is None else asarray(right, dtype)
    return where(x < xp[0], low, where(x > xp[-1], high, inside))


def _on_line(x: Tensor, xp: Tensor, fp: Tensor, segment: Tensor) -> Tensor:
    x0, x1, y0, y1 = (picked(each, segment + n) for each in (xp, fp) for n in (0, 1))
    slope = (y1 - y0) / (x1 - x0)
    from_start, from_end = slope * (x - x0) + y0, slope * (x - x1) + y1
    # The last point is met exactly. Beside an infinite one, only one of the forms has a value.
    y = where((x == x1) | (isnan(from_start) & (x != x0)), from_end, from_start)
    level = where((y0 == y1) & ~isnan(x), y0, math.nan)
    return where(isnan(y), where(x == x1, y1, where(x == x0, y0, level)), y)


def ediff1d(ary: TensorLike, to_end: TensorLike = None, to_begin: TensorLike = None) -> Tensor:
    """The differences between neighbours in the flattened array, with values around them."""
    flat = asarray(ary).flatten()
    pieces = [flat[1:] - flat[:-1]]
    if to_begin is not None:
        pieces.insert(0, _of_same_kind(to_begin, flat.dtype))
    if to_end is not None:
        pieces.append(_of_same_kind(to_end, flat.dtype))
    return concat(pieces, None)


def _of_same_kind(values: TensorLike, dtype: DType) -> Tensor:
    if not np.can_cast((x := asarray(values)).dtype, dtype, "same_kind"):
        raise TypeError(f"{x.dtype} is not compatible with the array's dtype, {dtype}")
    return x.astype(dtype)


def unwrap(
    p: TensorLike, discont: float | None = None, axis: int = -1, *, period: float = math.tau
) -> Tensor:
    """Adds whole periods, so that no neighbours differ by over `discont`, or half a period."""
    x = asarray(p)
    dtype = common_dtype(operands_of(x, period))
    axis = as_axis(axis, x.ndim)
    jumps = diff(x, axis=axis).astype(dtype)
    is_whole = dtype in dtypes.INTEGERS
    half = period // 2 if is_whole else period / 2
    short = (jumps + half) % period - half
    if not (is_whole and period % 2):  # A jump of exactly half a period keeps its direction.
        short = where((short == -half) & (jumps > 0), half, short)
    turns = where(abs(jumps) < (period / 2 if discont is None else discont), 0, short - jumps)
    rest = piece_of(x, axis, 1, None) + turns.detach().cumsum(axis)
    return concat([piece_of(x, axis, 0, 1).astype(dtype), rest.astype(dtype)], axis)._ordered_like(
        x
    )
