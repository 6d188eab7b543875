"""The routines that any NumPy-like library can run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from lazy.graph import dtypes
from lazy.graph.calls import Routine
from lazy.graph.node import Shape


class ArrayRoutine(Routine):
    """A pure routine that runs with NumPy or CuPy as `xp`, and works on trailing axes alone.

    So an axis put in front of every input comes out in front of the result.
    """

    # For each input, whether an element of the result reads only its own place on the last axis.
    pointwise: ClassVar[tuple[bool, ...]] = ()

    on_host: ClassVar[bool] = False  # Whether it needs what only NumPy or SciPy has.

    # The last axes of its first input, which it needs whole. Those before them are a batch.
    core_axes: ClassVar[int] = 1

    def is_batch_axis(self, axis: int, rank: int) -> bool:
        return axis < rank - (2 if self.takes_stacks else self.core_axes)

    def block_needs(self, axis: int, inputs: Sequence[Shape]) -> tuple[int | None, ...] | None:
        if self.is_batch_axis(axis, rank := len(inputs[0])):
            return (axis,) * len(inputs)
        if self.pointwise and axis == rank - 1:
            return tuple(axis if is_cut else None for is_cut in self.pointwise)
        return None


# The special functions that have a formula in `devices/special/`. A heavy one is computed in
# float64, and most of those iterate, so only the `cpu` device has it.
_HEAVY = frozenset({
    "beta", "betainc", "betaincc", "betainccinv", "betaincinv",
    "gammainc", "gammaincc", "gammainccinv", "gammaincinv",
})  # fmt: skip
_LIGHT = frozenset({
    "betaln", "digamma", "erfc", "erfcinv", "erfcx", "erfinv", "gamma", "gammaln", "i0", "i0e",
    "i1", "i1e", "j0", "j1", "k0", "k0e", "k1", "k1e", "log_ndtr", "ndtr", "ndtri", "rgamma",
    "trigamma", "y0", "y1",
})  # fmt: skip


@dataclass(frozen=True)
class SpecialFunction(ArrayRoutine):
    """A function of `scipy.special`. One that has a formula is a SPECIAL, and any other a CALL."""

    function: str
    result: int | None = None  # Which one, if it has several.

    on_host = widens = True
    core_axes = 0
    copies = 2.5

    @property
    def name(self) -> str:
        return self.function

    @property
    def has_formula(self) -> bool:
        return self.function in _LIGHT or self.is_heavy

    @property
    def is_heavy(self) -> bool:
        return self.function in _HEAVY

    def run(self, xp: Any, *arrays: Any) -> Any:
        from scipy import special

        wide = [xp.asarray(each, xp.promote_types(each.dtype, xp.float64)) for each in arrays]
        if self.function == "trigamma":
            return special.zeta(2, *wide)
        found = getattr(special, self.function)(*wide)
        if self.function in ("gammaln", "i0", "i1") and xp.isinf(x := wide[0]).any():
            return xp.where(xp.isinf(x), x if self.function == "i1" else xp.inf, found)  # Limits.
        return found if self.result is None else found[self.result]


@dataclass(frozen=True)
class Reinterpret(ArrayRoutine):
    """The bytes of complex numbers as pairs of floats, or those of pairs as complex numbers."""

    copies = 0

    def block_needs(self, axis: int, inputs: Sequence[Shape]) -> tuple[int | None, ...] | None:
        return None  # Its input and its result need not have any axis in common.

    def run(self, xp: Any, *arrays: Any) -> Any:
        flat = xp.ascontiguousarray(arrays[0]).reshape(-1)
        other = dtypes.real_of if flat.dtype in dtypes.COMPLEX else dtypes.complex_of
        return flat.view(other(flat.dtype))

    def run_into(self, result: Any, *arrays: Any) -> None:
        result.reshape(-1).view(arrays[0].dtype).reshape(arrays[0].shape)[...] = arrays[0]
