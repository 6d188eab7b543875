"""Interruptions, failures, limits, and what a process leaves behind."""

import gc
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazy
from lazy.devices import disk_cache
from lazy.devices.cpu.llvm import compiler
from lazy.devices.system_memory import available_bytes
from lazy.devices.usage import Usage
from lazy.graph import limits
from lazy.graph.node import Node
from tests.oracles import assert_close, normal
from tests.processes import SUMS, python

INTERRUPTED = """
import os, signal, threading, numpy as np, lazy
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
x = lazy.asarray(np.ones((9000, 9000), np.float32))
row = lazy.arange(2e6)
for endless in (lazy.tanh(row[:, None] - row).sum(1), x @ x @ x @ x @ x @ x):
    threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        endless.realize()
    except KeyboardInterrupt:
        print(endless.is_realized)
print((x[:70] @ x[:, :70]).sum().item())
"""


def test_ctrl_c_stops_a_single_long_launch():
    """The first would take half an hour. How soon it stops is for the benchmark to say."""
    *stops, total = python("-c", INTERRUPTED, LAZY_DEVICE="cpu").splitlines()
    assert stops == ["False", "False"]
    assert float(total) == 70 * 70 * 9000


def test_a_failed_compile_loses_no_step(cpu, monkeypatch):
    weight = lazy.asarray(data := normal(301, 53), requires_grad=True)
    optimizer = lazy.optim.SGD([weight], lr=0.5)
    (loss := lazy.sin(lazy.sin(lazy.tan(weight / 8)) * 0 + weight).sum()).backward()
    optimizer.step()
    optimizer.zero_grad()
    with monkeypatch.context() as patched:
        patched.setattr(compiler, "object_code", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            loss.item()
    assert_close(weight, data - 0.5 * np.cos(data))


def test_running_out_of_memory_is_a_memory_error_that_loses_nothing():
    script = """
import resource, lazy
x = lazy.arange(1e6).realize()
wide = (x[:, None] + lazy.arange(1000.0))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (2 << 30), -1))
try:
    wide.realize()
except MemoryError as error:
    print(type(error).__name__, wide[-1, -1].item())
"""
    assert re.match(r"(Memory|Budget)Error 1000998", python("-c", script, LAZY_DEVICE="cpu"))


def test_idle_workers_use_no_cpu_and_the_process_exits_in_silence():
    script = """
import sys, time
sys.stderr = sys.stdout
digest(), time.sleep(0.3)
before = time.process_time()
time.sleep(1)
print(time.process_time() - before)
pending = lazy.exp(x) @ x.T
"""
    assert float(python("-c", SUMS + script, LAZY_DEVICE="cpu", LAZY_NUM_THREADS="4")) < 0.05


def test_eight_processes_share_a_cold_cache(tmp_path):
    def run(_):
        settings = {"LAZY_CACHE_DIR": str(tmp_path), "LAZY_NUM_THREADS": "1"}
        return python("-c", SUMS + "print(digest())", LAZY_DEVICE="cpu", **settings)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(run, range(8)))) == 1
    assert all(len(path.name) == 64 for path in tmp_path.glob("*/*"))


def test_the_disk_cache_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_CACHE_DIR", str(tmp_path))
    disk_cache.write("key", b"code")
    (entry,) = tmp_path.glob("*/*")
    assert [path.stat().st_mode & 0o777 for path in (entry.parent, entry)] == [0o700, 0o600]
    for path in (entry, entry.parent):
        assert disk_cache.read("key") == b"code"
        path.chmod(0o777)
        assert disk_cache.read("key") is None
        path.chmod(0o700)
    monkeypatch.setattr(os, "getuid", lambda: entry.stat().st_uid + 1)
    disk_cache.write("other", b"code")
    assert (disk_cache.read("key"), list(tmp_path.glob("*/*"))) == (None, [entry])


def test_the_disk_cache_keeps_what_was_used_last_within_its_bound(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 100_000)
    for number in range(400):
        disk_cache.write(f"entry {number}", bytes(1000))
        if number % 20 == 0:
            time.sleep(0.02)  # File times are coarse.
            assert disk_cache.read("entry 0")
            assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 100_000
    assert disk_cache.read("entry 399") and not disk_cache.read("entry 1")


def test_the_disk_cache_deletes_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 10_000)
    (tmp_path / "kernels").mkdir(0o700)
    (own := tmp_path / "kernels" / "blur.npy").write_bytes(bytes(20_000))
    for number in range(40):
        disk_cache.write(f"entry {number}", bytes(1000))
    assert own.exists() and len(list(own.parent.iterdir())) <= 11


def test_caches_in_memory_hold_no_tensors(cpu):
    def live_nodes():
        return sum(type(each) is Node for each in gc.get_objects())

    def work():
        weight = lazy.asarray(normal(307, 211), requires_grad=True)
        lazy.tanh(weight @ weight.T)[np.arange(5)].sum().backward()
        with lazy.memory_budget(Usage.live + 1_500_000):
            weight.grad.realize()

    before = Usage.live, live_nodes()
    work()
    gc.collect()
    assert (Usage.live, live_nodes()) == before


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: lazy.ones((1,) * 65, "float32"), "64 axes"),
        (lambda: lazy.ones((1,) * 64, "float32")[None], "64 axes"),
        (lambda: lazy.ones(2**60, "float32"), "more than"),
        (lambda: lazy.ones((2**40, 1), "float32") + lazy.ones(2**40, "float32"), "more than"),
        (lambda: lazy.ones((2**40, 1), "float32") @ lazy.ones((1, 2**40), "float32"), "more than"),
        (lambda: lazy.concat([lazy.ones(2**59, "float32")] * 32), "more than"),
    ],
)
def test_an_impossible_shape_is_refused_on_its_line(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build()


def test_a_graph_too_large_to_plan_is_refused_and_its_step_undone(cpu, monkeypatch):
    monkeypatch.setattr(limits, "MOST_PLANNED_NODES", 300)
    x = weight = lazy.asarray([1.0], "float32", requires_grad=True)
    optimizer = lazy.optim.SGD([weight], lr=1)
    for _ in range(200):
        x = lazy.sin(x)
    x.backward()
    optimizer.step()
    with pytest.raises(ValueError, match="one plan can have 300"):
        weight.item()
    assert weight.item() == 1


@pytest.mark.skipif((available_bytes() or 0) < 10e9, reason="needs 10 GB of memory")
def test_arrays_of_more_than_two_billion_elements(cpu):
    size = 2**31 + 1001
    data = np.ones(size, np.int8)
    data[-3:], data[2**31 - 1 : 2**31 + 1] = (5, 6, 7), (-2, -3)
    x = lazy.asarray(data, copy=False)
    assert x.sum().item() == size + 15 - 7
    assert (x.argmax().item(), x[[-1, 2**31]].tolist()) == (size - 1, [7, -3])
    tripled = (x * 3).numpy(copy=False)
    assert (tripled[-4:].tolist(), tripled[2**31 - 2 : 2**31 + 2].tolist()) == (
        [3, 15, 18, 21],
        [3, -6, -9, 3],
    )
    assert np.count_nonzero(tripled[: 2**31 - 1].view(np.uint8)[::4099] != 3) == 0
    assert x[2**31 - 2 :: 501].tolist() == data[2**31 - 2 :: 501].tolist()
    assert x[::-1][:3].tolist() == [7, 6, 5]
    beyond_ones = x[1:].reshape(-1, 8).sum(0) - size // 8
    assert beyond_ones.tolist() == [0, 0, 0, 0, 0, 4, 5 - 3, 6 - 4]


def test_code_loads_where_free_pages_lie_gigabytes_apart():
    """A kernel reaches its constants by 32-bit offsets, so they must be loaded beside it."""
    script = """
import mmap, numpy as np, lazy
x = lazy.asarray(np.full(5000, 0.5, np.float32))
(x + 1).realize()
def reserved(nbytes):
    return mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE, prot=0)
filling = [reserved(mmap.PAGESIZE) for _ in range(30_000)]
walls, holes = zip(*((reserved(3_000_000_000), reserved(mmap.PAGESIZE)) for _ in range(50)))
for hole in holes:
    hole.close()
for function in (lazy.tanh, lazy.exp, lazy.log, lazy.erf):
    print(f"{function(x).numpy()[-1]:.4f}")
"""
    printed = python("-c", script, LAZY_DEVICE="cpu", LAZY_NUM_THREADS="1")
    assert printed.split() == ["0.4621", "1.6487", "-0.6931", "0.5205"]
