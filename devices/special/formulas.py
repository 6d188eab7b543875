"""The formula of each special function that has one, by SciPy's name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lazy.devices.special import bessel, errors, gammas, incomplete, quantiles
from lazy.devices.special.reals import Real

FORMULAS: dict[str, Callable[..., Real]] = {
    "erfc": errors.erfc,
    "erfcx": errors.erfcx,
    "erfinv": errors.erfinv,
    "erfcinv": errors.erfcinv,
    "ndtr": errors.ndtr,
    "log_ndtr": errors.log_ndtr,
    "ndtri": errors.ndtri,
    "gamma": gammas.gamma,
    "rgamma": gammas.rgamma,
    "gammaln": gammas.gammaln,
    "digamma": gammas.digamma,
    "trigamma": gammas.trigamma,
    "beta": gammas.beta,
    "betaln": gammas.betaln,
    "gammainc": partial(incomplete.gamma_tail, is_upper=False),
    "gammaincc": partial(incomplete.gamma_tail, is_upper=True),
    "betainc": partial(incomplete.beta_tail, is_upper=False),
    "betaincc": partial(incomplete.beta_tail, is_upper=True),
    "gammaincinv": partial(quantiles.gamma_quantile, is_upper=False),
    "gammainccinv": partial(quantiles.gamma_quantile, is_upper=True),
    "betaincinv": partial(quantiles.beta_quantile, is_upper=False),
    "betainccinv": partial(quantiles.beta_quantile, is_upper=True),
    **{f"j{n}": partial(bessel.first_kind, n) for n in (0, 1)},
    **{f"y{n}": partial(bessel.second_kind, n) for n in (0, 1)},
    **{f"i{n}{e}": partial(bessel.growing, n, bool(e)) for n in (0, 1) for e in ("", "e")},
    **{f"k{n}{e}": partial(bessel.decaying, n, bool(e)) for n in (0, 1) for e in ("", "e")},
}
