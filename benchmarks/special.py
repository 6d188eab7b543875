"""Times the special functions beside SciPy's, from one array in memory to another.

Nothing is pinned, so small arrays are interpreted, as they would be for a user. The first call is
timed with an empty cache, and includes compiling.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.special

import lazy

ANY, POSITIVE, SHAPE, CHANCE = (-6, 6), (0.01, 30), (0.1, 20), (0, 1)
# The range of each argument, over which it is drawn evenly.
FUNCTIONS = {
    **{name: [ANY] for name in ("erf", "erfc", "erfcx", "ndtr", "log_ndtr", "expit", "log_expit")},
    **{name: [CHANCE] for name in ("erfinv", "erfcinv", "ndtri", "logit", "entr")},
    **{name: [POSITIVE] for name in ("gamma", "rgamma", "gammaln", "digamma")},
    **{name: [POSITIVE] for name in ("j0", "j1", "y0", "y1", "i0", "i1e", "k0", "k1e")},
    **{name: [SHAPE, SHAPE] for name in ("xlogy", "rel_entr", "beta", "betaln")},
    **{name: [SHAPE, POSITIVE] for name in ("gammainc", "gammaincc")},
    "gammaincinv": [SHAPE, CHANCE],
    **{name: [SHAPE, SHAPE, CHANCE] for name in ("betainc", "betaincinv")},
}
_SECONDS = 0.03  # For each measure, after its first run.


def seconds_of(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def best_of(run: Callable[[], object]) -> float:
    times = [seconds_of(run)]
    while sum(times) < _SECONDS:
        times.append(seconds_of(run))
    return min(times)


def compare(name: str, size: int, dtype: str) -> float:
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(low, high, size).astype(dtype) for low, high in FUNCTIONS[name]]
    tensors = [lazy.asarray(each).realize() for each in arrays]
    theirs = partial(getattr(scipy.special, name), *arrays)
    line = compile("function(*tensors).realize()", name, "eval")  # Each gets its own account.
    ours = partial(eval, line, {"function": getattr(lazy.special, name), "tensors": tensors})
    first = seconds_of(ours)
    np.testing.assert_allclose(ours()[:999], theirs()[:999], rtol=1e-4, atol=1e-5)
    best_of(ours)  # Until it has been compiled, if it will be.
    own, peer = best_of(ours), best_of(theirs)
    print(f"{name:12}{peer * 1e3:10.2f}{own * 1e3:10.2f}{peer / own:8.1f}x{first * 1e3:12.0f}")
    return peer / own


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.special", description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--only", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["LAZY_CACHE_DIR"]:
        print(f"{'ms':12}{'SciPy':>10}{'lazy':>10}{'speed':>9}{'first call':>12}")
        ratios = [compare(name, options.size, options.dtype) for name in options.only]
    print(f"geometric mean: {statistics.geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main()
