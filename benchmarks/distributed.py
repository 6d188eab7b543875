"""Compares the training throughput of one rank and of several, each with one thread."""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import lazy
from examples import train_gpt
from lazy import distributed

# The example's model and batch.
BATCH, CONTEXT, WIDTH, HEADS, LAYERS = 24, 64, 128, 4, 3
WARM_UP_STEPS = 3


def seconds_a_step(batch: int, steps: int, shard_state: bool) -> float:
    """The mean over the steps, so that every wait for the slower rank counts."""
    windows = np.random.default_rng(0).integers(0, 256, (batch, CONTEXT + 1))
    model = train_gpt.GPT(CONTEXT, WIDTH, HEADS, LAYERS, dropout=0)
    optimizer = lazy.optim.AdamW(model.parameters())
    distributed.data_parallel(optimizer, shard_state=shard_state)
    for step in range(WARM_UP_STEPS + steps):
        if step == WARM_UP_STEPS:
            started = time.perf_counter()
        loss = train_gpt.loss_on(model, distributed.shard(windows))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
    distributed.barrier()
    return (time.perf_counter() - started) / steps


def tokens_a_second(ranks: int, batch: int, steps: int, *flags: str) -> float:
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", str(ranks), sys.executable, "-m", "benchmarks.distributed"]
    command += [f"--as-rank={batch}", f"--steps={steps}", *flags]
    environment = os.environ | {"LAZY_NUM_THREADS": "1", "LAZY_DEVICE": "cpu"}
    return batch * CONTEXT / float(subprocess.check_output(command, env=environment, text=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=40, help="timed steps in a turn")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--as-rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--shard-state", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        seconds = seconds_a_step(options.as_rank, options.steps, options.shard_state)
        if distributed.rank() == 0:
            print(seconds)
        return

    ranks, steps = options.ranks, options.steps
    setups = [(1, BATCH), (ranks, BATCH), (ranks, ranks * BATCH), (ranks, ranks * BATCH, "sharded")]
    rates: dict[tuple, list[float]] = {setup: [] for setup in setups}
    for _ in range(options.turns):
        for count, batch, *sharded in setups:
            flags = ["--shard-state"] * len(sharded)
            rates[count, batch, *sharded].append(tokens_a_second(count, batch, steps, *flags))
    print("| Ranks | Global batch | State | Tokens a second | Against one rank |")
    print("|--:|--:|---|--:|--:|")
    for (count, batch, *sharded), measured in rates.items():
        rate, alone = statistics.median(measured), statistics.median(rates[setups[0]])
        state = "sharded" if sharded else "whole"
        print(f"| {count} | {batch} | {state} | {rate:,.0f} | {rate / alone:.2f}x |")


if __name__ == "__main__":
    main()
