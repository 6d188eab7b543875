"""The rarer functions, which are deferred calls of SciPy's."""

from __future__ import annotations

from functools import partial

from lazy.graph.build import where
from lazy.graph.node import Node
from lazy.semantics.special import special
from lazy.special.arguments import applied, by_name, of_tensors
from lazy.tensor import Tensor, TensorLike

erfi = by_name("erfi", "x", "The imaginary error function, `-1j * erf(1j * x)`.")
dawsn = by_name("dawsn", "x", "Dawson's integral.")
ndtri_exp = by_name("ndtri_exp", "y", "The inverse of `log_ndtr`.")
owens_t = by_name("owens_t", "h a", "Owen's T function.")
stdtr = by_name("stdtr", "df t", "The probability that a variable of Student's is below t.")
stdtrit = by_name("stdtrit", "df p", "The t for which `stdtr(df, t)` is p.")
poch = by_name("poch", "z m", "The rising factorial, `gamma(z + m) / gamma(z)`.")
binom = by_name("binom", "x y", "The binomial coefficient of real numbers.")

jv = jn = by_name("jv", "v x", "The Bessel function of the first kind and order v.")
yv = by_name("yv", "v x", "The Bessel function of the second kind and order v.")
iv = by_name("iv", "v x", "The modified Bessel function of the first kind and order v.")
kv = by_name("kv", "v x", "The modified Bessel function of the second kind and order v.")
ive = by_name("ive", "v x", "`exp(-abs(x)) * iv(v, x)`, without overflow.")
kve = by_name("kve", "v x", "`exp(x) * kv(v, x)`, without overflow.")
airy = by_name("airy", "x", "The Airy functions and their derivatives: Ai, Ai', Bi and Bi'.", 4)

ellipk = by_name("ellipk", "m", "The complete elliptic integral of the first kind.")
ellipe = by_name("ellipe", "m", "The complete elliptic integral of the second kind.")
ellipkinc = by_name("ellipkinc", "phi m", "The incomplete elliptic integral of the first kind.")
ellipeinc = by_name("ellipeinc", "phi m", "The incomplete elliptic integral of the second kind.")
ellipj = by_name("ellipj", "u m", "Jacobi's elliptic functions: sn, cn, dn and the amplitude.", 4)

hyp0f1 = by_name("hyp0f1", "b x", "The confluent hypergeometric limit function.")
hyp1f1 = by_name("hyp1f1", "a b x", "Kummer's confluent hypergeometric function.")
hyperu = by_name("hyperu", "a b x", "Tricomi's confluent hypergeometric function.")
hyp2f1 = by_name("hyp2f1", "a b c x", "Gauss's hypergeometric function.")

exp1 = by_name("exp1", "x", "The exponential integral E1.")
expi = by_name("expi", "x", "The exponential integral Ei.")
spence = by_name("spence", "x", "Spence's function: the dilogarithm of `1 - x`.")
sici = by_name("sici", "x", "The sine and cosine integrals.", 2)
fresnel = by_name("fresnel", "x", "Fresnel's integrals, S and C.", 2)


def zeta(x: TensorLike, q: TensorLike = None) -> Tensor:
    """Riemann's zeta function or, given q, Hurwitz's."""
    return applied(partial(special, "zeta"), "zeta", *([x] if q is None else [x, q]))


@of_tensors
def comb(n: Node, k: Node) -> Node:
    """The number of ways to choose k of n things, as a float."""
    return where((k < 0) | (n < k), 0, special("binom", n, k))
