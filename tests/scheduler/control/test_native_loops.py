"""On cpu a loop runs from one script: it copies no carry, and a tiny one is a single kernel."""

import signal
import threading
from unittest import mock

import numpy as np
import pytest

import lazy
from lazy.devices.cpu.runtime.script import Mover, NativeScript
from lazy.devices.scripts import JumpIfBelow, Perform
from lazy.fusion.ir.kernels import Call
from lazy.fusion.ir.recurrence import Recurrence
from lazy.scheduler.runtime import native, scripted
from tests.routines import InGraph, InNumpy

pytestmark = pytest.mark.usefixtures("cpu")


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def agree(program, *arrays, tolerance=1e-5):
    results = program(InGraph, *map(lazy.asarray, arrays))
    lazy.realize(*results)
    for result, expected in zip(results, program(InNumpy, *arrays), strict=True):
        scale = np.abs(np.asarray(expected, float)).max()
        np.testing.assert_allclose(result.numpy(), expected, 0, tolerance * scale)


def works_of(program, *arrays):
    results = program(InGraph, *map(lazy.asarray, arrays))
    return [each.step.work for each in lazy.explain(*results).kernels]


@pytest.fixture
def scripts():
    """The orders of each script that is made."""
    made, initialise = [], NativeScript.__init__

    def recorded(self, orders, pool):
        made.append(orders)
        initialise(self, orders, pool)

    with mock.patch.object(NativeScript, "__init__", recorded):
        yield made


def moves_in_a_turn(orders):
    top, end = orders[-1].place, len(orders)
    assert isinstance(orders[-1], JumpIfBelow)
    launched = (each.launcher for each in orders[top:end] if isinstance(each, Perform))
    return sum(isinstance(each, Mover) for each in launched)


@pytest.mark.parametrize("length", [2, 3, 4, 7])
def test_carries_that_swap_and_entries_that_are_stacked_are_never_copied(scripts, length):
    def program(flow, a, b, c, xs):
        def turn(a, b, c, x):
            return [b, c, flow.xp.roll(a, 1, 0) + c * x, b - x]

        return flow.scan(turn, length, [], [a, b, c], [xs])

    agree(program, *normal(3, 301, 67), normal(length, 301, 67))
    assert [moves_in_a_turn(each) for each in scripts] == [0]


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(16, 128, 512), (5, 301, 77), (3, 2500, 70), (70, 300, 700)]
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_constant_that_is_packed_once_gives_the_same_bits(rows, depth, columns, is_transposed):
    xs, stored = lazy.asarray(normal(3, rows, depth)), normal(depth, columns, seed=1)
    fixed = lazy.asarray(stored.T.copy() if is_transposed else stored)

    def whole(weights, x):
        return [lazy.tanh(x @ (weights.T if is_transposed else weights) / 30)]

    (stack,) = InGraph.scan(whole, 3, [fixed], [], [xs])
    expected = lazy.stack([whole(fixed, x)[0].realize() for x in xs])
    np.testing.assert_array_equal(stack.numpy(), expected.numpy())


def kalman(flow, f, h, p, x, seen, *, solves):
    xp = flow.xp

    def turn(f, h, p, x, z):
        x, p = f @ x, f @ p @ f.T + 0.01 * xp.eye(len(x), dtype=x.dtype)
        s = h @ p @ h.T + xp.eye(len(z), dtype=x.dtype)
        gain = xp.linalg.solve(s, h @ p).T if solves else p @ h.T @ xp.linalg.inv(s)
        return [p - gain @ h @ p, x + gain @ (z - h @ x), xp.linalg.slogdet(s)[1]]

    return flow.scan(turn, len(seen), [f, h], [p, x], [seen])


@pytest.mark.parametrize(
    ("states", "dtype", "solves"),
    [(4, np.float32, True), (4, np.float64, False), (16, float, True)],
)
def test_a_kalman_filter_never_returns_to_python(states, dtype, solves):
    f, h = np.eye(states) * 0.9 + 0.02 * normal(states, states), normal(3, states)
    arrays = [each.astype(dtype) for each in (f, h, np.eye(states), h[0], normal(50, 3))]

    def program(flow, *arrays):
        return kalman(flow, *arrays, solves=solves)

    assert (len(works_of(program, *arrays)) == 1) == (states == 4)
    with mock.patch.object(scripted, "run_call", side_effect=AssertionError):
        agree(program, *arrays, tolerance=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("side", "columns", "dtype"),
    [(9, 3, np.float32), (16, 17, float), (64, 64, float), (65, 1, float)],
)
def test_small_systems_are_solved_in_native_code(side, columns, dtype):
    def program(flow, matrices, b):
        linalg = flow.xp.linalg
        return flow.scan(lambda b, a: [linalg.inv(a), linalg.solve(a, b)], 3, [b], [], [matrices])

    matrices = (normal(3, 2, side, side) + side * np.eye(side)[::-1]).astype(dtype)
    b = normal(2, side, columns, dtype=dtype, seed=1)
    with mock.patch.object(scripted, "run_call", wraps=scripted.run_call) as in_python:
        agree(program, matrices, b, tolerance=50 * np.finfo(dtype).eps)
    assert in_python.called == (side > 64)
    matrices[1, 1, :, 4] = 0
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        program(InGraph, lazy.asarray(matrices), lazy.asarray(b))[1].realize()


@pytest.mark.parametrize("side", [1, 2, 5])
def test_tiny_factorisations_agree_with_lapack(side):
    def program(flow, matrices):
        linalg = flow.xp.linalg

        def turn(a):
            root = linalg.cholesky(a @ a.mT + flow.xp.eye(side))
            return [linalg.inv(a), linalg.solve(a, root), linalg.det(a), *linalg.slogdet(a), root]

        return flow.scan(turn, len(matrices), [], [], [matrices])

    matrices = normal(40, side, side, dtype=float)
    matrices[0] = np.eye(side)[::-1]  # Every pivot must be found.
    assert all(not isinstance(each, Call) for each in works_of(program, matrices))
    agree(program, matrices, tolerance=1e-11)


def test_a_determinant_is_right_if_only_a_part_of_its_product_is_out_of_range():
    scales = [[200, 200, -200, -200], [-200, -200, 200, 200], [-160, -160, 160, 160], [0, 0, 0, 1]]
    matrices = (normal(4, 4, dtype=float) + 4 * np.eye(4)) * 10.0 ** np.array(scales)[:, None]
    (found,) = InGraph.scan(lambda a: [lazy.linalg.det(a)], 4, [], [], [lazy.asarray(matrices)])
    np.testing.assert_allclose(found.numpy(), np.linalg.det(matrices), 1e-11)


def test_a_tiny_maximum_has_the_bits_of_a_large_one():
    values = np.array([0.0, -0.0, 1, -np.inf, np.inf, np.nan, -np.nan])
    a, b = (lazy.asarray(each.ravel()) for each in np.meshgrid(values, values))

    def extremes(a, b):
        return [lazy.maximum(a, b), lazy.minimum(a, b)]

    for tiny, large in zip(InGraph.scan(extremes, 49, [], [], [a, b]), extremes(a, b), strict=True):
        assert tiny.numpy().tobytes() == large.numpy().tobytes()


def test_a_singular_matrix_has_numpys_determinant_and_no_inverse():
    matrices = np.array([[[1, 2], [3, 5]], [[1, 2], [2, 4]], [[0, 0], [0, -1]]], float)

    def scanned(turn):
        return InGraph.scan(turn, 3, [], [], [lazy.asarray(matrices)])

    results = scanned(lambda a: [lazy.linalg.det(a), *lazy.linalg.slogdet(a)])
    expected = [np.linalg.det(matrices), *np.linalg.slogdet(matrices)]
    np.testing.assert_allclose([each.numpy() for each in results], expected, atol=1e-14)
    for function, complaint in ((lazy.linalg.inv, "singular"), (lazy.linalg.cholesky, "positive")):
        with pytest.raises(np.linalg.LinAlgError, match=complaint):
            scanned(lambda a: [function(a)])[0].numpy()  # noqa: B023


def assigned(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def test_a_tiny_body_updates_a_large_carry_where_it_lies():
    def program(flow, table, steps):
        def turn(table, i):
            table = assigned(table, i, 0.5 * table[i - 1] + table[i // 2])
            return [table, table[i] - table[i - 2]]

        return flow.scan(turn, len(steps), [], [table], [steps])

    arrays = normal(5000, dtype=float), np.arange(2, 5000)
    assert [type(each) for each in works_of(program, *arrays)] == [Recurrence]
    agree(program, *arrays, tolerance=0)


def test_a_value_that_is_read_after_a_write_is_the_old_one():
    def program(flow, table, steps):
        def turn(table, i):
            return [assigned(table, i, 7.0), table[i]]

        return flow.scan(turn, len(steps), [], [table], [steps])

    agree(program, normal(5000), np.arange(9), tolerance=0)


def test_an_inner_loop_does_not_copy_the_array_that_both_update(scripts):
    def program(flow, table, steps):
        def row(steps, table, i):
            def entry(i, table, j):
                return [assigned(table, (i, j), table[i - 1, j] - table[i, j - 1] / 2)]

            return flow.scan(entry, len(steps), [i], [table], [steps])

        return flow.scan(row, len(steps), [steps], [table], [steps])

    with mock.patch.object(native, "_STATEMENTS_PER_CALL", 500):  # Each row is in pieces.
        agree(program, normal(70, 300, dtype=float), np.arange(1, 70), tolerance=0)
    assert [moves_in_a_turn(each) for each in scripts] == [0]


@pytest.mark.parametrize("size", [3, 5000])
def test_ctrl_c_stops_an_endless_loop_and_leaves_it_pending(size):
    def turn(goes_on, x):
        return [goes_on & (x[0] > -1), x * 0.5 + 1]

    InGraph.repeat(turn, [], [lazy.asarray(False), lazy.ones(size)])[1].realize()
    start = lazy.ones(size).realize()
    _, endless = InGraph.repeat(turn, [], [lazy.asarray(True).realize(), start])
    for _ in range(2):
        timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            endless.realize()
    np.testing.assert_array_equal(start.numpy(), 1)


def test_a_branch_that_writes_into_a_carry_leaves_it_where_it_is():
    def program(flow, table, steps):
        def turn(table, i):
            def write(table, i):
                return [assigned(table, i, table[i - 1] * 2), table[i].sum()]

            return flow.branch(i % 3, [write, lambda table, i: [table, table[0, i]]], [table, i])

        return flow.scan(turn, len(steps), [], [table], [steps])

    arrays = normal(50, 3000), np.arange(1, 50, dtype=np.int32)
    agree(program, *arrays)
    explained = lazy.explain(*program(InGraph, *map(lazy.asarray, arrays)))
    assert explained.peak_bytes < 2.1 * arrays[0].nbytes


def test_a_budget_tiles_the_body_of_a_loop():
    def program(flow, points):
        def turn(x):
            nearness = flow.xp.exp(-(x @ x.T) / 50).cumsum(1)  # No chain keeps this in cache.
            return [nearness @ x / nearness.sum(1, keepdims=True) + x]

        return flow.scan(turn, 3, [], [points])

    points = normal(1000, 16)
    assert lazy.explain(*program(InGraph, lazy.asarray(points))).peak_bytes > 4e6
    with lazy.memory_budget(1e6), lazy.profile() as measured:
        agree(program, points)
    assert measured.peak_bytes <= 1e6
