import runpy
import sys

from tests.optional import required
from tests.processes import ROOT


def test_the_inverse_problem_finds_the_inclusions(monkeypatch, capsys, tmp_path, cpu):
    required("matplotlib")
    picture = tmp_path / "found.png"
    monkeypatch.setattr(sys, "argv", ["example", "--side=14", "--steps=12", f"--out={picture}"])
    runpy.run_path(str(ROOT / "examples" / "find_conductivity.py"), run_name="__main__")
    assert float(capsys.readouterr().out.splitlines()[0].split()[-1]) < 0.7
    assert picture.read_bytes().startswith(b"\x89PNG")
