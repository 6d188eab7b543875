"""Points that fill the unit cube more evenly than random ones do, from `scipy.stats.qmc`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.functions.data_types import finfo
from lazy.functions.elementwise import minimum
from lazy.graph import dtypes
from lazy.graph.calls import Routine, call
from lazy.random.basic import float_dtype
from lazy.random.stream import words
from lazy.semantics.shapes import as_shape
from lazy.tensor import Tensor

_MOST_SOBOL_POINTS, _MOST_SOBOL_DIMENSIONS = 1 << 30, 21_201  # SciPy's limits.


@dataclass(frozen=True)
class LowDiscrepancy(Routine):
    """Its input is the seed with which the sequence is scrambled, if it is."""

    engine: str
    shape: tuple[int, ...]
    scrambles: bool
    copies, widens = 4, True

    @property
    def name(self) -> str:
        return self.engine.lower()

    def run(self, xp: Any, *arrays: Any) -> Any:
        from scipy.stats import qmc

        (count, dimensions), rng = self.shape, np.random.default_rng(arrays[0])
        engine = getattr(qmc, self.engine)(dimensions, scramble=self.scrambles, rng=rng)
        return np.concatenate([engine.random(1), engine.random(count - 1)])  # It warns of no count.


def _points(engine: str, shape: tuple[int, ...], scramble: bool, dtype: Any) -> Tensor:
    result, routine = float_dtype(dtype), LowDiscrepancy(engine, shape, bool(scramble))
    points = Tensor._of(call(routine, [words(4, None)._node], shape, dtypes.accumulator(result)))
    return minimum(points.astype(result), 1 - finfo(result).eps / 2)  # Rounding may reach one.


def sobol(n: int, d: int, *, scramble: bool = True, dtype: Any = None) -> Tensor:
    """The first n of Sobol's points in d dimensions, as rows. A power of two of them is balanced.

    Each call scrambles them anew, so that the mean of a function over them is unbiased.
    """
    if (shape := as_shape((n, d)))[0] > _MOST_SOBOL_POINTS or d > _MOST_SOBOL_DIMENSIONS:
        raise ValueError(
            f"there are 2**30 points in {_MOST_SOBOL_DIMENSIONS} dimensions, not {shape}"
        )
    return _points("Sobol", shape, scramble, dtype)


def halton(n: int, d: int, *, scramble: bool = True, dtype: Any = None) -> Tensor:
    """The first n of Halton's points in d dimensions, as rows. Each call scrambles them anew."""
    return _points("Halton", as_shape((n, d)), scramble, dtype)
