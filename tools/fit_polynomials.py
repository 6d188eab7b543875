"""Derives the polynomials of the CPU math functions and writes them to `coefficients.py`.

Run it from the repository root. It prints each polynomial's approximation error, before any
rounding in its evaluation, in units of the format's unit roundoff.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

Real: TypeAlias = Any
Reals: TypeAlias = Any  # A NumPy array of mpmath numbers.

OUTPUT = Path("devices/cpu/math/coefficients.py")
HEADER = '''"""Polynomial coefficients by float width, lowest power first.

Written by tools/fit_polynomials.py: edit that, not this.
"""
'''
PRECISION = {32: 24, 64: 53}
NODES = 400
REWEIGHTINGS = 100


@dataclass(frozen=True)
class Fit:
    """A polynomial P, which its formula needs to be close to `target`."""

    name: str
    formula: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]  # The result's relative error per unit of error in P.
    start: float
    stop: float | dict[int, float]
    terms: dict[int, int]


def strictness(result: Real) -> Real:
    """Moves a fit's error to where the result is near one, as evaluation adds the least there."""
    return 3 - 2 * result**4


FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r P(r), for |r| <= log(2)",
        target=lambda r: mp.expm1(r) / r,
        weight=lambda r: r / mp.exp(r),
        start=-0.6932,
        stop=0.6932,
        terms={32: 7, 64: 13},
    ),
    Fit(
        "EXPM1",
        "exp(r) - 1 = r + r^2 P(r), for |r| <= log(2) / 2",
        target=lambda r: (mp.expm1(r) - r) / r**2,
        weight=lambda r: r**2 / mp.expm1(r),
        start=-0.3466,
        stop=0.3466,
        terms={32: 5, 64: 11},
    ),
    Fit(
        "LOG",
        "log(1 + f) = f + f^2 P(f), for sqrt(1/2) <= 1 + f <= sqrt(2)",
        target=lambda f: (mp.log1p(f) - f) / f**2,
        weight=lambda f: f**2 / mp.log1p(f),
        start=-0.2929,
        stop=0.4143,
        terms={32: 8, 64: 20},
    ),
    Fit(
        "ATANH",
        "atanh(s) = s + s^3 / 3 + s^5 P(s^2), for |s| <= 3 - sqrt(8)",
        target=lambda z: (mp.atanh(z**0.5) / z**0.5 - 1 - z / 3) / z**2,
        weight=lambda z: z**2,
        start=0,
        stop=0.02944,
        terms={64: 7},
    ),
    Fit(
        "ERF",
        "2 - 2 sqrt(1 - erf(a)) = a + a P(a), as closely as erf(a) needs: a <= 4, or 2 in float64",
        target=lambda a: (2 - 2 * mp.sqrt(mp.erfc(a))) / a - 1,
        weight=lambda a: a * mp.sqrt(mp.erfc(a)) / mp.erf(a) * strictness(mp.erf(a)),
        start=0,
        stop={32: 4.0, 64: 2.0},
        terms={32: 14, 64: 21},
    ),
    Fit(
        "ERF_TAIL",
        "2 - 2 sqrt(1 - erf(3 + t)) = P(t), likewise, for t >= -1",
        target=lambda t: 2 - 2 * mp.sqrt(mp.erfc(3 + t)),
        weight=lambda t: mp.sqrt(mp.erfc(3 + t)),
        start=-1,
        stop=3,
        terms={64: 23},
    ),
    Fit(
        "SIN",
        "sin(r) = r + r^3 P(r^2), for |r| a little past pi / 4",
        target=lambda z: (mp.sinc(z**0.5) - 1) / z,
        weight=lambda z: z / mp.sinc(z**0.5),
        start=0,
        stop=0.625,
        terms={32: 3, 64: 6},
    ),
    Fit(
        "COS",
        "cos(r) = 1 - r^2 / 2 + r^4 P(r^2), for |r| a little past pi / 4",
        target=lambda z: (mp.cos(z**0.5) - 1 + z / 2) / z**2,
        weight=lambda z: z**2 / mp.cos(z**0.5),
        start=0,
        stop=0.625,
        terms={32: 3, 64: 6},
    ),
    Fit(
        "ATAN",
        "atan(t) = t + t^3 P(t^2), for |t| <= 9 / 16",
        target=lambda z: (mp.atan(z**0.5) / z**0.5 - 1) / z,
        weight=lambda z: z**1.5 / mp.atan(z**0.5),
        start=0,
        stop=0.3165,
        terms={32: 6, 64: 13},
    ),
]


def coefficients(fit: Fit, bits: int) -> tuple[list[float], float]:
    """The coefficients and their error. Each is rounded in turn, and those left make up for it."""
    stop = fit.stop[bits] if isinstance(fit.stop, dict) else fit.stop
    chebyshev = np.array([mp.cospi(mp.mpf(2 * k + 1) / (2 * NODES)) for k in range(NODES)])
    nodes = fit.start + (chebyshev + 1) * (stop - fit.start) / 2
    weights = np.array([fit.weight(node) for node in nodes])
    errors = weights * np.array([fit.target(node) for node in nodes])
    found = []
    for terms in range(fit.terms[bits], 0, -1):
        exact = best_constant_term(nodes, weights, errors, terms)
        with mp.workprec(PRECISION[bits]):
            found.append(float(+exact))
        errors, weights = errors - weights * found[-1], weights * nodes
    return found, float(max(abs(errors))) * 2 ** PRECISION[bits]


def best_constant_term(nodes: Reals, weights: Reals, wanted: Reals, terms: int) -> Real:
    """P(0) for the polynomial that brings `weights * P(nodes)` closest to `wanted` everywhere."""
    basis, at_zero = orthonormal_polynomials(nodes, weights, terms)
    least_squares = basis @ wanted
    # What least squares leaves is so small that doubles can finish, by Lawson's reweighting.
    left, columns = (wanted - least_squares @ basis).astype(float), basis.T.astype(float)
    emphasis = np.ones(len(nodes))
    for _ in range(REWEIGHTINGS):
        correction = np.linalg.lstsq(columns * emphasis[:, None], left * emphasis)[0]
        emphasis *= np.sqrt(abs(left - columns @ correction))
        emphasis = emphasis / emphasis.max() + 1e-6
    return (least_squares + correction) @ at_zero


def orthonormal_polynomials(nodes: Reals, weights: Reals, count: int) -> tuple[Reals, Reals]:
    """Their weighted values at the nodes and their values at zero, by Stieltjes' recurrence."""
    rows: list[Reals] = []
    at_zero: list[Real] = []
    row, constant = weights, mp.mpf(1)
    for _ in range(count):
        for earlier, earlier_constant in zip(rows[-2:], at_zero[-2:], strict=True):
            overlap = row @ earlier
            row, constant = row - earlier * overlap, constant - earlier_constant * overlap
        length = mp.sqrt(row @ row)
        rows.append(row / length)
        at_zero.append(constant / length)
        row, constant = rows[-1] * nodes, mp.mpf(0)
    return np.array(rows), np.array(at_zero)


def main() -> None:
    mp.mp.prec = 256
    lines = [HEADER]
    for fit in FITS:
        lines += [f"# {fit.formula}", f"{fit.name} = {{"]
        for bits in fit.terms:
            found, error = coefficients(fit, bits)
            print(f"{fit.name:6} float{bits}: {len(found):2} terms, error {error:.2g}")
            lines += [f"    {bits}: (", *(f"        {number!r}," for number in found), "    ),"]
        lines.append("}\n")
    OUTPUT.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
