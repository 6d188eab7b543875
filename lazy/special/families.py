"""The error, gamma, beta and Bessel functions, which are fused vector code."""

from __future__ import annotations

import math
import operator

from lazy.graph import build, dtypes
from lazy.graph.build import where
from lazy.graph.node import Node, apply
from lazy.graph.ops import Op
from lazy.semantics.special import special
from lazy.special.arguments import applied, by_name, of_tensors
from lazy.tensor import Tensor, TensorLike

erfc = by_name("erfc", "x", "`1 - erf(x)`, accurate where it is small.")
erfcx = by_name("erfcx", "x", "`exp(x**2) * erfc(x)`, without overflow.")
erfinv = by_name("erfinv", "y", "The inverse of `erf`.")
erfcinv = by_name("erfcinv", "y", "The inverse of `erfc`.")
ndtr = by_name("ndtr", "x", "The probability that a standard normal variable is below x.")
log_ndtr = by_name("log_ndtr", "x", "`log(ndtr(x))`, accurate in both tails.")
ndtri = by_name("ndtri", "p", "The inverse of `ndtr`.")

gamma = by_name("gamma", "x", "The gamma function.")
rgamma = by_name("rgamma", "x", "`1 / gamma(x)`, which is zero at the poles.")
digamma = psi = by_name("digamma", "x", "The derivative of `gammaln`.")
gammainc = by_name("gammainc", "a x", "The regularised lower incomplete gamma function.")
gammaincc = by_name("gammaincc", "a x", "`1 - gammainc(a, x)`, accurate where it is small.")
gammaincinv = by_name("gammaincinv", "a y", "The x for which `gammainc(a, x)` is y.")
gammainccinv = by_name("gammainccinv", "a y", "The x for which `gammaincc(a, x)` is y.")

beta = by_name("beta", "a b", "`gamma(a) * gamma(b) / gamma(a + b)`.")
betaln = by_name("betaln", "a b", "The logarithm of the beta function's magnitude.")
betainc = by_name("betainc", "a b x", "The regularised incomplete beta function.")
betaincc = by_name("betaincc", "a b x", "`1 - betainc(a, b, x)`, accurate where it is small.")
betaincinv = by_name("betaincinv", "a b y", "The x for which `betainc(a, b, x)` is y.")
betainccinv = by_name("betainccinv", "a b y", "The x for which `betaincc(a, b, x)` is y.")

j0 = by_name("j0", "x", "The Bessel function of the first kind and order 0.")
j1 = by_name("j1", "x", "The Bessel function of the first kind and order 1.")
y0 = by_name("y0", "x", "The Bessel function of the second kind and order 0.")
y1 = by_name("y1", "x", "The Bessel function of the second kind and order 1.")
i0 = by_name("i0", "x", "The modified Bessel function of the first kind and order 0.")
i1 = by_name("i1", "x", "The modified Bessel function of the first kind and order 1.")
k0 = by_name("k0", "x", "The modified Bessel function of the second kind and order 0.")
k1 = by_name("k1", "x", "The modified Bessel function of the second kind and order 1.")
i0e = by_name("i0e", "x", "`exp(-abs(x)) * i0(x)`, without overflow.")
i1e = by_name("i1e", "x", "`exp(-abs(x)) * i1(x)`, without overflow.")
k0e = by_name("k0e", "x", "`exp(x) * k0(x)`, without overflow.")
k1e = by_name("k1e", "x", "`exp(x) * k1(x)`, without overflow.")


@of_tensors
def erf(x: Node) -> Node:
    """The error function."""
    return special("erf", x) if x.dtype in dtypes.COMPLEX else apply(Op.ERF, x)


@of_tensors
def loggamma(x: Node) -> Node:
    """The principal branch of the gamma function's logarithm: NaN for a negative real number."""
    if x.dtype in dtypes.COMPLEX:
        return special("loggamma", x)
    return where(x < 0, math.nan, special("gammaln", x))


@of_tensors
def gammasgn(x: Node) -> Node:
    """The sign of `gamma(x)`, and NaN at its negative poles."""
    whole = apply(Op.FLOOR, x)
    half = whole * 0.5
    negative = where(whole < x, (apply(Op.FLOOR, half) - half) * 4 + 1, math.nan)
    return where(x > 0, 1, where(x.equals(0), apply(Op.COPYSIGN, 1, whole), negative))


def polygamma(n: TensorLike, x: TensorLike) -> Tensor:
    """The n-th derivative of `digamma`. Only a plain 0 or 1 is fused; others call SciPy."""
    if isinstance(n, int) and n in (0, 1):
        return applied(lambda x: special("trigamma" if n else "digamma", x), "polygamma", x)

    def formula(n: Node, x: Node) -> Node:
        n = build.detach(n)
        sign = apply(Op.REMAINDER, n, 2) * 2 - 1
        higher = sign * special("gamma", n + 1) * special("zeta", n + 1, x)
        return where(n.equals(0), special("digamma", x), higher)

    return applied(formula, "polygamma", n, x)


def multigammaln(a: TensorLike, d: int) -> Tensor:
    """The logarithm of the gamma function of d dimensions, for `a > (d - 1) / 2`."""
    if (d := operator.index(d)) < 1:
        raise ValueError(f"the dimension must be positive, not {d}")

    def formula(a: Node) -> Node:
        stack, least = (d, *a.shape), (d - 1) / 2
        halves = build.cast(build.positions(stack, 0, dtypes.int32), a.dtype) * 0.5
        terms = special("gammaln", build.broadcast(a, stack) - halves)
        total = build.reshape(build.reduce(Op.ADD, terms, [0]), a.shape)
        total = total + d * least / 2 * math.log(math.pi)
        holds = ~apply(Op.LESS_EQUAL, a, least)
        return build.required(total, holds, ValueError, f"a must be above {least}")

    return applied(formula, "multigammaln", a)


@of_tensors
def factorial(n: Node) -> Node:
    """`gamma(n + 1)` as a float, and zero for a negative n."""
    return where(n < 0, 0, special("gamma", n + 1))


def _counted(name: str, k: Node, mean: Node) -> Node:
    return where(k < 0, math.nan, special(name, apply(Op.FLOOR, build.detach(k)) + 1, mean))


@of_tensors
def pdtr(k: Node, m: Node) -> Node:
    """The probability of at most k events, in Poisson's distribution with the mean m."""
    return _counted("gammaincc", k, m)


@of_tensors
def pdtrc(k: Node, m: Node) -> Node:
    """`1 - pdtr(k, m)`, accurate where it is small."""
    return _counted("gammainc", k, m)


@of_tensors
def chdtr(v: Node, x: Node) -> Node:
    """The probability that a chi-squared variable with v degrees of freedom is below x."""
    return special("gammainc", v * 0.5, x * 0.5)


@of_tensors
def chdtrc(v: Node, x: Node) -> Node:
    """`1 - chdtr(v, x)`, accurate where it is small."""
    return special("gammaincc", v * 0.5, x * 0.5)


@of_tensors
def chdtri(v: Node, p: Node) -> Node:
    """The x for which `chdtrc(v, x)` is p."""
    return special("gammainccinv", v * 0.5, p) * 2
