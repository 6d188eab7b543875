"""The kinds of value that a tensor can hold without a node."""

from __future__ import annotations

from contextvars import Context
from typing import Any

import numpy as np

from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.handle.heat import SMALL_ELEMENTS

# NumPy would compute halves by other rules than ours.
DTYPES = (dtypes.ALL | dtypes.COMPLEX) - dtypes.HALVES


class ValueKind:
    """A dtype with its weakness, and a class of shapes. Kinds key tables, by identity.

    Each refers to the five of its dtype: a scalar, a small vector, a small matrix, any other small
    array, and a large array. So the kinds of two operands tell whether their product is flat.
    """

    __slots__ = (
        "block",
        "dtype",
        "is_flat",
        "large",
        "matrix",
        "scalar",
        "stored_exactly",
        "vector",
    )

    scalar: ValueKind
    vector: ValueKind
    matrix: ValueKind
    block: ValueKind
    large: ValueKind

    def __init__(self, dtype: DType, *, is_flat: bool) -> None:
        self.dtype = dtype
        self.is_flat = is_flat  # Whether it is small, and has only one order to be stored in.
        # The kinds of scalar, and the types of Python's, that it can be given with no warning.
        self.stored_exactly: set[object] = set()

    def like(self, value: Any) -> ValueKind:
        """The one of this dtype for a NumPy array or scalar."""
        if value.size > SMALL_ELEMENTS:
            return self.large
        if (rank := value.ndim) < 2:
            return self.vector if rank else self.scalar
        return self.matrix if rank == 2 else self.block


def _kinds() -> dict[int, ValueKind]:
    kinds = {}
    for dtype in (*DTYPES, dtypes.weak_float64, dtypes.weak_complex128):
        family = [ValueKind(dtype, is_flat=rank < 2) for rank in range(5)]
        for each in family:
            each.scalar, each.vector, each.matrix, each.block, each.large = family
        kinds[id(dtype)] = family[0]
    for kind in kinds.values():
        exact: list[object] = [each for each in kinds.values() if each.dtype == kind.dtype]
        exact += [int] * (kind.dtype in dtypes.INTEGERS) + [int, float] * (kind.dtype == float)
        for each in (kind.vector, kind.matrix, kind.block, kind.large):
            each.stored_exactly.update(exact)
    return kinds


_KINDS = _kinds()


def kind_of(dtype: DType) -> ValueKind | None:
    """That of a scalar."""
    return _KINDS.get(id(dtype))


# `quiet().run(function, ...)` ignores floating-point errors, as kernels do, in a twentieth of the
# time that `errstate` takes. NumPy keeps that state in a context variable.
_ignoring_errors = Context()
_ignoring_errors.run(np.seterr, all="ignore")
quiet = _ignoring_errors.copy
quietly = quiet().run  # Faster still, but it raises RuntimeError while another thread is in it.
