"""Times NumPy programs with loops on NumPy and, unchanged, on lazy, and compares their results.

Each program gets a new process and an empty cache. Its first run should stay within a bound of ten
times NumPy's time plus one second.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.compare import PAUSE_SECONDS, use_best_conditions
from benchmarks.textbook import PROGRAMS
from benchmarks.textbook.program import results_agree
from benchmarks.textbook.timing import first_run, numpy_run, start, warm_run

LARGE_ELEMENTS = 100_000
COLUMNS = ["Elements", "NumPy, s", "First, s", "Warm, s", "First / bound", "Warm speed-up"]
SPAWN = multiprocessing.get_context("spawn")


@dataclass
class Row:
    """One program's figures. A run that did not finish took infinitely long."""

    name: str
    elements: int  # Of the largest input or result.
    numpy: float
    first: float = math.inf
    warm: float = math.inf
    fault: str = ""

    @property
    def bound(self) -> float:
        return 10 * self.numpy + 1

    def __str__(self) -> str:
        cells = [self.name, f"{self.elements:,}"]
        cells += [shown(seconds, ".3g") for seconds in (self.numpy, self.first, self.warm)]
        cells.append(shown(self.first / self.bound, ".2f"))
        cells.append(f"{self.numpy / self.warm:.3g}" if self.warm < math.inf else "")
        return f"| {' | '.join(cells)} |"


def shown(figure: float, form: str) -> str:
    return format(figure, form) if figure < math.inf else ""


def measure(name: str, options: argparse.Namespace) -> Row:
    inputs = PROGRAMS[name].inputs(options.scale)
    with SPAWN.Pool(1) as process:
        runs = (process.apply(numpy_run, (name, inputs)) for _ in range(options.runs))
        seconds, expected = min(runs, key=lambda run: run.seconds)
    row = Row(name, max(np.size(each) for each in [*inputs, *expected]), seconds)
    limit = options.limit * row.bound

    with tempfile.TemporaryDirectory() as empty:
        os.environ["LAZY_CACHE_DIR"] = empty
        with SPAWN.Pool(1) as process:  # Leaving it ends a run that is over the limit.
            process.apply(start)

            def seconds_of(run) -> float:
                timed = process.apply_async(run, (name, inputs, options.keep_numpy)).get(limit)
                if not results_agree(timed.results, expected):
                    row.fault = "the results differ from NumPy's"
                return timed.seconds

            time.sleep(PAUSE_SECONDS)
            try:
                row.first = seconds_of(first_run)
                for _ in range(options.runs):
                    row.warm = min(row.warm, seconds_of(warm_run))
            except multiprocessing.TimeoutError:
                row.fault = row.fault or f"a run did not finish in {limit:.1f} s"
            except Exception as error:
                row.fault = f"{error!r:.200}"
    return row


def summarise(rows: Sequence[Row]) -> None:
    over = [row.name for row in rows if row.first > row.bound]
    print(f"\n{len(rows) - len(over)} of {len(rows)} first runs are within the bound.")
    if over:
        print(f"These are not: {', '.join(over)}.")
    large = [row for row in rows if row.elements >= LARGE_ELEMENTS]
    if unfinished := [row.name for row in large if row.warm == math.inf]:
        print(f"There is no mean speed-up without a warm run of {', '.join(unfinished)}.")
    elif large:
        mean = statistics.geometric_mean(row.numpy / row.warm for row in large)
        print(
            f"With arrays of {LARGE_ELEMENTS:,} elements or more ({len(large)} of the programs), "
            f"the geometric mean of the warm speed-ups is {mean:.2f}x."
        )
    print(
        "\n".join(f"{row.name}: {row.fault}" for row in rows if row.fault) or "All results agree."
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.textbook", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {', '.join(PROGRAMS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each program's work")
    parser.add_argument("--runs", type=int, default=3, help="of NumPy, and warm; the best counts")
    parser.add_argument("--limit", type=float, default=3, help="stops a run after so many bounds")
    parser.add_argument(
        "--keep-numpy", action="store_true", help="leave np as NumPy, and pass tensors as inputs"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in PROGRAMS]:
        parser.error(f"no program is named {unknown[0]}; choose from {', '.join(PROGRAMS)}")
    if not all(0 < each < math.inf for each in (options.scale, options.runs, options.limit)):
        parser.error("--scale, --runs and --limit must be positive and finite")

    use_best_conditions()
    print(f"| Program | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    rows = []
    for name in options.names or PROGRAMS:
        rows.append(measure(name, options))
        print(rows[-1], flush=True)
    summarise(rows)
    return any(row.fault for row in rows)


if __name__ == "__main__":
    raise SystemExit(main())
