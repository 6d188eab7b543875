"""Under a budget, a mapped file passes through resident memory and does not gather there."""

import os
import sys
from queue import SimpleQueue
from unittest import mock

import numpy as np
import pytest

import lazy
from lazy.devices.watched_files import WatchedFile, watch
from lazy.scheduler import runs
from lazy.scheduler.runtime import read_ahead
from tests.processes import python

PROGRAM = """
import sys, lazy
from lazy.devices import streaming
from tests.resident import peak_of, resident
streaming._look_until_ended = lambda *_: None  # As on a machine too busy to run the thread.
with lazy.memory_budget("32MB"):
    x = lazy.load(sys.argv[1])
    for work in (
        lambda: lazy.tanh(x).sum(),
        lambda: lazy.topk(x.reshape(-1), 50).values.sum(),
        lambda: abs(x[:, 7]).sum(),
        lambda: lazy.sort(x[:, 7])[-1],
    ):
        total, before = work().item(), resident("VmRSS")
        print(total, peak_of(lambda: work().item()) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak as Linux counts it")
def test_a_file_larger_than_the_budget_never_becomes_resident(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (20_000, 4096))
    array[::500, 7] = 50
    array.flush()
    found = np.array(python("-c", PROGRAM, tmp_path / "x.npy").split(), float).reshape(4, 2)
    assert found[:, 0].tolist() == [40, 2000, 2000, 50] and found[:, 1].max() < 80e6


@pytest.mark.parametrize("rows", [8, 4096], ids=["whole", "in blocks"])
def test_weights_are_asked_for_in_order_and_a_few_steps_early(tmp_path, monkeypatch, cpu, rows):
    arrays = np.random.default_rng(0).standard_normal((9, 256, 256), np.float32) / 16
    lazy.save(path := tmp_path / "w.safetensors", {str(n): each for n, each in enumerate(arrays)})
    weights, asked = lazy.load(path), []
    for module in (read_ahead, runs):
        monkeypatch.setattr(module, "LEAD_BYTES", 2 * arrays[0].nbytes)

    def noted(file, array):
        (number,) = np.flatnonzero(arrays[:, 0, 0] == array.flat[0])
        asked.append((number, profile.launches))

    monkeypatch.setattr(WatchedFile, "read_ahead", noted)
    x = lazy.random.normal((rows, 256)).realize()
    y, expected = x, x.numpy()
    for number in range(9):
        y, expected = lazy.tanh(y @ weights[str(number)]), np.tanh(expected @ arrays[number])
    y = y.sum()
    with lazy.memory_budget(x.nbytes + 3_000_000), lazy.profile() as profile:
        assert y.item() == pytest.approx(expected.sum(), abs=0.01)
    numbers, launches = zip(*asked, strict=True)
    assert list(dict.fromkeys(numbers)) == list(range(9))
    assert launches[:3] == (0, 0, 0) and 0 < launches[numbers.index(8)] < profile.launches - 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked to read ahead")
@pytest.mark.parametrize("refusal", [BlockingIOError, NotImplementedError, None])
def test_an_array_that_may_not_be_cached_is_read_from_its_place(tmp_path, monkeypatch, refusal):
    np.save(path := tmp_path / "x.npy", values := np.arange(100_000))
    part = np.load(path, mmap_mode="r")[70_000:90_000]
    sent = SimpleQueue()
    monkeypatch.setattr(os, "preadv", mock.Mock(side_effect=refusal))
    if refusal is None:  # As in a Python that was built on an old C library.
        monkeypatch.delattr(os, "RWF_NOWAIT", raising=False)
    monkeypatch.setattr(
        os, "sendfile", lambda _, file, at, size: sent.put(os.pread(file, size, at))
    )
    watch(part).read_ahead(part)
    assert sent.get(timeout=30) == values[70_000:90_000].tobytes()
