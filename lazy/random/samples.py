"""Distributions that need rejection or sorting, which a library call does from a drawn seed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from lazy.functions.creation import arange, asarray, full
from lazy.functions.elementwise import add, exp, log, maximum, subtract, where
from lazy.functions.picking import take, take_along_axis
from lazy.functions.reductions import logsumexp
from lazy.functions.sorting import argsort, searchsorted, topk
from lazy.graph import build, dtypes
from lazy.graph.calls import Routine, call
from lazy.graph.dtypes import DType
from lazy.linalg import cholesky
from lazy.random.basic import (
    checked,
    exponential,
    float_dtype,
    gumbel,
    integers,
    normal,
    placed,
    shape_for,
    uniform,
)
from lazy.random.stream import long_words, words
from lazy.semantics.shapes import ShapeLike, as_axis, as_shape
from lazy.tensor import Tensor, TensorLike


@dataclass(frozen=True)
class Sample(Routine):
    """A method of NumPy's generator, from a seed and parameters that are known to be valid."""

    method: str
    size: tuple[int, ...] | None = None  # If the parameters' shapes do not give it.
    widens = True

    @property
    def name(self) -> str:
        return self.method

    def run(self, xp: Any, *arrays: Any) -> Any:
        seed, *parameters = arrays
        return getattr(np.random.default_rng(seed), self.method)(*parameters, size=self.size)


def _valid(value: TensorLike, dtype: DType, low: float, high: float, complaint: str) -> Tensor:
    def is_inside(each: Any) -> Any:
        return (each >= low) & (each <= high)

    number = value if isinstance(value, Real) else asarray(value, dtype)
    tensor = asarray(checked(number, is_inside, complaint), dtype)
    # The check is reported after the plan has run, so the generator must get something valid.
    return where(is_inside(tensor), tensor, low)


def _positive(value: TensorLike, name: str) -> Tensor:
    return _valid(value, dtypes.float64, 1e-300, 1e300, f"{name} must be positive and finite")


def _sample(method: str, shape: ShapeLike, dtype: DType, *parameters: Tensor) -> Tensor:
    lengths = shape_for(shape, *parameters)
    inputs = [words(4, None)._node, *(build.broadcast(x._node, lengths) for x in parameters)]
    return Tensor._of(call(Sample(method), inputs, lengths, dtype))


def gamma(
    a: TensorLike, scale: TensorLike = 1.0, shape: ShapeLike = (), *, dtype: Any = None
) -> Tensor:
    """Gamma, with the shape parameter `a`. Only `scale` can have a gradient."""
    wide = dtypes.accumulator(result := float_dtype(dtype))
    standard = _sample("standard_gamma", shape_for(shape, scale), wide, _positive(a, "a"))
    return placed(standard, 0.0, scale, result)


def standard_gamma(a: TensorLike, shape: ShapeLike = (), *, dtype: Any = None) -> Tensor:
    """`gamma` with the scale one."""
    return gamma(a, 1.0, shape, dtype=dtype)


def beta(a: TensorLike, b: TensorLike, shape: ShapeLike = (), *, dtype: Any = None) -> Tensor:
    """Beta, between zero and one."""
    return _sample("beta", shape, float_dtype(dtype), _positive(a, "a"), _positive(b, "b"))


def chisquare(df: TensorLike, shape: ShapeLike = (), *, dtype: Any = None) -> Tensor:
    """Chi-squared, with `df` degrees of freedom."""
    return _sample("chisquare", shape, float_dtype(dtype), _positive(df, "df"))


def standard_t(df: TensorLike, shape: ShapeLike = (), *, dtype: Any = None) -> Tensor:
    """Student's t, with `df` degrees of freedom."""
    return _sample("standard_t", shape, float_dtype(dtype), _positive(df, "df"))


def f(dfnum: TensorLike, dfden: TensorLike, shape: ShapeLike = (), *, dtype: Any = None) -> Tensor:
    """Fisher's F: the ratio of two chi-squared draws, each over its degrees of freedom."""
    degrees = _positive(dfnum, "dfnum"), _positive(dfden, "dfden")
    return _sample("f", shape, float_dtype(dtype), *degrees)


def _not_negative(value: TensorLike, name: str) -> Tensor:
    return _valid(value, dtypes.float64, 0, 1e300, f"{name} must be finite and not negative")


def noncentral_chisquare(
    df: TensorLike, nonc: TensorLike, shape: ShapeLike = (), *, dtype: Any = None
) -> Tensor:
    """Chi-squared, of normal draws whose means' squares sum to `nonc`."""
    parameters = _positive(df, "df"), _not_negative(nonc, "nonc")
    return _sample("noncentral_chisquare", shape, float_dtype(dtype), *parameters)


def noncentral_f(
    dfnum: TensorLike,
    dfden: TensorLike,
    nonc: TensorLike,
    shape: ShapeLike = (),
    *,
    dtype: Any = None,
) -> Tensor:
    """Fisher's F, with a noncentral numerator."""
    degrees = _positive(dfnum, "dfnum"), _positive(dfden, "dfden")
    return _sample("noncentral_f", shape, float_dtype(dtype), *degrees, _not_negative(nonc, "nonc"))


def vonmises(
    mu: TensorLike, kappa: TensorLike, shape: ShapeLike = (), *, dtype: Any = None
) -> Tensor:
    """Angles from -pi to pi, around `mu`, with the concentration `kappa`."""
    mode = _valid(mu, dtypes.float64, -1e300, 1e300, "mu must be finite")
    return _sample("vonmises", shape, float_dtype(dtype), mode, _not_negative(kappa, "kappa"))


def dirichlet(alpha: TensorLike, shape: ShapeLike = (), *, dtype: Any = None) -> Tensor:
    """Shares that sum to one along a last axis, which `shape` leaves out."""
    alpha, result = _positive(alpha, "alpha"), float_dtype(dtype)
    lengths = (*as_shape(shape), 1)
    # A gamma draw with a small alpha underflows, but its logarithm can be had from alpha + 1.
    logs = log(gamma(alpha + 1, 1.0, lengths, dtype=dtypes.float64))
    logs -= exponential(logs.shape, dtype=dtypes.float64) / alpha
    return exp(logs - logsumexp(logs, -1, keepdims=True)).astype(result)


def poisson(lam: TensorLike = 1.0, shape: ShapeLike = ()) -> Tensor:
    """Counts of events that happen `lam` times on average."""
    rate = _valid(lam, dtypes.float64, 0, 1e18, "lam must be between 0 and 1e18")
    return _sample("poisson", shape, dtypes.int64, rate)


def binomial(n: TensorLike, p: TensorLike, shape: ShapeLike = ()) -> Tensor:
    """How many of `n` trials succeed, each with the probability `p`."""
    trials = _valid(n, dtypes.int64, 0, 2**62, "n must be between 0 and 2**62")
    chance = _valid(p, dtypes.float64, 0, 1, "p must be between 0 and 1")
    return _sample("binomial", shape, dtypes.int64, trials, chance)


def geometric(p: TensorLike, shape: ShapeLike = ()) -> Tensor:
    """How many trials it takes to succeed, each with the probability `p`."""
    chance = _valid(p, dtypes.float64, 1e-300, 1, "p must be above 0 and at most 1")
    return _sample("geometric", shape, dtypes.int64, chance)


def negative_binomial(n: TensorLike, p: TensorLike, shape: ShapeLike = ()) -> Tensor:
    """How many trials fail before `n` have succeeded, each with the probability `p`."""
    chance = _valid(p, dtypes.float64, 1e-300, 1, "p must be above 0 and at most 1")
    rates = gamma(_positive(n, "n"), (1 - chance) / chance, shape, dtype=dtypes.float64)
    return _sample(
        "poisson", (), dtypes.int64, _valid(rates, rates.dtype, 0, 1e18, "p is too small")
    )


def logseries(p: TensorLike, shape: ShapeLike = ()) -> Tensor:
    """Whole numbers k from one on, with probabilities in proportion to `p**k / k`."""
    chance = _valid(p, dtypes.float64, 0, 1 - 2**-53, "p must be at least 0 and below 1")
    return _sample("logseries", shape, dtypes.int64, chance)


def zipf(a: TensorLike, shape: ShapeLike = ()) -> Tensor:
    """Whole numbers k from one on, with probabilities in proportion to `k**-a`."""
    exponent = _valid(a, dtypes.float64, 1 + 2**-52, 1e300, "a must be above 1 and finite")
    return _sample("zipf", shape, dtypes.int64, exponent)


def _count(value: TensorLike, name: str) -> Tensor:
    return _valid(value, dtypes.int64, 0, 10**9 - 1, f"{name} must be at least 0 and below 10**9")


def _at_most(taken: Tensor, there: Tensor) -> Tensor:
    spare = _valid(there - taken, dtypes.int64, 0, 2**62, "nsample is more than there are")
    return subtract(there, spare)


def hypergeometric(
    ngood: TensorLike, nbad: TensorLike, nsample: TensorLike, shape: ShapeLike = ()
) -> Tensor:
    """How many are good among `nsample` things that are drawn without replacement."""
    good, bad = _count(ngood, "ngood"), _count(nbad, "nbad")
    taken = _at_most(_count(nsample, "nsample"), good + bad)
    return _sample("hypergeometric", shape, dtypes.int64, good, bad, taken)


def multivariate_hypergeometric(colors: TensorLike, nsample: int, shape: ShapeLike = ()) -> Tensor:
    """How many of each colour are among `nsample` things that are drawn without replacement."""
    counts, taken = _count(colors, "colors"), _count(nsample, "nsample")
    if counts.ndim != 1 or taken.ndim:
        raise ValueError("colors must be a vector, and nsample one number")
    total = _count(counts.sum(), "the sum of colors")
    counts, lengths = where(total == counts.sum(), counts, 0), as_shape(shape)
    inputs = [each._node for each in (words(4, None), counts, _at_most(taken, total))]
    routine = Sample("multivariate_hypergeometric", lengths)
    return Tensor._of(call(routine, inputs, (*lengths, len(counts)), dtypes.int64))


def multinomial(n: TensorLike, pvals: TensorLike, shape: ShapeLike = ()) -> Tensor:
    """How many of `n` trials have each outcome, along a last axis, which `shape` leaves out.

    The last outcome takes the probability that the others leave.
    """
    trials = _valid(n, dtypes.int64, 0, 2**62, "n must be between 0 and 2**62")
    chances = _valid(pvals, dtypes.float64, 0, 1, "pvals must be between 0 and 1")
    if not chances.ndim or not chances.shape[-1]:
        raise ValueError(f"pvals of shape {chances.shape} have no outcomes")
    total, complaint = chances[..., :-1].sum(-1, keepdims=True), "pvals must not sum to more than 1"
    # Those of float32 may be over by their rounding.
    fits = _valid(total, total.dtype, 0, 1 + 1e-5, complaint)
    chances = where(fits == total, chances / maximum(total, 1), 0)
    lengths = shape_for(shape, trials, chances[..., 0])
    inputs = [words(4, None)._node, build.broadcast(trials._node, lengths)]
    inputs.append(build.broadcast(chances._node, lengths := (*lengths, chances.shape[-1])))
    return Tensor._of(call(Sample("multinomial"), inputs, lengths, dtypes.int64))


def multivariate_normal(mean: TensorLike, cov: TensorLike, shape: ShapeLike = ()) -> Tensor:
    """Normal vectors along a last axis. The covariance must be positive definite."""
    root = cholesky(cov)
    lengths = shape_for((*as_shape(shape), 1), mean, root[..., 0])
    standard = normal(lengths, dtype=root.dtype)
    return add((standard[..., None, :] @ root.mT)[..., 0, :], mean)


def _population(x: TensorLike) -> Tensor:
    return asarray(x) if np.ndim(x) else arange(*as_shape(x))


def permutation(x: TensorLike, axis: int = 0) -> Tensor:
    """x shuffled along an axis, or `arange(x)` shuffled."""
    population = _population(x)
    length = population.shape[as_axis(axis, population.ndim)]
    return take(population, argsort(long_words(length, None)), axis)


def permuted(x: TensorLike, *, axis: int | None = None) -> Tensor:
    """x with each slice along the axis shuffled by itself, or with all its elements shuffled."""
    x = asarray(x)
    if axis is None:
        return permutation(x.reshape(-1)).reshape(x.shape)
    return take_along_axis(x, argsort(long_words(x.shape, None), axis), axis)


def shuffle(x: Tensor, axis: int = 0) -> None:
    """Shuffles a tensor along an axis, in place."""
    if not isinstance(x, Tensor) or not x.ndim:
        raise TypeError("shuffle needs a tensor with an axis; use permutation for anything else")
    x[...] = permutation(x, axis)


def choice(
    a: TensorLike, shape: ShapeLike = (), replace: bool = True, p: TensorLike = None
) -> Tensor:
    """Rows of `a`, or numbers below it, drawn evenly or in proportion to the weights `p`."""
    population, lengths = _population(a), as_shape(shape)
    size, count = len(population), math.prod(lengths)
    if count > (size if not replace or not size else count):
        raise ValueError(f"cannot choose {count} from a population of {size}")
    if p is None and replace:
        return take(population, integers(max(1, size), shape=lengths), 0)
    weights = _valid(
        full(size, 1) if p is None else p, dtypes.float64, 0, 1e300, "p must not be negative"
    )
    if weights.shape != (size,):
        raise ValueError(f"weights of shape {weights.shape} do not fit a population of {size}")
    if replace:
        totals = weights.cumsum()
        places = searchsorted(totals[:-1], uniform(count, dtype="float64") * totals[-1], "right")
    else:
        places = topk(log(weights) + gumbel(size, dtype="float64"), count).indices
    enough = (weights > 0).sum() >= (1 if replace else count)
    found = build.required(places._node, enough._node, ValueError, "too few weights are positive")
    return take(population, Tensor._of(found).reshape(lengths), 0)
