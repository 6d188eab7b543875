"""A plan as JSON, NetworkX, DOT and pictures."""

import json
import sys
from xml.etree import ElementTree

import networkx
import pytest

import lazy
from tests.optional import required
from tests.oracles import normal
from tests.plans import awkward_plan, trainer


@pytest.fixture
def plan(cpu):
    x = lazy.asarray(normal(300, 300))
    return lazy.explain(lazy.exp(x * 2) @ x)


def texts_in_svg(plan, folder, **options):
    required("pygraphviz")
    plan.save(folder / "plan.svg", **options)
    drawing = ElementTree.parse(folder / "plan.svg")
    return [each.text for each in drawing.iter("{http://www.w3.org/2000/svg}text")]


def test_networkx_has_the_kernels_or_the_ops(plan):
    planned, built = plan.to_networkx(), plan.to_networkx("built")
    assert set(planned.edges) == {
        ("input 0", "kernel 1"),
        ("input 0", "kernel 2"),
        ("kernel 1", "kernel 2"),
    }
    assert planned.edges["kernel 1", "kernel 2"] == {
        "nbytes": 360_000,
        "unfused": "a matmul in kernel 2 reads it many times over, so kernel 1 stores it first",
    }
    names = [built.nodes[node]["name"] for node in networkx.dag_longest_path(built)]
    assert names == ["inputs", "multiply", "exp", "matmul"]


def test_json_has_a_version_and_measured_times(cpu, tmp_path):
    y = lazy.exp(lazy.asarray(normal(3001)))
    plan = lazy.explain(y)
    with lazy.profile() as profile:
        y.realize()
    plan.save(tmp_path / "plan.json", profile=profile)
    data = json.loads((tmp_path / "plan.json").read_text())
    assert data["version"] == 1
    assert [each["seconds"] for each in data["kernels"]] == [profile.seconds]
    with pytest.raises(ValueError, match="no run of this plan"):
        lazy.explain(lazy.sin(y)).save(tmp_path / "plan.json", profile=profile)
    assert json.loads((tmp_path / "plan.json").read_text()) == data


def test_a_picture_shows_ops_and_types_inside_kernels(plan, tmp_path):
    texts = texts_in_svg(plan, tmp_path)
    assert {"1. multiply, exp", "multiply(·, 2)", "float32[300, 300]", "2. matmul"} <= set(texts)
    assert "1. multiply, exp" not in texts_in_svg(plan, tmp_path, view="built")
    plan.save(tmp_path / "PLAN.PNG")
    assert (tmp_path / "PLAN.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_model_is_drawn_folded_by_module(cpu, tmp_path):
    step = trainer(layers=6)
    texts = texts_in_svg(lazy.explain(step()), tmp_path)
    assert {"Forward", "Backward", "Update"} <= set(texts)
    assert texts.count("blocks.5") == 3


def test_users_text_stays_text_in_a_picture(cpu, tmp_path):
    texts = texts_in_svg(awkward_plan(), tmp_path, view="built")
    assert '<b>&bogus;"\\N\ufffd\ufffd.py:1' in texts


@pytest.mark.parametrize("view", ["planned", "built"])
def test_a_huge_graph_is_folded(view, tmp_path):
    values = [lazy.asarray([1.0])]
    for number in range(3000):  # Each reads from far back, so arrows join all parts.
        values.append(values[-1] + values[number * 7919 % 2003 % len(values)])
    texts = texts_in_svg(lazy.explain(values[-1]), tmp_path, view=view)
    assert 5 < len(texts) < 400


def test_nothing_to_run_can_be_saved_too(tmp_path):
    assert "nothing to run" in texts_in_svg(lazy.explain(lazy.asarray([1.0])), tmp_path)


def test_bad_arguments_are_refused_and_write_nothing(plan, tmp_path):
    with pytest.raises(ValueError, match=r"\.html, \.svg, \.png, \.dot, \.json"):
        plan.save(tmp_path / "plan.pdf")
    with pytest.raises(ValueError, match="'planned' or 'built'"):
        plan.save(tmp_path / "plan.dot", view="fused")
    with pytest.raises(TypeError, match=r"with lazy\.profile"):
        plan.save(tmp_path / "plan.html", profile=lazy.profile())
    assert not list(tmp_path.iterdir())


def test_only_pictures_need_the_extra(plan, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[viz\]'"):
        plan.save(tmp_path / "plan.svg")
    for suffix in ("html", "dot", "json"):
        plan.save(tmp_path / f"plan.{suffix}")
    assert sorted(each.suffix for each in tmp_path.iterdir()) == [".dot", ".html", ".json"]
