"""Threads, forks, the disk cache, the commands and the example, mostly in fresh processes."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lazy
from tests.oracles import assert_close, normal
from tests.processes import ROOT, SUMS, python


def test_sums_have_the_same_bits_at_any_thread_count():
    script = SUMS + "print(digest())"
    assert len({python("-c", script, LAZY_DEVICE="cpu", LAZY_NUM_THREADS=n) for n in "125"}) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_computes_the_same():
    script = """
import os
before = digest()
if not (child := os.fork()):
    os._exit(digest() != before)
print(os.waitpid(child, 0)[1], digest() == before)
"""
    assert python("-W", "ignore", "-c", SUMS + script, LAZY_DEVICE="cpu").split() == ["0", "True"]


def test_eight_threads_realize_shared_and_separate_graphs(device):
    data = normal(300, 301)
    shared = lazy.tanh(lazy.asarray(data))

    def work(number):
        with lazy.use_device(device):
            for _ in range(5):
                assert_close((shared * number).sum(1), (np.tanh(data) * number).sum(1))
            assert_close(shared, np.tanh(data))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_damaged_or_unwritable_cache_only_costs_a_compile(tmp_path):
    script = """
from lazy.devices.cpu.llvm import compiler
generated, object_code = [], compiler.object_code
compiler.object_code = lambda *arguments: generated.append(1) or object_code(*arguments)
print(digest(), len(generated))
"""

    def run(cache):
        answer, compiled = python(
            "-c", SUMS + script, LAZY_DEVICE="cpu", LAZY_CACHE_DIR=str(cache)
        ).split()
        return answer, int(compiled)

    answer, compiled = run(tmp_path)
    assert run(tmp_path) == (answer, 0)
    emptied, cut, swapped, other, *_ = sorted(tmp_path.glob("*/*"))
    emptied.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-40])
    swapped.write_bytes(other.read_bytes())
    assert run(tmp_path) == (answer, 3)
    assert run(other / "under a file") == (answer, compiled)


def test_a_read_only_cache_gives_the_same_answer(tmp_path):
    """Permissions do not stop root, so the process is also refused each write."""
    script = """
import errno, sys
def refuse(event, arguments):
    if event in ("os.utime", "os.rename", "tempfile.mkstemp"):
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(refuse)
"""
    settings = {"LAZY_DEVICE": "cpu", "LAZY_CACHE_DIR": str(tmp_path)}
    answer = python("-c", SUMS + "print(digest())", **settings)
    missing, *kept = sorted(tmp_path.glob("*/*"))
    missing.unlink()
    missing.parent.chmod(0o500)
    assert python("-Bc", SUMS + script + "print(digest())", **settings) == answer
    assert sorted(tmp_path.glob("*/*")) == kept


def test_tiny_work_loads_no_compiler_and_no_gpu():
    script = "import lazy, sys; (lazy.ones(3) + 1).numpy(); print(*sys.modules)"
    assert {"llvmlite", "wgpu", "cupy"}.isdisjoint(python("-c", script).split())


def test_a_clone_without_symlinks_is_imported_from_its_root(tmp_path):
    for name in ("lazy", "fusion", "devices", "scheduler"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    for link in filter(Path.is_symlink, list((tmp_path / "lazy").iterdir())):
        link.unlink()
        link.write_text(f"../{link.name}")  # As git does.
    script = "import lazy; print(lazy.arange(5).sum().item(), lazy.scheduler.__file__)"
    output = python("-Pc", script, PYTHONPATH=str(tmp_path))
    assert output.strip() == f"10 {tmp_path / 'scheduler/__init__.py'}"


def test_a_bad_thread_count_is_named():
    settings = {"LAZY_DEVICE": "cpu", "LAZY_NUM_THREADS": "many"}
    complaint = python("-c", SUMS + "digest()", check=False, **settings)
    assert "LAZY_NUM_THREADS must be a positive whole number, not 'many'" in complaint


def test_the_commands():
    listed = [line.split()[0] for line in python("-m", "lazy", "devices").splitlines()]
    assert {"numpy", "cpu", "cuda", "webgpu"} <= set(listed)
    assert re.search(
        r" 0 wrong of \d+ programs.*% of copy", python("-m", "lazy", "check", "cpu"), re.S
    )
    assert "there is no device 'tpu'" in python("-m", "lazy", "check", "tpu", check=False)


EXAMPLE = [str(ROOT / "examples/train_gpt.py"), "--width=96", "--layers=1", "--context=16"]


def test_the_example_learns_a_users_text(tmp_path):
    text = tmp_path / "poème.txt"
    text.write_text("the cat sat on the mat, and the café was shut.\r\n" * 100, encoding="utf-8")
    output = python(
        *EXAMPLE,
        str(text),
        "--steps=150",
        "--sample=60",
        "--lr=0.01",
        f"--page={tmp_path}/plan.html",
    )
    loss, entropy = map(float, re.findall(r"\d+\.\d{3}", output)[:2])
    assert loss < entropy / 3
    assert re.search(r"launches: \d+ on cpu\. Compiled \d+, the last in step 1\.", output)
    assert "the café was shut" in output


def test_the_example_refuses_a_missing_or_short_file(tmp_path):
    assert "cannot read" in python(*EXAMPLE, str(tmp_path / "absent"), check=False)
    (tmp_path / "short").write_text("too short")
    assert "has 9 bytes" in python(*EXAMPLE, str(tmp_path / "short"), check=False)
