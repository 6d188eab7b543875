"""Times programs at two sizes, ten times apart, each in a new process with no cached kernels."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable

import numpy as np

import lazy
from benchmarks.command import run_chosen
from benchmarks.overhead import in_new_process
from lazy import nn

TIMED = """
import sys
from benchmarks import growth
print(growth.seconds_of(getattr(growth, sys.argv[1]), *map(int, sys.argv[2:4]), sys.argv[4]))
"""
WARM_RUNS = 5

Run = Callable[[], object]


def normal(*shape: int) -> lazy.Tensor:
    return lazy.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def training_step(tensors: int) -> Run:
    layers = (each for _ in range(tensors // 2) for each in (nn.Linear(16, 16), nn.Tanh()))
    model, x = nn.Sequential(*layers), normal(8, 16)
    lazy.realize(model.parameters())
    optimizer = lazy.optim.AdamW(model.parameters())

    def step() -> float:
        optimizer.zero_grad()
        loss = (model(x) ** 2).mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    return step


def appending(count: int) -> Run:
    pieces = [normal(1, 256) for _ in range(count + 1)]

    def run() -> object:
        whole = pieces[0]
        for piece in pieces[1:]:
            whole = lazy.concat([whole, piece])
        return whole.numpy()

    return run


def reading_history(count: int) -> Run:
    start = normal(256, 256)

    def run() -> list[float]:
        x, kept = start, []
        for _ in range(count):
            x = lazy.tanh(x) * 0.9 + 0.1
            kept.append(x.sum())
        return [each.item() for each in kept]

    return run


def seconds_of(program: Callable[[int], Run], size: int, warm_ups: int, device: str) -> float:
    """The processor time of the first run, or the mean of a few after some to warm up."""
    with lazy.use_device("cpu"):
        normal(33, 33).sum().item()  # Imports the planner and LLVM, which would flatter the ratio.
    with lazy.use_device(device) if device else contextlib.nullcontext():
        run, runs = program(size), WARM_RUNS if warm_ups else 1
        for _ in range(warm_ups):
            run()
        started = time.process_time()
        for _ in range(runs):
            run()
        return (time.process_time() - started) / runs


def compare(what: str, program: Callable[[int], Run], size: int, warm_ups: int = 0) -> None:
    def timed(size: int, device: str) -> float:
        with tempfile.TemporaryDirectory() as empty:
            arguments = (program.__name__, str(size), str(warm_ups), device)
            return in_new_process(TIMED, *arguments, LAZY_CACHE_DIR=empty)

    for device in ("", "cpu"):
        few, many = timed(size, device), timed(10 * size, device)
        print(
            f"{size:,} and {10 * size:,} {what}, {device or 'unpinned'}: "
            f"{few:.3f} s and {many:.3f} s, {many / few:.1f}x"
        )


def parameters() -> None:
    compare("parameter tensors, first step", training_step, 200)
    compare("parameter tensors, later steps", training_step, 200, warm_ups=2)


def concatenations() -> None:
    compare("concatenations in a loop", appending, 30)


def history() -> None:
    compare("values of a loop's history, read one at a time", reading_history, 10)


MEASURES = [parameters, concatenations, history]


if __name__ == "__main__":
    run_chosen("growth", __doc__, MEASURES)
