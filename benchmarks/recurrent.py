"""Times the training of recurrent layers beside PyTorch, and a loop's gradient within a budget."""

from __future__ import annotations

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lazy
from benchmarks.command import run_chosen
from benchmarks.compare import BEST_CONDITIONS
from benchmarks.overhead import in_turns

STEPS = 200
SIZES = [(16, 64, 128), (32, 128, 256), (64, 256, 256)]  # The batch, inputs and hidden values.
FIRST_STEP = """
import time, lazy
from benchmarks.recurrent import trainer
step = trainer(lazy, "{}", {}, 32, 128, 256)
times = [time.perf_counter(), step() or time.perf_counter(), step() or time.perf_counter()]
print(times[1] - times[0], times[2] - times[1])
"""


def trainer(
    library: Any, kind: str, steps: int, batch: int, inputs: int, hidden: int
) -> Callable[[], None]:
    layer = getattr(library.nn, kind)(inputs, hidden)
    optimizer = library.optim.SGD(layer.parameters(), lr=0.01)
    draw = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    x, target = (library.asarray(draw((steps, batch, width))) for width in (inputs, hidden))

    def step() -> None:
        loss = library.nn.functional.mse_loss(layer(x)[0], target)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return step


def settled(step: Callable[[], object]) -> float:
    """The median seconds of a few calls, once the other library's threads have stopped spinning."""
    time.sleep(0.05)
    step()
    return in_turns({"": step}, 3)[""]


def training() -> None:
    import torch

    ratios = []
    for kind in ("LSTM", "GRU"):
        for size in SIZES:
            steps = {each.__name__: trainer(each, kind, STEPS, *size) for each in (lazy, torch)}
            ours, theirs = in_turns({n: partial(settled, x) for n, x in steps.items()}, 2).values()
            ratios.append(theirs / ours)
            print(
                f"{kind}, batch {size[0]}, {size[1]} to {size[2]}: {1e3 * ours:.1f} ms, "
                f"PyTorch {1e3 * theirs:.1f} ms, {ratios[-1]:.2f}x"
            )
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x")


def first_steps() -> None:
    def cold(kind: str, steps: int) -> str:
        with tempfile.TemporaryDirectory() as empty:
            command = [sys.executable, "-c", FIRST_STEP.format(kind, steps)]
            output = subprocess.check_output(command, env=os.environ | {"LAZY_CACHE_DIR": empty})
        first, second = map(float, output.split())
        return f"{first:.2f} s ({second:.2f}) at {steps}"

    for kind in ("LSTM", "GRU"):
        times = ", ".join(cold(kind, steps) for steps in (50, STEPS, 800))
        print(f"{kind}, the first step with an empty cache (and the second): {times} steps")


def new_lengths() -> None:
    def seconds(steps: int) -> float:
        x, started = np.ones((steps, batch, inputs), np.float32), time.perf_counter()
        loss = (layer(x)[0] ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        return time.perf_counter() - started

    for kind in ("LSTM", "GRU"):
        for batch, inputs, hidden in SIZES[:2]:
            layer = getattr(lazy.nn, kind)(inputs, hidden)
            optimizer = lazy.optim.SGD(layer.parameters(), lr=0.01)
            for steps in (100, 150, STEPS):
                seconds(steps)
            lengths = np.random.default_rng(0).permutation(range(101, 150))[:15].tolist()
            ratio = statistics.median(seconds(steps) / seconds(steps) for steps in lengths)
            print(f"{kind}, batch {batch}: a step at a new length takes {ratio:.2f}x the next")


def wave_budget(side: int = 256, steps: int = 2000) -> None:
    def energy(speed: lazy.Tensor) -> lazy.Tensor:
        def step(carry: Any, _: None) -> Any:
            before, u = carry
            bend = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            return (u, 2 * u - before + speed**2 * lazy.pad(bend, 1)), None

        return (lazy.scan(step, (pulse, pulse), length=steps)[0][1] ** 2).sum()

    def gradient(budget: int | None) -> None:
        with lazy.memory_budget(budget) if budget else contextlib.nullcontext():
            lazy.grad(energy)(speed).realize()

    line = np.exp(-(np.linspace(-10, 10, side, dtype=np.float32) ** 2))
    pulse = lazy.asarray(np.outer(line, line) + np.float32(1e-3))
    speed = lazy.asarray(np.full((side, side), 0.5, np.float32))
    states = steps * pulse.nbytes
    runs = {"none": partial(gradient, None), "a tenth": partial(gradient, states // 10)}
    peaks = []
    for run in runs.values():
        with lazy.profile() as profile:
            run()
        peaks.append(profile.peak_bytes)
    free, bound = in_turns({name: partial(settled, run) for name, run in runs.items()}, 1).values()
    print(
        f"the gradient through {steps} wave steps, whose states take {states / 1e6:.0f} MB: "
        f"{free:.2f} s in {peaks[0] / 1e6:.0f} MB, and {bound:.2f} s in {peaks[1] / 1e6:.0f} MB "
        f"with a budget of a tenth, {bound / free:.2f}x"
    )


MEASURES = [training, first_steps, new_lengths, wave_budget]


if __name__ == "__main__":
    if not BEST_CONDITIONS.items() <= os.environ.items():  # These are read when a process starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | BEST_CONDITIONS)
    run_chosen("recurrent", __doc__, MEASURES)
