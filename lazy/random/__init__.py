"""Random tensors, whose values are fixed when they are built, whatever the plan or device."""

from lazy.random.basic import (
    bernoulli,
    categorical,
    cauchy,
    exponential,
    gumbel,
    integers,
    laplace,
    logistic,
    lognormal,
    normal,
    uniform,
)
from lazy.random.samples import (
    beta,
    binomial,
    chisquare,
    choice,
    dirichlet,
    gamma,
    geometric,
    multivariate_normal,
    permutation,
    poisson,
    standard_t,
)
from lazy.random.stream import example as example
from lazy.random.stream import get_state, seed, set_state
from lazy.random.stream import split_by_rank as split_by_rank

__all__ = [
    "bernoulli", "beta", "binomial", "categorical", "cauchy", "chisquare", "choice", "dirichlet",
    "exponential", "gamma", "geometric", "get_state", "gumbel", "integers", "laplace", "logistic",
    "lognormal", "multivariate_normal", "normal", "permutation", "poisson", "seed", "set_state",
    "standard_t", "uniform",
]  # fmt: skip
