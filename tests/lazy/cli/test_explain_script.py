"""`python -m lazy explain` runs a script as it is, and saves its largest plan."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import lazy

SCRIPT = """
import os, sys
import lazy
from beside import SIZE

if __name__ == "__main__":
    x = lazy.ones((SIZE, SIZE), "float32").realize()
    os.chdir("..")
    for _ in range(2):
        (lazy.exp(x) @ x).realize()
    print(sys.argv[1:], x.sum().item())
"""


@pytest.fixture
def explain(tmp_path):
    (folder := tmp_path / "scripts").mkdir()
    (folder / "beside.py").write_text("SIZE = 200")

    def run(source, *options, arguments=()):
        (folder / "script.py").write_text(source)
        command = [
            sys.executable,
            "-m",
            "lazy",
            "explain",
            *options,
            "scripts/script.py",
            *arguments,
        ]
        settings = {"PYTHONPATH": str(Path(lazy.__file__).parent.parent), "LAZY_DEVICE": "cpu"}
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )

    return run


def test_the_largest_plan_is_saved_with_its_times(explain, tmp_path):
    run = explain(SCRIPT, "-o", "out.json", arguments=["-o", "--steps=3"])
    assert (run.returncode, run.stdout) == (0, "['-o', '--steps=3'] 40000.0\n")
    kernels = json.loads((tmp_path / "out.json").read_text())["kernels"]
    assert [each["name"] for each in kernels] == ["exp", "matmul"]
    assert all(each["seconds"] > 0 for each in kernels)


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("sys.exit(3)", 3, ""),
        ("raise KeyboardInterrupt", 130, ""),
    ],
)
def test_a_script_that_ends_badly_still_gets_its_page(explain, tmp_path, ending, status, said):
    run = explain(SCRIPT + ending)
    assert run.returncode == status
    assert said in run.stderr
    assert "runpy" not in run.stderr
    assert "lazy.exp(x) @ x" in (tmp_path / "plan.html").read_text("utf-8")


def test_a_script_that_runs_nothing_is_an_error(explain, tmp_path):
    run = explain("import lazy\nlazy.ones(3) + 1")
    assert (run.returncode, (tmp_path / "plan.html").exists()) == (1, False)
    assert "ran no plan" in run.stderr


@pytest.mark.parametrize(
    ("output", "said"), [("plan.pdf", ".html, .svg"), ("no/plan.html", "folder")]
)
def test_a_bad_output_is_refused_before_the_script_runs(explain, output, said):
    run = explain("print('ran')", "-o", output)
    assert (run.returncode, run.stdout) == (2, "")
    assert said in run.stderr
