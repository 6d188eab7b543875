import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import lazy


def test_every_public_name_loads():
    for home in ("files", "polynomials", "requests", "transforms"):
        assert set(importlib.import_module(f"lazy.{home}").__all__) <= set(lazy.__all__)
    assert all(hasattr(lazy, name) for name in lazy.__all__)
    assert set(lazy.__all__) <= set(dir(lazy))
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = lazy.nothing


def test_each_module_of_functions_is_searched_and_none_hides_a_name():
    folder = Path(lazy.functions.__file__).parent
    topics = {path.stem for path in folder.glob("[!_]*.py") if "__all__" in path.read_text("utf-8")}
    assert topics == {module.__name__.rpartition(".")[2] for module in lazy.functions.modules()}
    assert len({*lazy.functions.__all__, *topics}) == len(lazy.functions.__all__) + len(topics)


def test_building_a_graph_loads_neither_the_planner_nor_a_compiler():
    script = "import sys, lazy; lazy.exp(lazy.ones(3)).sum(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"lazy.fusion", "lazy.nn", "llvmlite", "logging", "wgpu", "networkx"}.isdisjoint(loaded)
    assert {"lazy.functions.sorting", "einops", "xarray"}.isdisjoint(loaded)
