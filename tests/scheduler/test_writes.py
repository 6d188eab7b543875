"""A write costs what it writes, forward and backward, and whoever needs the old value has it."""

import itertools

import numpy as np
import pytest

import lazy
from lazy.devices import registry
from lazy.graph import build, dtypes
from lazy.scheduler.realize import realize
from lazy.scheduler.requests import limits
from tests.gpus import opened
from tests.optional import missing
from tests.oracles import assert_close, assert_same, normal
from tests.signals import at_each_moment, interrupt

DATA = np.round(8 * normal(300, 211)) + 0
PLACES = np.array([7, 150, 3, 7, 99, 200, -1], np.int32)
MANY = np.arange(100, dtype=np.int32) * 7 % 90


@pytest.fixture(params=["webgpu:default", "emulated-cuda"])
def gpu(request):
    with lazy.use_device(opened_or_missing(request.param)):
        yield request.param


def opened_or_missing(name):
    try:
        return opened(name)
    except lazy.DeviceError as error:
        missing(str(error))


def stored(array=DATA):
    """In the memory of the device in use."""
    return (lazy.asarray(array) + lazy.zeros((), array.dtype) * 1).astype(array.dtype).realize()


def moved(profile):
    return sum(event.workload.bytes_moved for event in profile.events)


def assign(key, value_of):
    def write(x, i):
        x[key(i)] = value_of(x, i)

    return write


def swap_rows(x, i):
    first = x[i].copy()
    x[i] = x[i + 9]
    x[i + 9] = first


def add_at(x, i):
    np.add.at(x, (slice(i, i + 9), PLACES), 2)


WRITES = {
    "row": assign(lambda i: i, lambda x, i: i),
    "column": assign(lambda i: (slice(None), i), lambda x, i: DATA[:, 0]),
    "element": assign(lambda i: (i, 2 * i), lambda x, i: x[i, 2 * i] + 1),
    "backwards": assign(lambda i: np.s_[90 + i : 3 : -7, ::-3], lambda x, i: DATA[0, ::3]),
    "from another row": assign(lambda i: i + 1, lambda x, i: x[i] * 2 - x[i + 2]),
    "from a formula": assign(lambda i: i + 1, lambda x, i: (x * 2)[i]),
    "overlapping": assign(lambda i: np.s_[i + 1 : i + 6], lambda x, i: x[i : i + 5]),
    "swap": swap_rows,
    "rows": assign(lambda i: PLACES + i, lambda x, i: x[PLACES] + DATA[:7]),
    "columns": assign(lambda i: (slice(None), PLACES), lambda x, i: DATA[:, :7] + i),
    "columns of a slice": assign(lambda i: (slice(i + 1, None), PLACES), lambda x, i: DATA[0, :7]),
    "elements": assign(lambda i: (MANY, MANY + i), lambda x, i: x[MANY + 1, MANY] + DATA[0, :100]),
    "add.at": add_at,
}


@pytest.mark.parametrize("kind", WRITES)
def test_a_write_moves_only_its_part(host_device, kind):
    assert_written_in_place(host_device, kind)


@pytest.mark.parametrize("kind", ["backwards", "overlapping", "elements", "add.at"])
def test_it_does_on_a_gpu_too(gpu, kind):
    assert_written_in_place(gpu, kind)


def assert_written_in_place(device, kind):
    x, expected = stored(), DATA.copy()
    for i in range(3):
        with lazy.profile() as profile:
            for array in (x, expected):
                WRITES[kind](array, i)
            assert x[i, i].item() == expected[i, i]
        assert x.is_realized
        # NumPy computes a formula whole, and its own results are copied once to be written.
        if device != "numpy" or (i and kind != "from a formula"):
            assert moved(profile) < DATA.nbytes / 2
    assert_same(x, expected)


@pytest.mark.parametrize("kind", ["row", "from another row", "swap", "columns of a slice"])
def test_a_chain_of_writes_copies_a_held_array_once(host_device, kind):
    old = stored()
    x, expected = old.copy(), DATA.copy()
    with lazy.profile() as profile:
        for i in range(12):
            for array in (x, expected):
                WRITES[kind](array, i)
        assert_same(x, expected)
    assert sum(event.plan.copies_base(event.step) for event in profile.events) == 1
    assert_same(old, DATA)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "complex64"])
def test_writes_of_any_dtype(host_device, dtype):
    expected = DATA.astype(dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    x = lazy.asarray(expected)
    for kind in ("overlapping", "columns", "swap"):
        for array in (x, expected):
            WRITES[kind](array, 1)
        np.testing.assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize("kind", ["row", "column", "overlapping", "rows", "elements"])
def test_complex_numbers_are_written_in_place_too(host_device, kind):
    expected = (DATA + 1j * DATA[::-1]).astype(np.complex64)
    old = lazy.asarray(expected)
    x = old.copy()
    for turns in (3, 3, 1):
        for i in range(turns):
            for array in (x, expected):
                WRITES[kind](array, i)
        with lazy.profile() as profile:
            np.testing.assert_array_equal(x.numpy(), expected)
    assert moved(profile) < DATA.nbytes


def test_an_old_value_that_is_still_needed_is_kept(device):
    x = stored()
    pending, snapshot = x * 2, x.copy()
    x[5] = 0
    total = x.sum(0) + snapshot[5]  # The plan that writes also reads the old row.
    assert_same(total, DATA.sum(0))
    assert_same(pending, DATA * 2)
    assert_same(snapshot, DATA)


def test_a_write_may_read_the_whole_of_its_base(host_device):
    x, order = stored(), np.random.default_rng(0).permutation(300).astype(np.int32)
    expected = DATA.copy()
    for array in (x, expected):
        array[order] = array.copy()
        array[1:] = array[:-1]
    assert_same(x, expected)


def test_memory_that_numpy_can_see_is_not_written(host_device):
    x = stored()
    x[0] = 1
    view = x.numpy(copy=False)
    x[0] = 2
    assert x[0, 0].item() == 2
    assert (view[0] == 1).all()


def test_memory_that_is_lent_from_a_gpu_is_not_written():
    with lazy.use_device(opened_or_missing("emulated-cuda")):
        x = stored()
        lent = x._node.buffer.export(x.shape)
        x[0] = 2
        with lazy.profile() as profile:
            x.realize()
    assert lent and moved(profile) > DATA.nbytes


def through(x, steps, write):
    """The nodes of a write through views, each put back by its inverse."""
    if not steps:
        return write(x)
    step, *rest = steps
    if isinstance(step, list):
        return build.update_slice(x, through(build.slice_(x, step), rest, write), step)
    if step == "T":
        return build.permute(through(build.permute(x, (1, 0)), rest, write), (1, 0))
    return build.reshape(through(build.reshape(x, step), rest, write), x.shape)


INNER = [range(290, 0, -1), range(1, 211)]
VIEWS = {
    "flat": ([(DATA.size,)], lambda x: x.reshape(-1)),
    "transposed": (["T"], lambda x: x.T),
    "inner": ([INNER], lambda x: x[290:0:-1, 1:]),
    "inner transposed": ([INNER, "T"], lambda x: x[290:0:-1, 1:].T),
    "split": (
        [[range(9, 299), range(211)], (10, 29, 211)],
        lambda x: x[9:299].reshape(10, 29, 211),
    ),
}


@pytest.mark.parametrize("key", [slice(2, 3), np.array([4])], ids=["slice", "index array"])
@pytest.mark.parametrize("view", VIEWS)
def test_a_write_through_views_moves_only_its_part(host_device, view, key):
    (steps, numpy_view), x, expected = VIEWS[view], stored(), DATA.copy()

    def write(node):
        part = lazy.Tensor._of(node)
        part[key] = part[key] * 2 + 1
        return part._node

    for _ in range(2):
        x._assign(through(x._node, steps, write))
        numpy_view(expected)[key] = numpy_view(expected)[key] * 2 + 1
        with lazy.profile() as profile:
            assert_same(x, expected)
    assert moved(profile) < 30 * numpy_view(expected)[key].nbytes + 1000


def test_zeros_are_stored_once_and_then_written_in_place(host_device, monkeypatch):
    monkeypatch.setattr(limits, "_SURELY_STORABLE_BYTES", 1000)
    x = lazy.zeros(DATA.shape, DATA.dtype)
    with lazy.profile() as profile:
        for i in range(30):
            x[i] = i
            assert x[i, 3].item() == i
    assert x.is_realized
    assert moved(profile) < 7 * DATA.nbytes


def test_a_bad_index_that_is_at_hand_raises_on_its_line():
    x = stored()
    with pytest.raises(IndexError, match="index 400"):
        x[PLACES * 2] += 1
    with pytest.raises(IndexError, match="index -301"):
        np.add.at(x, [0, -301], 1)
    assert_same(x, DATA)


def test_a_bad_index_that_is_computed_undoes_only_its_own_write(device):
    x, expected = stored(), DATA.copy()
    x[0] = expected[0] = 1
    x[lazy.asarray(PLACES) * 2, 1:9] += 2
    x[1] = expected[1] = 3
    with pytest.raises(IndexError, match="index 400"):
        x.realize()
    assert_same(x, expected)


# An interrupt inside one of wgpu's constructors leaves an object whose `__del__` complains.
@pytest.mark.filterwarnings("ignore:Exception ignored in.*GPUObjectBase")
@pytest.mark.parametrize("name", ["numpy", "cpu", "webgpu"])
@pytest.mark.parametrize("is_read_by_handler", [False, True])
def test_writes_happen_once_wherever_a_signal_comes(name, is_read_by_handler):
    def write():
        for array in (x, expected):
            array[7] = 1
            np.add.at(array, np.arange(300) % 50 == 7, 1)
            array[7] = array[7] * 2

    def compute():
        realize([x._node])  # With no wait for the GPU, which wgpu cannot take a signal in.

    with lazy.use_device(opened_or_missing(name)):
        x, expected = stored(), DATA.copy()
        handler = compute if is_read_by_handler else interrupt
        for _ in range(2):  # From now on, nothing is planned or compiled.
            write()
            x.realize()
        write()
        for _ in at_each_moment(handler, compute, stride=31):
            assert_same(x, expected)
            write()


def test_writes_fit_a_budget_with_no_room_for_a_copy(cpu):
    x, expected = stored(), DATA.copy()
    with lazy.memory_budget(registry.device_named("cpu").memory.held_bytes() + DATA.nbytes // 4):
        for i in range(20):
            for array in (x, expected):
                WRITES["from another row"](array, i)
        x.realize()
    assert_same(x, expected)


def test_a_replay_writes_too(host_device):
    @lazy.jit
    def step(x, row):
        x = x.copy()
        x[3] = x[3] + row
        return x

    x = stored()
    for _ in range(4):
        x = step(x, lazy.asarray(DATA[0]))
    assert step.replays
    assert_same(x[2:4], DATA[2:4] + np.float32([[0], [4]]) * DATA[0] + 0)


READS = {
    "rows": lambda i: i,
    "columns": lambda i: (slice(None), i),
    "indexed rows": lambda i: PLACES[:2] + i,
    "indexed columns": lambda i: (slice(None), PLACES[:4] + i),
    "indexed columns of a slice": lambda i: (slice(1, None), PLACES[:4] + i),
    "elements": lambda i: (MANY, MANY + i),
}


def reading(xp, x, key, turns):
    return sum((x[key(i)] ** 2).sum() for i in range(turns))


def writing(xp, x, key, turns):
    out = xp.zeros(x.shape, x.dtype)
    for i in range(turns):
        out[key(i)] = x[key(i)] ** 2
    return (out * out).sum()


def recurring(xp, x, key, turns):
    x = x * 1
    for i in range(turns):
        x[key(i + 1)] = xp.tanh(x[key(i)])
    return (x * x).sum()


def assert_is_gradient(gradient, loss_of, x, tolerance=1e-4):
    """Against NumPy's complex-step derivative, in a random direction."""
    direction = normal(*x.shape, seed=1)
    terms = gradient.numpy().astype(np.float64) * direction
    slope = loss_of(x.astype(np.complex128) + 1e-30j * np.float64(direction)).imag / 1e-30
    assert abs(terms.sum() - slope) < tolerance * np.linalg.norm(terms)


@pytest.mark.parametrize(
    ("kind", "loss_of"),
    [
        *itertools.product(["rows", "indexed columns of a slice"], [reading, writing, recurring]),
        *[("columns", writing), ("indexed columns", reading), ("elements", recurring)],
    ],
)
def test_a_turn_of_a_loop_adds_only_its_part_to_a_gradient(host_device, kind, loss_of):
    array, key, totals = normal(1200, 400), READS[kind], []
    for turns in (10, 14):
        with lazy.profile() as profile:
            gradient = lazy.grad(lambda x: loss_of(lazy, x, key, turns))(array).realize()  # noqa: B023
        totals.append(moved(profile))
    assert totals[1] - totals[0] < 4 * array.nbytes / 2
    assert_is_gradient(gradient, lambda x: loss_of(np, x, key, 14), array)


@pytest.mark.parametrize(("kind", "loss_of"), [("columns", recurring), ("indexed rows", reading)])
def test_gradients_of_loops_on_a_gpu(gpu, kind, loss_of):
    array, key = DATA / 8, READS[kind]
    gradient = lazy.grad(lambda x: loss_of(lazy, x, key, 10))(array)
    assert_is_gradient(gradient, lambda x: loss_of(np, x, key, 10), array)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_added_slices_can_be_mapped_and_differentiated_again(host_device, dtype):
    counts = np.zeros_like(DATA)
    counts[:12], counts[0] = 1, 2

    def slope(x):
        return lazy.grad(lambda x: sum((x[i % 12] ** 2).sum() for i in range(13)))(x)

    stack = np.stack([DATA, -DATA]).astype(dtype)
    assert_close(lazy.vmap(slope)(stack), 2 * counts * stack, 0)
    assert_close(lazy.grad(lambda x: slope(x).sum())(stack[0]), 2 * counts, 0)


def test_the_gradient_of_a_row_of_halves_is_rounded_once(host_device):
    x = lazy.asarray(DATA, lazy.bfloat16)
    weights = [256, *[1] * 20, 256]
    gradient = lazy.grad(lambda x: sum(x[3, 5] * weight for weight in weights))(x)
    assert gradient[3, 5].item() == sum(weights)


def test_a_loss_that_is_read_early_keeps_rows_and_not_versions(cpu):
    array, weight = normal(1200, 64), lazy.asarray(normal(64, 64) / 8, requires_grad=True)
    states = lazy.asarray(array)
    with lazy.profile() as profile:
        for i in range(0, 80, 4):
            states[i + 4 : i + 8] = lazy.tanh(states[i : i + 4] @ weight)
        (loss := states.sum()).item()
        loss.backward()
        weight.grad.realize()
    assert profile.peak_bytes < 5 * array.nbytes
