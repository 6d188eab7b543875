"""Whatever a script does with its state, a jitted function gives it what a plain one does.

Each story takes `jit`, or a wrapper that does nothing, and yields all that it observes.
"""

import contextlib
import copy
import gc
import math
import threading
from collections import defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest

import lazy
from lazy import nn, optim
from lazy.nn import functional as F
from tests.budgets import held_bytes
from tests.oracles import normal
from tests.stories import assert_same_story, plainly, story_list

STORIES, story = story_list()
CALLS = range(5)


def batch(seed):
    return lazy.asarray(normal(6, 4, seed=seed)), lazy.asarray((np.arange(6) + seed) % 3)


def train(model, optimizer, x, y):
    (loss := F.cross_entropy(model(x), y)).backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


@story(most_calls=8)
def a_new_optimizer_layer_or_model_takes_over(jit):
    model = nn.Sequential(nn.Linear(4, 3), nn.Dropout(0.1))
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
    step = jit(lambda x, y: train(model, optimizer, x, y))
    yield [step(*batch(n)) for n in CALLS]
    optimizer = optim.Adam(model.parameters(), 0.1)
    yield [step(*batch(n)) for n in CALLS]
    setattr(model, "0", nn.Linear(4, 3).requires_grad_(False))
    model.add_module("2", nn.Linear(3, 3))
    yield [step(*batch(n)) for n in CALLS]
    model = nn.Linear(4, 3)
    optimizer = optim.SGD(model.parameters(), 0.1)
    yield [step(*batch(n)) for n in CALLS]


class Shifted:
    def __call__(self, x):
        return x + SHIFTS[-1]


SHIFTS = deque()


@story(most_calls=4)
def names_are_bound_anew_while_the_old_tensors_live_on(jit):
    class Holder:
        scale = first = lazy.ones(())

    SHIFTS.clear()
    SHIFTS.append(lazy.ones(()))
    shifted, holder = Shifted(), Holder()
    f = jit(lambda x, holder: shifted(x) * holder.scale)
    for change in (
        lambda: SHIFTS.append(SHIFTS[0] + 1),
        lambda: setattr(Holder, "scale", Holder.first * 3),
        SHIFTS.pop,
        list,
    ):
        yield [f(lazy.ones(()), holder) for _ in CALLS]
        change()


@story()
def state_that_is_also_returned_moves_on(jit):
    state = SimpleNamespace(h=lazy.ones(2))

    @jit
    def advance(x):
        state.h = state.h * 2 + x
        return state.h

    kept = [state.h]
    kept += [advance(lazy.ones(2)) for _ in range(12)]
    yield kept


@story()
def buffers_are_swapped(jit):
    old, new = lazy.ones(2), lazy.zeros(2)

    @jit
    def advance():
        nonlocal old, new
        new[...] = old * 2 + new
        old, new = new, old

    for _ in CALLS:
        advance()
        yield old, new


@story()
def arguments_and_results_are_logged(jit):
    inputs, outputs = [], []
    first = jit(lambda x: inputs.append(x) or x + 1)
    second = jit(lambda x: outputs.append(x * 2) or outputs[-1])
    yield [second(first(lazy.full((), n))) for n in CALLS], inputs, outputs


@story()
def a_dict_that_is_an_argument_is_changed(jit):
    @jit
    def advance(state, rate):
        state["w"] = state["w"] * rate
        state["log"].append(rate)

    state = defaultdict(list, w=lazy.ones(2))
    log = state["log"]
    for n in CALLS:
        advance(state, n + 0.5)
    yield state["w"], log


@story(most_calls=2)
def one_tensor_is_two_arguments(jit):
    @jit
    def f(a, b):
        a += 1
        return a * b

    x, y = lazy.ones(2), lazy.ones(2)
    for pair in [(x, y), (x, x), (y, x), (y, y)]:
        yield f(*pair), x, y


@story(most_calls=2)
def a_copy_is_brought_up_to_date(jit):
    weights = lazy.asarray([1.0, 2.0])
    best = weights.copy()
    keep = jit(lambda: best.fill(weights))
    for _ in CALLS:
        keep()
        yield best
        weights += 1


@story(most_calls=6)
def gradients_accumulate_and_the_old_ones_are_kept(jit):
    model = nn.Linear(4, 3)
    optimizer = optim.SGD(model.parameters(), 0.1)
    accumulate = jit(lambda x, y: F.cross_entropy(model(x), y).backward())
    finish = jit(lambda: optimizer.step() or optimizer.zero_grad())
    finish()
    for _ in range(3):
        yield [accumulate(*batch(n)) or model.weight.grad for n in CALLS]
        finish()
        yield model.weight


@story()
def an_argument_is_made_to_collect_gradients(jit):
    @jit
    def f(x):
        x.requires_grad = True
        (x * x).sum().backward()

    for n in CALLS:
        f(x := lazy.asarray([1.0, n]))
        yield x.grad


@story()
def the_function_raises_after_it_has_changed_an_argument(jit):
    @jit
    def f(x, limit):
        x += 1
        if limit < 0:
            raise KeyError

    x = lazy.zeros(2)
    for limit in (-1.0, 1.0, 1.0, -1.0, 1.0):
        try:
            f(x, limit)
        except KeyError:
            yield -1
        yield x


@story()
def a_model_with_a_jitted_method_is_copied(jit):
    class Model(nn.Linear):
        def predict(self, x):
            with lazy.no_grad():
                return self(x)

    model = Model(4, 3)
    model.fast = lazy.jit(model.predict) if jit is not plainly else model.predict
    yield [model.fast(batch(n)[0]) for n in CALLS]
    twin = copy.deepcopy(model)
    twin.weight.data = 0
    yield [twin.fast(batch(n)[0]) for n in CALLS]


@story(most_calls=4)
def two_optimizers_with_loss_scaling_a_schedule_an_average_and_bad_labels(jit):
    first, second = nn.Linear(4, 4), nn.Linear(4, 3)
    model = nn.Sequential(first, nn.Tanh(), second)
    optimizers = [optim.Adam(first.parameters(), 0.1), optim.SGD(second.parameters(), 0.1, 0.9)]
    scaler, mean = optim.GradScaler(growth_interval=2), optim.swa_utils.AveragedModel(model)
    schedule = optim.lr_scheduler.StepLR(optimizers[0], 2, 0.5)
    first.weight.register_hook(lambda gradient: gradient * 2)

    @jit
    def step(x, y, weight):
        scaler.scale(loss := F.cross_entropy(model(x), y) * weight).backward()
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        model.zero_grad()
        schedule.step()
        mean.update_parameters(model)
        return loss.detach()

    for n in range(9):
        x, y = batch(n)
        try:
            yield step(x, y + 7 * (n in (0, 6)), 1e38 if n == 4 else 1.0).item() * (n != 4)
        except IndexError:
            yield -1
        yield list(model.parameters()), list(mean.parameters()), scaler.get_scale()


@story()
def results_are_objects_or_hold_no_tensor(jit):
    boxed, bare = jit(lambda s: SimpleNamespace(twice=s * 2)), jit(lambda s: divmod(7, s + 1)[1])
    for s in (1.0, 2.0, 1.0, 4.0):
        yield float(boxed(s).twice), bare(s)


@story()
def another_thread_assigns_during_the_trace(jit):
    other = lazy.zeros(2)
    workers = [threading.Thread(target=lambda: other.fill(other + 1) or other.realize())]

    @jit
    def double(x):
        while workers:
            workers[0].start()
            workers.pop().join()
        return x * 2

    for _ in CALLS:
        yield double(lazy.ones(2)), other
        other += 5


@story()
def an_optimizer_with_its_own_step_counts_and_follows_a_schedule(jit):
    class Decaying(optim.Optimizer):
        @lazy.no_grad()
        def step(self):
            for weight in (group := self.param_groups[0])["params"]:
                count = self.state[weight]["count"] = self.state[weight].get("count", 0) + 1
                weight -= group["lr"] / count * weight.grad

    model = nn.Linear(4, 3)
    optimizer = Decaying(model.parameters(), {"lr": 0.5})
    schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    step = jit(lambda x, y: (train(model, optimizer, x, y), schedule.step()))
    yield [step(*batch(n)) for n in CALLS]


@story(most_calls=1)
def the_rate_of_a_schedule_is_returned(jit):
    schedule = optim.lr_scheduler.StepLR(optim.SGD(nn.Linear(1, 1).parameters(), 1.0), 1, 0.5)
    advance = jit(lambda: schedule.step() or schedule.get_last_lr())
    yield [advance() for _ in CALLS]


@story(most_calls=3)
def a_tensor_that_is_changed_is_an_argument_and_closed_over(jit):
    total = lazy.ones(2)
    by_name = jit(lambda x: total.fill(total + 1) or x * 2)
    for is_shared in (False, False, True, True, False, True):
        yield by_name(total if is_shared else total.copy()), total


@story(most_calls=2)
def an_argument_that_is_changed_is_also_closed_over(jit):
    total = lazy.ones(2)
    f = jit(lambda x: x.fill(x + 1) or total * 2)
    for is_shared in (True, True, False, False, True):
        yield f(total if is_shared else total.copy()), total


@story(most_calls=2)
def results_are_the_very_tensors_that_went_in(jit):
    kept = lazy.ones(2)
    f = jit(lambda x: (x, kept))
    for _ in CALLS:
        first, second = f(x := lazy.zeros(2))
        yield first is x, second is kept


@story(most_calls=1)
def an_array_that_is_an_argument_is_changed_in_place(jit):
    @jit
    def double(array):
        array *= 2

    array = np.ones(3, np.float32)
    for _ in CALLS:
        double(array)
        yield array.copy()


@story()
def a_step_reads_its_loss_half_way(jit):
    model = nn.Linear(4, 3)
    optimizer = optim.Adam(model.parameters(), 0.1)

    @jit
    def step(x, y, scale):
        train(model, optimizer, x, y)
        first = train(model, optimizer, x * scale, y).item()
        return first, train(model, optimizer, x, y) * scale

    yield [step(*batch(n), n + 0.5) for n in range(7)], model.weight


@story(most_calls=2)
def weights_are_decayed_by_hand_before_the_step(jit):
    model = nn.Linear(4, 3)
    optimizer = optim.SGD(model.parameters(), 0.1)

    @jit
    def step(x, y):
        model.weight.data = model.weight * 0.9
        return train(model, optimizer, x, y)

    yield [step(*batch(n)) for n in CALLS], model.weight


@story(most_calls=2)
def a_critic_with_batch_norm_is_stepped_and_then_frozen(jit):
    maker, critic = nn.Linear(4, 4), nn.BatchNorm1d(4)
    first, second = optim.SGD(critic.parameters(), 0.1), optim.SGD(maker.parameters(), 0.1)

    @jit
    def step(x, y):
        train(critic, first, x, y)
        train(nn.Sequential(maker, critic.requires_grad_(False)), second, x, y)
        critic.requires_grad_(True)

    for n in CALLS:
        step(*batch(n))
    yield critic.state_dict(), maker.weight


@story(most_calls=3)
def one_parameter_gets_a_step_ahead_of_the_other(jit):
    model = nn.Sequential(nn.Dropout(0.1), layer := nn.Linear(4, 3))
    optimizer = optim.Adam(model.parameters(), 0.1)
    step = jit(lambda x, y: train(model, optimizer, x, y))
    for _ in range(2):
        yield [step(*batch(n)) for n in CALLS], model.state_dict()
        layer.bias.sum().backward()
        optimizer.step()
        optimizer.zero_grad()


@story()
def an_inner_loop_has_an_optimizer_of_its_own(jit):
    @jit
    def adapt(x, y):
        optimizer = optim.Adam([weight := nn.Parameter(x[:4, :3])], 0.1)
        for _ in range(2):
            train(lambda x: x @ weight, optimizer, x, y)
        return weight.detach()

    yield [adapt(*batch(n)) for n in CALLS]


@story()
def a_schedule_is_started_again_on_every_call(jit):
    optimizer = optim.SGD(nn.Linear(1, 1).parameters(), 1.0)
    restart = jit(lambda: optim.lr_scheduler.LambdaLR(optimizer, lambda _: 0.5) and None)
    for n in CALLS:
        optimizer.param_groups[0]["lr"] = float(n)
        restart()
        yield optimizer.param_groups[0]["lr"]


@pytest.mark.parametrize(("tell", "most_calls"), STORIES)
def test_a_story_goes_the_same_way(tell, most_calls):
    assert_same_story(tell, most_calls)


@pytest.mark.parametrize("bad_call", [0, 2])
def test_a_call_with_a_bad_index_assigns_nothing(bad_call):
    total, count, table = lazy.zeros(()), lazy.zeros(()), lazy.asarray([1.0, 10.0])
    add = lazy.jit(lambda index, count: total.fill(total + table[index]) or count.fill(count + 1))
    for n in CALLS:
        with pytest.raises(IndexError) if n == bad_call else contextlib.nullcontext():
            add(lazy.asarray(7 if n == bad_call else 1), count)
    assert (total.item(), count.item()) == (40, 4)


def test_a_replay_moves_its_inputs_to_the_disk(cpu, tmp_path):
    before = held_bytes()
    tables = [lazy.asarray(np.full(250_000, n, np.float32)) for n in range(3)]
    total = lazy.jit(lambda: sum((each.fill(each + 1) or each).max() for each in tables))
    assert total().item() == 6
    with lazy.memory_budget(before + 2_500_000, spill_dir=tmp_path):
        assert ([total().item() for _ in range(3)], total.replays) == ([9, 12, 15], 3)
        assert held_bytes() < before + 2_500_000


def test_tracing_pins_no_other_tensor():
    bystander = lazy.ones(2) * 2
    with lazy.use_device("numpy"):
        lazy.jit(lambda x: x + 1)(np.ones(2))
    assert bystander.device == "auto"


def test_a_function_that_is_never_replayed_stops_being_traced_and_still_gets_tensors():
    f = lazy.jit(lambda x, s: x.detach() * math.sqrt(s))
    assert [f(np.ones(()), float(n * n)).item() for n in range(12)] == list(range(12))
    assert (f.traces, f.replays) == (8, 0)


def test_tensors_that_the_collector_has_frozen_are_still_followed():
    scale = lazy.ones(())
    f = lazy.jit(lambda: scale * 2)
    gc.freeze()
    assert [scale.fill(n) or f().item() for n in CALLS] == [0, 2, 4, 6, 8]


def test_a_rate_that_was_an_argument_can_be_saved(tmp_path):
    optimizer = optim.SGD(nn.Linear(2, 2).parameters(), 0.1)
    lazy.jit(lambda rate: optimizer.param_groups[0].update(lr=rate))(0.5)
    lazy.save_checkpoint(path := tmp_path / "run.npz", optimizer=optimizer)
    assert lazy.load_checkpoint(path)["optimizer"]["param_groups"][0]["lr"] == 0.5


def test_tensors_that_a_failed_replay_gave_one_value_each_get_their_own_back():
    first, second, table = lazy.zeros(()), lazy.zeros(()), lazy.asarray([1.0, 10.0])

    @lazy.jit
    def assign(index):
        first[...] = second[...] = table[index] + 1

    for _ in range(3):
        assign(lazy.asarray(1))
    first[...], second[...] = lazy.asarray(3.0), lazy.asarray(4.0)
    with pytest.raises(IndexError):
        assign(lazy.asarray(7))
    assert (first.item(), second.item()) == (3, 4)
    assert assign.replays >= 2
