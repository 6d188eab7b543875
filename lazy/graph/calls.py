"""Work that a library does better than a generated kernel: sorting, FFT, factorisations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op


class Routine(ABC):
    """The `params` of a CALL. Subclasses are frozen dataclasses, because they key the plan cache.

    A call has one result. A routine with several packs them into one array, for views to split.
    """

    # Whether a run matters beyond its result. Such a call is never repeated to save memory.
    has_effects: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def run(self, xp: Any, *arrays: Any) -> Any:
        """The result, by NumPy or its like. The arrays are read-only, and have any strides."""

    def run_into(self, result: NDArray[Any], *arrays: NDArray[Any]) -> None:
        """Writes the result into a host array that the plan has counted."""
        np.copyto(result, np.asarray(self.run(np, *arrays)).reshape(result.shape), "unsafe")

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        """The gradient of one input, from `g`, that of the result `y`."""
        raise NotImplementedError(f"{self.name} has no gradient")


def call(routine: Routine, inputs: Sequence[Node], shape: Shape, dtype: DType) -> Node:
    return Node(Op.CALL, tuple(inputs), shape, dtype, routine)
