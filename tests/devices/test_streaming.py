"""Under a budget, a mapped file passes through resident memory and does not gather there."""

import subprocess
import sys

import numpy as np
import pytest

PROGRAM = """
import resource, sys, lazy
with lazy.memory_budget("32MB"), lazy.use_device("cpu"):
    x = lazy.load(sys.argv[1])
    lazy.tanh(x[:64]).sum().item()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    total = lazy.tanh(x).sum().item()
print(total, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak as Linux counts it")
def test_a_file_larger_than_the_budget_never_becomes_resident(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (40_000, 4096))
    array[::1000, 7] = 50
    array.flush()
    # Through a shell, or the child would start from this process's peak.
    command = ["sh", "-c", '"$@"; :', "sh", sys.executable, "-c", PROGRAM, tmp_path / "x.npy"]
    total, growth = map(float, subprocess.check_output(command, text=True).split())
    assert total == 40 and growth < array.nbytes / 3
