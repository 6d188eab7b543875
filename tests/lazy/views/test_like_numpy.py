"""What is a view, a copy, a scalar or read-only in NumPy is so here."""

import collections
import contextlib
import copy
import inspect
import itertools
import pickle
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazy
from lazy import trees

# Arguments after the array, among them those with which a function has nothing to do.
ARGUMENTS = [(), (0,), (1,), (-1,), (2,), ((3, 3),), ((9,),), (0, 0), (0, 1), (1, 0), ([1],)]
ARRAYS = [((3, 3), "f4"), ((3,), "i8"), ((1, 1), "c8"), ((1, 3, 3), "f8"), ((3, 3), "?")]
# The order in which NumPy stores these follows only from how it happens to compute them.
ORDER_LEFT_OPEN = {
    "argwhere", "nonzero", "dot", "inner", "linspace", "matrix_power", "median", "nanmedian",
    "nanstd", "nanvar", "histogramdd", "unravel_index", "ravel_multi_index", "logspace", "select",
    "delete", "eig", "eigvals",
}  # fmt: skip
HOMES = [(lazy, np), (lazy.linalg, np.linalg), (lazy.fft, np.fft)]


def relation(result, x):
    """How NumPy's result stands to its argument."""
    if not isinstance(result, np.ndarray) or not result.size:
        return None
    return np.shares_memory(result, x), result.flags.writeable, result.flags.c_contiguous


def our_relation(result, x):
    is_view = result._root() is x._root()
    return is_view, not result._read_only, result.ravel()._root() is result._root()


def calls(shape):
    for home, theirs in HOMES:
        for name, arguments in itertools.product(home.__all__, ARGUMENTS):
            found = getattr(theirs, name, None) or getattr(np.lib.stride_tricks, name, None)
            if inspect.isfunction(getattr(home, name)) and callable(found):
                yield name, getattr(home, name), found, arguments
    for name in dir(np.ndarray):
        if not name.startswith("_") and callable(getattr(lazy.Tensor, name, None)):
            for arguments in ARGUMENTS:
                yield name, getattr(lazy.Tensor, name), getattr(np.ndarray, name), arguments


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("shape", "dtype"), ARRAYS)
def test_every_function_gives_a_view_where_numpys_does(shape, dtype, is_transposed):
    wrong, compared = set(), 0
    for name, ours, theirs, arguments in calls(shape):
        array = np.eye(3, dtype=dtype).ravel()[: np.prod(shape)].reshape(shape).copy()
        array = array.T if is_transposed else array
        tensor = lazy.asarray(array)
        for wrap in (lambda x: x, lambda x: [x]):
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
                wanted = theirs(given := wrap(array), *arguments)
                wanted = [] if wanted is given is not array else trees.leaves(wanted)
                found = trees.leaves(ours(wrap(tensor), *arguments))
                for mine, other in zip(found, wanted, strict=True):
                    if isinstance(other, np.generic) and not mine._is_scalar:
                        wrong.add((name, arguments))
                    if (expected := relation(other, array)) is not None:
                        compared += 1
                        known = 2 if name in ORDER_LEFT_OPEN else 3
                        if our_relation(mine, tensor)[:known] != expected[:known]:
                            wrong.add((name, arguments))
    assert compared > 500
    # NumPy lets its broadcasts here be written, with a warning that it will not for long.
    excused = {"broadcast_arrays"}
    if np.lib.NumpyVersion(np.__version__) < "2.4.0":  # It rounded integers to the same array.
        excused |= {"around", "round"}
    assert not sorted(each for each in wrong if each[0] not in excused)


WRITES = {
    "chained": "x[3][5] = 7",
    "named slice": "inner = x[1:-1, 1:-1]; inner += 1; inner[2, 3] = 9",
    "rows": "for row in x: row -= row.max()",
    "transpose": "x.T[0] = 1; x.mT[2, ::2] *= 2",
    "flat": "x.reshape(-1)[::7] = 0; x[1:3].ravel()[4:9] = 5",
    "copying reshape": "x.T.reshape(-1)[0] = 99; x[:, :2].ravel()[0] = 99; x.flatten()[1] = 99",
    "split": "a, b = np.split(x, 2, axis=1); a[0] = b[1]; np.array_split(x, 4)[1][...] = 3",
    "turned": "np.rot90(x)[0] = 1; np.fliplr(x)[:, 0] = 2; np.rollaxis(x, 1)[1] = 3",
    "out": "np.add(x[:-1], x[1:], out=x[1:]); np.clip(x[0], 1, 3, out=x[0])",
    "at": "np.add.at(x[2:, ::2], ([0, 0, 1], [1, 1, 2]), 1)",
    "mask": "part = x[1:4]; part[part > 9] = 0",
    "sort": "x[::-1, 2].sort(); x[0].fill(4)",
    "shifted": "x[1:] = x[:-1]; x[:, :-1] += x[:, 1:]",
    "swap of elements": "x[0, 0], x[1, 1] = x[1, 1], x[0, 0]",
    "einsum's diagonal": "np.einsum('ii->i', x[:, :6])[...] += 100",
    "read through a broadcast": "b = np.broadcast_to(x[0], x.shape); x[0] = 5; x += b",
    "read through windows": """
        w = windows(x[0], 3)
        d = x.diagonal(1)
        x += 1
        x[2] = w[1, 1] + d[0]
    """,
    "parts": """
        z = x * 1j
        z.real[0] = 2
        z[1].imag[[0, 2]] = 7
        z.T.imag += 1
        x[...] = abs(z)**2 // 1 > 9
    """,
    "asarray": "xp.asarray(x)[0] = 1; xp.array(x)[1] = 1; x.copy()[2] = 1",
    "a weak array": "z = xp.zeros(8); y = xp.asarray(z, float); y[:3] += 0.5; z[1] = 2; x[0] = y+z",
    "out that is wider": "z = xp.zeros(8); np.add(x[0], x[1], out=z[::-1]); x[0] = z",
    "element": "total = x[0, 0]; total += 50; x[1] = total",
    "rows at a computed position": """
        p = x[:, 0].argmax() - 2
        row = x[p]
        row /= 2
        x[p][1] = x[-p, 1:][p] = 7
        x[p] += 1
        x[0] = row
    """,
    "take copies": "np.take(x, x[:, 0].argmax(), 0)[1] = 99",
    "rows by arange": "for i in xp.arange(6): x[i][i] = 0; x.T[..., i][[1, 2]] += i",
    "picks among slices": """
        i, j = xp.arange(1, 3)
        part = x.reshape(2, 3, 2, 4)[None, 1, ::-1][0, j, None, ..., i]
        x += 1
        part *= part
        x[i, j, ...][...] = 5
        one = x[j, i]
        one += 9
        x[xp.asarray(0)][0] = x[i, [0, 1]][0] = 99
    """,
    "a function that gives its argument": "np.real_if_close(x)[0] = 1",
    "in memory order": "x[...] = np.ravel(x.T, 'K').reshape(6, 8) + np.reshape(x.T, (6, 8), 'A')",
    "array of no axes": "one = x[0, 0, ...]; one += 50",
}


@pytest.mark.filterwarnings("ignore:lazy has no")
@pytest.mark.parametrize("program", WRITES.values(), ids=WRITES)
def test_writes_go_where_numpys_do(program, host_device):
    array = np.arange(48, dtype=np.float32).reshape(6, 8)
    tensor, windows = lazy.asarray(array), np.lib.stride_tricks.sliding_window_view
    for x, xp in ((array, np), (tensor, lazy)):
        exec(dedent(program), {"x": x, "xp": xp, "np": np, "windows": windows})
    assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: lazy.broadcast_to(x, (2, 3, 3))[0],
        lambda x: x.diagonal(),
        lambda x: lazy.sliding_window_view(x, 2, 0).T,
        lambda x: x.imag,
    ],
)
def test_a_view_that_cannot_take_a_write_refuses_it(view):
    x = lazy.ones((3, 3))
    with pytest.raises(ValueError, match="read-only"):
        view(x)[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        view(x).__iadd__(1)
    view(x).copy()[0] = 5
    assert x.sum() == 9


def test_a_view_that_numpy_made_of_a_copy_refuses_a_write():
    with pytest.warns(UserWarning, match="realized for NumPy"):
        trimmed = np.rot90(lazy.ones((2, 2)), 1.0)
    with pytest.raises(ValueError, match="read-only"):
        trimmed[0] = 5


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_numpys_shuffle_keeps_every_row(make):
    array = np.arange(60).reshape(20, 3)
    tensor = lazy.asarray(array)
    make(0).shuffle(array[2:])
    with pytest.warns(UserWarning, match="not a subclass of 'Sequence'"):
        make(0).shuffle(tensor[2:])
    assert_array_equal(tensor.numpy(), array)


def test_a_write_through_a_view_at_a_bad_index_loses_nothing(host_device):
    x = lazy.arange(24).reshape(4, 6).realize()
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        x[1:][[0, 3]] = -1
    x[1:][lazy.arange(2) * 3] = -1
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        x.realize()
    for target in (x, x[1:]):
        np.add.at(target, lazy.arange(2) * 9, 1)
        with pytest.raises(IndexError, match="index 9 is out of bounds"):
            x.realize()
    assert_array_equal(x.numpy().ravel(), range(24))
    total = lazy.scatter_add(x, lazy.arange(2) * 9, 1)
    for _ in range(2):  # It is a result, and has no earlier value to go back to.
        with pytest.raises(IndexError):
            total.realize()


def test_a_reshape_that_must_not_copy_says_so():
    with pytest.raises(ValueError, match="without a copy"):
        lazy.reshape(lazy.ones((2, 3)).T, 6, copy=False)


def test_pending_work_never_sees_a_later_write():
    x = lazy.arange(6).reshape(2, 3)
    row = x[0]
    earlier, copied = row * 2, copy.copy(row)
    x += 10
    assert (earlier.tolist(), copied.tolist(), row.tolist()) == ([0, 2, 4], [0, 1, 2], [10, 11, 12])


def test_views_share_a_base_that_nothing_holds():
    x = lazy.arange(6) * 1
    left, right, repeated = x[:4], x[2:], lazy.broadcast_to(x[3:], (2, 3))
    del x
    left[3] = 30
    assert (right.tolist(), repeated.tolist()) == ([2, 30, 4, 5], [[30, 4, 5]] * 2)


def test_a_view_of_a_temporary_lets_go_of_its_past():
    operand = lazy.asarray(np.ones((300, 300), np.float32))
    memory, corner = weakref.ref(operand._node), (operand * 2)[:2, :2]
    del operand
    corner.realize()
    assert memory() is None


def test_a_held_view_does_not_keep_the_old_array():
    x = lazy.asarray(np.ones((300, 300), np.float32))
    row, old = x[0], weakref.ref(x._node)
    x += 1
    x.realize()
    assert old() is None
    assert row.sum() == 600


def test_threads_that_write_to_their_own_parts_lose_nothing():
    out, interval = lazy.zeros((8, 40), lazy.int32), sys.getswitchinterval()

    def fill(number):
        for column in range(40):
            out[number][column] = number + 1
            out[number, :1] += 1

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool, lazy.use_device("numpy"):
            list(pool.map(fill, range(8)))
    finally:
        sys.setswitchinterval(interval)
    wanted = np.arange(1, 9)[:, None] + 40 * (np.arange(40) == 0)
    assert_array_equal(out.to("numpy").numpy(), wanted)


def test_scalars_are_found_by_value():
    labels = lazy.arange(12) % 4
    assert set(labels) == {0, 1, 2, 3}
    assert collections.Counter(labels)[2] == 3
    assert {3: "last"}[labels.argmax()] == {4: "last"}[labels[3] + 1] == "last"


def test_arrays_are_found_by_identity():
    first, second = lazy.zeros(()), lazy.zeros(())
    assert len({first, second, first.copy(), lazy.zeros(2), lazy.zeros(2)}) == 5


def test_a_scalar_never_changes():
    time, times = lazy.arange(3)[0], []
    for _ in range(3):
        times.append(time)
        time += 0.5
    assert [each.item() for each in times] == [0, 0.5, 1]


def test_an_array_with_no_axes_changes_in_place():
    count = alias = lazy.zeros(())
    count += 1
    assert alias == 1

    x = lazy.ones((), requires_grad=True)
    (x * x).backward()
    gradient = x.grad
    gradient *= 3
    assert x.grad == 6


def test_products_and_means_of_vectors_are_scalars():
    x = lazy.ones(4, lazy.int32)
    assert {lazy.dot(x, x), lazy.inner(x, x), lazy.average(4 * x, weights=x)} == {4}


def test_a_pickle_keeps_scalars_and_memory_order():
    x = lazy.arange(6).reshape(2, 3)
    counts, array, turned = pickle.loads(pickle.dumps([{x[0, 1]: 5}, x[0, 1, ...], x.T]))
    alias = array
    alias += 1
    turned.reshape(-1)[0] = 9
    assert (counts[1], array.item(), turned.tolist()) == (5, 2, x.T.tolist())


def test_views_share_memory_where_numpys_do():
    def answers(z):
        parts = [z, z[0], z[1], z.T[::2], z[:, 1], z[z.real[:, 0].argmax()], z.real, z.imag[0]]
        return [np.shares_memory(*pair) for pair in itertools.product([*parts, z * 1], repeat=2)]

    array = np.arange(6.0).reshape(2, 3) + 1j
    assert answers(lazy.asarray(array)) == answers(array)


def test_a_write_to_a_row_at_a_bad_position_raises_on_its_line():
    x, position = lazy.zeros((2, 3)), lazy.asarray([1, 1]).sum().realize()
    with pytest.raises(IndexError):
        x[position][1] = 1
    assert not x.any()


def test_a_write_to_all_of_a_tensor_leaves_it_pinned():
    x, p = lazy.zeros(3).to("numpy"), lazy.nn.Parameter(lazy.ones(3)).to("cpu")
    x[:] = 2
    p.data[...] = lazy.arange(3)
    assert (x.device, p.device, x.tolist(), p.tolist()) == ("numpy", "cpu", [2] * 3, [0, 1, 2])


def test_a_write_through_dlpack_reaches_the_base_or_is_refused():
    p = lazy.nn.Parameter(lazy.zeros((2, 3)))
    np.from_dlpack(p.data)[0] = 1
    assert p.sum() == 3
    row = np.from_dlpack(p.data[0])
    assert row.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="read-only"):
        row[0] = 5
