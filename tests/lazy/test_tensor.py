"""Making tensors, promotion, indexing, exports, and errors on the line of the mistake."""

import copy
import operator
import pickle

import numpy as np
import pytest

import lazy
from tests.oracles import assert_close, assert_same, normal


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "float64"),
        ([[1, 2.5]], "float64"),
        ([1], "int64"),
        (True, "bool"),
        (np.float64(1), "float64"),
        ([np.ones(2)], "float64"),
        (np.ones(2, ">i2"), "int16"),
    ],
)
def test_asarray_dtypes(value, dtype):
    assert lazy.asarray(value).dtype == dtype


def test_a_list_of_tensors_is_promoted_and_must_have_one_shape():
    assert lazy.asarray([lazy.ones(2, "float16"), lazy.ones(2, "int8")]).dtype == "float16"
    for dtype in (None, int):
        with pytest.raises(ValueError, match="shapes"):
            lazy.asarray([lazy.ones(2), lazy.ones(3)], dtype)


@pytest.mark.parametrize(
    "bad", ["text", [1, None], np.ones(2, "M8[s]"), np.ma.ones(2), [[1], [1, 2]]]
)
def test_what_is_not_an_array_of_numbers_is_refused(bad):
    with pytest.raises((TypeError, ValueError)):
        lazy.asarray(bad)


def test_arrays_of_any_layout_are_copied_or_borrowed(device):
    source = normal(70, 90)
    for view in [source.T, source[::-2, 3:], np.broadcast_to(source[0], (5, 90))]:
        for copies in (None, False):
            assert_same(lazy.asarray(view, copy=copies) + 1, view + 1)


def test_only_a_loan_or_a_read_only_map_shares_memory(tmp_path):
    source = normal(100)
    np.save(tmp_path / "x.npy", source)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert np.shares_memory(lazy.asarray(mapped).numpy(copy=False), mapped)
    assert np.shares_memory(lazy.asarray(source, copy=False).numpy(copy=False), source)
    assert not np.shares_memory(lazy.asarray(source).numpy(copy=False), source)
    with pytest.raises(ValueError, match="copy=False"):
        lazy.asarray(source, "float64", copy=False)


def test_dlpack_shares_host_memory_both_ways(host_device):
    source = normal(3, 4)
    assert np.shares_memory(lazy.from_dlpack(source).numpy(copy=False), source)
    assert not np.shares_memory(lazy.from_dlpack(source, copy=True).numpy(copy=False), source)
    for tensor in (lazy.asarray(source) * 2, lazy.ones((3, 4))):
        np.from_dlpack(tensor)[0, 0] = 7
        assert (tensor == 7).sum().item() == 1


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", "uint8", "int16"),
        ("uint32", "int32", "int64"),
        ("bool", "uint8", "uint8"),
        ("int64", "float16", "float16"),
        ("float16", lazy.bfloat16, "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_tensors_promote(left, right, result):
    assert (lazy.ones(1, left) + lazy.ones(1, right)).dtype == result
    assert (lazy.ones(1, right) * np.ones(1, left)).dtype == result


def test_scalars_change_only_the_kind():
    small, half = lazy.ones(1, "int8"), lazy.ones(1, "float16")
    results = [
        small + 1,
        small + 1.5,
        small / 2,
        lazy.exp(small),
        half / np.sqrt(64),
        (small > 0) + 1,
    ]
    assert [str(each.dtype) for each in results] == ["int8", *["float64"] * 3, "float16", "int64"]
    assert (lazy.ones(1, "float64") * [0.1]).item() == 0.1
    assert [(small < 1000).item(), (small == -1000).item()] == [True, False]
    half += lazy.ones(1, "float64")
    assert half.dtype == "float16"


def test_numpy_on_the_left_stays_lazy():
    for left in (np.ones(3), np.float32(2)):
        result = left * lazy.ones(3)
        assert isinstance(result, lazy.Tensor)
        assert not result.is_realized


MASK = np.arange(20).reshape(4, 5) % 3 == 0
KEYS = [
    np.s_[1],
    np.s_[..., -1],
    np.s_[None, 1:, ..., None],
    np.s_[::-1, 4:0:-2],
    np.s_[9:, -99:99],
    np.s_[[0, 2, 3]],
    np.s_[:, [[0], [3]], [1, -1]],
    np.s_[[1, 0], :, [2, 3]],
    np.s_[1, :, [2, 3]],
    np.s_[:, [1, 2], ..., [2, 3]],
    np.s_[[]],
    np.s_[MASK],
    np.s_[MASK[:, :0]],
    np.s_[:, MASK[0], 2],
    np.s_[True],
    np.s_[1, False],
    np.s_[np.uint8([1, 3]), np.int8(-2)],
    np.s_[()],
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_and_assignment_are_numpys(key, device):
    expected = normal(4, 5, 6)
    x = lazy.asarray(expected)
    assert_same(x[key], expected[key])
    x[key] = expected[key] = normal(*expected[key].shape, seed=1)
    assert_same(x, expected)


def test_a_tensor_indexes_without_being_realized():
    x = lazy.asarray(normal(4, 5))
    rows, mask = x.argmax(0), x > 0
    picked = x[rows, lazy.arange(5)]
    x[mask] = 0
    assert not (rows.is_realized or mask.is_realized)
    assert_same(picked, normal(4, 5).max(0))
    assert_same(x, np.minimum(normal(4, 5), 0))


def assign(x, key, value):
    x[key] = value


def add_in_place(x, value):
    x += value


MISTAKES = [
    (ValueError, r"\(3, 4\) and \(3,\)", lambda x: x + lazy.ones(3)),
    (ValueError, r"\(3, 4\) and \(3, 4\)", lambda x: x @ x),
    (ValueError, r"\(3, 4\) into \(5, -1\)", lambda x: x.reshape(5, -1)),
    (ValueError, "axis 2", lambda x: x.sum(2)),
    (ValueError, "twice", lambda x: x.mean((0, -2))),
    (ValueError, "axes", lambda x: x.transpose(0)),
    (ValueError, "squeeze", lambda x: x.squeeze(0)),
    (ValueError, r"\(3, 4\), \(4, 3\)", lambda x: lazy.concat([x, x.T])),
    (ValueError, r"\(3, 4\), \(4,\)", lambda x: lazy.concat([x, x[0]], 1)),
    (ValueError, r"\(3, 4\) to \(3, 5\)", lambda x: lazy.broadcast_to(x, (3, 5))),
    (ValueError, r"\(3,\) to \(4,\)", lambda x: assign(x, 0, lazy.ones(3))),
    (ValueError, r"\(2, 3, 4\)", lambda x: add_in_place(x, lazy.ones((2, 3, 4)))),
    (ValueError, "negative", lambda x: lazy.zeros(-1)),
    (ValueError, "pad", lambda x: lazy.pad(x, -1)),
    (ValueError, "single value", lambda x: x.item()),
    (ValueError, "truth", bool),
    (ValueError, "negative power", lambda x: x.astype(int) ** -1),
    (TypeError, "float64", lambda x: x & 1),
    (TypeError, "bool", lambda x: -(x > 0)),
    (TypeError, "uint64", lambda x: x.astype("uint64") & x.astype("int8")),
    (TypeError, "float64.*int64", lambda x: add_in_place(x.astype(int), 0.5)),
    (TypeError, "complex", lambda x: (x * 1j).astype(float)),
    (TypeError, "str", lambda x: x + "1"),
    (TypeError, "Linear", lambda x: lazy.realize(lazy.nn.Linear(1, 1))),
    (OverflowError, "300", lambda x: x.astype("uint8") + 300),
    (IndexError, "index 3 .* size 3", lambda x: x[3]),
    (IndexError, "too many", lambda x: x[0, 0, 0]),
    (IndexError, "float", lambda x: x[0.5]),
    (IndexError, "float64", lambda x: x[x]),
    (IndexError, "mask", lambda x: x[[True, False]]),
    (IndexError, "broadcast", lambda x: x[[0, 1], [0, 1, 2]]),
    (IndexError, "empty", lambda x: x[:0][[0]]),
]


@pytest.mark.parametrize(("error", "message", "mistake"), MISTAKES)
def test_a_mistake_raises_before_anything_runs(error, message, mistake):
    with lazy.profile() as profile, pytest.raises(error, match=message):
        mistake(lazy.ones((3, 4)) * 2)
    assert profile.launches == 0


def test_repr_runs_nothing_and_the_conversions_do():
    x = lazy.arange(3) * 2
    assert (repr(x), x.location) == ("Tensor(int64[3], pending)", None)
    assert (str(x), x.tolist(), list(map(int, x))) == ("[0 2 4]", [0, 2, 4], [0, 2, 4])
    assert (f"{x.mean():.1f}", float(x[1]), "abc"[x[1]], 4 in x) == ("2.0", 2.0, "c", True)
    assert np.asarray(x).flags.writeable
    assert not np.asarray(x, copy=False).flags.writeable


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copied_parameter_has_its_own_gradient(clone):
    original = lazy.nn.Parameter([1.0, 2.0])
    twin = clone(original)
    (twin * twin).sum().backward()
    assert (type(twin), twin.grad.tolist(), original.grad) == (lazy.nn.Parameter, [2, 4], None)


LIKE_NUMPY = [
    lambda xp, x: xp.flip(xp.moveaxis(x, (0, 1), (2, 0)), (0, 2)),
    lambda xp, x: xp.stack(xp.split(x, [1, 2], 1)[:2], -1),
    lambda xp, x: xp.concat([x, x[0]], axis=None),
    lambda xp, x: xp.unstack(xp.swapaxes(x, 0, -1), axis=1)[2],
    lambda xp, x: xp.squeeze(xp.expand_dims(x, (0, -1)), 0),
    lambda xp, x: xp.tril(x, 1) - xp.triu(xp.matrix_transpose(x).mT, -1),
    lambda xp, x: xp.take(x, [[1, -1]], axis=2) + xp.take(x, 7),
    lambda xp, x: xp.take_along_axis(x, xp.argmin(x, 1, keepdims=True), 1),
    lambda xp, x: xp.clip(x, -0.5, x[0]) * xp.sign(x),
    lambda xp, x: xp.var(x, (0, 2), ddof=1) + xp.std(x, correction=1) + xp.prod(x[0], 1),
    lambda xp, x: xp.argmax(x, keepdims=True) + xp.cumsum(x > 0),
    lambda xp, x: xp.logical_xor(xp.greater(x, 0), xp.logical_not(xp.not_equal(x, x[0]))),
    lambda xp, x: x[0, 0] @ x[0].T + x[0] @ x[0, 0] + (x @ x[:1].mT).sum(),
    lambda xp, x: x**3 + abs(x) ** 0.5 + 2**x + x**-1,
    lambda xp, x: sum(xp.linalg.vector_norm(x, axis=1, ord=p) for p in (0, 1, 2, 3, np.inf)),
    lambda xp, x: xp.eye(4, 5, 1) + xp.linspace(-1, 2, 5) + xp.arange(2, -0.5, -0.5),
    lambda xp, x: xp.full_like(x, 2) + xp.ones_like(x) + xp.full((4, 1), 3) + xp.arange(9, 0, -2),
]


@pytest.mark.parametrize("function", LIKE_NUMPY)
def test_array_functions_agree_with_numpy(function, host_device):
    x = normal(3, 4, 5)
    assert_close(function(lazy, lazy.asarray(x)), function(np, x.astype(np.float64)))


def test_numpy_functions_get_the_values():
    x = lazy.arange(4.0)
    assert (np.mean(x), np.concatenate([x, x]).max(), x[range(1, 3)].tolist()) == (1.5, 3, [1, 2])


def test_a_new_leaf_a_copy_and_data_are_what_they_say():
    source = np.ones(2, np.float32)
    copied = lazy.asarray(lazy.asarray(source, copy=False), copy=True)
    source[:] = 5
    first = lazy.asarray(copied, requires_grad=True)
    second = lazy.asarray(first, requires_grad=True)
    second.data = second.data * 3
    (second * second).sum().backward()
    assert (copied.tolist(), first.grad, second.grad.tolist()) == ([1, 1], None, [6, 6])


@pytest.mark.parametrize(
    ("op", "function"), [(operator.sub, lazy.subtract), (operator.truediv, lazy.divide)]
)
def test_the_short_way_builds_the_nodes_that_the_general_way_does(op, function):
    def fields(node):
        ignored = {"__weakref__", "inputs", "serial", "heat"}
        own = {name: getattr(node, name) for name in set(node.__slots__) - ignored}
        return own, node.handles, [fields(each) for each in node.inputs]

    x, y = lazy.ones(3), lazy.zeros(3)
    for operands in [(x, y), (x, 2), (0.5, x)]:
        short, general = (each(*operands) for each in (op, function))
        assert fields(short._node) == fields(general._node)
