"""Times NumPy's everyday functions on large arrays and on tensors, with no device pinned.

python -m benchmarks.everyday [part of a row's name ...]
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import lazy

SIZE = 1_000_000
REPEATS = 5
ROWS: dict[str, Callable[[Any], Any]] = {
    "convolve, 5 taps": lambda a: np.convolve(a.x, a.y[:5], "same"),
    "convolve, 31 taps": lambda a: np.convolve(a.x, a.y[:31]),
    "convolve, 500 taps": lambda a: np.convolve(a.x, a.y[:500]),
    "interp, 1,000 points": lambda a: np.interp(a.x, a.rising[::1000], a.y[:1000]),
    "interp, sorted, 1,000 points": lambda a: np.interp(a.rising, a.rising[::1000], a.y[:1000]),
    "interp, sorted, 500,000 points": lambda a: np.interp(a.rising, a.rising[::2], a.y[::2]),
    "digitize": lambda a: np.digitize(a.x, a.rising[::10_000]),
    "histogram": lambda a: np.histogram(a.x, 100),
    "histogram, edges": lambda a: np.histogram(a.x, a.rising[::10_000]),
    "histogram2d": lambda a: np.histogram2d(a.x, a.y, 50),
    "isin, 8 integers": lambda a: np.isin(a.labels, a.labels[:8]),
    "isin, 10,000 integers": lambda a: np.isin(a.labels, a.labels[:10_000]),
    "isin, 10,000 floats": lambda a: np.isin(a.x, a.x[:10_000]),
    "partition": lambda a: np.partition(a.x, 1000),
    "argpartition": lambda a: np.argpartition(a.x, 1000),
    "median": lambda a: np.median(a.x),
    "unique": lambda a: np.unique(a.labels, return_counts=True),
    "intersect1d": lambda a: np.intersect1d(a.x, a.rising[::3]),
    "nonzero": lambda a: np.nonzero(a.x.reshape(1000, -1) > 1),
    "gradient": lambda a: np.gradient(a.x.reshape(1000, -1)),
    "trapezoid": lambda a: np.trapezoid(a.y, a.rising),
    "unwrap": lambda a: np.unwrap(a.x * 3),
    "corrcoef": lambda a: np.corrcoef(a.x.reshape(100, -1)),
    "polyfit": lambda a: np.polyfit(a.x, a.y, 3),
    "polyval": lambda a: np.polyval(a.y[:8], a.x),
    "select": lambda a: np.select([a.x > 1, a.y > 0], [a.x, a.y]),
    "insert": lambda a: np.insert(a.x, a.labels[:1000], 0),
    "delete": lambda a: np.delete(a.x, a.labels[:1000]),
    "cbrt": lambda a: np.cbrt(a.x),
    "fmod": lambda a: np.fmod(a.x, a.y),
    "packbits": lambda a: np.packbits(a.x > 0),
}


def best_milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def main(wanted: list[str]) -> None:
    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, SIZE))
    given = {"x": x, "y": y, "rising": np.sort(x), "labels": random.integers(0, SIZE // 10, SIZE)}
    arrays = SimpleNamespace(**given)
    tensors = SimpleNamespace(**{name: lazy.asarray(each) for name, each in given.items()})
    print("| Work | NumPy, ms | `lazy`, ms | Speed-up |\n|---|---|---|---|")
    for name, row in ROWS.items():
        if not wanted or any(part in name for part in wanted):
            theirs = best_milliseconds(lambda row=row: row(arrays))
            ours = best_milliseconds(lambda row=row: lazy.realize(row(tensors)))
            print(f"| {name} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
