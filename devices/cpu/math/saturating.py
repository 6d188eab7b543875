"""The odd functions that level off at one.

Both map an approximation through a formula that flattens as the result nears one, so the
approximation may grow ever less accurate.
"""

from __future__ import annotations

import math

from lazy.devices.cpu.llvm.values import F64, Value, fma, lesser, select
from lazy.devices.cpu.math import coefficients
from lazy.devices.cpu.math.floats import LN2, copysign, format_of, polynomial, round_product

# By float width, an argument for which the result has rounded to one.
_TANH_LIMIT = {32: 10.0, 64: 20.0}
_ERF_LIMIT = {32: 4.0, 64: 6.0}
# expm1(2 r) / 2 = r + r^2 P(r)
_HALF_EXPM1 = {
    bits: [term * 2 ** (power + 1) for power, term in enumerate(terms)]
    for bits, terms in coefficients.EXPM1.items()
}


def tanh(x: Value) -> Value:
    """`m / (1 + m)` for `m = expm1(2 |x|) / 2`."""
    form = format_of(x)
    a = lesser(_TANH_LIMIT[form.bits], abs(x))
    n = round_product(a, 2 / math.log(2), form.bias)
    step_high, step_low = form.split(LN2 / 2)
    r, scale = fma(n.value, -step_high, a), n.as_exponent()
    slope, offset = r * polynomial(r, _HALF_EXPM1), fma(scale, 0.5, -0.5)
    if x.type.element == F64:
        m = fma(scale, fma(r, slope, n.value * -step_low), fma(scale, r, offset))
    else:  # In float32 the step happens to be all but exact, which leaves room for a rounding.
        m = fma(scale, fma(r, slope, r), offset)
    # As `m - m^2 / (1 + m)` or `1 - 1 / (1 + m)`, the quotient's error is in the smaller term.
    leading = lesser(1, m)
    return copysign(fma(-leading, leading / (m + 1), leading), x)


def erf(x: Value) -> Value:
    """`v - v^2 / 4` for `v = 2 - 2 sqrt(erfc |x|)`, a parabola whose peak is one."""
    a = lesser(_ERF_LIMIT[format_of(x).bits], abs(x))
    v = fma(a, polynomial(a, coefficients.ERF), a)
    if x.type.element == F64:  # One polynomial this long would cancel too much far from zero.
        v = select(a < 2, v, polynomial(a - 3, coefficients.ERF_TAIL))
    return copysign(fma(v * -0.25, v, v), x)
