"""The routines that any NumPy-like library can run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from lazy.graph import dtypes
from lazy.graph.calls import Routine


class ArrayRoutine(Routine):
    """A pure routine that runs with NumPy or CuPy as `xp`, and works on trailing axes alone.

    So an axis put in front of every input comes out in front of the result.
    """

    # For each input, whether an element of the result reads only its own place on the last axis.
    pointwise: ClassVar[tuple[bool, ...]] = ()

    on_host: ClassVar[bool] = False  # Whether it needs what only NumPy or SciPy has.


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

    on_host = True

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

    def run(self, xp: Any, *arrays: Any) -> Any:
        flat = xp.ascontiguousarray(arrays[0]).reshape(-1)
        other = dtypes.real_of if flat.dtype in dtypes.COMPLEX else dtypes.complex_of
        return flat.view(other(flat.dtype))

    def run_into(self, result: Any, *arrays: Any) -> None:
        result.reshape(-1).view(arrays[0].dtype).reshape(arrays[0].shape)[...] = arrays[0]
