"""The interpreter gives the values of the `numpy` device, and holds and stores little."""

import logging
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest

import lazy
from lazy.devices.usage import Usage
from lazy.graph.traversal import needed
from lazy.scheduler.interpreter import evaluation
from lazy.scheduler.realize import realized_if_small
from tests.interpreting import always_interpreted

DTYPES = ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float32", "float64"]
FORMULAS = {
    "arithmetic": lambda x, y: (x * y + x) * 3,
    "division": lambda x, y: x / y + x // 3,
    "math": lambda x, y: lazy.tanh(x) + lazy.exp(-lazy.abs(y / 50)),
    "choice": lambda x, y: lazy.where(x < y, x, lazy.maximum(y, x)),
    "constants": lambda x, y: lazy.ones_like(x) * lazy.ones_like(y),
    "repeats": lambda x, y: lazy.broadcast_to(y, x.shape).T.reshape(-1)[3:],
    "sums": lambda x, y: x.sum(axis=0) + lazy.cumsum(x, axis=1).max(),
    "products": lambda x, y: x @ y,
    "calls": lambda x, y: lazy.sort(lazy.concat([x[0], y])),
    "gathers": lambda x, y: x[lazy.argmax(x, axis=0), [-1, 0, 2, 1, 1]],
    "nothing": lambda x, y: x[:0].sum(axis=0) + y,
}


def tensors(dtype):
    rng = np.random.default_rng(0)
    return [lazy.asarray(rng.uniform(0, 3, shape)).astype(dtype) for shape in [(4, 5), (5,)]]


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_values_are_those_of_the_numpy_device(name, in_place):
    for dtype in DTYPES:
        with lazy.use_device("numpy"):
            expected = FORMULAS[name](*tensors(dtype)).numpy()
        with (
            always_interpreted(in_place=in_place, short_way=not in_place),
            warnings.catch_warnings(action="error"),
        ):
            found = FORMULAS[name](*tensors(dtype)).numpy()
        assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes()), dtype


def test_a_request_leaves_numpys_error_handling_alone():
    with np.errstate(all="raise"):
        assert (lazy.asarray([1.0]) / 0).item() == np.inf
        assert np.geterr()["divide"] == "raise"


def peak_of(tensor):
    """That of the pool, and that of NumPy's own arrays."""
    Usage.peak = before = Usage.live
    tracemalloc.start()
    try:
        with always_interpreted():
            tensor.realize()
        return Usage.peak - before + tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_chain_reuses_one_temporary():
    y = x = lazy.asarray(np.ones(1 << 18))
    for _ in range(30):
        y = (y * 2 - x) / x
    assert peak_of(y) < 1.2 * x.nbytes
    assert y.sum() == x.size


def test_broadcasts_and_constants_are_not_expanded():
    row = lazy.asarray(np.arange(1000.0))
    total = (lazy.broadcast_to(row, (1000, 1000)) * 2 + lazy.ones((1000, 1000))).sum()
    assert peak_of(total) < 1 << 20
    assert total == 1e9


def test_a_result_keeps_no_larger_array_alive():
    before = Usage.live
    large = lazy.asarray(np.ones((500, 500)))
    row = large[3].realize().copy()
    del large
    assert Usage.live - before == row.nbytes


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_loop_that_reads_a_value_repeats_nothing(size):
    x = lazy.zeros(size).realize()
    with always_interpreted():
        for turn in range(20):
            x = x + 1
            pivot = x[0] * 2
            assert pivot > turn
            assert x.is_realized


def test_a_loop_that_reads_its_previous_state_keeps_a_short_past():
    x = lazy.asarray(np.zeros(10))
    for turn in range(50):
        total, x = x.sum(), x + 1
        assert total == 10 * turn
        assert len(needed([x._node])) < 10


def test_an_error_names_its_line_and_stores_nothing():
    x, index = lazy.asarray([1.0, 2.0]), lazy.asarray([1]) * 2
    y, line = x[index], sys._getframe().f_lineno
    assert not realized_if_small([y._node])
    with pytest.raises(IndexError, match=f"index 2 .* size 2, at .*:{line}"):
        y.realize()
    with pytest.raises(np.linalg.LinAlgError):
        lazy.linalg.inv(lazy.zeros((2, 2))).realize()
    assert not (y.is_realized or index.is_realized)


def test_the_short_way_declines_long_large_pinned_and_tracked_work():
    x = lazy.asarray([1.0, 2.0])
    long = x
    for _ in range(300):
        long = long + 1
    tracked = lazy.asarray([1.0], requires_grad=True) * 2
    for tensor in (long, lazy.arange(1 << 20) * 2, x.to("cpu") + 1, tracked):
        assert not realized_if_small([tensor._node])
        assert not any(node.was_computed for node in needed([tensor._node]))
    assert realized_if_small([(x + 1)._node])


def test_a_budget_holds_for_work_that_would_be_interpreted():
    x = lazy.asarray(np.ones(20_000))
    y = ((x + 1) * (x + 2) + (x + 3) * (x + 4)).sum()
    with lazy.memory_budget(Usage.live + x.nbytes // 2):
        assert y.realize().location == "cpu"
    z = (x + 1).sum()
    with lazy.memory_budget(Usage.live + 100 * x.nbytes):
        assert z.realize().location == "numpy"
    assert (y, z) == (26 * x.size, 2 * x.size)


@pytest.mark.parametrize(
    "key_at", [lambda i: i, lambda i: np.s_[i : i + 9, i : i + 9], lambda i: ([i, 99], [7, i])]
)
def test_the_gradient_of_many_writes_is_not_copied_for_each(key_at, monkeypatch):
    def loss(x):
        out = lazy.zeros(x.shape, x.dtype)
        for i in range(30):
            out[key_at(i)] = 3 * x[key_at(i)]
        return (out * out).sum()

    expected, values = np.zeros((300, 300), np.float32), np.ones((300, 300), np.float32)
    for i in range(30):
        expected[key_at(i)] = 18
    sizes, copy_of = [], evaluation.copy_of
    monkeypatch.setattr(evaluation, "copy_of", lambda x: sizes.append(x.size) or copy_of(x))
    with always_interpreted():
        np.testing.assert_array_equal(lazy.grad(loss)(lazy.asarray(values)), expected)
    assert sizes.count(values.size) < 6


def test_diagnostics_say_that_it_is_interpreted(caplog):
    x = lazy.asarray(np.ones(5000))
    assert "it is interpreted" in str(lazy.explain(x * 2))
    with lazy.profile() as profile:
        lazy.exp(x).realize()
    assert (profile.compiles, [(e.name, e.device) for e in profile.events]) == (
        0,
        [("exp", "numpy")],
    )
    with caplog.at_level(logging.DEBUG, "lazy"):
        for _ in range(3):
            (x * 2).realize()
    assert [message.split()[0] for message in caplog.messages] == ["interpreted"]


def test_a_small_request_imports_no_planner():
    script = (
        "import sys, lazy\n"
        "assert lazy.exp(lazy.zeros(9)).sum().item() == 9\n"
        "assert not {'llvmlite', 'lazy.scheduler.pipeline', 'lazy.fusion'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
