"""The exponential, logarithm and square root of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build
from lazy.graph.calls import ArrayType
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.semantics.arithmetic import elementwise
from lazy.semantics.routines.inverses import MatrixRoutine
from lazy.semantics.routines.matrices import adjoint, columns, rows, times
from lazy.semantics.routines.spectra import largest
from lazy.semantics.routines.stacks import of_finite, one_by_one

# Rounding moves an eigenvalue of zero, and so its root by a few times the root of a rounding.
_IMAGINARY_NOISE = 16


@dataclass(frozen=True)
class MatrixFunction(MatrixRoutine):
    """That of `scipy.linalg`. A real matrix whose result is not real gets NaN."""

    function: str

    on_host = True
    copies = 14

    @property
    def name(self) -> str:
        return self.function

    def compute(self, xp: Any, *arrays: Any) -> Any:
        from scipy import linalg

        (a,), function = arrays, getattr(linalg, self.function)
        result, noise = ArrayType(a.shape, a.dtype), _IMAGINARY_NOISE * np.finfo(a.dtype).eps ** 0.5

        def of_one(x: Any) -> Sequence[Any]:
            found = function(x.astype(np.promote_types(x.dtype, np.float64)))
            if np.iscomplexobj(x) or not np.iscomplexobj(found):
                return [found]
            return [found.real if abs(found.imag).max() <= noise * abs(found).max() else np.nan]

        def of_stack(x: Any) -> Sequence[Any]:
            return [function(x)] if self.function == "expm" else one_by_one(of_one, [x], [result])

        return of_finite(xp, of_stack, a, np.eye(a.shape[-1], dtype=a.dtype))[0]

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        """The function of a block triangle has the derivative in its corner (Mathias, 1996)."""
        a, length, last = adjoint(inputs[0]), y.shape[-1], len(y.shape) - 1
        of_a, of_g = (build.where(each > 0, each, 1) for each in (largest(a), largest(g)))
        corner = times(elementwise(Op.DIVIDE, g, of_g), of_a)  # So that neither swamps the other.
        halves = [build.concat(each, last) for each in ([a, corner], [build.zeros_like(a), a])]
        found = columns(rows(self.of(build.concat(halves, last - 1)), 0, length), length)
        return times(elementwise(Op.DIVIDE, found, of_a), of_g)
