"""Values over time: assignment, pending graphs, plan reuse, and deferred optimizer steps."""

import gc

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.devices.usage import Usage
from lazy.graph.traversal import ancestry, needed
from lazy.scheduler.cache import record_of
from lazy.scheduler.requests import limits
from tests.oracles import assert_close, assert_same, flattened, launches, normal, this_line


def plans_made():
    return record_of.cache_info().misses


def test_pending_work_never_sees_a_later_write(device):
    source = np.arange(5000, dtype=np.float32)
    x = lazy.asarray(source).realize()
    doubled, unread = x * 2, lazy.asarray(source) * 2
    x += 1
    x[5] = 0
    source[:] = 7
    x.numpy()[:] = 9
    for each in (doubled, unread):
        assert_same(each, np.arange(5000, dtype=np.float32) * 2)
    assert x[4:7].tolist() == [5, 0, 7]


@pytest.mark.parametrize("length", [5, 1_000_000])
def test_overlapping_assignments_read_the_old_values(length, device):
    x, expected = lazy.arange(length).realize(), np.arange(length)
    for each in (x, expected):
        each[1:] = each[:-1]
        each += each[::-1]
    assert_same(x, expected)


def test_a_view_keeps_its_memory_out_of_the_pool(cpu):
    view = (lazy.ones(5000, "float32") * 3).numpy(copy=False)
    assert (lazy.ones(5000, "float32") * 4).numpy()[0] == 4
    assert (view == 3).all()
    assert not view.flags.writeable


def test_a_running_metric_stays_bounded(cpu):
    total, largest = lazy.zeros((), "float32"), 0
    for step in range(100_000):
        total += 0.5
        if step % 5000 == 0:
            largest = max(largest, len(ancestry([total._node])))
    assert total.item() == 50_000
    assert largest <= 2 * limits.MOST_PENDING_NODES + 10


def test_a_forgotten_total_lets_go_of_released_history(monkeypatch):
    monkeypatch.setattr(limits, "MOST_PENDING_NODES", 200)
    monkeypatch.setattr(limits.next_check, "tick", 0)
    weight, total = lazy.ones(3, "float32", requires_grad=True), 0
    for _ in range(1000):
        loss = (weight * weight).sum()
        total += loss
        loss.backward()
    assert len(ancestry([total._node, weight.grad._node])) < 2000
    assert (total.item(), weight.grad.tolist()) == (3000, [2000] * 3)


def test_a_forgotten_total_lets_go_of_its_batches(cpu):
    batch, total = np.ones(8 << 20, np.float32), 0
    gc.collect()
    before = most = Usage.live
    for _ in range(80):
        total += lazy.asarray(batch).max()
        most = max(most, Usage.live)
    assert total.item() == 80
    assert most - before <= 2 * limits.MOST_STRANDED_BYTES + 2 * batch.nbytes


@pytest.mark.parametrize("realized", [True, False])
def test_a_very_long_chain_needs_no_recursion(realized, cpu):
    x, expected = lazy.ones(37, lazy.float64, requires_grad=not realized), np.ones(37)
    for _ in range(100_000):
        x, expected = lazy.sin(x), np.sin(expected)
    if realized:
        assert_close(x, expected, 1e-9)
    else:
        assert len(ancestry([x._node])) > 100_000
        del x


def test_shared_work_is_done_once(device):
    x = lazy.asarray(np.ones(2001, np.float32))
    for _ in range(60):
        x = x + x
    assert_same(x, np.full(2001, 2.0**60, np.float32))


def test_a_loop_that_reads_only_a_summary_does_not_recompute_its_past(cpu):
    x = lazy.asarray(normal(5000))
    for _ in range(50):
        x = lazy.cos(x)
        size = x.max().item()
    assert size == pytest.approx(0.739085)
    assert len(needed([x._node])) <= 3


@pytest.mark.parametrize("device", ["cpu", "webgpu:default", "emulated-cuda"], indirect=True)
def test_scalars_and_slice_offsets_are_arguments(device):
    data = normal(131, 70)
    x = (lazy.asarray(data) + 0).realize()  # On the device, so that no first plan has to move it.
    for build, expected in [
        (lambda n: x * (n - 2.0) + 1, lambda n: data * np.float32(n - 2) + 1),
        (lambda n: x[n : n + 32], lambda n: data[n : n + 32]),
        (lambda n: x[n, 3:] @ x[:, 3:].T, lambda n: data[n, 3:] @ data[:, 3:].T),
        (lambda n: x[n : n + 32] @ x.T, lambda n: data[n : n + 32] @ data.T),
    ]:
        build(0).realize()
        before = plans_made()
        with lazy.profile() as profile:
            for n in range(0, 100, 3):
                assert_close(build(n), expected(n))
        assert (profile.compiles, plans_made()) == (0, before)


class Training:
    def __init__(self):
        lazy.random.seed(0)
        self.model = nn.Sequential(nn.Linear(20, 70), nn.GELU(), nn.Linear(70, 5))
        self.optimizer = lazy.optim.AdamW(self.model.parameters(), lr=0.01)
        self.inputs, self.labels = normal(64, 20), np.arange(64) % 5

    def step(self, labels=None):
        self.logits = logits = self.model(self.inputs)
        loss = nn.functional.cross_entropy(logits, self.labels if labels is None else labels)
        self.line = this_line(-1)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def weights(self):
        return flattened(self.model.parameters())


def test_the_update_rides_along_with_the_loss(cpu):
    training = Training()
    with lazy.profile() as profile:
        loss = training.step()
    assert profile.launches == 0
    loss.item()
    assert all(each.is_realized for each in training.model.parameters())
    with lazy.profile() as profile:
        training.step().item()
    assert sum("matmul" in event.name for event in profile.events) == 2 + 3


def test_a_loop_that_seldom_reads_its_loss_has_one_plan(cpu):
    training = Training()
    loss = training.step()
    del training.logits  # Held, they would be one more result of the steps that are read.
    first = loss.item()
    before = plans_made()
    for step in range(1, 201):
        training.optimizer.param_groups[0]["lr"] = 0.01 * 0.999**step
        loss = training.step()
        del training.logits
        if step % 100 == 0:
            last = loss.item()
    assert plans_made() == before
    assert last < first / 10


def test_two_optimizers_on_one_loss_share_its_plan(cpu):
    a, b = (lazy.asarray(normal(40, 40, seed=seed), requires_grad=True) for seed in range(2))
    optimizers = [lazy.optim.SGD([each], lr=0.1) for each in (a, b)]
    loss = ((a @ b) ** 2).mean()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
    loss.item()
    assert launches(a, b) == 0


@pytest.mark.parametrize("reads_loss", [True, False])
@pytest.mark.parametrize("good_steps", [0, 2])
def test_a_bad_label_costs_one_error_and_one_step(reads_loss, good_steps, device):
    clean, spoiled = Training(), Training()
    for _ in range(good_steps):
        clean.step()
        spoiled.step()
    loss = spoiled.step(np.where(np.arange(64) == 9, 5, spoiled.labels))
    with pytest.raises(IndexError) as error:
        loss.item() if reads_loss else spoiled.step()
    assert spoiled.line in str(error.value)
    spoiled.optimizer.zero_grad()
    np.testing.assert_array_equal(spoiled.weights(), clean.weights())
    assert spoiled.step().item() == clean.step().item()
    np.testing.assert_array_equal(spoiled.weights(), clean.weights())


def test_a_bad_index_elsewhere_loses_no_step():
    clean, other = Training(), Training()
    clean.step()
    loss = other.step()
    with pytest.raises(IndexError):
        lazy.realize(loss, lazy.ones(3, "float32")[[5]])
    np.testing.assert_array_equal(other.weights(), clean.weights())


@pytest.mark.parametrize("order", ["step read clear", "read step clear", "step clear"])
def test_one_bad_batch_raises_once_in_any_order_of_the_loop(order):
    training, errors = Training(), 0
    for step in range(7):
        labels = training.labels + 5 * (step == 2)
        loss = nn.functional.cross_entropy(training.model(training.inputs), labels)
        optimizer = training.optimizer
        actions = {"step": optimizer.step, "read": loss.item, "clear": optimizer.zero_grad}
        try:
            loss.backward()
            for action in order.split():
                actions[action]()
        except IndexError:
            errors += 1
    assert errors == 1
    assert np.isfinite(training.weights()).all()


def test_a_bad_step_is_undone_after_its_optimizer_is_gone():
    training = Training()
    before = training.weights()
    training.step(training.labels + 5)
    del training.optimizer
    with pytest.raises(IndexError):
        training.weights()
    np.testing.assert_array_equal(training.weights(), before)


def launches_of_each(step, count=12):
    counts = []
    for _ in range(count):
        with lazy.profile() as profile:
            step()
        counts.append(profile.launches)
    return counts


@pytest.mark.parametrize("reads_loss", [True, False])
def test_state_carried_through_training_is_not_recomputed_from_the_start(reads_loss, cpu):
    layer, state = nn.Linear(40, 40), [lazy.ones((30, 40), "float32")]
    optimizer = lazy.optim.SGD(layer.parameters())

    def step():
        state[0] = lazy.tanh(layer(state[0].detach()))
        (loss := (state[0] ** 2).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        return reads_loss and loss.item()

    assert len(set(launches_of_each(step)[4:])) == 1


def test_state_that_passes_through_a_layer_is_not_either(cpu):
    layer, state = nn.Linear(40, 40), [lazy.ones((30, 40), "float32")]

    @lazy.no_grad()
    def step():
        state[0] = lazy.tanh(layer(state[0]))
        state[0].sum().item()

    assert len(set(launches_of_each(step)[4:])) == 1


def test_metrics_that_are_kept_unread_do_not_keep_their_weights(cpu):
    training, accuracies = Training(), []
    for _ in range(5):
        training.step()
        accuracies.append((training.logits.argmax(1) == training.labels).mean())
    assert [each.is_realized for each in accuracies] == [True] * 4 + [False]


def test_a_metric_with_a_bad_index_loses_no_step():
    clean, other = Training(), Training()
    loss = other.step()
    metric = other.logits[0, lazy.asarray(9)]
    assert loss.item() == clean.step().item()
    np.testing.assert_array_equal(other.weights(), clean.weights())
    with pytest.raises(IndexError):
        metric.item()


def test_gradients_read_one_at_a_time_share_their_backward_pass(cpu):
    model = nn.Sequential(*(nn.Linear(30, 30) for _ in range(8)))
    model(normal(20, 30)).sum().backward()
    counts = [launches(abs(each.grad).max()) for each in model.parameters()]
    assert set(counts[2:]) == {1}


def test_a_leaf_over_a_pending_scalar_is_read_afresh_each_time():
    for value in (1.0, 3.0):
        x = lazy.full(2, value)
        x.requires_grad = True
        (x * x).sum().backward()
        assert x.grad.tolist() == [2 * value] * 2
