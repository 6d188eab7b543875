"""Optimizers, schedules, clipping, scaling and averaging take the steps that PyTorch's take."""

import copy

import numpy as np
import pytest

import lazy
from tests.oracles import normal
from tests.pytorch import assert_all_close, torch, twins

INPUTS = normal(30, 67)


class Run:
    """A small model with two parameter groups."""

    def __init__(self, library, model, name="SGD", **settings):
        self.library, self.model = library, model
        groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.02}]
        kind = ReferenceLAMB if (library, name) == (torch, "LAMB") else getattr(library.optim, name)
        self.optimizer = kind(groups, lr=0.01, **settings)

    def loss(self):
        self.optimizer.zero_grad()
        return self.library.sin(self.model(self.library.asarray(INPUTS))).sum()

    def train(self, steps):
        for _ in range(steps):
            self.loss().backward()
            self.optimizer.step()
        return self.model.state_dict()


def runs(*args, **settings):
    models = twins(lambda nn: nn.Sequential(nn.Linear(67, 45), nn.Tanh(), nn.Linear(45, 3)))
    return [Run(*each, *args, **settings) for each in zip((lazy, torch), models, strict=True)]


class ReferenceLAMB(torch.optim.Adam):
    """The paper's algorithm, with the direction found by PyTorch's Adam."""

    def __init__(self, groups, lr):
        super().__init__(groups, lr, eps=1e-6)

    @torch.no_grad()
    def step(self):
        before = {p: (p.clone(), g["lr"]) for g in self.param_groups for p in g["params"]}
        for parameter in before:
            parameter.zero_()
        super().step()
        for parameter, (value, rate) in before.items():
            move = -parameter / rate + 0.01 * value
            parameter.copy_(value - rate * value.norm() / move.norm() * move)


OPTIMIZERS = [
    ("SGD", {"weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.5, "dampening": 0.3}),
    ("SGD", {"momentum": 0.5, "nesterov": True}),
    ("Adam", {"weight_decay": 0.1, "betas": (0.8, 0.7), "amsgrad": True}),
    ("AdamW", {"weight_decay": 0.3}),
    ("RAdam", {"weight_decay": 0.1}),
    ("RAdam", {"betas": (0.8, 0.9), "weight_decay": 0.3, "decoupled_weight_decay": True}),
    ("RMSprop", {"alpha": 0.5, "eps": 0.1}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("LAMB", {}),
]


def complex_model(library):
    model = library.nn.Module()
    model.z = library.nn.Parameter(library.asarray(INPUTS[0] + 1j * INPUTS[1]))
    return model


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_a_complex_parameter_is_stepped_and_averaged_as_two_real_ones(name, settings):
    results = []
    for library in (lazy, torch):
        model = complex_model(library)
        kind = ReferenceLAMB if (library, name) == (torch, "LAMB") else getattr(library.optim, name)
        optimizer = kind([{"params": model.parameters()}], lr=0.05, **settings)
        mean = library.optim.swa_utils.AveragedModel(model)
        for _ in range(7):
            optimizer.zero_grad()
            (abs(model.z - 1j) ** 2).sum().backward()
            optimizer.step()
            mean.update_parameters(model)
        results.append([model.z.detach().numpy(), mean.module.z.detach().numpy()])
    np.testing.assert_allclose(*results, atol=1e-4)


def test_a_complex_parameter_under_a_scaler_and_with_real_or_narrow_state():
    model = complex_model(lazy)
    model.load_state_dict({"z": np.ones(67)})
    optimizer, scaler = lazy.optim.Adam(model.parameters(), 0.25), lazy.optim.GradScaler()
    scaler.scale(lazy.nn.functional.l1_loss(model.z, np.full(67, 2j))).backward()
    scaler.step(optimizer)
    np.testing.assert_allclose(model.z.numpy(), 0.75 + 0.25j, atol=1e-5)
    with pytest.raises(TypeError, match="need real parameters"):
        lazy.optim.Adam(model.parameters(), state_bits=8).step()
    with pytest.raises(TypeError, match="needs real numbers"):
        lazy.nn.functional.mse_loss(model.z, model.z)


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_optimizer(name, settings, cpu):
    ours, theirs = runs(name, **settings)
    assert_all_close(ours.train(2), theirs.train(2), 1e-4)
    with lazy.profile() as profile:
        assert_all_close(ours.train(7), theirs.train(7), 1e-4)
    assert profile.compiles == 0


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS[:-1])
def test_a_run_begun_in_pytorch_carries_on_here(name, settings):
    ours, theirs = runs(name, **settings)
    ours.model.load_state_dict(theirs.train(3))
    ours.optimizer.load_state_dict(copy.deepcopy(theirs.optimizer.state_dict()))
    assert_all_close(ours.train(4), theirs.train(4), 1e-4)


SCHEDULES = {
    "step": lambda s, o: [s.StepLR(o, 3, 0.5)],
    "milestones": lambda s, o: [s.MultiStepLR(o, [2, 7, 7])],
    "chained": lambda s, o: [s.ExponentialLR(o, 0.9), s.ConstantLR(o, 0.5, 4)],
    "warm-up": lambda s, o: [s.LinearLR(o, 0.1, total_iters=6)],
    "decay": lambda s, o: [s.LinearLR(o, 1.0, 0.0, 9)],
    "lambda": lambda s, o: [s.LambdaLR(o, [lambda n: 1 / (n + 1), lambda n: 0.9**n])],
    "cosine": lambda s, o: [s.CosineAnnealingLR(o, 8, 1e-3)],
    "restarts": lambda s, o: [s.CosineAnnealingWarmRestarts(o, 3, 2, 1e-3)],
    "polynomial": lambda s, o: [s.PolynomialLR(o, 9, 2.5)],
    "cyclic": lambda s, o: [s.CyclicLR(o, [0.01, 0.02], 0.1, 3, 2, "triangular2")],
    "cyclic, shrinking": lambda s, o: [s.CyclicLR(o, 0.01, 0.1, 3, mode="exp_range", gamma=0.9)],
    "cyclic, scaled": lambda s, o: [
        s.CyclicLR(o, 0.01, 0.1, 2, scale_fn=lambda n: 1 / n, cycle_momentum=False)
    ],
    "one cycle": lambda s, o: [s.OneCycleLR(o, [0.1, 0.2], 14)],
    "three phases": lambda s, o: [
        s.OneCycleLR(
            o, 0.1, epochs=2, steps_per_epoch=7, anneal_strategy="linear", three_phase=True
        )
    ],
    "warm-up then cosine": lambda s, o: [
        s.SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 10)], [4])
    ],
    "one cycle then a decay": lambda s, o: [
        s.SequentialLR(o, [s.OneCycleLR(o, 0.1, 5), s.ExponentialLR(o, 0.9)], [5])
    ],
    "warm-up and plateau": lambda s, o: [s.LinearLR(o, 0.1), s.ReduceLROnPlateau(o, patience=0)],
    "plateau": lambda s, o: [s.ReduceLROnPlateau(o, "min", 0.5, 1, 0.1, cooldown=1, min_lr=3e-3)],
    "plateau of a score": lambda s, o: [s.ReduceLROnPlateau(o, "max", 0.5, 2, 0.5, "abs")],
}


def resumed(make, run, schedules, order):
    """A new run, whose parts are made and loaded in this order."""
    optimizer_state, states = run.optimizer.state_dict(), [s.state_dict() for s in schedules]
    run = Run(lazy, run.model, "Adam")
    for action in order.split(", "):
        if action == "make":
            schedules = make(lazy.optim.lr_scheduler, run.optimizer)
        elif action == "optimizer":
            run.optimizer.load_state_dict(optimizer_state)
        else:
            for each, state in zip(schedules, states, strict=True):
                each.load_state_dict(state)
    return run, schedules


def rates_under(make, run, order=None):
    schedules, seen = make(run.library.optim.lr_scheduler, run.optimizer), []
    for step, metric in enumerate([5, 4, 3.9, 3.8, 3.8, 6, 2, 2, 2, 2, 2, 2, 2]):
        if order and step in (2, 6):
            run, schedules = resumed(make, run, schedules, order)
        seen.append([(group["lr"], group["betas"][0]) for group in run.optimizer.param_groups])
        run.optimizer.step()
        for each in schedules:
            each.step(metric) if "Plateau" in type(each).__name__ else each.step()
    return np.array(seen)


ORDERS = ["make, optimizer, schedule", "make, schedule, optimizer", "optimizer, make, schedule"]


@pytest.mark.parametrize("order", [None, *ORDERS])
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name, order):
    ours, theirs = runs("Adam")
    expected = rates_under(SCHEDULES[name], theirs)
    np.testing.assert_allclose(rates_under(SCHEDULES[name], ours, order), expected, atol=1e-12)


@pytest.mark.parametrize("groups", [[{"lr": 1}], [{"lr": 1}, {"lr": -1}], [{"lr": 1}, {}]])
def test_a_schedule_takes_nothing_of_a_state_with_bad_rates(groups):
    schedule = lazy.optim.lr_scheduler.StepLR(runs("Adam")[0].optimizer, 2)
    before = schedule.state_dict()
    with pytest.raises(ValueError, match=r"param_groups|lr must not"):
        schedule.load_state_dict(before | {"last_epoch": 5, "param_groups": groups})
    assert schedule.state_dict() == before


@pytest.mark.parametrize(
    "clip",
    [
        lambda utils, weights: utils.clip_grad_norm_(weights, 3),
        lambda utils, weights: utils.clip_grad_norm_(weights, 1e6, 1),
        lambda utils, weights: utils.clip_grad_norm_(weights, 2, float("inf")),
        lambda utils, weights: utils.clip_grad_value_(weights, 0.5),
    ],
)
def test_clipping(clip, cpu):
    results = []
    for run in runs():
        norms = []
        for _ in range(3):
            run.loss().backward()
            norms.append(clip(run.library.nn.utils, run.model.parameters()))
            run.optimizer.step()
        results.append([norms, run.model.state_dict()])
    assert_all_close(*results)


@pytest.mark.parametrize(("name", "settings"), [OPTIMIZERS[n] for n in (1, 4, 6, 9)])
def test_a_scaler_skips_the_same_steps(name, settings, cpu):
    scalers = lazy.optim.GradScaler(growth_interval=3), torch.GradScaler("cpu", growth_interval=3)
    results = []
    for run, scaler in zip(runs(name, **settings), scalers, strict=True):
        scales = []
        for step in range(12):
            scaler.scale(run.loss() * (1e38 if step in (0, 5) else 1.0)).backward()
            scaler.unscale_(run.optimizer)
            run.library.nn.utils.clip_grad_norm_(run.model.parameters(), 50)
            scaler.step(run.optimizer)
            scaler.update()
            scales.append(scaler.state_dict())
        results.append((scales, run.model.state_dict()))
    assert results[0][0] == results[1][0]
    assert_all_close(results[0][1], results[1][1], 1e-4)


@pytest.mark.parametrize("decay", [None, 0.8])
def test_averaging(decay, cpu):
    utilities, results = torch.optim.swa_utils, []
    ours, theirs = runs()
    rule = decay and utilities.get_ema_multi_avg_fn(decay)
    for run, mean in (
        (ours, lazy.optim.swa_utils.AveragedModel(ours.model, decay=decay)),
        (theirs, utilities.AveragedModel(theirs.model, multi_avg_fn=rule)),
    ):
        for step in range(5):
            weights = run.train(1)
            if step % 2:
                weights["0.bias"].tolist()
            mean.update_parameters(run.model)
        results.append([mean.state_dict(), mean(run.library.asarray(INPUTS))])
    assert_all_close(*results)


def test_statistics_are_found_afresh_for_averaged_weights(cpu):
    results = []
    models = twins(lambda nn: nn.Sequential(nn.Linear(67, 9), nn.BatchNorm1d(9)))
    for library, model in zip((lazy, torch), models, strict=True):
        batches = [(library.asarray(normal(30, 67, seed=seed)), None) for seed in range(4)]
        model(batches[0][0] * 9)
        library.optim.swa_utils.update_bn(batches, model.eval())
        assert (model[1].training, model[1].momentum) == (False, 0.1)
        results.append(model.state_dict())
    assert_all_close(*results)
