"""Runs many random cases, and prints each one that fails, shrunk, to be kept as a test."""

import argparse
import faulthandler
import gc
import math
import os
import tempfile
import time
import traceback
from pathlib import Path

from tests.fuzzer.cases import drawn, drawn_mixed, failure_of, shrunk
from tests.gpus import GPUS, opened
from tests.verifier import verifying


def told(error):
    return error and "".join(traceback.format_exception(error, limit=-2))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzzer", description=__doc__)
    parser.add_argument(
        "--device", default="cpu", help=f"cpu, cuda, interpreter, or one of {', '.join(GPUS)}"
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--mixed", type=int, default=10, help="one in so many mixes all features")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop early after these")
    parser.add_argument("--progress", type=Path, help="a file that names the case after a crash")
    options = parser.parse_args()
    faulthandler.enable(all_threads=False)
    started, count, failures = time.monotonic(), 0, 0

    def failure(case):
        if options.progress:
            options.progress.write_text(f"seed {seed}: {case}\n")
        return failure_of(case, options.device)

    with tempfile.TemporaryDirectory() as os.environ["LAZY_CACHE_DIR"], verifying():
        opened(options.device)
        for seed in range(options.first, options.first + options.count):
            # Traces and refused budgets walk the heap, most of which is modules and cached plans.
            gc.collect()
            gc.freeze()
            case = (drawn if seed % options.mixed else drawn_mixed)(seed)
            if error := failure(case):
                failures, kind, story = failures + 1, type(error), told(error)
                del error  # Its traceback holds tensors, which would count against budgets.
                case = shrunk(case, lambda each, kind=kind: type(failure(each)) is kind)
                print(f"seed {seed}: {case}\n{told(failure(case)) or story}", flush=True)
            count += 1
            if time.monotonic() - started > options.seconds:
                break
    print(f"{failures} of {count} failed, in {time.monotonic() - started:.0f} s")
    raise SystemExit(bool(failures))


main()
