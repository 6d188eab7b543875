"""When a tensor becomes immediate, and what it must go on doing then."""

import copy
import gc
import itertools
import pickle
import threading
import weakref

import numpy as np
import pytest

import lazy
from lazy.devices.usage import Usage
from lazy.graph.node import Clock
from tests.lazy.immediate.loops import ACCESSES, heated, hot, is_immediate
from tests.signals import at_moment

LARGE = 20_000


def test_a_sweep_by_elements_stops_building_nodes():
    u, wanted = lazy.linspace(0, 1, 50), np.linspace(0, 1, 50)

    def sweep(u):
        for i in range(1, 49):
            u[i] = max(u[i - 1] * u[i + 1], 0.5 * u[i])

    for _ in range(3):
        sweep(u), sweep(wanted)
    before = Clock.ticks
    sweep(u), sweep(wanted)
    assert Clock.ticks == before
    np.testing.assert_allclose(u.numpy(), wanted, rtol=1e-12)


def test_a_long_chain_of_tiny_ops_becomes_immediate():
    x, wanted = lazy.ones(3), np.ones(3)
    for step in range(3000):
        x, wanted = x * 0.5 + step, wanted * 0.5 + step
        assert step > 500 or not x.is_realized
    assert is_immediate(x) and x.tolist() == wanted.tolist()


def test_new_data_is_lazy_after_a_hot_loop():
    hot(np.ones(4))
    x = lazy.asarray(np.ones(4))
    assert not (x[0] + x[1]).is_realized and not (x * 2).is_realized


def test_a_few_elements_beside_large_work_leave_it_lazy():
    u, probe = lazy.ones(4 * LARGE), lazy.zeros(ACCESSES)
    for step in range(ACCESSES):
        u *= 0.5
        u[0] = 1
        probe[step] = u[1]
    assert not (is_immediate(u) or is_immediate(probe))
    assert probe.tolist() == [0.5 ** (n + 1) for n in range(ACCESSES)]


def test_batches_that_are_cut_in_a_training_loop_stay_lazy():
    data, weight = lazy.asarray(np.ones((2000, 2))), lazy.ones(2, requires_grad=True)
    for step in range(1500):
        data[step] @ weight
    assert not is_immediate(data)


def test_a_huge_pending_array_is_not_computed_for_its_elements():
    assert not heated(lazy.ones(1 << 40)).is_realized


def test_heating_raises_nothing():
    picked = heated(lazy.ones(3)[lazy.asarray([0, 7]) + 0].copy())
    with pytest.raises(IndexError, match="7"):
        picked.numpy()


def test_a_broadcast_of_small_operands_is_not_stored():
    x = hot(np.ones(5000))
    for _ in range(3):
        for large in (x[:, None] * x, lazy.outer(x, x), x[:, None] @ x[None]):
            assert not large.is_realized


@pytest.mark.parametrize(
    "mode", [lambda: lazy.use_device("cpu"), lambda: lazy.memory_budget("1GB")]
)
def test_a_pin_or_a_budget_gets_a_graph(mode):
    x = hot([1.0, 2.0])
    for _ in range(3):
        assert (x * x[0]).is_realized
    with mode():
        assert not (x * x[0]).is_realized


def test_modes_may_end_in_any_order():
    def pinned():
        with lazy.use_device("numpy"):
            yield

    x, steps = hot([1.0, 2.0]), pinned()
    x * x, x * x
    next(steps)
    with lazy.profile():
        steps.close()
        assert not (x * x).is_realized
    assert (x * x).is_realized


def test_a_float_of_an_older_view_cuts_no_gradient():
    x = hot([1.0, 2.0])
    second = x[1:]

    def square(weight):
        x[1] = weight
        return weight * float(second)

    with pytest.raises(TypeError, match="cut the gradient"):
        lazy.grad(square)(2.0)


def test_a_write_through_a_view_that_once_had_its_own_gradient_reaches_the_base():
    x = lazy.zeros(4)
    middle = x[1:]
    middle.requires_grad = True
    inner = middle[1:]
    middle.requires_grad = False
    heated(middle), heated(inner)
    inner[0] = 3
    assert x.tolist() == [0, 0, 3, 0]


def test_the_search_for_nan_sees_hot_loops():
    x = hot([0.0, 1.0])
    x / x, x / x
    with lazy.debug_nans(), pytest.raises(FloatingPointError):
        (x / x).numpy()


def test_gradients_flow_beside_and_from_an_immediate_tensor():
    x = hot([1.0, 2.0])
    assert lazy.grad(lambda t: (t * t * x[1]).sum())(x).tolist() == [4, 8]
    weight = lazy.asarray(3.0, requires_grad=True)
    x[0] = weight * x[1]
    (x * x).sum().backward()
    assert weight.grad.item() == 24


def test_jit_sees_writes_to_what_it_closes_over():
    table = hot([1.0, 2.0])
    scaled = lazy.jit(lambda x: x * table[1] + table.sum())
    for value in range(5):
        heated(table)[1] = value
        assert scaled(hot(10.0)).item() == 11 * value + 1
    assert scaled.replays >= 3


@pytest.mark.parametrize("size", [4, LARGE])
def test_a_write_reaches_nothing_that_was_taken_before_it(size):
    lent = np.zeros(size)
    x = heated(lazy.asarray(lent, copy=False))
    takes = [lazy.Tensor.copy, lazy.Tensor.detach, copy.deepcopy, lambda x: x.numpy(copy=False)]
    takes += [lambda x: x + 0, lambda x: x[:2].cumprod(), lambda x: pickle.loads(pickle.dumps(x))]
    taken = []
    for value, take in enumerate(takes, 1):
        heated(x)[0] = value
        taken.append(take(x))
    x[0] = -1
    assert [each[0].item() for each in taken] == [*range(1, len(takes) + 1)] and not lent.any()


def test_a_large_array_is_written_where_it_lies():
    x = hot(np.zeros(LARGE))
    Usage.peak = before = Usage.live
    for step in range(1, 20):
        heated(x)[step] = step
        assert x[: step + 1].cumprod()[-1] == 0 and x.sum() == step * (step + 1) // 2
    assert Usage.peak - before < x.nbytes / 2


def test_a_row_of_a_temporary_does_not_bring_the_rest_back():
    row = lazy.ones((1000, 1000))[3]
    Usage.peak = before = Usage.live
    for step in range(500):
        row[step] += step
    assert is_immediate(row) and row.sum() == 1000 + sum(range(500))
    assert Usage.peak - before < 100 * row.nbytes


def test_views_keep_their_values_when_the_base_is_rebound():
    x = hot([1.0, 2.0, 3.0])
    first, second = x[:2], x[1:]
    x.data = lazy.zeros(3)
    first[1] = 9
    assert (x.tolist(), first.tolist(), second.tolist()) == ([0, 0, 0], [1, 9], [9, 3])


def test_a_view_does_not_follow_its_key():
    x, start = hot([1.0, 2.0, 3.0]), lazy.asarray(1)
    tail = x[start:]
    start += 1
    x.copy(), x.detach()
    x[1] = 5
    assert tail.tolist() == [5, 3]


def test_read_only_tensors_stay_so():
    windows = heated(lazy.broadcast_to(lazy.ones(3), (2, 3)))
    entry = heated(lazy.nn.Linear(3, 3).state_dict()["weight"])
    for target in (windows, entry, entry[0]):
        with pytest.raises(ValueError, match="read-only"):
            target[0] = 2


def test_a_complex_number_does_not_fit_in_floats():
    with pytest.raises(TypeError):
        hot([1.0, 2.0])[:] = hot([1j, 2])


def test_an_index_out_of_range_names_its_line():
    with pytest.raises(IndexError, match="test_heat"):
        hot([1.0, 2.0])[2]


def test_numpys_shuffle_keeps_every_row():
    x = hot(np.arange(40.0).reshape(20, 2))
    with pytest.warns(UserWarning, match="shuffling"):
        np.random.default_rng(0).shuffle(x)
    assert sorted(x[:, 0].tolist()) == [*range(0, 40, 2)] != x[:, 0].tolist()


def test_a_write_through_dlpack_is_seen():
    x = hot([1.0, 2.0])
    shared = np.from_dlpack(x)
    heated(x)
    shared[0] = 7
    assert x[0] + x[1] == 9


def test_threads_lose_no_write():
    x = hot(np.zeros((4, 500)))

    def fill(row):
        for column in range(500):
            x[row, column] = column if column % 2 else x[row][column] + column
            x[row][column] += 1
            if column % 20 == row:
                x.detach()

    threads = [threading.Thread(target=fill, args=(row,)) for row in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert x.tolist() == [[*range(1, 501)]] * 4


@pytest.mark.parametrize("size", [4, LARGE])
@pytest.mark.parametrize("has_node", [False, True])
@pytest.mark.parametrize("by_view", [False, True])
@pytest.mark.parametrize("reads_view", [False, True])
def test_a_signals_handler_may_read_in_the_middle_of_a_write(size, has_node, by_view, reads_view):
    def write():
        target, key = (row, 1) if by_view else (x, (1, 1))
        target[key] = 1.0

    def read():
        taken.append((row if reads_view else x).detach())
        taken.append(taken[0].numpy())

    for moment in itertools.count():
        x, taken = hot(np.zeros((2, size))), []
        x[0, 0] = 0.0
        row = x[1]
        if has_node:
            x.detach()
        if not at_moment(moment, read, write)[0]:
            break
        row[2] = 2.0
        for each in (row, row.detach(), x[1], x.detach()[1]):
            assert each.numpy()[:3].tolist() == [0, 1, 2]
        np.testing.assert_array_equal(taken[0].numpy(), taken[1])
    assert moment > 2


def test_an_array_dies_with_its_last_view():
    gc.disable()
    try:
        x = hot(np.zeros((200, 200)))
        row = x[0]
        row[0] = 1
        x.detach()
        x[1][1] = 2
        watched = weakref.ref(x)
        del x
        assert row[0] == 1
        del row
        assert watched() is None
    finally:
        gc.enable()


def test_a_line_that_makes_arrays_for_a_hot_loop_gets_hot_and_cools_again():
    def made():
        return lazy.zeros(2), lazy.eye(2), lazy.arange(2), lazy.array([1, 2.0]), lazy.ones(2, "f4")

    x, cold = hot([1.0, 2.0]), made()
    for _ in range(12):
        for each in made():
            x + each
    for new, old in zip(made()[:4], cold, strict=False):
        assert is_immediate(new) and new.dtype is old.dtype and new.tolist() == old.tolist()
    assert not lazy.zeros(2).is_realized
    for _ in range(2000):
        lazy.zeros(2)
    assert not any(map(is_immediate, made()))


def test_a_function_that_gives_its_argument_gives_the_tensor():
    x = hot([1.0, 2.0])
    for _ in range(3):
        assert lazy.diff(x, 1) is not x and lazy.diff(x, 0) is x and x.conj() is x


def test_a_function_that_gives_a_view_still_does():
    x = hot(np.zeros((2, 2), complex))
    for number in range(1, 4):
        views = x.real, x.imag, lazy.diag(x), lazy.einsum("ii->i", x)
        x[0, 0] = number + 2j * number
        firsts = [each[(0,) * each.ndim].item() / number for each in views]
        assert firsts == [1, 2, 1 + 2j, 1 + 2j]


def test_a_device_that_numpy_knows_is_still_a_pin():
    x = hot([1.0, 2.0])
    for _ in range(3):
        assert lazy.zeros_like(x, device="cpu").device == "cpu"


@pytest.mark.parametrize("start", [lambda n: lazy.full(10, n)[0] * 1.0, lambda n: lazy.sin(n)])
def test_a_loop_that_starts_from_new_data_each_time_gets_hot(start):
    for number in range(30):
        before, x = Clock.ticks, start(number)
        for _ in range(50):
            x = 0.5 * x + 1
        assert x == pytest.approx(2)
    assert Clock.ticks - before < 20


def test_data_that_small_requests_keep_using_gets_hot():
    data = lazy.asarray(np.arange(8.0))
    for number in range(600):
        squares = (data - number) * (data - number)
        assert number > 400 or not squares.is_realized
        assert squares.tolist() == [(each - number) ** 2 for each in range(8)]
    assert is_immediate(squares)
