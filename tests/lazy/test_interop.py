"""NumPy's protocols, other libraries' arrays, and printing."""

import inspect

import numpy as np
import pytest

import lazy
from tests.optional import required
from tests.oracles import assert_same, normal


def test_an_array_or_scalar_on_the_left_stays_lazy_and_keeps_the_gradient():
    x = lazy.ones(3, "float32", requires_grad=True)
    results = [np.ones(3, "f4") + x, np.eye(3, dtype="f4") @ x, np.float64(2) * x, np.exp(x)]
    assert all(each.requires_grad and each.dtype == "float32" for each in results)
    assert not any(each.is_realized for each in [*results, np.ones(3) < x])
    assert np.float64(0.1) == lazy.asarray(0.1)


def test_questions_about_shape_and_dtype_compute_nothing():
    x = lazy.ones((2, 3)) * 2
    answers = np.shape(x), np.ndim(x), np.size(x, 1), np.iscomplexobj(x), np.result_type(x, "f8")
    assert answers == ((2, 3), 2, 3, False, "float64")
    assert not x.is_realized


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("numpy.logaddexp.accumulate", np.logaddexp.accumulate),
        ("numpy.hypot.reduce", np.hypot.reduce),
        ("numpy.pad", lambda x: np.pad(x, 2, lambda *_: None)),
        ("numpy.exp", lambda x: np.exp(x, casting="no")),
        ("numpy.max", lambda x: np.max(x * 1j)),
        ("scimath.sqrt", np.emath.sqrt),
    ],
)
def test_what_we_lack_is_right_with_one_warning_but_never_cuts_a_gradient(name, function):
    x = normal(4, 4)
    with pytest.warns(UserWarning, match=name) as caught:
        np.testing.assert_array_equal(function(lazy.asarray(x) * 1), function(x))
    assert [each.filename for each in caught] == [__file__]
    tracked = lazy.asarray(x, requires_grad=True)
    with pytest.raises(TypeError, match=f"{name}.*gradient"):
        function(tracked)
    with lazy.no_grad(), pytest.warns(UserWarning, match=name):
        function(tracked)


def test_an_answer_that_has_no_gradient_cuts_none():
    with pytest.warns(UserWarning, match="argmax"):
        assert np.argmax(lazy.asarray([1.0, 3.0], requires_grad=True) * 1j) == 1


def test_numpys_save_is_not_ours(tmp_path):
    with pytest.warns(UserWarning, match="numpy.save"):
        np.save(tmp_path / "x.npy", lazy.arange(3))
    assert np.load(tmp_path / "x.npy").tolist() == [0, 1, 2]


def test_writes_reach_their_target():
    x, array = lazy.ones((2, 2)), np.ones((2, 2), np.float32)
    before = x.copy()
    assert np.multiply(x, 2, out=x) is x
    np.add.at(x, ([0, 0], [1, 1]), 1)
    array += x
    with pytest.warns(UserWarning, match="maximum.at"):
        np.maximum.at(x, ([0, 1], [0, 1]), 8)
    with pytest.warns(UserWarning, match="fmod"):
        assert np.fmod(x, 5, out=x, casting="unsafe") is x
    assert (x.tolist(), array.tolist()) == ([[3, 4], [2, 3]], [[3, 5], [3, 3]])
    assert (before == 1).all()
    with pytest.raises(TypeError, match="gradient"):
        array += lazy.ones(2, requires_grad=True)
    with pytest.raises(TypeError, match="int64"):
        np.exp(x, out=lazy.zeros((2, 2), int))


def test_scipys_ufuncs_that_we_have_stay_lazy():
    special, x = required("scipy.special"), normal(9)
    # With the Array API switched on, as it is here, SciPy wraps its ufuncs.
    for function in map(inspect.unwrap, (special.erf, special.gammaln, special.expit)):
        found = function(lazy.asarray(x))
        assert not found.is_realized
        np.testing.assert_allclose(found, function(x), atol=1e-5)


def awkward_arrays():
    source = normal(70, 90)
    frozen = source.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"." + source.tobytes(), np.float32, offset=1).reshape(70, 90)
    return [
        np.asfortranarray(source),
        source[::-1, ::-2],
        np.broadcast_to(source[0], (70, 90)),
        frozen,
        unaligned,
        source[0, 0, ...],
    ]


@pytest.mark.parametrize("array", awkward_arrays())
@pytest.mark.parametrize("copy", [None, False])
def test_arrays_of_any_layout(array, copy, host_device):
    x = lazy.asarray(array, copy=copy)
    assert_same(x * 2, array * 2)
    assert_same(lazy.sort(x, None), np.sort(array, None))


@pytest.mark.parametrize("dtype", [">f4", ">i8", ">c16"])
def test_big_endian_arrays(dtype, host_device):
    array = (normal(2000) * 100).astype(dtype)
    assert_same(lazy.asarray(array) + array, array + array)


def test_a_transposed_memory_map_is_read_in_place(tmp_path, cpu):
    array = np.asfortranarray(normal(300, 20, 50))
    np.save(tmp_path / "x.npy", array)
    x = lazy.asarray(np.load(tmp_path / "x.npy", mmap_mode="r"))
    with lazy.profile() as profile:
        assert_same(x.max(0), array.max(0))
    assert profile.peak_bytes < array.nbytes / 4


def test_pandas_columns():
    pandas = required("pandas")
    table = pandas.DataFrame({"a": [1.5, 2], "b": pandas.array([1, 2], "Int64"), "c": ["x", "y"]})
    assert (lazy.asarray(table["a"]) * table["b"]).tolist() == [1.5, 4]
    assert lazy.arange(2)[table["a"] > 1.5].tolist() == [1]
    assert lazy.asarray(table[["a", "a"]]).shape == (2, 2)
    with pytest.raises(TypeError, match="str"):
        lazy.asarray(table["c"])


def test_torch_tensors_and_dlpack_both_ways():
    torch = required("torch")
    theirs = torch.arange(6.0).reshape(2, 3).T
    assert (lazy.ones(2) + theirs).tolist() == (theirs + 1).tolist()
    assert lazy.arange(3)[torch.tensor([1])].tolist() == [1]
    assert lazy.asarray(theirs.bfloat16()).dtype == lazy.bfloat16
    assert lazy.from_dlpack(theirs).numpy(copy=False).ctypes.data == theirs.data_ptr()
    ours = lazy.asarray(theirs) * 1j
    assert torch.from_dlpack(ours).data_ptr() == ours.numpy(copy=False).ctypes.data
    assert torch.from_dlpack(ours).tolist() == (theirs * 1j).tolist()


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ([[1, 2], [3]], ValueError, "ragged"),
        ([np.ones(2), np.ones(3)], ValueError, "ragged"),
        (["1", "2"], TypeError, "strings"),
        (b"12", TypeError, "strings"),
        ([1, None], TypeError, "objects such as NoneType"),
        ({"a": 1}, TypeError, "objects such as dict"),
        (np.ma.ones(2), TypeError, "masked"),
        ([np.ma.ones(2)], TypeError, "masked"),
    ],
)
@pytest.mark.parametrize("dtype", [None, int])
def test_bad_input_is_named(bad, error, message, dtype):
    with pytest.raises(error, match=message):
        lazy.asarray(bad, dtype)


def test_printing_follows_numpy_and_its_options():
    array = normal(40, 40)
    x = lazy.asarray(array) * 1
    with np.printoptions(precision=2):
        assert (str(x), f"{x}", f"{x[0, 0]:+.3e}") == (
            str(array),
            str(array),
            f"{array[0, 0]:+.3e}",
        )
    assert repr(lazy.asarray([[1, 2], [3, 4]])) == "Tensor([[1, 2],\n        [3, 4]], int64[2, 2])"


@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.copyto(src=np.arange(3, dtype=np.longdouble), dst=x),
        lambda x: np.modf(np.arange(3.0) / 2, out=(x, np.empty(3))),
        lambda x: np.subtract.at(x, [0, 0], 2),
        lambda x: np.divide(np.array([1, 2, 2**24 + 1], like=x), np.ones(3, "f4"), out=x),
    ],
)
def test_whatever_numpy_writes_to_a_tensor_reaches_it(write):
    x = lazy.asarray(array := np.array([1, np.nan, np.inf]))
    with pytest.warns(UserWarning, match="lazy has no"):
        write(x)
    write(array)
    assert_same(x, array)


def test_an_out_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="dimensions"):
        np.sum(lazy.ones((2, 3)), 0, out=lazy.ones((2, 3)))


def test_a_ufunc_with_where_stays_lazy_and_keeps_the_gradient():
    x = lazy.asarray([2.0, 0.0], requires_grad=True)
    inverse = np.divide(1, x, out=np.zeros_like(x), where=x != 0)
    inverse.sum().backward()
    assert (inverse.tolist(), x.grad.tolist()) == ([0.5, 0], [-0.25, 0])


def test_singular_values_keep_their_options():
    with pytest.warns(UserWarning, match="svd"):
        found = np.linalg.svd(lazy.asarray([[1.0, 9], [0, 2]]), compute_uv=False, hermitian=True)
    assert found.tolist() == [2, 1]


def test_a_tensor_serves_as_a_python_number_and_defers_to_strangers():
    x = lazy.asarray([1.0, 2.26])
    assert (round(x[1], 1), round(x[1]), divmod(5, x)[0].tolist()) == (2.3, 2, [5, 2])
    assert x[1] == pytest.approx(2.26)
    assert x not in [object(), None]


def test_a_numpy_mask_can_be_used_under_jit():
    picked = lazy.jit(lambda x: x[np.array([True, False, True])])
    assert [picked(lazy.arange(3) + n).tolist() for n in range(3)] == [[0, 2], [1, 3], [2, 4]]


def test_take_along_no_axis_flattens():
    x = lazy.asarray([[3, 1], [2, 0]])
    assert np.take_along_axis(x, np.argsort(x, None), None).tolist() == [0, 1, 2, 3]
