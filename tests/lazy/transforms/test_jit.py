"""A jitted function gives what the function would, call after call, without being called."""

import contextlib
import copy
import gc
import itertools
import math
import weakref
from functools import cache, partial

import numpy as np
import pytest

import lazy
from examples.train_gpt import GPT
from lazy import nn
from lazy.devices.cpu.runtime.table import Table
from lazy.nn import functional as F
from tests.budgets import held_bytes
from tests.oracles import assert_close, assert_same, flattened, normal


def test_each_call_has_its_own_answer(device):
    f = lazy.jit(lambda x, scale: {"y": [x * scale + 1, x], "half": scale / 2, "name": "same"})
    arrays = [normal(37, 101, seed=seed) for seed in range(4)]
    outputs = [f(lazy.asarray(array), scale=n + 0.5) for n, array in enumerate(arrays)]
    for n, (output, array) in enumerate(zip(outputs, arrays, strict=True)):
        assert_same(output["y"][0], array * np.float32(n + 0.5) + 1)
        assert_same(output["y"][1], array)
        assert (output["half"], type(output["half"]), output["name"]) == (
            n / 2 + 0.25,
            float,
            "same",
        )
    assert f.traces == 1 and f.replays


def test_each_call_has_its_own_shape_and_dropout_mask(device):
    def masks(function):
        lazy.random.seed(0)
        return [function(lazy.asarray(np.ones(n, np.float32))) for n in (5003, 5003, 70, 5003)]

    f = lazy.jit(lambda x: F.dropout(x, 0.5))
    found = masks(f)
    for mask, expected in zip(found, masks(lambda x: F.dropout(x, 0.5)), strict=True):
        assert_same(mask, expected.numpy())
    assert (found[0] != found[1]).any()
    assert f.traces == 2 and f.replays


def test_each_call_has_its_own_learning_rate(device):
    weight = nn.Parameter(lazy.asarray(np.zeros(5003, np.float32)))
    optimizer = lazy.optim.SGD([weight])

    @lazy.jit
    def step():
        weight.sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    for rate in (0.5, 2.0, 8.0, 32.0):
        optimizer.param_groups[0]["lr"] = rate
        step()
    assert_same(weight, np.full(5003, -42.5, np.float32))
    assert step.traces <= 2 and step.replays


@pytest.mark.parametrize(
    ("device", "reads"), [("auto", True), ("emulated-cuda", False)], indirect=["device"]
)
def test_a_model_is_freed_with_its_jitted_step(device, reads):
    def trained():
        weight = nn.Parameter(lazy.zeros(5003))
        optimizer = lazy.optim.SGD([weight], 0.5)

        @lazy.jit
        def step(scale):
            (weight * scale).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            return (weight * scale).sum().item() if reads else None

        for scale in (1.5, 2.5, 3.5):
            step(scale)
        return weakref.ref(weight)

    weight = trained()
    gc.collect()
    assert weight() is None


def test_shapes_dtypes_and_other_arguments_key_the_trace():
    f = lazy.jit(lambda x, n: x[:n].sum() * n)
    for _ in range(2):
        assert f(np.ones(5, np.float32), 2).item() == 4
        assert f(np.ones(6, np.float32), 2).item() == 4
        assert f(np.ones(6, np.int32), 2).dtype == lazy.int64
        assert f(np.ones(6, np.float32), 3).item() == 9
    assert f.traces == 4 and f.replays


def test_numbers_that_are_equal_when_traced_need_not_stay_so():
    f = lazy.jit(lambda x, a, b: x * a - x * b + x * 2.0)
    assert [f(lazy.ones(()), *pair).item() for pair in [(2.0, 2.0), (5.0, 1.0)]] == [2, 6]
    assert f.traces == 1 and f.replays


def test_a_branch_on_a_float_retraces_and_so_does_any_use_of_its_value():
    branching = lazy.jit(lambda x, s: x * s if s > 0 else x - s**2)
    assert [branching(lazy.ones(()), s).item() for s in (1.0, -2.0, 3.0, -4.0)] == [1, -3, 3, -15]
    assert branching.traces == 2 and branching.replays
    for use in (
        math.sqrt,
        np.sqrt,
        lambda s: lazy.asarray(s) ** 0.5,
        lambda s: float(f"{s}") ** 0.5,
    ):
        f = lazy.jit(lambda x, s, use=use: x * use(s))
        assert [f(lazy.ones(()), s).item() for s in (4.0, 9.0, 4.0)] == [2, 3, 2]
        assert f.traces <= 2 and f.replays
    powers = lazy.jit(lambda x, s: x**s)
    assert [powers(lazy.full((), 4.0), s).item() for s in (2.0, 0.5, 1.5, 2.5)] == [16, 2, 8, 32]


def test_tensors_that_are_closed_over_are_read_and_assigned_afresh():
    total, offset = lazy.zeros(3), lazy.ones(3) * 2
    same = offset.copy()

    @lazy.jit
    def add(x):
        nonlocal total
        total += x + offset
        x *= 2

    x = lazy.ones(3)
    for _ in range(3):
        add(x)
    offset += 10
    for _ in range(2):
        add(x)
    assert (total.tolist(), x.tolist(), same.tolist()) == ([31 + 6 + 24] * 3, [32] * 3, [2] * 3)
    assert add.traces == 1 and add.replays


@pytest.mark.parametrize("is_realized", [False, True])
@pytest.mark.parametrize(
    "make", [lambda: lazy.ones((2, 3)), lambda: lazy.asarray(np.ones((3, 2))).T]
)
def test_so_are_constants_and_views(make, is_realized):
    scale = make().realize() if is_realized else make()
    f = lazy.jit(lambda x: (x * (scale * 1)).sum() + (x * scale).sum())
    assert [f(np.ones((4, 2, 3))).item() for _ in range(2)] == [48, 48]
    scale += 2
    assert (f(np.ones((4, 2, 3))).item(), f.traces) == (144, 1)


def test_an_argument_is_not_mistaken_for_the_tensor_that_is_closed_over():
    first = lazy.asarray([1.0])
    f = lazy.jit(lambda x: x * 10 + first)
    assert [f(first).item(), f(lazy.asarray([2.0])).item()] == [11, 21]


def test_a_function_that_stores_new_tensors_is_called_every_time():
    state, history = {"h": lazy.ones(())}, []

    @lazy.jit
    def advance():
        history.append(state["h"])
        state["h"] = state["h"] * 2

    for _ in range(6):
        advance()
    assert [each.item() for each in history] == [1, 2, 4, 8, 16, 32]


@pytest.mark.parametrize("read", [bool, float, str, np.asarray, lazy.realize])
def test_reading_a_value_inside_makes_it_a_plain_call(read):
    f = lazy.jit(lambda x: read(x * 2))
    for value in (1.0, 0.0, 3.0, 4.0, 0.0, 6.0):
        assert f(lazy.asarray(value)) == read(lazy.asarray(value * 2))
    assert "reads the value of a tensor (test_jit.py:" in str(lazy.explain(f))


def test_it_composes_with_gradients():
    cube = lazy.jit(lambda x: x**3)
    gradient = lazy.jit(lazy.grad(cube))
    assert [gradient(lazy.asarray(x)).item() for x in (1.0, 2.0, 3.0)] == [3, 12, 27]
    assert gradient.traces == 1 and gradient.replays
    for value in (1.0, 2.0):
        cube(leaf := lazy.asarray(value, requires_grad=True)).backward()
        cube(leaf * 1).backward()
        assert leaf.grad.item() == 6 * value**2


class Training:
    def __init__(self, wrap, optimizer=lazy.optim.AdamW, order="backward step clear"):
        lazy.random.seed(0)
        self.model = nn.Sequential(
            nn.Linear(20, 70), nn.BatchNorm1d(70), nn.GELU(), nn.Dropout(0.2), nn.Linear(70, 5)
        )
        self.optimizer = optimizer(self.model.parameters(), lr=0.01)
        self.schedule = lazy.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.step, self.order = wrap(self._step), order.split()

    def _step(self, inputs, labels):
        loss = F.cross_entropy(self.model(inputs), labels)
        actions = {
            "backward": loss.backward,
            "clip": lambda: nn.utils.clip_grad_norm_(self.model.parameters(), 0.5),
            "step": self.optimizer.step,
            "clear": self.optimizer.zero_grad,
            "schedule": self.schedule.step,
        }
        for action in self.order:
            actions[action]()
        return loss.detach()

    def batch(self, seed):
        return self.step(normal(64, 20, seed=seed), (np.arange(64) + seed) % 5)

    def state(self):
        tensors = [*self.model.state_dict().values()]
        tensors += [each.grad for each in self.model.parameters() if each.grad is not None]
        return flattened(tensors)


def plainly(function):
    return function


def assert_same_training(story, most_calls, **settings):
    outcomes = []
    for wrap in (plainly, lazy.jit):
        training = Training(wrap, **settings)
        losses = story(training)
        outcomes.append(np.concatenate([[each.item() for each in losses], training.state()]))
    # A bias before a batch norm has only rounding errors for a gradient, which Adam magnifies.
    assert np.mean(np.isclose(*outcomes, rtol=1e-3, atol=1e-4)) > 0.93
    np.testing.assert_allclose(outcomes[0][: len(losses)], outcomes[1][: len(losses)], 2e-3)
    assert training.step.traces <= most_calls and training.step.replays


def six_steps(training):
    return [training.batch(seed) for seed in range(6)]


def test_a_whole_step_is_replayed(device):
    assert_same_training(six_steps, 2)


@pytest.mark.parametrize(
    "order",
    [
        "clear backward step",
        "backward clip step clear schedule",
        "schedule backward step step clear",
        "backward",
    ],
)
@pytest.mark.parametrize(
    "optimizer", [lazy.optim.RAdam, partial(lazy.optim.SGD, momentum=0.9, dampening=0.5)]
)
def test_the_order_of_a_step_does_not_matter(order, optimizer, cpu):
    def story(training):
        return [training.batch(seed) for seed in range(9)]

    assert_same_training(story, 4, optimizer=optimizer, order=order)


def test_what_changes_between_calls_is_followed(cpu):
    def story(training):
        model, losses = training.model, []
        saved = {}

        def save():
            saved.update(
                model=model.state_dict(), optimizer=copy.deepcopy(training.optimizer.state_dict())
            )

        changes = [
            save,
            lambda: training.optimizer.param_groups[0].update(lr=0.1, betas=(0.5, 0.9)),
            model.eval,
            model.train,
            lambda: model[0].requires_grad_(False),
            lambda: training._step(normal(8, 20), np.arange(8) % 5),
            lambda: model.load_state_dict(saved["model"]),
            lambda: training.optimizer.load_state_dict(saved["optimizer"]),
            lambda: lazy.random.seed(5),
        ]
        for change in changes:
            losses += [training.batch(seed) for seed in range(3)]
            change()
        return [*losses, training.batch(0)]

    assert_same_training(story, 7, optimizer=lambda p, lr: lazy.optim.AdamW(p, lr, eps=1e-3))


def test_weights_that_are_still_pending_at_the_first_call_are_inputs():
    weight = nn.Parameter(lazy.ones(3) * 8)
    optimizer = lazy.optim.SGD([weight], lr=0.25)

    @lazy.jit
    def step():
        (weight * weight).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(3):
        step()
    assert (weight.tolist(), weight.requires_grad) == ([1, 1, 1], True)
    assert step.traces <= 2 and step.replays


def test_a_bad_label_in_a_replay_leaves_the_model_as_it_was(cpu):
    training = Training(lazy.jit)
    six_steps(training)
    before = training.state()
    with pytest.raises(
        IndexError, match=f"test_jit.py:{Training._step.__code__.co_firstlineno + 1}"
    ):
        training.step(normal(64, 20), np.arange(64))
    np.testing.assert_array_equal(training.state(), before)
    assert {state["step"] for state in training.optimizer.state.values()} == {6}
    assert math.isfinite(training.batch(0).item())
    assert training.step.traces == 2 and training.step.replays


@cache
def state_after(steps):
    clean = Training(lazy.jit)
    [clean.batch(seed) for seed in range(steps)]
    return clean.state()


@pytest.mark.parametrize("fatal", range(6))
def test_a_replay_that_is_cut_short_is_undone_or_finished(fatal, cpu, monkeypatch):
    states = [state_after(3), state_after(4)]
    training, calls, original = Training(lazy.jit), itertools.count(), Table.run
    [training.batch(seed) for seed in range(3)]

    def failing(*args):
        original(*args)
        if next(calls) == fatal:
            raise KeyboardInterrupt

    monkeypatch.setattr(Table, "run", failing)
    with contextlib.suppress(KeyboardInterrupt):
        training.batch(3)
    monkeypatch.undo()
    (steps,) = {state["step"] for state in training.optimizer.state.values()}
    np.testing.assert_array_equal(training.state(), states[steps - 3])


def test_a_replay_updates_in_place_and_keeps_a_budget(cpu):
    before, layer = held_bytes(), nn.Linear(500, 500)
    optimizer = lazy.optim.AdamW(layer.parameters())

    @lazy.jit
    def step(x):
        (loss := (lazy.tanh(layer(x)) ** 2).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    x = lazy.asarray(normal(2000, 500))
    with lazy.memory_budget(budget := before + x.nbytes + 6 * layer.weight.nbytes):
        with lazy.profile() as profile:
            losses = [step(x).item() for _ in range(5)]
        assert profile.peak_bytes <= budget - before
    kept = layer.weight.detach()
    with pytest.raises(lazy.BudgetError), lazy.memory_budget("1MB"):
        step(x)
    assert_close(layer.weight, expected := kept.numpy())
    assert step(x).item() < losses[-1] < losses[0]
    assert_same(kept, expected)
    assert step.traces == 2 and step.replays


def test_the_example_gpt_is_replayed():
    model = GPT(context=8, width=8, heads=2, layers=1, dropout=0.1)
    optimizer = lazy.optim.AdamW(model.parameters())

    @lazy.jit
    def step(tokens):
        model(tokens).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    with lazy.use_device("numpy"):
        for n in range(5):
            step(np.full((2, 8), n))
    assert step.replays >= 2, lazy.explain(step).why_not_replayed


def test_methods_can_be_jitted():
    class Scaled(nn.Module):
        def __init__(self, scale):
            self.scale = nn.Parameter(lazy.full((), scale))

        @lazy.no_grad()
        @lazy.jit
        def forward(self, x):
            return x * self.scale

        twice = lazy.jit(lambda self, x: 2 * self(x))

    first, second = Scaled(2.0), Scaled(3.0)
    assert [each.twice(np.ones(())).item() for each in (first, second, first)] == [4, 6, 4]
