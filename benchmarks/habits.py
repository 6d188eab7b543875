"""Measures what the habits of a training loop cost: accumulating, reading early, a large heap."""

from __future__ import annotations

import time
from functools import partial

import numpy as np

import lazy
from benchmarks.command import run_chosen
from benchmarks.overhead import in_turns, twenty_ops
from examples import train_gpt
from lazy import nn


def accumulating() -> None:
    def peak(micro_batches: int) -> int:
        model = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 1024), nn.Tanh())
        optimizer = lazy.optim.AdamW(model.parameters())
        with lazy.profile() as profile:
            for _ in range(2):
                for _ in range(micro_batches):
                    (loss := (model(lazy.random.normal((1024, 1024))) ** 2).mean()).backward()
                    loss.item()
                optimizer.step()
                optimizer.zero_grad()
            lazy.realize(model.parameters())
        return profile.peak_bytes

    few, many = peak(2), peak(16)
    print(f"2 and 16 micro-batches: {few / 1e6:.1f} and {many / 1e6:.1f} MB, {many / few:.2f}x")


def reading_early() -> None:
    def step(model: nn.Module, optimizer: lazy.optim.Optimizer, loss_of, is_early: bool) -> None:
        loss = loss_of(model)
        if is_early:
            loss.item()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        lazy.realize(loss, model.parameters())

    def gpt(batch: int, context: int, width: int, layers: int):
        windows = np.random.default_rng(0).integers(0, 256, (batch, context + 1))
        model = train_gpt.GPT(context, width, 4, layers, dropout=0)
        return model, lambda model: train_gpt.loss_on(model, windows)

    x, labels = lazy.random.normal((256, 784)).realize(), lazy.asarray(np.arange(256) % 10)
    layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    mlp = nn.Sequential(*layers), lambda model: nn.functional.cross_entropy(model(x), labels)
    for name, (model, loss_of), rounds in [
        ("the MLP", mlp, 101),
        ("the example's GPT", gpt(24, 64, 128, 3), 41),
        ("the reference GPT", gpt(16, 512, 256, 6), 7),
    ]:
        optimizer = lazy.optim.AdamW(model.parameters())
        runs = {str(early): partial(step, model, optimizer, loss_of, early) for early in (0, 1)}
        in_turns(runs, 3)
        late, early = in_turns(runs, rounds, 2).values()
        print(
            f"{name}, loss read after the step and before backward(): "
            f"{1e3 * late:.1f} and {1e3 * early:.1f} ms, {early / late:.2f}x"
        )


def tracing() -> None:
    def traced() -> float:
        started = time.perf_counter()
        lazy.jit(partial(twenty_ops, lazy))(x)
        return time.perf_counter() - started

    x = lazy.asarray(np.ones(64, np.float32))
    alone = in_turns({"": traced}, 31)[""]
    objects = [[] for _ in range(2_000_000)]
    beside = in_turns({"": traced}, 31)[""]
    print(
        f"a trace: {1e3 * alone:.2f} ms, and {1e3 * beside:.2f} ms beside {len(objects):,} objects"
    )


MEASURES = [accumulating, reading_early, tracing]


if __name__ == "__main__":
    run_chosen("habits", __doc__, MEASURES)
