"""Held tensors never leak what is behind them, in whatever order a loop reads and drops them."""

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.graph.traversal import needed
from lazy.scheduler.requests import companions, limits
from tests.budgets import held_bytes
from tests.oracles import assert_close, launches, normal

pytestmark = pytest.mark.usefixtures("cpu")
WIDTH = 300
LAYER_BYTES = 4 * WIDTH * WIDTH


def network(layers=2):
    lazy.random.seed(0)
    parts = [each for _ in range(layers) for each in (nn.Linear(WIDTH, WIDTH), nn.Tanh())]
    lazy.realize((model := nn.Sequential(*parts)).parameters())
    return model


def step(model, optimizer, x):
    loss = (model(x) ** 2).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def products(profile):
    return sum("matmul" in event.name for event in profile.events)


@pytest.mark.parametrize("wrap", [lambda step: step, lazy.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("reads_loss", [True, False])
def test_a_hand_written_average_keeps_no_old_weights(reads_loss, wrap):
    model, x = network(), lazy.asarray(normal(4, WIDTH))
    optimizer, weight = lazy.optim.SGD(model.parameters(), 0.5), model[0].weight
    train, before = wrap(lambda: step(model, optimizer, x)), held_bytes()
    means, expected = [each.detach().copy() for each in model.parameters()], weight.numpy()
    for _ in range(20):
        loss = train()
        with lazy.no_grad():
            for mean, each in zip(means, model.parameters(), strict=True):
                mean *= 0.5
                mean += 0.5 * each
        if reads_loss:
            loss.item()
            expected = 0.5 * expected + 0.5 * weight.numpy()
        assert held_bytes() - before < 4.5 * LAYER_BYTES
    assert_close(means[0], expected, 1e-5 if reads_loss else 0.5)


KEPT = {
    "predictions": lambda model, out: out.argmax(axis=1),
    "a row": lambda model, out: out[0].detach(),
    "a penalty with history": lambda model, out: (out**4).mean(),
    "a gradient's norm": lambda model, out: (model[0].weight.grad ** 2).sum(),
    "a weight's norm": lambda model, out: (model[0].weight.detach() ** 2).sum(),
    "a weight's norm with history": lambda model, out: (model[0].weight ** 2).sum(),
    "an evaluation with history": lambda model, out: model(normal(8, WIDTH)).mean(),
}


@pytest.mark.parametrize("reads_loss", [True, False])
@pytest.mark.parametrize("kept", KEPT)
def test_a_budget_that_passes_the_first_step_passes_them_all(kept, reads_loss):
    def history(limit):
        model, x, log = network(), lazy.asarray(normal(64, WIDTH)), []
        optimizer = lazy.optim.AdamW(model.parameters(), 0.01)
        with lazy.memory_budget(held_bytes() + limit):
            for _ in range(14):
                loss = ((out := model(x)) ** 2).mean()
                loss.backward()
                log.append(KEPT[kept](model, out))
                optimizer.step()
                if reads_loss:
                    loss.item()
                optimizer.zero_grad()
                if limit > 1e9:
                    lazy.realize(log)
            return [each.numpy() for each in log]

    np.testing.assert_allclose(history(10 * LAYER_BYTES), history(2e9), rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("read", ["before backward", "after backward", "never"])
def test_a_count_that_always_waits_for_the_next_step_keeps_a_budget(read):
    model, x, count = network(), lazy.asarray(normal(64, WIDTH)), 0
    optimizer = lazy.optim.SGD(model.parameters(), 0.01)
    with lazy.memory_budget(held_bytes() + 10 * LAYER_BYTES):
        for _ in range(20):
            loss = ((out := model(x)) ** 2).mean()
            count += (out.argmax(axis=1) >= 0).sum()
            loss_then_step(loss, optimizer, read)
        assert count.item() == 20 * 64


def loss_then_step(loss, optimizer, read):
    optimizer.zero_grad()
    if read == "before backward":
        loss.item()
    loss.backward()
    if read == "after backward":
        loss.item()
    optimizer.step()
    if read == "after the step":
        loss.item()


@pytest.mark.parametrize("read", ["before backward", "after backward"])
def test_a_loss_on_the_weights_of_a_pending_step_is_computed_once(read):
    model, x = network(), lazy.asarray(normal(64, WIDTH))
    optimizer = lazy.optim.SGD(model.parameters(), 0.01)
    with lazy.profile() as profile:
        for _ in range(4):
            loss_then_step((model(x) ** 2).mean(), optimizer, read)
        lazy.realize(model.parameters())
    assert products(profile) == 4 * (2 + 3)


def test_a_critics_step_is_not_repeated_for_the_gradients_that_it_leaves():
    maker, critic, x = network(1), network(1), lazy.asarray(normal(64, WIDTH))
    judging = lazy.optim.SGD(critic.parameters(), 0.01)
    with lazy.profile() as profile:
        fake = maker(x)
        loss_then_step(critic(fake.detach()).mean(), judging, "after the step")
        critic(fake).mean().backward()
    assert products(profile) == 2 + 1


def test_gradients_that_a_step_has_used_are_not_computed_again_only_to_be_cleared():
    model = network(1)
    optimizer = lazy.optim.SGD(model.parameters(), 0.01)
    with lazy.profile() as profile:
        for seed in range(3):
            (x := lazy.asarray(normal(64, WIDTH, seed=seed))).requires_grad = True
            model(x).sum().backward()
            nudged = (x + lazy.sign(x.grad)).detach()
            loss_then_step(model(nudged).mean(), optimizer, "after the step")
    assert products(profile) == 3 * (2 + 2)


def visits(monkeypatch, work):
    """How many nodes the rule for held tensors looks at."""
    counts, original = [], companions.computable

    def counted(*arguments):
        held, graph = original(*arguments)
        counts.append(len(graph))
        return held, graph

    with monkeypatch.context() as patch, lazy.use_device("numpy"):
        patch.setattr(companions, "computable", counted)
        work()
    return sum(counts)


@pytest.mark.parametrize("kept", ["a total of losses", "unrelated tensors"])
def test_steps_do_not_slow_down_as_a_loop_keeps_more(kept, monkeypatch):
    model, x, log = nn.Linear(3, 3), lazy.ones((2, 3), "float32"), [0]
    optimizer = lazy.optim.SGD(model.parameters(), 0.01)

    def train():
        for _ in range(200):
            loss_then_step(loss := model(x).mean(), optimizer, "after the step")
            if kept == "a total of losses":
                log[0] = log[0] + loss
            else:
                log.append(lazy.asarray(np.ones(3)) * 2)

    first = visits(monkeypatch, train)
    assert visits(monkeypatch, train) < 1.5 * first


def test_small_requests_beside_a_large_frontier_look_at_little_of_it(monkeypatch):
    held = [lazy.asarray(np.ones(3)) * 2 for _ in range(1000)]
    assert visits(monkeypatch, lambda: [each.numpy() for each in held]) < 50 * len(held)


def test_a_total_of_draws_from_a_library_is_computed_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MOST_PENDING_NODES", 500)
    monkeypatch.setattr(limits.next_check, "tick", 0)
    total = lazy.zeros((), "float32")
    with lazy.use_device("numpy"):
        for _ in range(100):
            total += lazy.random.gamma(2.0)
    assert len(needed([total._node])) < 1200


def test_an_average_built_outside_no_grad_lets_go_of_old_weights(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STRANDED_BYTES", 3 * LAYER_BYTES)
    model, x = network(1), lazy.asarray(normal(4, WIDTH))
    optimizer, weight = lazy.optim.SGD(model.parameters(), 0.5), model[0].weight
    mean, expected, before = weight * 1, weight.numpy(), held_bytes()
    for _ in range(30):
        step(model, optimizer, x).item()
        mean, expected = 0.9 * mean + 0.1 * weight, 0.9 * expected + 0.1 * weight.numpy()
        assert held_bytes() - before < 9 * LAYER_BYTES
    assert_close(mean, expected)
    with pytest.raises(RuntimeError, match="parameters have changed"):
        mean.sum().backward()


@pytest.mark.parametrize("shape", [(), (1024,), (256, 1024)])
def test_a_running_total_keeps_a_budget(shape):
    chunk, total, before = (
        np.ones((256, 1024), np.float32),
        lazy.zeros(shape, "float32"),
        held_bytes(),
    )
    with lazy.memory_budget(budget := before + 6 * chunk.nbytes):
        for _ in range(40):
            total += lazy.asarray(chunk).sum(axis=tuple(range(2 - len(shape))))
            assert held_bytes() <= budget
        assert total.min().item() == 40 * chunk.size / total.size


def test_many_small_totals_count_together(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STRANDED_BYTES", 4 * LAYER_BYTES)
    before, sums = held_bytes(), []
    for number in range(50):
        sums.append(lazy.asarray(np.full((WIDTH, WIDTH), number, np.float32)).max())
        assert held_bytes() - before <= 8 * LAYER_BYTES
    assert [each.item() for each in sums] == list(range(50))


def test_a_formula_on_large_operands_stays_one_kernel(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STRANDED_BYTES", 1000)
    with lazy.profile() as profile:
        (lazy.exp(lazy.asarray(normal(WIDTH, WIDTH)) * 2) + 1).realize()
    assert profile.launches == 1


def test_room_is_made_before_a_budget_refuses():
    before = held_bytes()
    sums = [lazy.asarray(np.ones((WIDTH, WIDTH), np.float32)).sum() for _ in range(6)]
    with lazy.memory_budget(before + 6.5 * LAYER_BYTES):
        assert lazy.arange(3.0 * WIDTH * WIDTH, dtype="float32").realize().nbytes == 3 * LAYER_BYTES
    assert [each.item() for each in sums] == [WIDTH * WIDTH] * 6


@pytest.mark.parametrize("read", ["before backward", "after backward", "never"])
def test_accumulating_gradients_takes_no_more_memory_and_repeats_nothing(read):
    def measured(count):
        model, before = network(), held_bytes()
        optimizer, most = lazy.optim.AdamW(model.parameters()), 0
        with lazy.profile() as profile:
            for seed in range(count):
                loss = (model(normal(WIDTH, WIDTH, seed=seed)) ** 2).mean()
                if read == "before backward":
                    loss.item()
                loss.backward()
                if read == "after backward":
                    loss.item()
                most = max(most, held_bytes() - before)
            optimizer.step()
            lazy.realize(model.parameters())
        assert products(profile) == count * (2 + 3)
        return np.array([profile.peak_bytes, most])

    assert (measured(12) <= 1.2 * measured(3)).all()


def test_accumulating_with_retained_graphs_keeps_a_budget():
    model, x = network(1), np.ones((WIDTH, WIDTH), np.float32)
    with lazy.memory_budget(held_bytes() + 8 * LAYER_BYTES):
        for _ in range(12):
            model[0](x).sum().backward(retain_graph=True)
        assert_close(model[0].weight.grad, 12 * WIDTH * x)


def test_a_loss_that_is_read_early_keeps_its_activations_only_if_they_fit():
    model, x = network(4), lazy.asarray(normal(3000, WIDTH))

    def gradient(budget):
        model.zero_grad()
        with lazy.memory_budget(budget), lazy.profile() as profile:
            (loss := (model(x) ** 2).mean()).item()
            assert held_bytes() < budget
            loss.backward()
            return model[0].weight.grad.numpy(), products(profile)

    roomy, count = gradient(1e9)
    assert count == 4 + 7
    np.testing.assert_allclose(gradient(held_bytes() + x.nbytes)[0], roomy, atol=1e-7)


def test_losses_that_are_read_and_kept_hold_one_set_of_activations():
    model, x = network(), lazy.asarray(normal(1000, WIDTH))
    before, losses = held_bytes(), []
    for scale in range(1, 9):
        losses.append(((model(x * scale)) ** 2).mean().realize())
        assert held_bytes() - before < 3.5 * x.nbytes
    losses[0].backward()
    first = model[0].weight.grad.numpy()
    model.zero_grad()
    (model(x) ** 2).mean().backward()
    assert_close(model[0].weight.grad, first)


@pytest.mark.parametrize("reads_loss", [True, False])
def test_updating_weights_by_hand_runs_each_pass_once_in_flat_memory(reads_loss):
    model, x, before = network(), lazy.asarray(normal(32, WIDTH)), held_bytes()
    with lazy.profile() as profile:
        for _ in range(10):
            (loss := (model(x) ** 2).mean()).backward()
            with lazy.no_grad():
                for weight in model.parameters():
                    weight -= 0.1 * weight.grad
            model.zero_grad()
            if reads_loss:
                loss.item()
            assert len(needed([model[0].weight._node])) < 100
        lazy.realize(model.parameters())
    assert products(profile) == 10 * (2 + 3)
    assert held_bytes() - before < LAYER_BYTES


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("keep", [lambda x: x.sum(), lambda x: x], ids=["sums", "states"])
def test_reading_a_loops_history_takes_launches_in_proportion(keep, order):
    x, expected, kept = lazy.asarray(data := normal(5003)), data, []
    for _ in range(60):
        x, expected = lazy.sin(x[::-1]) + 0.1, np.sin(expected[::-1]) + np.float32(0.1)
        kept.append((keep(x), keep(expected)))
    with lazy.use_device("numpy"):
        assert sum(launches(ours) for ours, _ in kept[::order]) < 60 * 20
    for ours, theirs in kept:
        assert_close(ours, theirs, 1e-4)


def test_a_long_loop_with_two_states_computes_each_step_once(monkeypatch):
    monkeypatch.setattr(limits, "MOST_PENDING_NODES", 500)
    monkeypatch.setattr(limits.next_check, "tick", 0)
    with lazy.use_device("numpy"), lazy.profile() as profile:
        found = []
        for xp in (lazy, np):
            x, v = xp.asarray(np.ones(3)), xp.asarray(np.zeros(3))
            for _ in range(600):
                v = v - 0.01 * np.sin(x)
                x = x + 0.01 * v
            found.append(np.asarray(x))
    np.testing.assert_allclose(*found)
    assert profile.launches <= 600 * 7


def test_a_held_tensor_that_cannot_be_computed_fails_only_when_it_is_read(monkeypatch):
    monkeypatch.setattr(limits, "MOST_PENDING_NODES", 100)
    monkeypatch.setattr(limits.next_check, "tick", 0)
    bad, total = lazy.asarray(normal(5003))[lazy.asarray(9999)], lazy.zeros((), "float32")
    for _ in range(300):
        total += 1
    assert len(needed([total._node])) < 250
    assert total.item() == 300
    with pytest.raises(IndexError):
        bad.item()
