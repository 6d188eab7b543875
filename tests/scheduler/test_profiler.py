"""`profile` counts and times launches, and LAZY_DEBUG logs plans and compiles."""

import json
import logging
import os
import subprocess
import sys

import pytest

import lazy
from tests.oracles import normal, this_line


def test_a_profile_counts_new_kernels_and_saves_a_trace(cpu, tmp_path):
    x = lazy.asarray(normal(4111))
    with lazy.profile() as outer:
        lazy.erf(x * 3).realize()
        with lazy.profile() as inner:
            lazy.erf(x * 4).realize()
    assert (outer.launches, outer.compiles, inner.launches, inner.compiles) == (2, 1, 1, 0)
    outer.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    first, second = (event for event in events if event["ph"] == "X")
    assert (first["name"], first["args"]["bytes_moved"]) == ("multiply, erf", 8 * 4111)
    assert 0 == first["ts"] < first["dur"] <= second["ts"]
    with pytest.raises(ValueError, match=r"a trace is saved as \.json"):
        outer.save(tmp_path / "trace.html")


def test_time_is_summed_by_kernel_and_by_line(cpu):
    x = lazy.asarray(normal(200, 300))
    with lazy.profile() as profile:
        for _ in range(3):
            scaled, first = lazy.exp(x), this_line()
            shifted = scaled + x
            (shifted @ x.T).realize()
    product, fused = sorted(profile.by_kernel(), key=lambda row: -row.flops)
    assert (product.launches, product.flops) == (3, 3 * 2 * 200 * 300 * 200)
    assert product.gflop_per_second == product.flops / product.seconds / 1e9
    assert fused.gb_per_second == 3 * 2 * x.nbytes / fused.seconds / 1e9

    lines = {row.label.split()[0]: row for row in profile.by_line()}
    assert lines[os.path.basename(first)].seconds == pytest.approx(fused.seconds / 2)
    assert sum(row.seconds for row in lines.values()) == pytest.approx(profile.seconds)
    assert all(word in str(profile) for word in ("GB/s", "GFLOP/s", "exp, add", "scaled + x"))
    assert "2 more" in profile.table(rows=1)


def test_an_empty_profile_says_so():
    with lazy.profile() as profile:
        assert str(profile) == "nothing ran"


def test_a_new_plan_and_its_compiles_are_logged_once(cpu, caplog):
    x = lazy.asarray(normal(4127))
    with caplog.at_level(logging.DEBUG, "lazy"):
        for scale in (2, 3):
            _, line = lazy.tan(x * scale).realize(), this_line()
    planned, compiled = caplog.messages
    assert planned.startswith(f"planned 1 kernel for {line}")
    assert compiled.startswith("compiled multiply, tan for cpu")


@pytest.mark.parametrize(
    ("setting", "setup", "expected"),
    [
        ("1", "", "lazy: interpreted"),
        ("1", "logging.basicConfig()", "DEBUG:lazy:interpreted"),
        ("0", "", ""),
    ],
)
def test_lazy_debug_logs_to_stderr_or_to_the_programs_handlers(setting, setup, expected):
    script = f"import logging, lazy\n{setup}\nlazy.exp(lazy.asarray([1.0])).item()"
    environment = os.environ | {"LAZY_DEBUG": setting}
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert [line.partition(" the work")[0] for line in run.stderr.splitlines()] == [
        expected
    ] * bool(expected)
