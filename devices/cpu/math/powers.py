"""Raises to a power as `exp(y log |x|)` in extra precision, with the special cases of C99."""

from __future__ import annotations

import math

from lazy.devices.cpu.llvm.values import F32, F64, Value, aligned, intrinsic, select
from lazy.devices.cpu.math.exponential import exp, exp_of_pair
from lazy.devices.cpu.math.floats import copysign, product
from lazy.devices.cpu.math.logarithm import log, log_as_pair


def power(x: Value, y: Value) -> Value:
    x, y = aligned(x, y)
    base = abs(x)
    if x.type.element == F32:
        magnitude = exp(y.to(F64) * log(base.to(F64))).to(F32)
    else:
        magnitude = exp_of_pair(product(log_as_pair(base), y))
    is_whole = _is_whole(y)
    # These are one even where `y log |x|` is NaN.
    magnitude = select(y.equals(0) | x.equals(1) | (base.equals(1) & is_whole), 1, magnitude)
    is_odd = is_whole & ~_is_whole(y * 0.5)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return select(is_complex, math.nan, select(is_odd, copysign(magnitude, x), magnitude))


def _is_whole(x: Value) -> Value:
    """Whether a float is an integer. The infinities count as even integers."""
    return intrinsic("floor", x).equals(x)
