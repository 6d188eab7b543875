"""Derives the polynomials of the special functions and writes them to `coefficients.py`.

Run it from the repository root. Each is a Chebyshev series, cut off where the rest no longer
matters to the format, and then written in powers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

Number: TypeAlias = Any

OUTPUT = Path("devices/special/coefficients.py")
HEADER = '''"""The polynomials of the special functions.

Written by tools/fit_special.py: edit that, not this.
"""

from typing import NamedTuple


class Fitted(NamedTuple):
    """Coefficients for float32 and float64, of the powers of `x - centre`, lowest first."""

    centre: float
    single: tuple[float, ...]
    double: tuple[float, ...]


# fmt: off'''
NODES = 48
TEMME_TERMS = 26

mp.mp.dps = 40
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


@dataclass(frozen=True)
class Fit:
    """A polynomial P, which its formula needs to be close to `target`."""

    name: str
    formula: str
    target: Callable[[Number], Number]
    start: float
    stop: float
    centre: float
    scale: float = 0  # What its error is measured against, if not its least magnitude.


def erfcx(x: Number) -> Number:
    return mp.erfc(x) * mp.exp(x * x)


def erfinv_at(w: Number) -> Number:
    """erfinv(x), for w = -log(1 - x^2)."""
    tail = mp.exp(-w) / (1 + mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / tail), mp.sqrt(w) * 0.9)


def erfinv_tail(v: Number) -> Number:
    return erfinv_at(mp.exp(v)) / mp.exp(v / 2)


def stirling_rest(z: Number) -> Number:
    x = z**-0.5
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def hankel(order: int, z: Number) -> Number:
    """P + i x Q of Hankel's expansion, for z = 1 / x^2."""
    x = z**-0.5
    wave = mp.hankel1(order, x) * mp.sqrt(mp.pi * x / 2) / mp.expj(x - mp.pi * (2 * order + 1) / 4)
    return mp.mpc(wave.real, wave.imag * x)


def bessel_fits(n: int) -> list[Fit]:
    def of_square(function: Callable[[Number], Number]) -> Callable[[Number], Number]:
        return lambda z: function(z**0.5) / z ** (n / 2)

    def y_rest(x: Number) -> Number:
        return mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)

    def k_rest(x: Number) -> Number:
        return mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x) - n / x

    def i_far(u: Number) -> Number:
        return mp.besseli(n, 1 / u) * mp.exp(-1 / u) / u**0.5

    def k_far(v: Number) -> Number:
        return mp.besselk(n, v**-2) * mp.exp(v**-2) / v

    j, i = (of_square(lambda x, f=f: f(n, x)) for f in (mp.besselj, mp.besseli))
    times, pole = "x " * n, " - 1 / x" * n
    y_formula = f"Y{n}(x) = 2 / pi (log(x) J{n}(x){pole}) + {times}P(x^2)"
    k_formula = f"K{n}(x) = {'log(x) I1(x) + 1 / x' if n else '-log(x) I0(x)'} + {times}P(x^2)"
    hankels = f"of Hankel's expansion of order {n}, in 1 / x^2"
    return [
        Fit(f"J{n}", f"J{n}(x) = {times}P(x^2)", j, 0, 36, 16, 0.05),
        Fit(f"Y{n}", y_formula, of_square(y_rest), 0, 36, 16, 0.05),
        Fit(f"P{n}", f"P {hankels}", lambda z: hankel(n, z).real, 0, 1 / 36, 0),
        Fit(f"Q{n}", f"x Q {hankels}", lambda z: hankel(n, z).imag, 0, 1 / 36, 0, 6),
        Fit(f"I{n}", f"I{n}(x) = {times}P(x^2)", i, 0, 64, 0),
        Fit(f"I{n}_FAR", f"I{n}(x) = exp(x) P(1 / x) / sqrt(x)", i_far, 0, 1 / 8, 1 / 16),
        Fit(f"I{n}_NEAR", f"I{n}(x) = {times}P(x^2)", i, 0, 1, 0),
        Fit(f"K{n}", k_formula, of_square(k_rest), 0, 1, 0, 0.4),
        Fit(f"K{n}_FAR", f"K{n}(x) = exp(-x) v P(v), for v = 1 / sqrt(x)", k_far, 0, 1, 0.5),
    ]


FITS = [
    Fit(
        "ERFCX",
        "erfcx(x) = P(x / (x + 4)) / (x + 1/2)",
        lambda u: erfcx(4 / (1 - u) - 4) * (4 / (1 - u) - 3.5),
        *(0, 1, 0.5),
    ),
    Fit(
        "ERFINV",
        "erfinv(x) = x P(w), for w = -log(1 - x^2)",
        lambda w: erfinv_at(w) / mp.sqrt(-mp.expm1(-w)),
        *(0, 6.25, 3.125),
    ),
    Fit("ERFINV_TAIL", "erfinv(x) = sqrt(w) P(log w)", erfinv_tail, 1.83, 3.61, 2.75),
    Fit("ERFINV_FAR", "erfinv(x) = sqrt(w) P(log w)", erfinv_tail, 3.6, 6.62, 5.125),
    Fit("GAMMA", "gamma(2 + t) = 1 + t P(t)", lambda t: (mp.gamma(2 + t) - 1) / t, -0.5, 0.5, 0, 1),
    Fit("GAMMALN", "log gamma(2 + t) = t P(t)", lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5, 0),
    Fit(
        "STIRLING",
        "log gamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        *(stirling_rest, 0, 1 / 56, 0, 1),
    ),
    Fit(
        "DIGAMMA",
        "digamma(x) = (x - DIGAMMA_ROOT) P(x)",
        lambda x: mp.digamma(x) / (x - DIGAMMA_ROOT),
        *(1, 2, 1.5),
    ),
    Fit(
        "DIGAMMA_FAR",
        "digamma(x) = log(x) - 1 / 2x - z P(z), for z = 1 / x^2",
        lambda z: (-mp.log(z) / 2 - z**0.5 / 2 - mp.digamma(z**-0.5)) / z,
        *(0, 1 / 36, 0, 20),
    ),
    Fit(
        "TRIGAMMA",
        "trigamma(x) = (1 + 1 / 2x + z P(z)) / x, for z = 1 / x^2",
        lambda z: (mp.psi(1, z**-0.5) / z**0.5 - 1 - z**0.5 / 2) / z,
        *(0, 1 / 36, 0, 20),
    ),
    Fit(
        "ATANH",
        "atanh(s) = s + s^3 P(s^2)",
        lambda z: (mp.atanh(z**0.5) / z**0.5 - 1) / z,
        *(0, 1 / 9, 0, 2),
    ),
    *bessel_fits(0),
    *bessel_fits(1),
]


def fitted(fit: Fit) -> list[list[float]]:
    """The coefficients for float32 and for float64."""
    half = (mp.mpf(fit.stop) - fit.start) / 2
    middle = fit.start + half
    turns = [mp.mpf(2 * k + 1) / (2 * NODES) for k in range(NODES)]
    values = [fit.target(middle + half * mp.cospi(turn)) for turn in turns]
    series = [mp.fdot(values, [mp.cospi(n * t) for t in turns]) * 2 / NODES for n in range(NODES)]
    series[0] /= 2
    shifted = Polynomial(np.array([(fit.centre - middle) / half, 1 / half]))
    found = []
    for precision in (24, 53):
        allowed = (fit.scale or min(map(abs, values))) * 2.0**-precision / 2
        terms = next(n for n in range(2, NODES) if sum(map(abs, series[n:])) < allowed)
        powers = Chebyshev(np.array(series[:terms]))(shifted).coef
        found.append([float(str(np.float32(c))) if precision == 24 else float(c) for c in powers])
    return found


def temme_series() -> list[float]:
    """Taylor's coefficients of eta / m, where eta^2 / 2 = m - log(1 + m).

    Those of m follow from m m' = eta (1 + m).
    """
    m = [mp.mpf(0), mp.mpf(1)]
    for n in range(2, TEMME_TERMS + 2):
        m.append((m[n - 1] - sum(k * m[k] * m[n + 1 - k] for k in range(2, n))) / (n + 1))
    inverse = [mp.mpf(1)]
    for n in range(1, TEMME_TERMS + 1):
        inverse.append(-sum(m[k + 1] * inverse[n - k] for k in range(1, n + 1)))
    return list(map(float, inverse))


def spelled(numbers: list[float], per_line: int) -> list[str]:
    rows = (numbers[start : start + per_line] for start in range(0, len(numbers), per_line))
    return ["    " + " ".join(f"{number!r}," for number in row) for row in rows]


def main() -> None:
    lines = [HEADER]
    for fit in FITS:
        single, double = fitted(fit)
        print(f"{fit.name:12} {len(single):2} and {len(double):2} terms")
        lines += [
            f"# {fit.formula}; for {fit.start:.4g} to {fit.stop:.4g}",
            f"{fit.name} = Fitted({fit.centre}, (",
            *(*spelled(single, 5), "), (", *spelled(double, 3), "))\n"),
        ]
    root = float(DIGAMMA_ROOT)
    lines += [
        "# As the sum of two floats",
        f"DIGAMMA_ROOT = {root}, {float(DIGAMMA_ROOT - root)}\n",
    ]
    lines += ["# Taylor's series of eta / m, where eta^2 / 2 = m - log(1 + m)", "TEMME = ("]
    OUTPUT.write_text("\n".join([*lines, *spelled(temme_series(), 3), ")", "# fmt: on\n"]))


if __name__ == "__main__":
    main()
