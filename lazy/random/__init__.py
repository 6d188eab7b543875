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
    random,
    standard_cauchy,
    standard_exponential,
    standard_normal,
    uniform,
)
from lazy.random.samples import (
    beta,
    binomial,
    chisquare,
    choice,
    dirichlet,
    f,
    gamma,
    geometric,
    hypergeometric,
    logseries,
    multinomial,
    multivariate_hypergeometric,
    multivariate_normal,
    negative_binomial,
    noncentral_chisquare,
    noncentral_f,
    permutation,
    permuted,
    poisson,
    shuffle,
    standard_gamma,
    standard_t,
    vonmises,
    zipf,
)
from lazy.random.sequences import halton, sobol
from lazy.random.stream import example as example
from lazy.random.stream import get_state, seed, set_state
from lazy.random.stream import split_by_rank as split_by_rank
from lazy.random.transformed import pareto, power, rayleigh, triangular, wald, weibull

__all__ = [
    "bernoulli", "beta", "binomial", "categorical", "cauchy", "chisquare", "choice", "dirichlet",
    "exponential", "f", "gamma", "geometric", "get_state", "gumbel", "halton", "hypergeometric",
    "integers", "laplace", "logistic", "lognormal", "logseries", "multinomial",
    "multivariate_hypergeometric", "multivariate_normal", "negative_binomial",
    "noncentral_chisquare", "noncentral_f", "normal", "pareto", "permutation", "permuted",
    "poisson", "power", "random", "rayleigh", "seed", "set_state", "shuffle", "sobol",
    "standard_cauchy", "standard_exponential", "standard_gamma", "standard_normal", "standard_t",
    "triangular", "uniform", "vonmises", "wald", "weibull", "zipf",
]  # fmt: skip
