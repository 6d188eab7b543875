"""Whatever interrupts it, and whenever, a change of state has happened whole or not at all."""

import contextlib
import gc
import itertools

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.scheduler.cache import record_of
from lazy.scheduler.memory import plans
from lazy.scheduler.memory.budget import active_budget
from lazy.scheduler.placement.pins import pinned_device
from tests.budgets import held_bytes
from tests.oracles import assert_close, assert_same, flattened, normal
from tests.processes import python
from tests.signals import at_each_moment, at_moment, interrupt

X = normal(9, 140)


class Training:
    def __init__(self, wrap=lambda step: step):
        lazy.random.seed(0)
        self.model = nn.Linear(140, 140)
        self.optimizer = lazy.optim.AdamW(self.model.parameters(), 0.001, eps=1e-3)
        self.step = wrap(self._step)

    def _step(self, x=X):
        self.optimizer.zero_grad()
        (loss := (self.model(x) ** 2).mean()).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def state(self):
        """The count of steps, and all weights and moments."""
        states = self.optimizer.state_dict()["state"].values()
        (count,) = {state["step"] for state in states}
        tensors = [*self.model.state_dict().values(), *(state["exp_avg"] for state in states)]
        return count, flattened(tensors)

    def restart(self, saved):
        self.model.load_state_dict(saved[0])
        self.optimizer.load_state_dict(saved[1])


@pytest.fixture(params=["packed", "stepped"])
def runner(request, monkeypatch):
    if request.param == "stepped":
        monkeypatch.setattr(plans, "_MOST_PACKED_BYTES", -1)
    record_of.cache_clear()
    yield
    record_of.cache_clear()


@pytest.fixture(scope="module")
def undisturbed():
    """Gives the state after a count of steps."""
    states = {}

    def after(count):
        if count not in states:
            clean = Training()
            for _ in range(max(2 * count, 100)):
                clean.step()
                states.update([clean.state()])
        return states[count]

    return after


@pytest.mark.parametrize("wrap", [lambda step: step, lazy.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("handler", ["interrupts", "saves", "saves and interrupts"])
def test_a_step_is_whole_at_every_moment(handler, wrap, runner, cpu, undisturbed):
    training, saves = Training(wrap), []
    for _ in range(3):
        training.step(X).item()

    def handle():
        if "saves" in handler:
            saves.append(training.state())
        if "interrupts" in handler:
            interrupt()

    before, stride = held_bytes(), 3 if wrap is lazy.jit else 13
    with lazy.memory_budget(before + 3_000_000):
        for _ in at_each_moment(handle, lambda: training.step(X).item(), stride):
            for count, state in [*saves, training.state()]:
                assert abs(state - undisturbed(count)).max() <= 1e-5
            saves.clear()
            assert training.model(X).requires_grad
    assert training.state()[0] > 20
    del _  # The last interrupt's traceback holds a step.
    assert held_bytes() - before < 8 * training.model.weight.nbytes


def test_a_handler_can_save_a_step_that_only_just_fits_its_budget(cpu):
    before, training, counts = held_bytes(), Training(), []
    with lazy.memory_budget(before + 3.9 * training.model.weight.nbytes):
        training.step().item()

        def work():
            training.step().item()

        def save():
            holds_gradient = training.model.weight.grad is not None
            try:
                counts.append(training.state()[0])
            except lazy.BudgetError:  # A step that also keeps the gradient does not fit.
                refusals.append(holds_gradient)

        refusals = []
        taken = sum(1 for _ in at_each_moment(save, work, 29))
    assert all(refusals) and len(refusals) < taken / 20
    assert counts == sorted(counts) and training.state()[0] == 2 + taken - len(refusals)


def test_what_a_handler_computed_lets_go_of_its_history_before_the_next_plan(cpu):
    data, x = normal(1000, 250), lazy.asarray(X)
    for _ in range(20):  # So that it takes the short way, which looks at nothing else.
        (x * 2).realize()
    for moment in itertools.count(0, 5):
        total = lazy.asarray(data).sum()
        budget = held_bytes() + data.nbytes // 2
        if not at_moment(moment, total.item, (x * 2).realize)[0]:
            break
        with lazy.memory_budget(budget):
            assert lazy.arange(data.size, dtype=lazy.float32).realize().nbytes == data.nbytes
        del total


CHANGES = {
    "load": lambda model, other: model.load_state_dict(other),
    "cast": lambda model, other: model.half(),
    "backward": lambda model, other: model(X).sum().backward(),
    "clip": lambda model, other: nn.utils.clip_grad_value_(model.parameters(), 0.001),
    "clear": lambda model, other: model.zero_grad(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_parameter_changes_or_none_does(change):
    other, models = nn.Linear(140, 3).state_dict(), []

    def view(weight):
        return str(weight.dtype), weight.tolist(), weight.grad is not None and weight.grad.tolist()

    def prepare():
        (model := nn.Linear(140, 3))(X).sum().backward()
        models[:] = model, list(map(view, model.parameters()))

    prepare()
    for _ in at_each_moment(interrupt, lambda: CHANGES[change](models[0], other), 2):
        model, before = models
        assert (
            len({view(new) == old for new, old in zip(model.parameters(), before, strict=True)})
            == 1
        )
        prepare()


def test_a_schedule_moves_its_epoch_and_its_rates_together():
    optimizer = lazy.optim.SGD(nn.Linear(1, 1).parameters(), 1.0)
    schedules = lazy.optim.lr_scheduler
    parts = [schedules.ExponentialLR(optimizer, 0.5), schedules.ExponentialLR(optimizer, 0.9)]
    schedule = schedules.SequentialLR(optimizer, parts, [10**6])
    for _ in at_each_moment(interrupt, schedule.step):
        assert schedule.get_last_lr() == [0.5**schedule.last_epoch]
        assert parts[0].last_epoch == schedule.last_epoch


def test_no_mode_outlasts_its_block():
    weight, x = nn.Parameter([1.0]), nn.Linear(1, 1)

    def work():
        with lazy.no_grad(), lazy.use_device("numpy"), lazy.memory_budget("1GB"):
            lazy.grad(lambda t: x(t).sum())(weight)

    for _ in at_each_moment(interrupt, work):
        assert (weight * 2).requires_grad and not (pinned_device() or active_budget())
        assert (weight * 2)._node.origin.scope == ()


@pytest.mark.parametrize("same_budget", [True, False])
@pytest.mark.parametrize("reads", ["the new weights", "the step's input", "a small result"])
def test_a_refused_request_undoes_nothing_before_it(reads, same_budget, cpu):
    clean, training = Training(), Training()
    clean.step().item()
    budget, x = held_bytes() + 3_000_000, lazy.asarray(X) * 1
    with lazy.memory_budget(budget):
        training.step(x)
    requests = {
        "the new weights": lambda: training.model(lazy.ones((100_000, 140), "float32")),
        "the step's input": lambda: x[:, None] + lazy.arange(1e5, dtype="float32")[:, None],
        "a small result": lambda: lazy.sort(
            training.model(lazy.ones((100_000, 140), "float32")).ravel()
        )[0],
    }
    with (
        pytest.raises(lazy.BudgetError),
        lazy.memory_budget(budget if same_budget else 1000),
        lazy.no_grad(),
    ):
        requests[reads]().numpy()
    assert training.state()[0] == 1
    np.testing.assert_allclose(training.state()[1], clean.state()[1], atol=1e-6)


@pytest.mark.parametrize("is_in_place", [True, False])
def test_what_was_built_on_an_undone_step_is_repaired(is_in_place):
    table = nn.Embedding(5, 3)
    optimizer, before = lazy.optim.SGD(table.parameters(), 1.0), table.weight.numpy()
    mean = lazy.zeros((5, 3), "float32")
    (loss := table(lazy.asarray([7])).sum()).backward()
    optimizer.step()
    stepped = table.weight._node
    with lazy.no_grad():
        mean = mean.__iadd__(table.weight) if is_in_place else mean + table.weight
    with pytest.raises(IndexError):
        loss.item()
    assert_same(mean, before)
    assert table.weight._node is not stepped and stepped.buffer is None


def test_what_a_custom_rule_saved_of_an_undone_step_is_repaired():
    table, square = nn.Embedding(5, 3), lazy.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, x), lambda x, g: (2 * x * g,))
    optimizer, before = lazy.optim.SGD(table.parameters(), 1.0), table.weight.numpy()
    (loss := table(lazy.asarray([7])).sum()).backward()
    optimizer.step()
    penalty = square(table.weight).sum()
    with pytest.raises(IndexError):
        loss.item()
    penalty.backward()
    assert_close(table.weight.grad, 2 * before)


def test_a_request_that_could_never_fit_releases_no_history():
    training = Training()
    later = training.model(X).sum()
    training.step().item()
    with pytest.raises(lazy.BudgetError), lazy.memory_budget(held_bytes() + 1000):
        lazy.arange(1e7, dtype="float32").realize()
    later.backward()
    assert_close(training.model.bias.grad, np.full(140, len(X), np.float32))


def test_a_parameter_updated_by_hand_from_a_bad_batch_goes_back():
    table = nn.Embedding(5, 3)
    before = table.weight.numpy()
    (loss := table(lazy.asarray([7])).sum()).backward()
    with lazy.no_grad():
        table.weight -= table.weight.grad
    with pytest.raises(IndexError):
        loss.item()
    assert_same(table.weight, before)
    assert table.weight.requires_grad and table.weight.grad is None


def test_a_bad_micro_batch_leaves_the_gradients_of_those_before_it():
    table = nn.Embedding(5, 3)
    for index in (1, 1, 7, 2):
        with pytest.raises(IndexError) if index == 7 else contextlib.nullcontext():
            (loss := table(lazy.asarray([index])).sum()).backward()
            loss.item()
    assert_close(table.weight.grad[:, 0], [0, 2, 1, 0, 0])


PREEMPTED = """
import os, signal, sys, threading, numpy as np, lazy
from tests.scheduler.test_transactions import Training, X
training, saved = Training(lazy.jit if sys.argv[2] == "jit" else lambda step: step), []

def save(*_):
    lazy.save_checkpoint(sys.argv[1], model=training.model, optimizer=training.optimizer)
    (resumed := Training()).restart(list(lazy.load_checkpoint(sys.argv[1]).values()))
    saved.append(resumed.state())

training.step(X).item(), save()
signal.signal(signal.SIGALRM, save)
for attempt in range(40):
    signal.setitimer(signal.ITIMER_REAL, 0.0002 + attempt * 5e-5)
    while len(saved) < attempt + 2:
        training.step(X).item()
clean, worst = Training(), 0
clean.step()
for count, state in [*saved, training.state()]:
    while clean.state()[0] < count:
        clean.step()
    worst = max(worst, abs(clean.state()[1] - state).max())
print(worst)
"""


@pytest.mark.parametrize("kind", ["plain", "jit"])
def test_a_real_signals_handler_saves_checkpoints_of_whole_steps(kind, tmp_path):
    path = str(tmp_path / "run.safetensors")
    assert float(python("-c", PREEMPTED, path, kind, LAZY_DEVICE="cpu")) < 1e-5


def test_a_trace_takes_no_result_for_a_constant_because_a_handler_computed_it():
    totals = []

    def work():
        totals[:] = total, add = (
            lazy.zeros((), "float32"),
            lazy.jit(lambda x: total.fill(total + x * 2)),
        )
        add(lazy.asarray(1.0, "float32"))

    for _ in at_each_moment(lambda: totals and totals[0].item(), work, 7):
        total, add = totals
        for value in (10.0, 100.0, 1000.0):
            add(lazy.asarray(value))
        assert total.item() == 2222


def test_a_request_that_takes_in_interrupted_gradients_finishes_their_plan(cpu):
    model, x = nn.Linear(140, 140), lazy.asarray(X)

    def prepare():
        model.zero_grad()
        for _ in range(2):  # The second pass adds to the gradients of the first, in place.
            (model(x) ** 2).mean().backward()

    prepare()
    expected = model.weight.grad.numpy()
    prepare()
    for _ in at_each_moment(interrupt, lambda: model.weight.grad.realize(), 11):
        (model(x) ** 2).mean().item()
        assert_close(model.weight.grad, expected)
        gc.collect()  # Else, without the GIL, old tracebacks add moments as fast as they pass.
        prepare()
