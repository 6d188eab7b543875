"""Random training histories follow PyTorch's weights, and their memory is flat."""

import contextlib
import copy
import gc
import os
import random

import numpy as np
import pytest

import lazy
from lazy.graph.traversal import ancestry
from lazy.scheduler.requests import frontier
from tests.budgets import held_bytes
from tests.oracles import assert_close
from tests.pytorch import torch, twins
from tests.signals import at_moment, interrupt

WIDTH, CLASSES, BATCH, STEPS = 131, 7, 24, 36
MODEL_BYTES = 4 * 2 * WIDTH * WIDTH
SEEDS = range(int(os.environ.get("HISTORIES", 8)))
OPTIMIZERS = [
    lambda library, weights: library.optim.SGD(weights, 0.05, momentum=0.9),
    lambda library, weights: library.optim.AdamW(weights, 0.003, eps=1e-3),
]


def network(nn):
    hidden = [nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH)]
    return nn.Sequential(*hidden, nn.GELU(), nn.Linear(WIDTH, CLASSES))


class Trainer:
    """The same loop for either library."""

    def __init__(self, library, model, make_optimizer):
        self.library, self.model = library, model
        self.tensor = lazy.asarray if library is lazy else torch.from_numpy
        self.optimizer = make_optimizer(library, list(model.parameters()))
        self.average = [each.detach() * 1 for each in model.parameters()]

    def loss(self, x, y):
        logits = self.model(x)
        return self.library.nn.functional.cross_entropy(logits, y), logits

    def step(self, batches, read, clears_first=False, clips=False):
        if clears_first:
            self.optimizer.zero_grad()
        for x, y in batches:
            loss, logits = self.loss(x, y)
            if read == "before backward":
                loss.item()
            (loss / len(batches)).backward()
            if read == "before step":
                loss.item()
        if clips:
            self.library.nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimizer.step()
        if read == "before clearing":
            loss.item()
        if not clears_first:
            self.optimizer.zero_grad()
        return loss.detach(), logits.detach()

    def update_average(self, is_in_place):
        with self.library.no_grad():
            for number, weight in enumerate(self.model.parameters()):
                if is_in_place:
                    self.average[number] *= 0.9
                    self.average[number] += 0.1 * weight
                else:
                    self.average[number] = 0.9 * self.average[number] + 0.1 * weight

    def evaluate(self, x, y):
        with self.library.no_grad():
            return self.loss(self.tensor(x), self.tensor(y))[0]


class History:
    def __init__(self, seed):
        self.choose, self.draws = random.Random(seed), np.random.default_rng(seed)
        make = OPTIMIZERS[seed // 4 % 2]
        ours, theirs = twins(network)
        self.ours, self.theirs = Trainer(lazy, ours, make), Trainer(torch, theirs, make)
        self.step = lazy.jit(self.ours.step) if seed & 1 else self.ours.step
        self.is_budgeted = bool(seed & 2)
        self.habits = {"clears_first": self.maybe(0.4), "clips": self.maybe(0.3)}
        self.kept = []  # Pairs of our value and PyTorch's.
        self.taken = 0

    def maybe(self, chance):
        return self.choose.random() < chance

    def batch(self):
        x = self.draws.standard_normal((BATCH, WIDTH), np.float32)
        return x, self.draws.integers(0, CLASSES, BATCH)

    def step_of(self, trainer, batches, read, step=None):
        tensors = [tuple(map(trainer.tensor, batch)) for batch in batches]
        return (step or trainer.step)(tensors, read, **self.habits)

    def steps_counted(self):
        (count,) = {state["step"] for state in self.ours.optimizer.state.values()} or {0}
        return count

    def assert_weights(self, weights, model):
        for ours, theirs in zip(weights, model.parameters(), strict=True):
            assert_close(ours, theirs.detach(), 2e-4)

    def advance(self):
        batches = [self.batch() for _ in range(self.choose.choice([1, 1, 1, 2, 3]))]
        reads = ["before backward", "before step", "before clearing", "after", "never", "never"]
        read = self.choose.choice(reads)
        if self.step != self.ours.step and self.maybe(0.8):
            batches, read = batches[:1], self.choose.choice(["after", "never"])
        trouble = self.choose.choice([None] * 5 + ["interrupt", "save", "label", "refusal"])
        if trouble and self.taken:
            return getattr(self, trouble)(batches, read)
        self.outputs = loss, logits = self.step_of(self.ours, batches, read, self.step)
        expected = self.step_of(self.theirs, batches, read)
        self.taken += 1
        if self.maybe(0.3):
            self.kept.append((loss, expected[0]))
        if self.maybe(0.3):
            self.kept.append(((logits**2).mean(1), (expected[1] ** 2).mean(1)))
        is_in_place = self.maybe(0.5)
        for each in (self.ours, self.theirs):
            each.update_average(is_in_place)
        if read == "after":
            assert loss.item() == pytest.approx(expected[0].item(), rel=1e-3)
        if self.maybe(0.25):
            batch = self.batch()
            self.kept.append((self.ours.evaluate(*batch), self.theirs.evaluate(*batch)))
            if self.maybe(0.5):
                self.kept[-1][0].item()
        if self.maybe(0.15):
            with pytest.raises(lazy.BudgetError), lazy.memory_budget("2MB"), lazy.no_grad():
                self.ours.model(lazy.ones((1_000_000, WIDTH), "float32")).numpy()

    def disturbed(self, batches, read, handler):
        def work():
            self.step_of(self.ours, batches, read, self.step)[0].item()

        moment = int(2 ** self.choose.uniform(4, 14))
        at_moment(moment, handler, work)
        self.ours.optimizer.zero_grad()
        if self.steps_counted() > self.taken:
            self.step_of(self.theirs, batches, read)
            self.taken += 1
        self.theirs.optimizer.zero_grad()

    def interrupt(self, batches, read):
        self.disturbed(batches, read, interrupt)

    def save(self, batches, read):
        """A handler that returns sees the weights of the step that the optimizer has counted."""
        models, saved = {self.taken: copy.deepcopy(self.theirs.model)}, []

        def handler():
            count = self.ours.optimizer.state_dict()["state"][0]["step"]
            saved.append((count, [lazy.asarray(n.numpy()) for n in self.ours.model.parameters()]))

        self.disturbed(batches, read, handler)
        models[self.taken] = self.theirs.model
        assert len(models) == 2
        for count, weights in saved:
            self.assert_weights(weights, models[count])

    def label(self, batches, read):
        x, y = batches[-1]
        with pytest.raises(IndexError):
            self.step_of(self.ours, [*batches[:-1], (x, y + CLASSES)], read, self.step)[0].item()
        self.ours.optimizer.zero_grad()

    def refusal(self, batches, read):
        with pytest.raises(lazy.BudgetError), lazy.memory_budget("1kB"):
            self.step_of(self.ours, batches, read, self.step)[0].item()
        self.ours.optimizer.zero_grad()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_history_follows_pytorch_in_flat_memory(seed, cpu):
    before, history, held, nodes = held_bytes(), History(seed), [], []
    # Weights, two moments and the average take four models. Gradients and old values take more.
    budget = before + 9 * MODEL_BYTES + 400_000
    with lazy.memory_budget(budget) if history.is_budgeted else contextlib.nullcontext():
        for _ in range(STEPS):
            history.advance()
            assert history.steps_counted() == history.taken
            held.append(held_bytes() - before)
            nodes.append(len(ancestry(frontier.held_nodes())))
        history.assert_weights(history.ours.model.parameters(), history.theirs.model)
        for ours, theirs in zip(history.ours.average, history.theirs.average, strict=True):
            assert_close(ours, theirs, 2e-4)
        for ours, theirs in history.kept:
            assert_close(ours, theirs, 1e-3)
    gc.collect()
    assert max(held) < 9 * MODEL_BYTES, held
    assert max(nodes) < 2500
