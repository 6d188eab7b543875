"""A plan writes over an input only if nothing else can reach it, and can always be finished."""

import itertools

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.devices.cpu.runtime.table import Table
from lazy.devices.host import PooledBuffer
from lazy.scheduler.cache import record_of
from lazy.scheduler.memory import plans
from lazy.scheduler.runtime import native
from tests.budgets import held_bytes
from tests.oracles import assert_close, assert_same, flattened, normal

pytestmark = pytest.mark.usefixtures("cpu")
DATA = normal(300, 211)


def address(tensor):
    return tensor.realize()._node.buffer.address


def test_a_value_that_nothing_else_has_is_overwritten():
    x = lazy.asarray(DATA)
    before = address(x)
    x = lazy.nn.functional.softmax(x * 2)
    assert lazy.explain(x).peak_bytes < 1.1 * DATA.nbytes
    assert address(x) == before
    assert_close(x, np.exp(2 * DATA) / np.exp(2 * DATA).sum(1, keepdims=True))


def test_a_value_that_is_read_elsewhere_in_the_kernel_is_not():
    x = lazy.asarray(DATA)
    x = x + x[::-1]
    assert_same(x, DATA + DATA[::-1])


def shared_through_dlpack(x):
    array = np.from_dlpack(x)
    return lambda: array


def read_by_a_pullback(x):
    product, pullback = lazy.vjp(lambda w: w * x, lazy.ones(DATA.shape, "float32"))
    product.realize()
    return lambda: pullback(lazy.ones(DATA.shape, "float32"))[0]


def kept_in_a_realized_history(x):
    w = lazy.ones(DATA.shape, "float32", requires_grad=True)
    product = (w * x).realize()
    return lambda: product.sum().backward() or w.grad


def held(make):
    return lambda x: lambda kept=make(x): kept  # noqa: B008


WAYS_TO_REACH = {
    "copy": held(lambda x: x.copy()),
    "pending": held(lambda x: x.T.T * 1),
    "twin": held(lambda x: lazy.Tensor(x, requires_grad=True)),
    "equal result": held(lambda x: x.flatten().reshape(DATA.shape).realize()),
    "view": held(lambda x: x.numpy(copy=False)),
    "dlpack": shared_through_dlpack,
    "pullback": read_by_a_pullback,
    "history": kept_in_a_realized_history,
}


@pytest.mark.parametrize("way", WAYS_TO_REACH)
def test_a_value_that_can_still_be_reached_keeps_its_memory(way):
    x = lazy.asarray(DATA)
    read = WAYS_TO_REACH[way](x)
    x += 1
    assert_same(x, DATA + 1)
    kept = read()
    with lazy.no_grad():
        np.testing.assert_array_equal(kept, DATA)


def test_a_value_behind_an_intermediate_that_is_held_keeps_its_memory():
    doubled = lazy.asarray(DATA) * 2
    assert_same(doubled + 1, DATA * 2 + 1)
    assert_same(doubled, DATA * 2)


def test_borrowed_memory_is_never_written():
    array = DATA.copy()
    weight = lazy.asarray(array, copy=False, requires_grad=True)
    optimizer = lazy.optim.SGD([weight], lr=1)
    weight.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    assert_same(weight, DATA - 1)
    np.testing.assert_array_equal(array, DATA)


def test_a_bad_index_is_found_before_anything_is_overwritten():
    weight = lazy.asarray(DATA, requires_grad=True)
    other = lazy.asarray(DATA, requires_grad=True)
    optimizer = lazy.optim.SGD([weight, other], lr=1)
    # The index is known only late, and the first weight's update does not wait for it.
    index = (other @ other.T @ other).argmax() + DATA.size
    (weight.sum() + other.reshape(-1)[index]).backward()
    del index
    optimizer.step()
    optimizer.zero_grad()
    with pytest.raises(IndexError):
        lazy.realize(weight, other)
    assert_same(weight, DATA)


class Training:
    def __init__(self):
        lazy.random.seed(0)
        self.model = nn.Sequential(nn.Linear(200, 300), nn.GELU(), nn.Linear(300, 200))
        self.optimizer = lazy.optim.AdamW(self.model.parameters(), lr=0.01)

    def step(self):
        loss = nn.functional.cross_entropy(self.model(normal(16, 200)), np.arange(16))
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def weights(self):
        return flattened(self.model.parameters())


def test_training_needs_no_second_copy_of_weights_or_moments():
    before, training = held_bytes(), Training()
    state = 3 * sum(each.nbytes for each in training.model.parameters())
    with lazy.memory_budget(before + 1.3 * state):
        training.step().item()
        places = [address(training.model[n].weight) for n in (0, 2)]
        for _ in range(3):
            training.step().item()
    assert [address(training.model[n].weight) for n in (0, 2)] == places


def test_weights_that_are_saved_before_a_step_stay_as_they_were():
    training = Training()
    training.step().item()
    weight = training.model[0].weight
    saved, view, expected = (
        weight.detach(),
        training.model[2].weight.numpy(copy=False),
        weight.numpy(),
    )
    copied = view.copy()
    training.step().item()
    assert_same(saved, expected)
    np.testing.assert_array_equal(view, copied)
    assert (weight.numpy() != expected).any()


@pytest.fixture(params=["packed", "stepped"])
def in_small_pieces(request, monkeypatch):
    monkeypatch.setattr(native, "_BYTES_PER_CALL", 300_000)
    if request.param == "stepped":
        monkeypatch.setattr(plans, "_MOST_PACKED_BYTES", -1)
    record_of.cache_clear()
    yield
    record_of.cache_clear()


@pytest.mark.parametrize("failure", ["before a launch", "after a launch", "allocation"])
def test_a_step_that_is_cut_short_anywhere_is_finished_later(failure, in_small_pieces, monkeypatch):
    clean = Training()
    losses = [clean.step().item() for _ in range(3)]
    owner, name = (PooledBuffer, "__init__") if failure == "allocation" else (Table, "run")
    original = getattr(owner, name)

    for fatal in itertools.count():
        training, calls = Training(), itertools.count()

        def failing(*args, fatal=fatal, calls=calls):
            is_fatal = next(calls) >= fatal  # An allocation that fails only once is made again.
            if not is_fatal or failure == "after a launch":
                original(*args)
            if is_fatal:
                raise MemoryError if failure == "allocation" else KeyboardInterrupt

        training.step().item()
        loss = training.step()
        with monkeypatch.context() as patched:
            patched.setattr(owner, name, failing)
            try:
                loss.item()
                break
            except (KeyboardInterrupt, MemoryError):
                pass
        assert [training.step().item(), loss.item()] == [losses[2], losses[1]]
        np.testing.assert_array_equal(training.weights(), clean.weights())
    assert fatal > 1
