"""The routines that any NumPy-like library can run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lazy.graph import dtypes
from lazy.graph.calls import Routine


class ArrayRoutine(Routine):
    """A pure routine that runs with NumPy or CuPy as `xp`, and works on trailing axes alone.

    So an axis put in front of every input comes out in front of the result.
    """


@dataclass(frozen=True)
class Reinterpret(ArrayRoutine):
    """The bytes of complex numbers as pairs of floats, or those of pairs as complex numbers."""

    def run(self, xp: Any, *arrays: Any) -> Any:
        flat = xp.ascontiguousarray(arrays[0]).reshape(-1)
        other = dtypes.real_of if flat.dtype in dtypes.COMPLEX else dtypes.complex_of
        return flat.view(other(flat.dtype))

    def run_into(self, result: Any, *arrays: Any) -> None:
        result.reshape(-1).view(arrays[0].dtype).reshape(arrays[0].shape)[...] = arrays[0]
