"""Buffers, clipping, scaling and averaging are part of a step: one plan, undone as one."""

import gc

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.devices.usage import Usage
from lazy.graph.ops import Op
from lazy.nn import functional as F
from lazy.optim import lr_scheduler, swa_utils
from tests.oracles import assert_close, normal

IMAGES, LABELS = normal(24, 3, 9, 9), np.arange(24) % 5


class Watcher(nn.Module):
    """A user's own buffers: one changed in place, and one replaced."""

    def __init__(self):
        self.register_buffer("total", lazy.zeros((), "float32"))
        self.register_buffer("highest", lazy.zeros((), "float32"))

    def forward(self, x):
        self.total += x.detach().mean()
        self.highest = lazy.maximum(self.highest, x.detach().max())
        return x


class Training:
    def __init__(self, dtype=lazy.float32):
        lazy.random.seed(0)
        features = nn.Conv2d(3, 20, 3), nn.BatchNorm2d(20), Watcher(), nn.ReLU(), nn.Flatten()
        self.model, self.dtype = nn.Sequential(*features, nn.Linear(980, 5)).to(dtype), dtype
        self.optimizer = lazy.optim.AdamW(self.model.parameters())
        self.schedule = lr_scheduler.OneCycleLR(self.optimizer, 3e-3, 40)
        self.scaler = lazy.optim.GradScaler(growth_interval=3)
        self.mean = swa_utils.AveragedModel(self.model, decay=0.9)
        self.parts = [self.model, self.optimizer, self.schedule, self.scaler, self.mean]

    def loss(self, labels=LABELS):
        return F.cross_entropy(self.model(lazy.asarray(IMAGES, self.dtype)), labels)

    def step(self, labels=LABELS):
        self.scaler.scale(loss := self.loss(labels)).backward()
        self.scaler.unscale_(self.optimizer)
        self.norm = nn.utils.clip_grad_norm_(self.model.parameters(), 1)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.mean.update_parameters(self.model)
        return loss

    def state(self):
        def plain(leaf):
            return leaf.tolist() if isinstance(leaf, lazy.Tensor) else leaf

        return lazy.trees.map_leaves(plain, [part.state_dict() for part in self.parts])


def products(profile):
    return sum(Op.MATMUL in event.step.ops for event in profile.events)


def test_everything_rides_along_with_the_loss_and_compiles_once(cpu):
    training = Training()
    for step in range(8):
        with lazy.profile() as building:
            loss = training.step()
            training.schedule.step()
        with lazy.profile() as running:
            loss.item()
        assert (building.launches, products(running)) == (0, 2 + 3)
        assert running.compiles == 0 or step == 0
        state = [*training.model.buffers(), *training.mean.parameters(), training.norm]
        assert all(each.is_realized for each in state)


def test_a_loop_that_reads_nothing_runs_each_forward_pass_once(cpu):
    training = Training()
    with lazy.profile() as profile:
        for _ in range(6):
            training.step()
        training.state()
    assert products(profile) == 6 * (2 + 3)
    assert training.model[1].num_batches_tracked.item() == 6


def test_buffers_follow_forward_passes_that_no_step_follows(cpu):
    training = Training()
    with lazy.profile() as profile:
        for _ in range(4):
            training.loss().item()
        training.loss(), training.loss()
        assert training.model[1].num_batches_tracked.item() == 6
        total = training.model[2].total.item()
    assert products(profile) == 4 * 2 + 2
    assert abs(total) < 1e-4 < training.model[2].highest.item()


@pytest.mark.parametrize("found_by", ["loss", "next step", "loss before its step"])
@pytest.mark.parametrize("good_steps", [1, 2])
def test_a_bad_label_leaves_all_state_as_it_was(found_by, good_steps, host_device):
    clean, spoiled = Training(), Training()
    for _ in range(good_steps):
        clean.step()
        spoiled.step()
    loss = (spoiled.loss if found_by == "loss before its step" else spoiled.step)(LABELS + 1)
    with pytest.raises(IndexError):
        spoiled.step() if found_by == "next step" else loss.item()
    assert spoiled.state() == clean.state()
    assert spoiled.step().item() == clean.step().item()
    assert spoiled.state() == clean.state()


@pytest.mark.parametrize("dtype", [lazy.float32, lazy.float16])
def test_a_resumed_run_has_the_same_bits(dtype, cpu):
    def losses(training, steps):
        return [(training.step().item(), training.schedule.step()) for _ in range(steps)]

    unbroken, resumed = Training(dtype), Training(dtype)
    losses(unbroken, 4)
    for part, twin in zip(unbroken.parts, resumed.parts, strict=True):
        twin.load_state_dict(part.state_dict())
    assert losses(resumed, 4) == losses(unbroken, 4)
    assert resumed.state() == unbroken.state()


@pytest.mark.parametrize("dtype", [lazy.bfloat16, lazy.float16])
def test_halves_train_like_float32(dtype, cpu):
    narrow, wide = Training(dtype), Training()
    for each in (narrow, wide):
        each.scaler.load_state_dict(each.scaler.state_dict() | {"scale": 64.0})
    ours, expected = ([each.step().item() for _ in range(10)] for each in (narrow, wide))
    np.testing.assert_allclose(ours, expected, atol=0.02)
    assert expected[-1] < expected[0] - 0.2
    assert {each.dtype for each in narrow.model.parameters()} == {dtype}


def test_master_weights_keep_steps_that_a_half_would_lose(device):
    weight = nn.Parameter(lazy.ones(1001, lazy.bfloat16))
    optimizer = lazy.optim.SGD([weight], 2**-10)
    for step in range(24):
        if step == 16:
            assert_close(weight, np.full(1001, 1 - 2**-6), 0)
            weight.data = 0.5
        weight.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_close(weight, np.full(1001, 0.5 - 2**-7), 0)


@pytest.mark.parametrize(("enabled", "moved"), [(True, 1.0), (False, 0.0)])
def test_scaling_rescues_gradients_that_float16_would_lose(enabled, moved, cpu):
    weight = nn.Parameter(lazy.zeros(1001, lazy.float16))
    optimizer, scaler = lazy.optim.SGD([weight], 2.0**30), lazy.optim.GradScaler(enabled=enabled)
    scaler.scale(weight.astype(lazy.float32).sum() * -(2.0**-30)).backward()
    scaler.step(optimizer)
    scaler.update()
    assert set(weight.tolist()) == {moved}


def test_a_scaler_refuses_calls_out_of_order():
    training = Training()
    with pytest.raises(RuntimeError, match="follow step"):
        training.scaler.update()
    training.loss().backward()
    training.scaler.unscale_(training.optimizer)
    with pytest.raises(RuntimeError, match="already"):
        training.scaler.unscale_(training.optimizer)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        (1, lambda state: state["state"][3].pop("exp_avg"), r"state\.3 is missing key 'exp_avg'"),
        (1, lambda state: state["state"][3].update(exp_avg=[1.0]), r"'state\.3\.exp_avg' has the"),
        (1, lambda state: state["state"][3].update(step=-1), r"'state\.3\.step'"),
        (1, lambda state: state["state"].update({9: {}}), r"'state\.9'"),
        (1, lambda state: state["state"].update({3: None}), r"state\.3"),
        (1, lambda state: state.update(state=[]), "'state'"),
        (1, lambda state: state.update(param_groups=3), "'param_groups'"),
        (1, lambda state: state["param_groups"][0].pop("betas"), "missing key 'betas'"),
        (1, lambda state: state["param_groups"][0].update(lr="fast"), "lr"),
        (1, lambda state: state["param_groups"][0].update(betas=1), "betas"),
        (1, lambda state: state["param_groups"][0]["params"].pop(), "5 parameters, not 6"),
        (2, lambda state: state.update(last_epoch="3"), "'last_epoch'"),
        (2, lambda state: state.update(gamma=1), "unexpected key 'gamma'"),
        (3, lambda state: state.update(scale=0), "positive scale"),
        (3, lambda state: state.pop("_growth_tracker"), "missing key '_growth_tracker'"),
    ],
)
def test_bad_saved_state_is_named_and_nothing_is_loaded(part, change, message):
    training = Training()
    training.step()
    saved = training.parts[part].state_dict()
    training.step()
    training.schedule.step()
    before = training.state()
    change(saved)
    with pytest.raises((ValueError, TypeError), match=message):
        training.parts[part].load_state_dict(saved)
    assert training.state() == before


@pytest.mark.parametrize("bad_step", [None, 4])
def test_a_jitted_step_changes_all_state_as_a_plain_one_does(bad_step, cpu):
    plain, jitted = Training(), Training()

    def whole_step(training, labels):
        loss = training.step(labels)
        training.schedule.step()
        del training.norm  # A function that leaves new tensors behind is not replayed.
        return loss

    for each in (plain, jitted):
        del each.model[2], each.mean.module[2]  # A replay cannot replace an attribute.
    fast = lazy.jit(lambda labels: whole_step(jitted, labels))
    for step in range(9):
        labels = lazy.asarray(np.roll(LABELS, step))
        if step == bad_step:
            with pytest.raises(IndexError):
                fast(labels + 1).item()
            plain.schedule.step()
        assert fast(labels).item() == whole_step(plain, labels).item()
    assert jitted.state() == plain.state()
    assert fast.replays >= 6


@pytest.mark.parametrize("name", ["SGD", "Adam", "RAdam", "RMSprop", "Adagrad", "LAMB"])
def test_a_jitted_optimizer_follows_its_count_its_rate_and_loaded_state(name, cpu):
    results = []
    for wrap in (lambda step: step, lazy.jit):
        weight = nn.Parameter(normal(1001))
        optimizer = getattr(lazy.optim, name)([weight], lr=0.1)
        fresh, schedule = optimizer.state_dict(), lr_scheduler.ExponentialLR(optimizer, 0.9)

        @wrap
        def step(weight=weight, optimizer=optimizer, schedule=schedule):
            lazy.sin(weight).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

        for number in range(16):
            step()
            if number == 11:
                optimizer.load_state_dict(fresh)
        results.append(weight.tolist())
    assert results[0] == results[1]
    assert step.replays >= 11


def test_an_optimizer_written_in_pytorchs_way_keeps_and_restores_its_own_state():
    class Signs(lazy.optim.Optimizer):
        @lazy.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                state = self.state[weight]
                state["votes"] = state.get("votes", 0) + lazy.sign(weight.grad)
                weight -= self.param_groups[0]["lr"] * state["votes"]

    weight = nn.Parameter([1.0, -1.0])
    first, second = Signs([weight], {"lr": 0.25}), Signs([weight], {"lr": 9})
    (weight * weight).sum().backward()
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert weight.tolist() == [0.25, -0.25]


def test_a_budget_changes_neither_the_step_nor_the_statistics(cpu):
    def trained(budget):
        lazy.random.seed(0)
        block = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Tanh()
        model = nn.Sequential(*block, nn.MaxPool2d(3, 1, 1), nn.Conv2d(8, 2, 3))
        with lazy.memory_budget(budget), lazy.profile() as profile:
            (model(normal(16, 8, 32, 32)) ** 2).mean().backward()
            lazy.optim.SGD(model.parameters(), 0.1).step()
            model.zero_grad()
            return [each.numpy() for each in model.state_dict().values()], profile.peak_bytes

    expected, peak = trained("1GB")
    gc.collect()
    lean, lean_peak = trained(Usage.live + peak * 2 // 3)
    assert lean_peak <= peak * 2 // 3
    for ours, theirs in zip(lean, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_parameter_may_be_in_only_one_group_at_a_time():
    first, second = (lazy.zeros(2, "float32", requires_grad=True) for _ in range(2))
    optimizer = lazy.optim.SGD([{"params": [first]}, {"params": [second]}], lr=0.1)
    with pytest.raises(ValueError, match="twice"):
        optimizer.add_param_group({"params": [first]})
    optimizer.add_param_group(optimizer.param_groups.pop(0))
    assert optimizer.param_groups[-1]["params"][0] is first
