"""Times kernels, the workloads and a GPT's step on one device, beside the peers that can use it.

Each row has a process. They compile side by side, and are then timed one at a time.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor

from benchmarks.gpu import rows
from lazy.devices.registry import device_named
from lazy.devices.system_memory import available_bytes
from tests.gpus import opened

TABLES = {"kernels": rows.kernels, "workloads": rows.workloads, "gpt": rows.gpt_steps}
BYTES_FOR_A_PROCESS = 3 << 30

_measures: list[rows.Measure] = []


def _prepare(prepare: rows.Preparer, device: str) -> None:
    os.environ["LAZY_DEVICE"] = opened(device)
    _measures.append(prepare())


def _measure() -> str:
    return _measures.pop()()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.timings", description=__doc__)
    parser.add_argument("device")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The rows already share the cores.
    rooms = device_named(opened(options.device)).memory.obtainable_bytes(), available_bytes()
    at_once = max(1, min(filter(None, rooms), default=0) // BYTES_FOR_A_PROCESS)
    tables = [TABLES[name](options.device) for name in options.only]
    waiting = [(table, prepare) for table in tables for prepare in table.rows]
    context, failures = multiprocessing.get_context("spawn"), 0
    for first in range(0, len(waiting), at_once):
        batch = waiting[first : first + at_once]
        processes = [ProcessPoolExecutor(1, context) for _ in batch]
        started = [
            process.submit(_prepare, prepare, options.device)
            for process, (_, prepare) in zip(processes, batch, strict=True)
        ]
        errors = [each.exception() for each in started]
        for process, (table, prepare), error in zip(processes, batch, errors, strict=True):
            if prepare is table.rows[0]:
                print(f"\n{table.heading()}")
            if error := error or (measured := process.submit(_measure)).exception():
                failures += 1
                print(f"{prepare} failed:", *traceback.format_exception(error, limit=-3))
            else:
                print(measured.result(), flush=True)
        for process in processes:
            process.shutdown(wait=False)
    return bool(failures)


if __name__ == "__main__":
    raise SystemExit(main())
