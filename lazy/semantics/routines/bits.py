"""Compares floats by their bits.

CuPy's own kernels flush float32 subnormals to zero, and its `partition` has no order for NaN.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lazy.graph import dtypes


def bits_of(x: Any) -> Any:
    return x.view(f"i{x.dtype.itemsize}")


def nan_key(dtype: dtypes.DType) -> int:
    return int(bits_of(np.array(np.inf, dtype))) + 1


def sort_keys(xp: Any, x: Any) -> Any:
    """Integers that compare as floats sort: zeros are equal, and NaNs are equal and last.

    Neighbouring floats have neighbouring keys. Other dtypes are their own keys.
    """
    if x.dtype not in dtypes.FLOATS:
        return x
    bits, nan = bits_of(x), nan_key(x.dtype)
    size = xp.minimum(bits & np.iinfo(bits.dtype).max, nan)
    return xp.where((bits < 0) & (size < nan), -size, size)
