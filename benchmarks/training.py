"""Times training steps of ResNet-18 and distilgpt2 beside PyTorch, from the same weights."""

from __future__ import annotations

import argparse
import contextlib
import gc
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

import lazy
from benchmarks import torch_models
from benchmarks.compare import BEST_CONDITIONS
from examples import classify_image, finetune_gpt2

IMAGES = 16
BATCH, CONTEXT, BUDGET = 8, 256, "1.6GB"


class Trainer(NamedTuple):
    name: str
    optimizer: Any
    loss: Callable[[], Any]
    budget: str | None = None

    def step(self) -> float:
        with lazy.memory_budget(self.budget) if self.budget else contextlib.nullcontext():
            loss = self.loss()
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            return loss.item()

    def peak_bytes(self) -> int:
        """Of tensors during a step, with the weights and the optimizer's state."""
        if isinstance(self.optimizer, lazy.optim.Optimizer):
            with lazy.profile() as profile:
                self.step()
            return profile.peak_bytes
        state = self.optimizer.state
        held = [*state, *(each for moments in state.values() for each in moments.values())]
        return sum(each.nbytes for each in held) + torch_models.peak_bytes(self.step)


def in_torch(weights: dict[str, lazy.Tensor]) -> dict[str, torch.Tensor]:
    return {key: torch.from_numpy(value.numpy()) for key, value in weights.items()}


def resnet18() -> list[Trainer]:
    """SGD with momentum on 16 images of 224 by 224."""
    random, model = (
        np.random.default_rng(0),
        classify_image.pretrained(classify_image.MODEL).train(),
    )
    images = random.standard_normal((IMAGES, 3, 224, 224), np.float32)
    labels = random.integers(1000, size=IMAGES)

    def ours() -> lazy.Tensor:
        return lazy.nn.functional.cross_entropy(model(lazy.asarray(images)), labels)

    def theirs(name: str, layout: torch.memory_format) -> Trainer:
        twin = torch_models.resnet18().to(memory_format=layout)
        twin.load_state_dict(in_torch(model.state_dict()))
        inputs, targets = torch.from_numpy(images).to(memory_format=layout), torch.tensor(labels)
        optimizer = torch.optim.SGD(twin.parameters(), 1e-3, 0.9)
        return Trainer(name, optimizer, lambda: F.cross_entropy(twin(inputs), targets))

    return [
        Trainer("lazy", lazy.optim.SGD(model.parameters(), 1e-3, 0.9), ours),
        theirs("PyTorch", torch.contiguous_format),
        theirs("PyTorch, channels last", torch.channels_last),
    ]


def distilgpt2() -> list[Trainer]:
    """AdamW on every weight, on 8 by 256 tokens of Python's help topics."""
    folder = finetune_gpt2.folder_of(finetune_gpt2.MODEL)
    tokens = np.array(finetune_gpt2.tokenizer_in(folder).encode("\n".join(topics.values())).ids)
    our_batches, their_batches = itertools.tee(finetune_gpt2.batches(tokens, BATCH, CONTEXT, 0))
    model, (config, weights) = finetune_gpt2.pretrained(folder), finetune_gpt2.read(folder)
    twin = {key: value.requires_grad_() for key, value in in_torch(weights).items()}

    def theirs() -> torch.Tensor:
        windows = torch.from_numpy(next(their_batches))
        logits = torch_models.gpt2_logits(twin, config, windows[:, :-1])
        return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())

    optimizer = lazy.optim.AdamW(model.parameters(), 1e-4)
    return [
        Trainer(f"lazy, {BUDGET}", optimizer, lambda: model.loss(next(our_batches)), BUDGET),
        Trainer("PyTorch", torch.optim.AdamW(twin.values(), 1e-4), theirs),
    ]


def compare(trainers: list[Trainer], rounds: int) -> None:
    """The engines take turns, so that a machine's drift falls on all alike."""
    times: dict[str, list[float]] = {each.name: [] for each in trainers}
    losses: dict[str, list[float]] = {each.name: [] for each in trainers}
    for _, trainer in itertools.product(range(1 + rounds), trainers):
        time.sleep(0.3)  # Lets the last engine's threads go to sleep.
        started = time.perf_counter()
        losses[trainer.name].append(trainer.step())
        times[trainer.name].append(time.perf_counter() - started)
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    peaks = {each.name: each.peak_bytes() for each in trainers}
    print("| | Peak MB | First step, s | Median step, s | lazy's speed against it | Loss |")
    print("|---|--:|--:|--:|--:|--:|")
    for each in trainers:
        seconds, loss = medians[each.name], losses[each.name]
        print(
            f"| {each.name} | {peaks[each.name] / 1e6:.0f} | {times[each.name][0]:.1f} "
            f"| {seconds:.2f} | {seconds / medians[trainers[0].name]:.2f} "
            f"| {loss[0]:.3f} to {loss[-1]:.3f} |"
        )


def main() -> None:
    models = {each.__name__: each for each in (resnet18, distilgpt2)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--only", choices=models, help="one model; else both")
    parser.add_argument("--rounds", type=int, default=5, help="timed steps of each engine")
    options = parser.parse_args()
    if not BEST_CONDITIONS.items() <= os.environ.items():  # These are read when a process starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | BEST_CONDITIONS)
    for name in [options.only] if options.only else models:
        print(f"\n{name}: {models[name].__doc__}\n")
        with lazy.use_device("cpu"):
            compare(models[name](), max(1, options.rounds))
        gc.collect()  # One model's tensors would count against the next one's budget.


if __name__ == "__main__":
    main()
