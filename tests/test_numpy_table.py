"""The table of NumPy's functions is current, and tells a native function from a wrapper."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import lazy

TOOL = runpy.run_path(str(Path(__file__).parent.parent / "tools" / "write_numpy_table.py"))


def test_the_page_is_what_the_tool_writes_and_nearly_all_is_native():
    written = TOOL["PAGE"].read_text("utf-8")
    if f"NumPy {TOOL['VERSION']} has" not in written:
        pytest.skip("the page lists the functions of another version of NumPy")
    found = TOOL["findings"]()
    assert written == TOOL["page"](found), "run python tools/write_numpy_table.py"
    native, total = TOOL["native_share"](found)
    assert native >= 0.95 * total > 300


def test_a_wrapper_around_numpy_is_not_native():
    def wrapper(x):
        return lazy.asarray(np.exp(x.numpy()))

    assert TOOL["status_of"](wrapper, (np.ones(3),), True).startswith("fallback")
    assert TOOL["status_of"](np.exp, (np.ones(3),), True) == "native"
