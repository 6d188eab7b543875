"""A jitted function gives and leaves the same objects as a plain one, and no stand-ins."""

import json
import math
import time
from collections import OrderedDict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import lazy
from lazy import nn, optim
from tests.stories import assert_same_story, story_list

STORIES, story = story_list()
CALLS = range(5)


def leaf():
    return lazy.asarray([1.0, 2.0], requires_grad=True)


@story(most_calls=1)
def a_kept_gradient_is_clipped_in_place(jit):
    w = leaf()
    clip = jit(lambda: nn.utils.clip_grad_norm_([w], 0.5))
    for _ in CALLS:
        (w * w).sum().backward()
        kept = w.grad
        yield clip(), kept, kept is w.grad


@story(most_calls=3)
def a_gradient_is_changed_in_place_and_then_replaced(jit):
    w = leaf()

    @jit
    def halve():
        w.grad *= 0.5

    for n in range(7):
        (w * w).sum().backward()
        kept = w.grad if n in (0, 4) else None
        halve()
        yield kept, w.grad.copy(), kept is w.grad


@story(most_calls=2)
def a_gradient_is_returned(jit):
    w = leaf()
    f = jit(lambda x: (w * x).sum().backward() or w.grad)
    for n in CALLS:
        gradient = f(lazy.full(2, n + 1.0))
        gradient *= 2
        yield w.grad.copy()


@story(most_calls=2)
def an_argument_is_sometimes_a_gradient(jit):
    w = leaf()
    f = jit(lambda x: x.fill(x * 2) or w.grad + 1)
    for is_gradient in (False, False, True, True, False, True):
        (w * w).sum().backward()
        yield f(w.grad if is_gradient else lazy.ones(2)), w.grad.copy()


@story(most_calls=1)
def gradients_are_passed_with_their_parameters(jit):
    w = leaf()

    @jit
    @lazy.no_grad()
    def descend(weight, gradient):
        weight -= 0.1 * gradient
        weight.grad = None

    for _ in CALLS:
        (w * w).sum().backward()
        descend(w, w.grad)
        yield w.detach(), w.grad is None


@story()
def a_gradient_has_a_name_until_it_is_replaced(jit):
    w = leaf()
    w.sum().backward()
    first = w.grad
    clear = jit(lambda: first.fill(0) or w * 1 is None)
    for _ in CALLS:
        clear()
        yield w.grad.copy()
        w.sum().backward()


@story(most_calls=1)
def a_new_tensor_is_returned_twice(jit):
    f = jit(lambda x: (y := x * 2, {"same": y}, y.copy()))
    for n in CALLS:
        first, second, third = f(lazy.full(2, n))
        first += 1
        yield second, third


@story()
def a_result_is_of_a_subclass(jit):
    f = jit(lambda x: nn.Parameter(x * 2, requires_grad=False))
    yield [isinstance(f(lazy.ones(2)), nn.Parameter) for _ in CALLS]


@story()
def the_function_asks_whether_a_tensor_is_computed(jit):
    w = lazy.ones(2) * 2
    first, second = jit(lambda: w.is_realized), jit(lambda: w.location is None)
    for _ in CALLS:
        w += 1
        yield first(), second()
        w.realize()
        yield first(), second()


@story()
def a_stored_float_is_at_first_the_one_that_was_there(jit):
    state, last = SimpleNamespace(rate=0.5), 0.5
    optimizer = optim.SGD([leaf()], 0.5)

    @jit
    def in_variable(rate):
        nonlocal last
        last = rate

    in_attribute = jit(lambda rate: setattr(state, "rate", rate))
    in_group = jit(lambda rate: optimizer.param_groups[0].update(lr=rate))
    for rate in (0.5, 0.5, 0.25, 0.25, 2.0):
        in_variable(rate), in_attribute(rate), in_group(rate)
        yield last, state.rate, optimizer.param_groups[0]["lr"], type(last) is float


@dataclass(slots=True)
class Entry:
    rate: float


@story()
def floats_are_stored_and_returned_inside_new_objects(jit):
    log, recent, by_rate = [], deque(maxlen=2), {}

    @jit
    def f(rate):
        log.append((1, {"rate": rate}, Entry(rate * 2)))
        recent.append(rate)
        by_rate[rate] = 1
        return OrderedDict(rate=rate), SimpleNamespace(rates=[rate])

    for n in CALLS:
        ordered, boxed = f(n + 0.5)
        rates = [log[-1][1]["rate"], log[-1][2].rate, recent[-1], ordered["rate"], *boxed.rates]
        rates += by_rate
        yield [type(each) is float for each in rates], rates, type(ordered) is OrderedDict


def logged(record):
    return len(json.dumps(record))


@story()
def a_float_goes_to_code_that_needs_a_real_one(jit):
    functions = [
        lambda s: type(s) is float,
        lambda s: time.sleep(s / 1e6),
        lambda s: time.time() * 0 + logged({"rates": (s, s * 2)}),
        lambda s: (np.ones(2, np.float32) * s).itemsize,
        lambda s: (np.float32(2) * s).itemsize,
        lambda s: np.where(True, np.ones(2, np.float32), s).itemsize,
    ]
    for f in map(jit, functions):
        yield [f(n + 0.5) for n in CALLS]


@story()
def arithmetic_on_a_float_fails_on_some_calls(jit):
    def inverse(x, s):
        try:
            return x * (1 / s)
        except ZeroDivisionError:
            return x * 0

    for order in ([0.0, 2.0, 0.0, 4.0], [2.0, 0.0, 4.0]):
        f = jit(inverse)
        yield [f(lazy.ones(2), s) for s in order]


@story()
def a_schedule_runs_out_after_the_step(jit):
    w = leaf()
    optimizer = optim.SGD([w], 0.1)
    schedule = optim.lr_scheduler.LambdaLR(optimizer, [1.0, 0.5, 0.4, 0.3].__getitem__)

    @jit
    def step():
        w.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        return schedule.get_last_lr()

    for _ in range(6):
        try:
            yield step()
        except IndexError:
            yield -1
        yield w.detach()


@story()
def a_test_fails_between_draws_and_a_schedules_steps(jit):
    w = leaf()
    optimizer = optim.Adam([w], 0.1)
    schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.9)

    @jit
    def step(s):
        (w * lazy.random.normal(2)).sum().backward()
        optimizer.step()
        schedule.step()
        if s > 1:
            schedule.step()
        if s > 2:
            w.grad = lazy.random.normal(2) * math.sqrt(s)

    for s in (0, 0, 0, 2, 0, 3, 2, 3, 4, 0, *range(5, 20), 0, 2):
        step(float(s))
        yield w.detach(), schedule.last_epoch, lazy.random.get_state()["draws"]


@story()
def a_batch_has_an_array_of_names(jit):
    f = jit(lambda batch: lazy.asarray(batch["x"]) * len(batch["names"][0]))
    for n in CALLS:
        yield f({"x": np.ones(2), "names": np.array(["a" * n])})


@story()
def the_rate_is_set_for_the_length_of_a_step(jit):
    w = leaf()
    (group,) = (optimizer := optim.SGD([w], 0.5, 0.9)).param_groups

    def step(rate):
        usual, group["lr"] = group["lr"], rate
        (w * lazy.random.normal(2)).sum().backward()
        optimizer.step()
        group["lr"] = usual

    for f in (jit(step), jit(lambda _: step(0.01))):
        for rate in (0.5, 0.5, 0.5, 0.5, 0.1, 0.2, 0.2):
            f(rate)
            yield w.detach()


@story()
def a_dict_with_an_array_and_a_float_is_examined(jit):
    f = jit(lambda batch: type(batch["pair"][1]) is float)
    batch = {"pair": (np.ones(2), 0.5)}
    yield [f(batch) for _ in CALLS], type(batch["pair"][0]) is np.ndarray


@pytest.mark.parametrize(("tell", "most_calls"), STORIES)
def test_a_story_goes_the_same_way(tell, most_calls):
    assert_same_story(tell, most_calls)


def test_a_test_that_keeps_failing_after_a_draw_ends_in_plain_calls():
    f = lazy.jit(lambda s: lazy.random.normal(2) * math.sqrt(s))
    for n in range(20):
        f(float(n))
    assert f.traces < 10


def test_a_failed_replay_leaves_the_gradient_of_a_pending_backward_pass():
    w = leaf()

    @lazy.jit
    def restart(index):
        w.grad = None
        w[index].backward()

    for _ in range(3):
        restart(lazy.asarray(0))
    (w * w).sum().backward()
    with pytest.raises(IndexError):
        restart(lazy.asarray(7))
    assert (w.grad.tolist(), restart.replays) == ([3, 4], 2)
