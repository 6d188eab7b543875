"""Compares the training throughput of one rank and of several, each with one thread."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lazy
from examples import train_gpt
from lazy import distributed

# The example's model and batch.
BATCH, CONTEXT, WIDTH, HEADS, LAYERS = 24, 64, 128, 4, 3
WARM_UP_STEPS = 3


class Setup(NamedTuple):
    ranks: int
    batch: int  # Of all ranks together.
    is_jitted: bool = False
    is_sharded: bool = False


def seconds_a_step(setup: Setup, steps: int) -> float:
    """The mean over the steps, so that every wait for the slower rank counts."""
    windows = np.random.default_rng(0).integers(0, 256, (setup.batch, CONTEXT + 1))
    model = train_gpt.GPT(CONTEXT, WIDTH, HEADS, LAYERS, dropout=0)
    optimizer = lazy.optim.AdamW(model.parameters())
    distributed.data_parallel(optimizer, shard_state=setup.is_sharded)

    def step(mine: np.ndarray) -> lazy.Tensor:
        loss = train_gpt.loss_on(model, mine)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    take = lazy.jit(step) if setup.is_jitted else step
    for number in range(WARM_UP_STEPS + steps):
        if number == WARM_UP_STEPS:
            started = time.perf_counter()
        take(distributed.shard(windows)).item()
    distributed.barrier()
    return (time.perf_counter() - started) / steps


def tokens_a_second(setup: Setup, steps: int) -> float:
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", str(setup.ranks), sys.executable, "-m", "benchmarks.distributed"]
    command += [f"--as-rank={json.dumps(setup)}", f"--steps={steps}"]
    environment = os.environ | {"LAZY_NUM_THREADS": "1", "LAZY_DEVICE": "cpu"}
    return setup.batch * CONTEXT / float(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=30, help="timed steps in a turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--as-rank", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        seconds = seconds_a_step(Setup(*options.as_rank), options.steps)
        if distributed.rank() == 0:
            print(seconds)
        return

    ranks = options.ranks
    rows = [Setup(1, BATCH), Setup(ranks, ranks * BATCH), Setup(ranks, BATCH)]
    rows.append(Setup(ranks, ranks * BATCH, is_sharded=True))
    rates = {row._replace(is_jitted=jit): [] for row in rows for jit in (False, True)}
    for _ in range(options.turns):
        for setup, measured in rates.items():
            measured.append(tokens_a_second(setup, options.steps))

    def cell(row: Setup, is_jitted: bool) -> str:
        pair = (rates[each._replace(is_jitted=is_jitted)] for each in (row, rows[0]))
        rate, alone = map(statistics.median, pair)
        return f"{rate:,.0f} ({rate / alone:.2f}x)"

    print("| Ranks | Batch of each | State | Tokens a second | With `jit` |")
    print("|--:|--:|---|--:|--:|")
    for row in rows:
        setting = (
            f"{row.ranks} | {row.batch // row.ranks} | {'sharded' if row.is_sharded else 'whole'}"
        )
        print(f"| {setting} | {cell(row, False)} | {cell(row, True)} |")


if __name__ == "__main__":
    main()
