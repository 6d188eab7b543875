"""Recognises library code that would go wrong on a tensor, and offers no protocol to say so."""

from __future__ import annotations

import opcode
from types import FrameType

_STORE = opcode.opmap["STORE_SUBSCR"]


def is_scipy(frame: FrameType) -> bool:
    """SciPy passes what a user's function gives through `np.atleast_1d`, and then to C."""
    return str(frame.f_globals.get("__name__")).startswith("scipy.")


def is_numpys_shuffle(frame: FrameType) -> bool:
    """Whether an assignment comes from a compiled `shuffle`, and not from the frame's own code.

    It swaps the rows of anything but an ndarray by `x[i], x[j] = x[j], x[i]`.
    """
    code = frame.f_code
    return "shuffle" in code.co_names and code.co_code[frame.f_lasti] != _STORE


def is_xarrays_indexing(frame: FrameType) -> bool:
    """xarray refuses index arrays, and so `idxmax`, to whatever has `__array_namespace__`.

    To an array that has only NumPy's protocols it allows all of NumPy's indexing, as we do.
    """
    is_xarray = frame.f_globals.get("__name__") == "xarray.core.indexing"
    return is_xarray and frame.f_code.co_name == "as_indexable"
