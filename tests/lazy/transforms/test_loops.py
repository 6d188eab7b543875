"""What `scan`, `while_loop`, `fori_loop`, `cond` and `switch` give, beside Python's own loops."""

import functools

import numpy as np
import pytest

import lazy
from lazy import nn
from tests.oracles import WIDE, assert_close, assert_same, normal, this_line


def test_scan_carries_and_stacks_nested_containers(device):
    xs, first = normal(5, WIDE), normal(WIDE)

    def step(carry, x):
        total = carry["total"] + x[0]
        return {"count": carry["count"] + x[1], "total": total}, [total, None, carry["count"]]

    init = {"total": first, "count": np.int32(1)}
    last, (totals, nothing, counts) = lazy.scan(step, init, (xs, np.arange(5, dtype=np.int32)))
    assert nothing is None
    assert_same(totals, np.cumsum([first, *xs], axis=0)[1:])
    assert_same(last["total"], totals.numpy()[-1])
    assert_same(counts, np.array([1, 1, 2, 4, 7], np.int32))


def test_a_reversed_scan_keeps_the_order_of_its_stacks(device):
    _, sums = lazy.scan(
        lambda c, x: (c + x, c + x), 0, np.float32([1, 2, 4]), reverse=True, unroll=2
    )
    assert_same(sums, np.float32([7, 6, 4]))


def test_while_fori_cond_and_switch(device):
    def collatz(carry):
        n, steps = carry
        return lazy.cond(n % 2, lambda n: 3 * n + 1, lambda n: n // 2, n), steps + 1

    assert lazy.while_loop(lambda c: c[0] > 1, collatz, (np.int32(7), 0))[1].item() == 16
    assert lazy.fori_loop(2, 6, lambda i, x: x * i, 1).item() == 120
    assert lazy.fori_loop(2, lazy.asarray(np.int32(6)), lambda i, x: x * i, 1.0).item() == 120
    branches = [lambda x: x + 1, lambda x: x * 2, lambda x: 0]
    assert [lazy.switch(n, branches, 5.0).item() for n in (-1, 1, 2, 9)] == [6, 10, 0, 0]


def test_a_body_is_called_once_and_a_new_scalar_needs_no_compile(cpu):
    calls = []

    def decayed(rate):
        return lazy.fori_loop(0, 50, lambda _, x: calls.append(1) or x * rate, lazy.ones(9)).numpy()

    decayed(0.5)
    with lazy.profile() as profile:
        np.testing.assert_allclose(decayed(0.9), 0.9**50)
    assert (len(calls), profile.compiles) == (2, 0)


def test_loops_with_no_turns():
    x = lazy.asarray(normal(3), requires_grad=True)
    last, ys = lazy.scan(lambda c, x: (c * 2, x), x, lazy.zeros((0, 2), lazy.int32))
    assert_same(ys, np.zeros((0, 2), np.int32))
    last = lazy.while_loop(lambda c: False, lambda c: c[lazy.asarray([9, 9, 9])], last)
    lazy.fori_loop(5, 2, lambda i, c: c * 2, last).sum().backward()
    assert_same(x.grad, np.ones(3, np.float32))
    assert lazy.scan(lambda c, _: (None, None), None, length=3) == (None, None)


def test_numbers_and_weak_carries_take_the_dtype_of_the_body():
    xs = normal(4, 2)
    total, before = lazy.scan(lambda c, x: ((c[0] + x.sum(), c[0]), None), (0, 0.0), xs)[0]
    assert (total.dtype, before.dtype) == (lazy.float32, lazy.float32)
    assert_close(before, xs[:3].sum())
    assert lazy.scan(lambda c, x: (c + x, None), lazy.zeros(2), xs)[0].dtype == lazy.float32
    assert lazy.scan(lambda c, x: (1.5, None), np.float32(0), xs)[0].dtype == lazy.float32
    assert lazy.fori_loop(0, 2, lambda i, c: np.ones((), np.int8), 0).dtype == lazy.int8
    assert_same(
        lazy.fori_loop(0, 3, lambda i, c: c / 2, 1) * np.ones(1, np.float32), np.float32([0.125])
    )


def test_a_body_may_write_to_its_carry_and_index_by_the_turn(device):
    xs, out = lazy.asarray(normal(9)), lazy.zeros((7, 3), lazy.float32)

    def step(i, out):
        out[i] = xs[i + lazy.arange(3)]
        out[i, 0] += 1
        return out

    windows = np.lib.stride_tricks.sliding_window_view(normal(9), 3)
    assert_same(lazy.fori_loop(0, 7, step, out), windows + np.float32([1, 0, 0]))
    assert not out.any()


def test_writes_to_tensors_from_outside_happen_in_every_turn(host_device):
    squares, calls = lazy.zeros(6), lazy.zeros((), lazy.int32)
    tail = squares[2:]

    def count():
        calls[...] += 1

    def step(i, _):
        tail[i] = i * i + squares[i + 1]
        lazy.cond(i % 2 == 0, count, lambda: None)

    lazy.fori_loop(0, 4, step, None)
    assert (squares.tolist(), calls.item()) == ([0, 0, 0, 1, 5, 14], 2)
    lazy.while_loop(lambda _: calls < 7, lambda _: count(), None)
    assert calls.item() == 7


def test_each_branch_writes_only_if_it_is_taken():
    first = lazy.zeros(2)
    second, (left, right) = first.copy(), lazy.split(lazy.zeros(2), 2)
    lazy.cond(True, lambda: first.fill(1), lambda: second.fill(2))
    lazy.cond(False, lambda: second.fill(3), lambda: first.fill(4))
    lazy.fori_loop(0, 3, lambda i, _: left.fill(left[0] + right[0] + 1), None)
    assert [each.tolist() for each in (first, second, left, right)] == [[4, 4], [0, 0], [3], [0]]


def test_a_gradient_flows_through_a_write_to_an_outer_tensor():
    def loss(x):
        powers = lazy.ones(4)

        def step(i, _):
            powers[i] = powers[i - 1] * x

        lazy.fori_loop(1, 4, step, None)
        return powers.sum()

    assert lazy.grad(loss)(2.0).item() == 1 + 4 + 12


def test_a_copy_of_an_outer_tensor_is_local_to_a_turn():
    outer = lazy.zeros(3)

    def step(_, i):
        own = outer.copy()
        own[i] = 1
        return None, own

    assert_same(lazy.scan(step, None, lazy.arange(3))[1], np.eye(3))
    assert not outer.any()


def test_batch_norm_updates_its_statistics_in_every_turn(host_device):
    looped, plain, xs = nn.BatchNorm1d(3), nn.BatchNorm1d(3), normal(4, 8, 3)
    lazy.scan(lambda _, x: (None, looped(x)), None, xs)[1].var(axis=0).sum().backward()
    lazy.stack([plain(x) for x in xs]).var(axis=0).sum().backward()
    assert_close(looped.weight.grad, plain.weight.grad.numpy())
    for name, value in plain.state_dict().items():
        assert_close(looped.state_dict()[name], value.numpy())


def test_changes_that_a_loop_cannot_carry_raise_and_are_undone():
    class Counting(nn.Module):
        def __init__(self):
            self.register_buffer("calls", lazy.zeros(()))

        def forward(self):
            self.calls = self.calls + 1

    layer, counting, outer = nn.Linear(2, 2), Counting(), lazy.zeros(2)
    before = layer.bias.numpy()
    optimizer = lazy.optim.SGD(layer.parameters(), lr=1)
    layer(lazy.ones(2)).sum().backward()

    def fail():
        outer[0] = 1
        raise KeyError("mine")

    for change, error, message in [
        (lambda: nn.init.zeros_(layer.bias), TypeError, "cannot change a parameter"),
        (optimizer.step, TypeError, "optimizer cannot step"),
        (lambda: layer.bias.sum().backward(), TypeError, "use grad"),
        (counting, TypeError, "write to it in place"),
        (fail, KeyError, "mine"),
    ]:
        with pytest.raises(error, match=message):
            lazy.fori_loop(0, 3, lambda i, _, change=change: [change(), None][1], None)
    assert_same(layer.bias, before)
    assert (counting.calls.item(), outer.tolist()) == (0, [0, 0])


def test_each_turn_draws_its_own_numbers_and_a_seed_repeats_them(host_device):
    def draws():
        lazy.random.seed(3)

        def row(_, x):
            return lazy.scan(lambda _, x: (None, lazy.random.uniform(shape=2)), None, length=3)

        return lazy.vmap(lambda _: lazy.scan(row, None, length=4)[1])(lazy.zeros(2)).numpy()

    assert len(np.unique(draws())) == 2 * 4 * 3 * 2
    np.testing.assert_array_equal(draws(), draws())
    tries = lazy.while_loop(lambda n: lazy.random.uniform() < 0.98, lambda n: n + 1, 0)
    assert 1 < tries.item() < 2000


def test_the_gradient_sees_the_dropout_of_each_turn(host_device):
    x = lazy.ones(200, lazy.float32, requires_grad=True)
    kept = lazy.scan(lambda _, __: (None, nn.functional.dropout(x, 0.5)), None, length=3)[1]
    kept.sum().backward()
    assert_same(x.grad, kept.numpy().sum(axis=0))
    assert set(x.grad.tolist()) == {0, 2, 4, 6}


def test_a_branch_that_is_not_taken_cannot_raise(host_device):
    table = lazy.asarray([10, 20, 30])

    def looked_up(i):
        def write():
            own = table.copy()
            own[i] = 5
            return own.sum()

        return lazy.cond(i < 3, lambda: table[i] + write(), lambda: -1)

    assert looked_up(lazy.asarray(7)).item() == -1
    assert lazy.vmap(looked_up)(np.array([7, 1, 9])).tolist() == [-1, 65, -1]
    assert lazy.vmap(looked_up)(np.array([7, 9])).tolist() == [-1, -1]


def test_an_example_that_has_finished_cannot_raise(host_device):
    table = lazy.asarray([1, 2, 3, 4])

    def total_from(start):
        step = lambda c: (c[0] + 1, c[1] + table[c[0]])  # noqa: E731
        return lazy.while_loop(lambda c: c[0] < 4, step, (start, 0))[1]

    assert lazy.vmap(total_from)(np.array([3, 0, 4])).tolist() == [4, 10, 0]


def test_an_index_out_of_range_names_its_line(host_device):
    table = lazy.asarray(normal(3))

    def step(i, total):
        return total + table[i]

    line = this_line(-2)
    with pytest.raises(IndexError, match=line):
        lazy.fori_loop(0, 4, step, 0.0).item()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lazy.fori_loop(0, 3, lambda i, x: x if i else -x, 1), TypeError, r"use cond\(\)"),
        (lambda: lazy.fori_loop(0, 3, lambda i, x: [1][i], 1), TypeError, "no one value"),
        (lambda: lazy.scan(lambda c, x: c, 0, length=2), TypeError, "return a pair"),
        (lambda: lazy.scan(lambda c, x: (c, x), 0), ValueError, "needs xs, or a length"),
        (lambda: lazy.scan(lambda c, x: (c, x), 0, np.ones(2), 3), ValueError, "one length"),
        (lambda: lazy.scan(lambda c, x: (c, x), 0, 1.0), ValueError, "no axes"),
        (
            lambda: lazy.scan(lambda c, x: (c + x, x), 0, np.ones((2, 3))),
            TypeError,
            r"float64\[3\]",
        ),
        (lambda: lazy.fori_loop(0, 2, lambda i, c: c / 2, np.int32(1)), TypeError, "int32"),
        (lambda: lazy.fori_loop(0, 2, lambda i, c: (c, c), 0), TypeError, "carry like the first"),
        (lambda: lazy.fori_loop(0, 2, lambda i, c: None, 0), TypeError, "carry like the first"),
        (lambda: lazy.fori_loop(0, 2.0, lambda i, c: c, 0), TypeError, "one integer"),
        (lambda: lazy.while_loop(lambda c: c > 0, abs, np.ones(2)), TypeError, "single value"),
        (lambda: lazy.cond(True, lambda: (1, 2), lambda: 1), TypeError, "same structure"),
        (lambda: lazy.cond(True, lambda: np.ones(2), lambda: 1), TypeError, "same shapes"),
        (lambda: lazy.switch(0.5, [abs], 1), TypeError, "one integer"),
    ],
)
def test_mistakes_raise_short_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_jit_replays_a_training_step_with_a_loop(cpu):
    def losses(wrap):
        lazy.random.seed(0)
        cell, xs = nn.GRUCell(3, 4), lazy.asarray(normal(5, 2, 3))
        optimizer = lazy.optim.SGD(cell.parameters(), lr=0.1)

        @wrap
        def step(scale):
            def turn(h, x):
                return cell(nn.functional.dropout(x * scale, 0.2), h), None

            loss = lazy.scan(turn, lazy.zeros((2, 4)), xs)[0].sum()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return step, [step(scale).item() for scale in (1.0, 2.0, 0.5, 3.0)]

    (step, replayed), (_, plain) = losses(lazy.jit), losses(lambda f: f)
    np.testing.assert_allclose(replayed, plain, rtol=1e-5)
    assert step.replays >= 2


def test_slices_of_a_fixed_length_may_begin_at_the_turn(device):
    def sweep(x, starts, loop, xp):
        def step(i, out):
            out[i * 2 : (i + 1) * 2, 1] += x[i - 1 : i + 4 : 2, 0].sum()
            corner = out[..., starts[i] : starts[i] + 2, i : i + 2]
            corner[1] = x[[3, 0], i : 2 + i].sum(axis=0) * corner[0]
            return out

        return loop(1, 4, step, xp.ones((8, 5), np.float32))

    def plainly(lower, upper, step, value):
        return functools.reduce(lambda value, i: step(i, value), range(lower, upper), value)

    x, starts = normal(8, 5), np.int32([0, 6, 2, 3])
    looped = functools.partial(sweep, starts=lazy.asarray(starts), loop=lazy.fori_loop, xp=lazy)
    assert_close(looped(lazy.asarray(x)), sweep(x, starts, plainly, np))
    expected = lazy.grad(lambda x: sweep(x, starts, plainly, lazy).sum())(x)
    assert_close(lazy.grad(lambda x: looped(x).sum())(x), expected.numpy())


def test_such_a_slice_works_under_vmap_and_jit():
    x = lazy.arange(6)
    windows = lazy.jit(lambda k: lazy.vmap(lambda i: x[i : i + k].sum())(lazy.arange(3)))
    assert [windows(k).tolist() for k in (2, 2, 3)] == [[1, 3, 5], [1, 3, 5], [3, 6, 9]]


def test_such_a_slice_must_have_one_length_and_fit():
    x = lazy.arange(6)
    for part in (lambda i: x[i:], lambda i: x[i : 2 * i], lambda i: x[i : i - 2 : -1]):
        with pytest.raises(TypeError, match="needs a fixed length"):
            lazy.fori_loop(0, 3, lambda i, total, part=part: total + part(i).sum(), 0)
    for lower, upper in ((0, 5), (-1, 2)):
        total = lazy.fori_loop(lower, upper, lambda i, total: total + x[i : i + 3].sum(), 0)
        with pytest.raises(IndexError, match=r"length 3 passes an end .* size 6.*test_loops"):
            total.item()


@pytest.mark.parametrize(
    "build",
    [
        lambda: lazy.scan(lambda c, x: (x, c), 1000, np.ones(3, np.int8)),
        lambda: lazy.scan(lambda c, x: (x, c), -1, np.ones(3, np.uint8)),
        lambda: lazy.fori_loop(0, 3, lambda i, c: 1000, np.int8(0)),
        lambda: lazy.cond(True, lambda: 1000, lambda: np.int8(0)),
    ],
)
def test_a_python_integer_that_does_not_fit_raises(build):
    with pytest.raises(OverflowError):
        build()


def test_python_integers_keep_their_values_beside_narrow_tensors():
    assert lazy.fori_loop(lazy.asarray(np.int8(0)), 200, lambda i, c: c + 1, 0).item() == 200
    assert lazy.fori_loop(-2, lazy.asarray(np.uint8(3)), lambda i, c: c + 1, 0).item() == 5
    assert lazy.scan(lambda c, x: (x > 0, c), 5, np.ones(2))[1].tolist() == [5, 1]


def test_a_result_that_all_examples_share_needs_no_axis():
    def powers(x):
        power, count = lazy.fori_loop(0, 3, lambda _, c: (c[0] * x, c[1] + 1), (1.0, 0))
        return power, count * 2

    cubes, count = lazy.vmap(powers, out_axes=(0, None))(lazy.arange(3.0))
    assert (cubes.tolist(), count.tolist()) == ([0, 1, 8], 6)
    with pytest.raises(ValueError, match="differs between examples"):
        lazy.vmap(powers, out_axes=None)(lazy.arange(3.0))


def test_an_example_that_takes_no_turn_gets_no_nan_from_constant_work():
    def fall(x):
        return lazy.while_loop(lambda c: c > 5, lambda c: c - lazy.sqrt(x), x)

    assert_close(lazy.vmap(lazy.grad(fall))(np.array([0.0, 9.0])), np.array([1, 2 / 3]))


def test_a_count_does_not_widen_an_integer_carry():
    assert_same(lazy.fori_loop(0, 4, lambda i, c: c * 2 + i, np.int32([1, 2])), np.int32([27, 43]))
    _, total = lazy.while_loop(
        lambda c: c[0] < 4, lambda c: (c[0] + 1, c[1] + c[0]), (0, np.uint8(1))
    )
    assert_same(total, np.uint8(7))
    wide = lazy.arange(4) << 40
    with pytest.raises(TypeError, match="returned int64"):
        lazy.fori_loop(0, 4, lambda i, c: c + wide[i] + i, np.int32(0))
