"""What Python 3.14 changes, and its free-threaded build, where most of these can first fail."""

import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lazy
from lazy.devices.host import PooledBuffer
from lazy.devices.host_pool import main_pool
from lazy.devices.usage import Usage
from lazy.graph.node import Clock
from lazy.graph.threads import UninheritedVar
from lazy.scheduler.lock import lock
from lazy.scheduler.requests.references import other_references, references_to
from tests.devices.test_pool import assert_books_balance
from tests.oracles import assert_close, normal
from tests.signals import at_each_moment, interrupt

THREADS = 6


def on_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def side_by_side(function):
    start = threading.Barrier(THREADS)

    def work(number):
        start.wait()
        return function(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, range(THREADS)))


def test_a_thread_started_inside_modes_is_in_none_of_them():
    def built():
        y = lazy.ones(100_000, requires_grad=True) * 2
        return y.requires_grad, y.device, y.sum().item()

    with lazy.no_grad(), lazy.use_device("cpu"), lazy.memory_budget(1000), lazy.profile() as seen:
        assert on_a_new_thread(built) == (True, "auto", 200_000)
    assert not seen.events


def test_an_uninherited_variable_stays_with_its_thread_even_in_a_copy_of_the_context():
    variable = UninheritedVar("mode", default="off")
    get, token = variable.get, variable.set("on")
    copy = contextvars.copy_context()
    assert (copy.run(get), on_a_new_thread(lambda: copy.run(get))) == ("on", "off")
    variable.reset(token)
    assert get() == "off"


def test_nodes_that_threads_build_get_distinct_and_rising_serials():
    x = lazy.ones(20_000, requires_grad=True)

    def serials(_):
        seen = [(Clock.ticks, (x + x)._node.serial, Clock.ticks) for _ in range(3000)]
        assert all(before < serial <= after for before, serial, after in seen)
        return [serial for _, serial, _ in seen]

    assert len(set(np.concatenate(side_by_side(serials)))) == THREADS * 3000


def test_threads_that_allocate_share_no_block_and_keep_the_counts():
    def allocate(number):
        for nbytes in [1000, 200_000] * 1500:
            view = PooledBuffer(nbytes, lazy.uint8).view((-1,))[::500]
            view[:] = number
            assert (view == number).all()

    before = Usage.live, main_pool.held_bytes()
    side_by_side(allocate)
    assert (Usage.live, main_pool.held_bytes()) == before
    assert_books_balance()


def test_threads_train_models_of_their_own_on_shared_data():
    x, truth = lazy.asarray(normal(200, 30)), normal(30, 1)
    y = x @ truth

    def train(number):
        with lazy.use_device("cpu"):
            weights = lazy.nn.Parameter(lazy.zeros((30, 1), lazy.float32))
            optimizer = lazy.optim.SGD([weights], lr=0.3)

            def step():
                optimizer.zero_grad()
                ((x @ weights - y * number) ** 2).mean().backward()
                optimizer.step()

            for each in [lazy.jit(step) if number % 2 else step] * 100:
                each()
            return weights.realize()

    for number, weights in enumerate(side_by_side(train)):
        assert_close(weights, truth * number)


def test_no_interrupt_leaves_the_lock_held():
    def work():
        with lock, lock:
            len("")

    for _ in at_each_moment(interrupt, work):
        assert not lock._is_owned()


def test_references_are_counted_alike_on_every_python():
    def through_a_call(borrowed):
        return other_references([borrowed])[0]

    item = object()
    assert (references_to(item), other_references([item])) == (0, [1])
    alias = item
    assert (references_to(item), references_to(alias), other_references([item])) == (1, 1, [2])
    del alias
    assert through_a_call(item) >= 1
