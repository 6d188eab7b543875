"""How each dtype is held on the device: anything narrower than 32 bits is widened to that."""

from __future__ import annotations

import numpy as np

from lazy.graph import dtypes
from lazy.graph.dtypes import DType

LEAST_ITEMSIZE = 4


def _widened(dtype: DType) -> DType:
    kind = "f" if dtype in dtypes.FLOATS else "i" if dtype in dtypes.SIGNED else "u"
    return np.dtype(f"{kind}{max(LEAST_ITEMSIZE, dtype.itemsize)}")


STORED_AS = {dtype: _widened(dtype) for dtype in dtypes.ALL}


def memory_type(dtype: DType) -> str:
    return f"{STORED_AS[dtype].kind}{8 * STORED_AS[dtype].itemsize}"


def register_type(dtype: DType) -> str:
    return "bool" if dtype == dtypes.bool_ else memory_type(dtype)


def unpacked(stored: str, dtype: DType) -> str:
    return f"{stored} != 0u" if dtype == dtypes.bool_ else stored


def packed(value: str, dtype: DType) -> str:
    return f"u32({value})" if dtype == dtypes.bool_ else value


def narrowed(value: str, dtype: DType) -> str:
    """Wraps or rounds a result that was computed in the wider type."""
    return value if dtype in (STORED_AS[dtype], dtypes.bool_) else f"as_{dtype}({value})"


def converted(value: str, given: DType, dtype: DType) -> str:
    """A cast, which still has to be `narrowed`."""
    old, new = register_type(given), register_type(dtype)
    if old == new:
        return value
    if dtype == dtypes.bool_:
        return f"!is_zero_{old}({value})"
    if (given, dtype) == (dtypes.float64, dtypes.float16):
        return f"rounded_to_odd({value})"
    if dtype in dtypes.FLOATS:
        return f"opaque_{new}({new}({value}))"
    if given in dtypes.FLOATS:
        return f"{new}_from_{old}({value})"
    # The old type's sign decides how it is extended.
    return f"{new}({memory_type(given)[0]}{new[1:]}({value}))"
