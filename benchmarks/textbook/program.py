"""What a textbook program is, and how its results are checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

# Of a result's largest value. One turn more before a convergence test passes moves it far less.
TOLERANCE = 1e-7
LEAST_SIZE = 5  # So that every loop still has a few turns at the smallest scale.

MakeInputs = Callable[[np.random.Generator, float], tuple[Any, ...]]


@dataclass(frozen=True)
class Program:
    """A function of an array module and of its inputs, which it may overwrite."""

    make_inputs: MakeInputs
    function: Callable[..., Any]

    def inputs(self, scale: float) -> tuple[Any, ...]:
        return self.make_inputs(np.random.default_rng(0), scale)

    def results(self, module: ModuleType, inputs: Sequence[Any]) -> list[np.ndarray]:
        returned = self.function(module, *inputs)
        several = returned if isinstance(returned, tuple) else (returned,)
        return [np.asarray(each) for each in several]


def program(make_inputs: MakeInputs) -> Callable[[Callable[..., Any]], Program]:
    """Makes a function a `Program`, whose inputs come from a generator and a scale."""
    return partial(Program, make_inputs)


def scaled(size: int, scale: float, power: int = 1) -> int:
    """The size that takes `scale` times the work, where work grows as that power of the size."""
    return max(LEAST_SIZE, round(size * scale ** (1 / power)))


def converted(inputs: Sequence[Any], convert: Callable[[np.ndarray], Any]) -> list[Any]:
    """The inputs with each array converted. Counts and tolerances stay Python's numbers."""
    return [convert(each) if isinstance(each, np.ndarray) else each for each in inputs]


def results_agree(ours: Sequence[np.ndarray], numpys: Sequence[np.ndarray]) -> bool:
    return all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and np.abs(a - b).max() <= TOLERANCE * np.abs(b).max()
        for a, b in zip(ours, numpys, strict=True)
    )
