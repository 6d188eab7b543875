import importlib
import subprocess
import sys

import pytest

import lazy


def test_every_public_name_loads():
    for home in ("files", "requests", "transforms"):
        assert set(importlib.import_module(f"lazy.{home}").__all__) <= set(lazy.__all__)
    assert all(hasattr(lazy, name) for name in lazy.__all__)
    assert set(lazy.__all__) <= set(dir(lazy))
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = lazy.nothing


def test_building_a_graph_loads_neither_the_planner_nor_a_compiler():
    script = "import sys, lazy; lazy.exp(lazy.ones(3)).sum(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"lazy.fusion", "lazy.nn", "llvmlite", "logging", "wgpu", "networkx"}.isdisjoint(loaded)
