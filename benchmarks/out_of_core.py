"""The median, a histogram, the top 100 and a sort to a file, of an array larger than the budget.

Each runs in a process of its own, whose peak resident memory the system reports as it ends.
The answers are then checked in plain NumPy, a chunk at a time. Linux only.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

CHUNK = 1 << 20  # Elements. A child's peak starts from this process's, which must stay small.
BINS = TOP = 100
PROGRAM = """
import sys, lazy
with lazy.memory_budget(sys.argv[1]):
    x = lazy.load("x.npy")
    {}
"""


def chunks(path: Path) -> Iterator[NDArray[Any]]:
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        *_, dtype = np.lib.format.read_array_header_1_0(file)
        while (chunk := np.fromfile(file, dtype, CHUNK)).size:
            yield chunk


def write_input(path: Path, size: int) -> None:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (size,)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, size, CHUNK):
            random.standard_normal(min(CHUNK, size - start), np.float32).tofile(file)
        file.flush()
        os.fsync(file.fileno())


def check_median(source: Path, answer: Path) -> None:
    """Finds the middle values among the few that are near the answer, by counting those below."""
    found, below, near, size = np.load(answer), 0, [], 0
    low, high = found - 1e-3, found + 1e-3
    for chunk in chunks(source):
        below, size = below + int(np.count_nonzero(chunk < low)), size + chunk.size
        near.append(chunk[(chunk >= low) & (chunk <= high)])
    assert below <= (size - 1) // 2
    middle = np.sort(np.concatenate(near))[[(size - 1) // 2 - below, size // 2 - below]]
    assert found == np.median(middle)


def check_histogram(source: Path, answer: Path) -> None:
    ends = np.array([(chunk.min(), chunk.max()) for chunk in chunks(source)])
    edges = np.histogram_bin_edges(ends, BINS)
    counts = sum(np.histogram(chunk, edges)[0] for chunk in chunks(source))
    np.testing.assert_array_equal(np.load(answer), counts)


def check_top(source: Path, answer: Path) -> None:
    best = np.concatenate([np.partition(chunk, -TOP)[-TOP:].copy() for chunk in chunks(source)])
    np.testing.assert_array_equal(np.load(answer), np.sort(best)[::-1][:TOP])


def check_sort(source: Path, answer: Path) -> None:
    """It is in order, and has the same sum of a hash of each element."""

    def digest(chunk: NDArray[Any]) -> int:
        mixed = (chunk.view(np.uint32) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        return int(((mixed ^ mixed >> 29) * np.uint64(0xBF58476D1CE4E5B9)).sum())

    last, total = -np.inf, 0
    for chunk in chunks(answer):
        assert last <= chunk[0] and (chunk[:-1] <= chunk[1:]).all()
        last, total = chunk[-1], total + digest(chunk)
    assert (total - sum(map(digest, chunks(source)))) % 2**64 == 0


TASKS: dict[str, tuple[str, Callable[[Path, Path], None]]] = {
    "median": ("lazy.median(x)", check_median),
    "histogram": (f"lazy.histogram(x, {BINS})[0]", check_histogram),
    "top": (f"lazy.topk(x, {TOP}).values", check_top),
    "sort": ("lazy.sort(x)", check_sort),
}


def measure(expression: str, budget: str, folder: Path) -> str:
    """The peak resident memory and the time of a process, with an empty kernel cache."""
    program = PROGRAM.format(f"lazy.save('answer.npy', {expression})")
    paths = [str(Path(__file__).resolve().parent.parent), os.environ.get("PYTHONPATH", "")]
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "LAZY_CACHE_DIR": cache}
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-c", program, budget], cwd=folder, env=settings)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{expression} ended with status {child.returncode}")
    seconds, busy = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return f"{1024 * usage.ru_maxrss / 1e6:.0f} MB resident, {seconds:.0f} s ({busy:.0f} s of CPU)"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.out_of_core", description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--budget", default="32MB")
    parser.add_argument("--folder", help="on a real disk, with room for three such arrays")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        source, answer = Path(name, "x.npy"), Path(name, "answer.npy")
        write_input(source, int(options.gigabytes * 1e9) // 4)
        for task in options.only:
            expression, check = TASKS[task]
            print(f"{task}:", measure(expression, options.budget, source.parent), end=", ")
            check(source, answer)
            print("correct", flush=True)


if __name__ == "__main__":
    main()
