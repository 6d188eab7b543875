"""Under a budget, a mapped file passes through resident memory and does not gather there."""

import sys

import numpy as np
import pytest

from tests.processes import python

PROGRAM = """
import sys, lazy
from lazy.devices import streaming
from tests.resident import peak_of, resident
streaming._look_until_ended = lambda *_: None  # As on a machine too busy to run the thread.
with lazy.memory_budget("32MB"), lazy.use_device("cpu"):
    x = lazy.load(sys.argv[1])
    for work in (lambda: lazy.tanh(x).sum(), lambda: lazy.topk(x.reshape(-1), 50).values.sum()):
        total, before = work().item(), resident("VmRSS")
        print(total, peak_of(lambda: work().item()) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak as Linux counts it")
def test_a_file_larger_than_the_budget_never_becomes_resident(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (20_000, 4096))
    array[::500, 7] = 50
    array.flush()
    found = np.array(python("-c", PROGRAM, tmp_path / "x.npy").split(), float).reshape(2, 2)
    assert found[:, 0].tolist() == [40, 2000] and found[:, 1].max() < 80e6
