"""Runs every workload on every installed engine, in turns, and checks that the results agree.

Each engine has a process of its own, so that one's thread pool and allocator cannot slow another.
"""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.engines import ENGINES
from benchmarks.machine import measure_machine
from benchmarks.variations import VARIATIONS
from benchmarks.workloads import WORKLOADS

KNOWN = WORKLOADS | VARIATIONS
OURS = ["lazy", "lazy jit"]
SECONDS_PER_TURN = 0.25
PAUSE_SECONDS = 0.15  # Lets the last engine's threads stop spinning.
SAMPLED_ELEMENTS = 100_000
# Of an output's largest value. Sums in another order differ by far less, and a mistake by far more.
TOLERANCE = 1e-3
# glibc keeps its memory, which spares the peers a page fault for every fresh page.
BEST_CONDITIONS = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(32 << 30),
    "MALLOC_ARENA_MAX": "1",
}

_loaded: dict[str, Any] = {}


def use_best_conditions() -> None:
    """Sets the environment for the processes that start from now on."""
    os.environ.update(BEST_CONDITIONS)
    for forced in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(forced, None)


def _load(engine_name: str, workload_name: str) -> list[np.ndarray]:
    """In an engine's process: warms a workload up, and gives a sample of each output."""
    _loaded.clear()
    engine, workload = ENGINES[engine_name][1](), KNOWN[workload_name]
    inputs = workload.inputs(np.random.default_rng(0))
    arrays = [engine.upload(each) for each in inputs]
    run = engine.prepare(workload.function)
    _loaded["run"] = lambda: run(*arrays)
    for _ in range(3):
        outputs = run(*arrays)
    flat = [engine.download(output).ravel() for output in outputs]
    _loaded["bytes"] = sum(each.nbytes for each in [*inputs, *flat])
    return [sample_of(each) for each in flat]


def sample_of(output: np.ndarray) -> np.ndarray:
    return output.ravel()[:: 1 + output.size // SAMPLED_ELEMENTS].copy()


def _bytes_touched() -> int:
    return int(_loaded["bytes"])


def _turn() -> list[float]:
    return milliseconds(_loaded["run"])


def milliseconds(run: Callable[[], object]) -> list[float]:
    """The time of each of a few runs."""
    times: list[float] = []
    while sum(times) < 1000 * SECONDS_PER_TURN:
        started = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - started))
    return times


def agree(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(np.abs(a - b).max() <= TOLERANCE * np.abs(b).max() for a, b in pairs)


def measure(
    workload: str, processes: dict[str, ProcessPoolExecutor], rounds: int
) -> tuple[dict[str, float], list[str]]:
    """Each engine's median time, and the engines whose results differ from the first one's."""
    samples = {}
    for name, process in processes.items():
        if name == "numpy" and KNOWN[workload].needs_gradients:
            continue
        try:
            samples[name] = process.submit(_load, name, workload).result()
        except Exception as error:
            if name in OURS:
                raise
            print(f"{name} cannot run {workload}: {error!r:.200}", file=sys.stderr)
    times: dict[str, list[float]] = {name: [] for name in samples}
    for _ in range(rounds):
        for name in samples:
            time.sleep(PAUSE_SECONDS)
            times[name] += processes[name].submit(_turn).result()
    differing = [name for name in samples if not agree(samples["lazy"], samples[name])]
    return {name: statistics.median(each) for name, each in times.items()}, differing


def speed_up(times: dict[str, float], ours: str) -> float | None:
    """Against the fastest peer."""
    peers = [each for name, each in times.items() if name not in OURS]
    return min(peers) / times[ours] if peers else None


def summarise(table: dict[str, dict[str, float]], peers: Sequence[str]) -> None:
    for ours in OURS:
        if ratios := [ratio for times in table.values() if (ratio := speed_up(times, ours))]:
            mean = statistics.geometric_mean(ratios)
            print(f"{ours} against the fastest peer: {mean:.2f}x, at worst {min(ratios):.2f}x")
    for peer in peers:
        if ratios := [times[peer] / times["lazy"] for times in table.values() if peer in times]:
            print(f"lazy against {peer}: {statistics.geometric_mean(ratios):.2f}x")
    print("These are geometric means.")


def main() -> int:
    others = {name: module for name, (module, _) in ENGINES.items() if name not in OURS}
    installed = [name for name, module in others.items() if importlib.util.find_spec(module)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=KNOWN, default=list(WORKLOADS))
    parser.add_argument(
        "--variations",
        action="store_const",
        dest="workloads",
        const=list(VARIATIONS),
        help="run odd sizes, float64 and other axes instead",
    )
    parser.add_argument("--peers", nargs="*", choices=installed, default=installed)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    options = parser.parse_args()

    use_best_conditions()
    names, context = [*OURS, *options.peers], multiprocessing.get_context("spawn")
    processes = {name: ProcessPoolExecutor(1, context) for name in names}
    machine = processes["lazy"].submit(measure_machine).result()
    print(f"The machine does {machine.gigaflops:.0f} GFLOP/s and {machine.gigabytes:.0f} GB/s.\n")

    columns = ["Floor", *names, "Speed-up", "With jit"]
    print(f"| Median ms | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    table, mismatches = {}, []
    for workload in options.workloads:
        times, differing = measure(workload, processes, max(1, options.rounds))
        moving = processes["lazy"].submit(_bytes_touched).result() / machine.gigabytes
        floor = max(moving, 2 * KNOWN[workload].multiply_adds / machine.gigaflops) / 1e6
        cells = [f"{floor:.1f}", *(f"{times[name]:.1f}" if name in times else "" for name in names)]
        cells += [f"{ratio:.2f}" if (ratio := speed_up(times, ours)) else "" for ours in OURS]
        print(f"| {workload} | {' | '.join(cells)} |", flush=True)
        table[workload] = times
        mismatches += [f"{name} and lazy disagree on {workload}" for name in differing]
    print()
    summarise(table, options.peers)
    print("\n".join(mismatches) or "All results agree.")
    return bool(mismatches)
