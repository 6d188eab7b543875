"""The examples that are written for NumPy give the same results on tensors."""

import runpy
import sys

import pytest

from tests.optional import required
from tests.processes import ROOT


@pytest.fixture
def output_of(monkeypatch, capsys, cpu):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "--repeats=1", *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_the_mixture_finds_the_digits(output_of):
    required("sklearn")
    lines = output_of("cluster_digits.py", "--iterations=15")
    by_numpy, by_lazy = (
        [float(part.split()[-1]) for part in each.split(",")[2:]] for each in lines
    )
    assert by_lazy == pytest.approx(by_numpy, abs=0.02)
    assert by_lazy[1] > 0.55


def test_the_stencil_has_numpys_bits(output_of):
    assert output_of("reaction_diffusion.py", "--size=203", "--steps=9")[-1].endswith(
        "difference: 0"
    )
