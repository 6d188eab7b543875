"""Collectives between real processes, and what happens when one of those goes wrong."""

import os
import re
from pathlib import Path

import pytest

import lazy
from tests.lazy.distributed.launch import run, succeed

CHECKS = Path(__file__).with_name("on_each_rank.py")
PRELUDE = "import os, sys, lazy; from lazy import distributed as d; one = d.rank() == 1\n"


@pytest.mark.parametrize("ranks", [None, 3])
def test_every_rank_passes_its_checks(ranks):
    assert f"{ranks or 1} ranks passed" in succeed(ranks, CHECKS)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "d.all_reduce(lazy.ones(4 if one else 3, 'f4')).numpy()",
            r"rank 0: all_reduce .* float32\[3\], at <string>:2\n +rank 1: .* float32\[4\]",
        ),
        (
            "d.all_gather(lazy.ones(0 if one else 3, 'f4')).numpy()",
            r"rank 1: all_gather of float32\[0\]",
        ),
        ("d.all_reduce(lazy.ones((2, 3) if one else (3, 2), 'f4'))", r"float32\[3, 2\]"),
        ("one or d.barrier()", "rank 0: barrier.*\n +rank 1: the end of the program"),
        (
            "assert not one, 'no data'\nd.barrier()",
            "AssertionError: no data\nRaised on rank 1 of 2",
        ),
        ("one and sys.exit('no data')\nd.barrier()", "no data"),
        ("one and os.kill(os.getpid(), 9)\nd.barrier()", "(?i)killed|signal 9"),
        ("d.all_reduce(lazy.ones(3)[[7 * one]]).item()", "index 7 is out of bounds"),
    ],
    ids=["shapes", "empty", "unread", "left early", "exception", "exit", "death", "bad index"],
)
def test_one_ranks_fault_ends_the_job_with_its_message(script, message):
    status, output = run(2, "-c", PRELUDE + script, timeout=60)
    assert status != 0
    assert re.search(message, output), output


def test_the_last_checkpoint_outlives_a_rank_that_dies_during_the_next_save(tmp_path):
    script = """
import signal, resource, numpy
d.save_checkpoint(sys.argv[1], step=1, weights=numpy.ones(500_000))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
d.save_checkpoint(sys.argv[1], step=2, weights=numpy.zeros(500_000))
"""
    status, _ = run(2, "-c", PRELUDE + script, path := tmp_path / "run.safetensors")
    saved = lazy.load_checkpoint(path)
    assert (status != 0, saved["step"], saved["weights"].sum()) == (True, 1, 500_000)


def test_without_mpi4py_a_script_runs_alone_but_several_ranks_refuse():
    script = f"import sys; sys.modules['mpi4py'] = None\n{PRELUDE}print(d.all_reduce(5).item())"
    assert succeed(None, "-c", script).strip() == "5"
    status, output = run(2, "-c", script)
    assert status != 0
    assert "install lazy-dataflow[mpi]" in output


def test_ranks_share_the_cores():
    script = "from lazy.devices.cpu.runtime.threads import thread_count as count\n"
    script += "total = d.all_reduce(count()); one or print(total.item())"
    assert (
        2 <= int(succeed(2, "-c", PRELUDE + script, LAZY_NUM_THREADS="")) <= max(2, os.cpu_count())
    )
