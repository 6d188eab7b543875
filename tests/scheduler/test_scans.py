"""What the planner makes of scans: matmuls move out, and budgets pick how many states are kept."""

import numpy as np
import pytest

import lazy
from lazy import nn
from tests.budgets import held_bytes, minimum_for, realize_within
from tests.lazy.transforms.loop_programs import TORCH
from tests.oracles import assert_close, normal, this_line
from tests.pytorch import assert_all_close, both, twins


def swinging(xp, x, pushes, rate, reverse):
    def step(x, push):
        return xp.sin(x * rate) + push, x[:2].sum()

    last, seen = xp.scan(step, x, pushes, reverse=reverse)
    return last.sum() + (seen**2).sum()


@pytest.mark.parametrize(
    ("length", "states", "reverse"), [(144, 40, False), (131, 40, True), (211, 33, False)]
)
def test_a_budget_at_the_request_picks_how_many_states_are_kept(cpu, length, states, reverse):
    ours, theirs = both([normal(20_000), 0.1 * normal(length), 1 + 0.01 * normal(20_000)])
    (expected := swinging(TORCH, *theirs, reverse)).backward()
    (loss := swinging(lazy, *ours, reverse)).backward()
    gradients, state = [each.grad for each in ours], ours[0].nbytes
    assert lazy.explain(gradients).peak_bytes > length * state
    realize_within(held_bytes() + states * state, loss, gradients)
    assert_all_close([loss, gradients], [expected, [each.grad for each in theirs]], 1e-4)


def sines(x, length):
    return lazy.fori_loop(0, length, lambda _, x: lazy.sin(x), x).sum()


def slope_of_sines(x, length):
    slope = np.ones_like(x, np.float64)
    for _ in range(length):
        x, slope = np.sin(x), slope * np.cos(x)
    return slope


def test_the_least_budget_that_a_refusal_names_will_do(device):
    x = normal(20_000)
    gradient = lazy.grad(sines)(x, 64)
    minimum = minimum_for(gradient)
    assert minimum < held_bytes() + 30 * x.nbytes
    with lazy.memory_budget(minimum):
        assert_close(gradient, slope_of_sines(x, 64), 1e-3)


def test_a_loop_inside_another_keeps_few_states_too(cpu):
    x = normal(20_000)
    gradient = lazy.grad(lambda x: lazy.cond(x[0] < 9, lambda: sines(x, 100), lambda: 0))(x)
    with lazy.memory_budget(held_bytes() + 30 * x.nbytes):
        assert_close(gradient, slope_of_sines(x, 100), 1e-4)


def test_with_no_budget_a_long_gradient_takes_little_memory(cpu):
    gradient = lazy.grad(sines)(lazy.zeros(1 << 18, lazy.float32), 100_000)
    assert lazy.explain(gradient).peak_bytes < 1e9


def test_a_checkpoint_around_a_loop_keeps_few_states(cpu):
    x = normal(20_000)
    value, gradient = lazy.value_and_grad(lazy.checkpoint(sines))(x, 100)
    assert lazy.explain(value, gradient).peak_bytes < held_bytes() + 30 * x.nbytes
    assert_close(gradient, slope_of_sines(x, 100), 1e-4)


def test_an_index_out_of_range_in_a_block_names_its_line(cpu):
    def step(i, x):
        return lazy.sin(x) * x[i * 300]

    line, x = this_line(-2), normal(20_000)
    gradient = lazy.grad(lambda x: lazy.fori_loop(0, 100, step, x).sum())(x)
    with lazy.memory_budget(held_bytes() + 40 * x.nbytes), pytest.raises(IndexError, match=line):
        gradient.realize()


@pytest.mark.parametrize("rows", [1, 2])
def test_the_gradient_of_a_small_write_costs_what_it_writes(cpu, rows):
    def total(xs):
        def step(i, out):
            out[i + lazy.arange(rows)] = lazy.sin(out[i - 1]) * xs[i]
            return out

        return lazy.fori_loop(1, 1000, step, xs).sum()

    xs = lazy.asarray(normal(2000, 8))
    kernels = lazy.explain(lazy.grad(total)(xs)).kernels
    assert max(each.bytes_moved for each in kernels if each.launches > 1) < xs.nbytes / 10


def test_a_loss_that_is_read_early_runs_no_layer_twice(cpu):
    def launches(is_early):
        layer, state = nn.GRU(4, 8, num_layers=2), None
        with lazy.profile() as profile:
            for _ in range(3):
                hidden, state = layer(normal(50, 2, 4), state)
                loss, state = (hidden**2).sum(), state.detach()
                assert not is_early or loss.item()
                loss.backward()
                lazy.realize([each.grad for each in layer.parameters()])
        return profile.launches

    assert launches(True) < launches(False) + 50


def matmul_launches(*tensors):
    kernels = lazy.explain(tensors).kernels
    return sum(each.launches for each in kernels if "matmul" in each.name)


def test_only_the_products_that_a_carry_needs_stay_in_the_loops(cpu):
    layer, head = nn.LSTMCell(40, 48), nn.Linear(48, 32)
    xs = lazy.asarray(normal(50, 16, 40), requires_grad=True)

    def step(state, x):
        state = layer(x, state)
        return state, head(state[0])

    ys = lazy.scan(step, (lazy.zeros((16, 48)),) * 2, xs)[1]
    assert matmul_launches(ys) == 50 + 2
    (ys**2).sum().backward()
    gradients = [each.grad for each in (xs, *layer.parameters(), *head.parameters())]
    assert matmul_launches(gradients) == 2 * 50 + 7


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_layer_trains_within_a_budget(cpu, kind):
    ours, theirs = twins(lambda nn: getattr(nn, kind)(8, 32, bidirectional=True))
    for layer, x in zip((ours, theirs), both(normal(103, 24, 8), False), strict=True):
        (layer(x)[1][0] ** 2).sum().backward()
    gradients = [each.grad for each in ours.parameters()]
    realize_within(
        held_bytes() + (lazy.explain(gradients).peak_bytes - held_bytes()) // 3, gradients
    )
    assert_all_close(gradients, [each.grad for each in theirs.parameters()], 1e-4)


def test_a_budget_picks_the_states_of_each_examples_gradient_too(cpu):
    x = lazy.asarray(normal(4, 5000))
    each = lazy.grad(lambda x: lazy.fori_loop(0, 400, lambda _, c: lazy.sin(c), x).sum())
    expected = each(x).numpy()
    with lazy.memory_budget(held_bytes() + 60 * x.nbytes):
        assert_close(lazy.vmap(each)(x), expected)


def test_equal_loops_that_are_rewritten_each_name_their_own_line(cpu):
    xs, keys, line = normal(5, 2, 64), np.arange(5), this_line(3)
    table, weight = lazy.asarray(normal(3, 64)), lazy.asarray(normal(64, 64))
    loops = [
        lazy.scan(lambda c, x: (c + table[x[1]] + x[0] @ weight, None), xs[0], (xs, keys))[0],
        lazy.scan(lambda c, x: (c + table[x[1]] + x[0] @ weight, None), xs[0], (xs, keys))[0],
    ]
    for loop, own in zip(loops, (line, this_line(-2)), strict=True):
        with pytest.raises(IndexError, match=own):
            loop.realize()
