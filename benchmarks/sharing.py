"""Measures the CPU time of two processes on the same cores, at once and in turn.

A thread that polls for one that is not running wastes its core, which shows as a ratio above 1.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier

import lazy
from lazy import nn

Step = Callable[[], object]


def softmax() -> Step:
    """One long kernel. It is too large for the cache, which the processes would otherwise share."""
    x = lazy.random.uniform((8192, 2048)).realize()
    return lambda: nn.functional.softmax(x, -1).realize()


def training() -> Step:
    """Tables of short launches, with Python between them."""
    layers = [each for _ in range(3) for each in (nn.Linear(256, 256), nn.GELU())]
    model, x = nn.Sequential(*layers), lazy.random.uniform((128, 256)).realize()
    optimizer = lazy.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        (model(x) ** 2).mean().backward()
        optimizer.step()

    return step


def loop() -> Step:
    """A native loop of brief launches."""
    x = lazy.random.uniform((384, 384)).realize()
    turns = lazy.jit(lambda x: lazy.fori_loop(0, 100, lambda _, u: lazy.sin(u + x), x))
    return lambda: turns(x).realize()


def serial_loop() -> Step:
    """The same, with much of its work on one thread."""
    x = lazy.random.uniform((384, 384)).realize()
    matrix = (lazy.eye(60) + lazy.random.uniform((60, 60)) / 60).realize()

    def turn(_: lazy.Tensor, u: lazy.Tensor) -> lazy.Tensor:
        return lazy.sin(u + lazy.linalg.solve(matrix, u[:60, :60]).mean())

    turns = lazy.jit(lambda x: lazy.fori_loop(0, 50, turn, x))
    return lambda: turns(x).realize()


WORKLOADS = {each.__name__: each for each in (softmax, training, loop, serial_loop)}
_steps: dict[str, Step] = {}
_barriers: list[Barrier] = []


def _start(barrier: Barrier, cores: list[int], is_apart: bool) -> None:
    if is_apart:
        os.setsid()
    os.sched_setaffinity(0, cores)
    os.environ["LAZY_DEVICE"] = "cpu"
    _barriers.append(barrier)


def _run(name: str, count: int, is_together: bool = False) -> tuple[float, float]:
    """The CPU seconds of all threads, and the seconds by the clock."""
    if name not in _steps:
        _steps[name] = WORKLOADS[name]()
    if is_together:
        _barriers[0].wait()
    used, began = time.process_time(), time.perf_counter()
    for _ in range(count):
        _steps[name]()
    return time.process_time() - used, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sharing", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of one process's run")
    parser.add_argument("--apart", action="store_true", help="as if from two terminals")
    options = parser.parse_args()

    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(2), sorted(os.sched_getaffinity(0))[:2], options.apart
    with (
        ProcessPoolExecutor(1, context, _start, shared) as first,
        ProcessPoolExecutor(1, context, _start, shared) as second,
    ):
        both = first, second
        print("| Work | Step alone, ms | CPU time at once, over that in turn |\n|---|--:|---|")
        for name in options.only:
            for warm_up in [each.submit(_run, name, 5) for each in both]:
                warm_up.result()
            count = max(1, round(options.seconds * 10 / first.submit(_run, name, 10).result()[1]))
            ratios, seconds = [], []
            for _ in range(options.trials):
                in_turn = [each.submit(_run, name, count).result() for each in both]
                at_once = [each.submit(_run, name, count, True) for each in both]
                ratios.append(sum(n.result()[0] for n in at_once) / sum(n[0] for n in in_turn))
                seconds += [each[1] for each in in_turn]
            listed = ", ".join(f"{each:.2f}" for each in ratios)
            print(f"| {name} | {1000 * min(seconds) / count:.2f} | {listed} |", flush=True)


if __name__ == "__main__":
    main()
