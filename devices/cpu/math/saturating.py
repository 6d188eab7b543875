"""The odd functions that level off at one, from polynomials that span their whole range.

Both map a polynomial through a formula that flattens as the result nears one. So the polynomial
may grow ever less accurate, and no exponential is needed.
"""

from __future__ import annotations

from lazy.devices.cpu.math import coefficients
from lazy.devices.cpu.math.floats import copysign, format_of, polynomial
from lazy.devices.cpu.values import F64, Value, fma, lesser, select

# By float width, an argument for which the result has rounded to one.
_TANH_LIMIT = {32: 10.0, 64: 20.0}
_ERF_LIMIT = {32: 4.0, 64: 6.0}


def tanh(x: Value) -> Value:
    """`m / (1 + m)` for `m = expm1(2 |x|) / 2`."""
    a = lesser(_TANH_LIMIT[format_of(x).bits], abs(x))
    m = fma(a, a * polynomial(a, coefficients.TANH), a)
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
