"""A float whose dtype nobody chose is float64, and yet never widens a float32 model."""

import copy
import operator
import pickle

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.nn import functional as F
from tests.oracles import WIDE, assert_close, assert_same, launches, normal, tiled


def is_weak(x):
    return x.dtype in ("f8", "c16") and (x * lazy.ones((), "f4")).dtype in ("f4", "c8")


def is_double(x):
    return (x * lazy.ones((), "f4")).dtype in ("f8", "c16")


def weak(*shape):
    return lazy.asarray(normal(*shape, dtype=np.float64).tolist())


@pytest.mark.parametrize(
    "make",
    [
        lambda **dtype: lazy.asarray(0.1, **dtype),
        lambda **dtype: lazy.asarray(np.sqrt(2), **dtype),
        lambda **dtype: lazy.array([1, 0.1], **dtype),
        lambda **dtype: lazy.asarray([lazy.asarray(1), 0.1], **dtype),
        lambda **dtype: lazy.zeros(2, **dtype),
        lambda **dtype: lazy.ones(2, requires_grad=True, **dtype),
        lambda **dtype: lazy.full(2, 0.1, **dtype),
        lambda **dtype: lazy.zeros_like(weak(2), **dtype),
        lambda **dtype: lazy.eye(2, **dtype),
        lambda **dtype: lazy.arange(0, 1, 0.1, **dtype),
        lambda **dtype: lazy.linspace(0, 1, **dtype),
        lambda **dtype: lazy.fft.fftfreq(4, **dtype),
        lambda **dtype: lazy.arange(3).mean(**dtype),
        lambda **dtype: weak(3).sum(**dtype),
    ],
)
def test_a_float_is_weak_unless_its_dtype_is_given(make):
    assert is_weak(make())
    assert is_double(make(dtype=float))
    assert is_double(make().astype(lazy.float64))
    assert is_double(lazy.asarray(make().numpy()))


def results_of(function, x):
    """The float tensors that a function gives, if it takes this one argument."""
    try:
        results = function(lazy.asarray(x))
    except (TypeError, ValueError, IndexError):
        return []
    tensors = results if isinstance(results, tuple | list) else [results]
    return [x for x in tensors if isinstance(x, lazy.Tensor) and x.dtype.kind in "fc"]


def test_every_function_of_one_array_passes_weakness_on():
    names = [(lazy, name) for name in lazy.functions.__all__]
    names += [(module, name) for module in (lazy.linalg, lazy.fft) for name in module.__all__]
    matrix, checked = np.eye(3, dtype=int) * 2, 0
    for module, name in names:
        for x, holds in [(matrix, is_weak), (lazy.eye(3) * 2, is_weak), (matrix * 1.0, is_double)]:
            results = results_of(getattr(module, name), x)
            assert all(map(holds, results)), name
            checked += len(results)
    assert checked > 300


@pytest.mark.parametrize(
    "same",
    [
        copy.copy,
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: lazy.array(x.realize()),
        lambda x: x.detach().T[::-1].reshape(-1),
        lambda x: x.to("cpu"),
        lambda x: lazy.zeros(3, x.dtype),
        lazy.jit(lambda x: x * 2),
        lazy.vmap(lazy.exp),
        lazy.checkpoint(lazy.exp),
        lazy.grad(lambda x: (x * lazy.ones(3, "f4")).sum()),
        lazy.grad(lambda x: (x * lazy.ones(3, "f8")).sum()),
        lazy.jacobian(lazy.exp),
        lambda x: lazy.jvp(lazy.exp, (x,), (np.ones((2, 3)),))[1],
    ],
)
def test_copies_and_transforms_keep_weakness(same):
    for _ in range(2):
        assert is_weak(same(weak(2, 3)))
        assert is_double(same(weak(2, 3).astype("f8")))


def test_a_choice_of_dtype_holds_inside_a_transform():
    for transform in (lazy.jit, lazy.vmap):
        choose = transform(lambda x: (x.astype("f8"), x * 2, x.astype("f8") * 2))
        for _ in range(3):
            assert list(map(is_weak, choose(weak(3)))) == [False, True, False]


def test_jit_tells_a_weak_tensor_from_a_chosen_float64():
    held, single = [weak(3)], lazy.ones(3, "f4")
    passed, closed_over = lazy.jit(lambda x: x * single), lazy.jit(lambda: held[0] * single)
    for _ in range(2):
        assert passed(held[0]).dtype == closed_over().dtype == "f4"
    held[0] = held[0].astype("f8")
    assert passed(held[0]).dtype == closed_over().dtype == "f8"


def test_jit_tells_a_weak_dtype_from_float64():
    make = lazy.jit(lambda x, dtype: x.astype(dtype))
    for _ in range(2):
        assert is_weak(make(lazy.arange(3), weak(3).dtype))
        assert is_double(make(lazy.arange(3), lazy.float64))


def test_a_jitted_numpy_scalar_keeps_its_dtype_and_is_replayed():
    scale, x = lazy.jit(lambda x, by: x * by), np.arange(3, dtype=np.int8)
    for by in (*np.float32([0.1, 0.2, 0.3, 0.4]), 0.1, np.float64(0.2)):
        assert_same(scale(x, by), x * by)
    assert scale.traces == 2


def test_no_copy_means_the_same_tensor_even_if_it_is_weak():
    x = weak(3)
    assert x.astype("f8", copy=False) is lazy.asarray(x, "f8", copy=False) is x


def test_the_gradient_at_a_python_float_has_all_its_digits():
    assert lazy.grad(lazy.sin)(0.1).item() == pytest.approx(np.cos(0.1), rel=1e-15)


def test_a_weak_leaf_is_trained_in_float64():
    x = lazy.asarray([1 + 1e-12], requires_grad=True)
    optimizer = lazy.optim.SGD([x], lr=0.5, momentum=0.5)
    (x * lazy.ones(1, "f4")).sum().backward()
    assert is_weak(x.grad)
    optimizer.step()
    assert is_weak(x)
    assert x.item() == 1 + 1e-12 - 0.5


@pytest.mark.parametrize(
    "write",
    [
        operator.iadd,
        operator.imul,
        lambda x, other: x.__setitem__(slice(1, None, 2), other[1::2]),
        lambda x, other: x.__setitem__([0, 3], other[:2]),
        lambda x, other: np.add(x, other, out=x),
        lambda x, other: np.add.at(x, [0, 0], other[:2]),
    ],
)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_write_leaves_a_weak_array_its_dtype_and_its_digits(write, dtype, host_device):
    array, other = tiled([1e9 + 0.1, 0.1, 1 / 3], np.float64), tiled([1, 2, 0.5], dtype)
    x = lazy.asarray(array.tolist())
    write(x, lazy.asarray(other))
    write(array, other)
    assert is_weak(x)
    assert_same(x, array)


def test_modules_keep_weak_tensors_as_float32():
    module = nn.Module()
    module.gain, module.exact = nn.Parameter(lazy.ones(3)), nn.Parameter(lazy.ones(3, float))
    module.register_buffer("table", lazy.arange(3) / 7)
    module.register_buffer("phases", lazy.arange(3) * 1j)
    dtypes = {name: each.dtype for name, each in module.state_dict().items()}
    assert dtypes == {"gain": "f4", "exact": "f8", "table": "f4", "phases": "c8"}
    assert nn.Parameter([0.5]).dtype == lazy.random.normal(3).dtype == "f4"
    assert nn.Linear(2, 2).half().to(weak(2).dtype).weight.dtype == "f4"


LAYERS = {
    "linear": lambda: nn.Linear(4, 4),
    "convolution": lambda: nn.Conv1d(4, 4, 3),
    "transposed convolution": lambda: nn.ConvTranspose1d(4, 4, 3),
    "layer norm": lambda: nn.LayerNorm(4),
    "rms norm": lambda: nn.RMSNorm(4),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "batch norm": lambda: nn.BatchNorm1d(4),
    "batch norm without weights": lambda: nn.BatchNorm1d(4, affine=False),
    "prelu": nn.PReLU,
    "lstm": lambda: nn.LSTM(4, 4),
    "lora": lambda: nn.LoRALinear(nn.Linear(4, 4), 2),
    "encoder": lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, norm_first=True),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [None, "f2", "f8"])
def test_a_weak_input_takes_the_dtype_of_the_layer(name, dtype):
    layer, x, wanted = LAYERS[name]().to(dtype=dtype), weak(2, 4, 4), np.dtype(dtype or "f4")
    if name == "batch norm without weights":  # It has only statistics, which are never halves.
        wanted = lazy.result_type(wanted, "f4")
    found, expected = (layer(each) for each in (x, x.astype(wanted)))
    found, expected = (each[0] if isinstance(each, tuple) else each for each in (found, expected))
    assert found.dtype is wanted
    assert_close(found, expected.detach().numpy(), 8 * np.finfo(wanted).eps)
    assert all(each.dtype == wanted for each in layer.parameters())
    assert all(each.dtype in (np.result_type(wanted, "f4"), "i8") for each in layer.buffers())


@pytest.mark.parametrize(
    "function",
    [
        F.mse_loss,
        F.binary_cross_entropy_with_logits,
        F.cross_entropy,
        F.cosine_similarity,
        F.pairwise_distance,
        lambda a, b: F.scaled_dot_product_attention(a, b, b, lazy.zeros((3, 3))),
    ],
)
def test_a_weak_argument_does_not_widen_a_function_of_two(function):
    single = lazy.asarray(normal(3, 4))
    assert function(single, weak(3, 4)).dtype == function(weak(3, 4), single).dtype == "f4"


def test_weak_work_beside_float32_is_fused_and_stores_no_float64(cpu):
    x = lazy.asarray(normal(WIDE))
    y = x * (lazy.arange(WIDE) / 7) + lazy.sin(lazy.linspace(0, 1, WIDE)) + lazy.ones(WIDE)
    assert lazy.explain(y).peak_bytes < 2.1 * x.nbytes
    assert launches(y) == 1
    steps = np.arange(WIDE) / 7
    assert_close(y, normal(WIDE) * steps + np.sin(np.linspace(0, 1, WIDE)) + 1)


def test_the_default_is_what_the_device_says(device):
    default = lazy.__array_namespace_info__().default_dtypes(device=device)
    real = default["real floating"]
    assert real == ("f4" if device.startswith("webgpu") else "f8")
    with lazy.use_device("auto"):
        counts = lazy.arange(1, 5000, dtype="i4", device=device)
        made = [
            lazy.zeros(3, device=device),
            lazy.linspace(0, 1, device=device),
            lazy.asarray([0.1], device=device),
            lazy.ones(3).to(device),
            counts / 7,
            counts.mean(),
            lazy.log(counts),
        ]
    made += [lazy.ones(3), lazy.asarray([0.1]), lazy.full(3, 0.1), lazy.arange(3) * 0.5]
    assert [each.dtype for each in made] == [real] * len(made)
    assert all((each * lazy.ones((), "f2")).dtype == "f2" for each in made)
    assert (counts * 1j).dtype == default["complex floating"]
    assert_close(lazy.log(counts), np.log(np.arange(1, 5000)))


def test_weak_tensors_from_before_a_pin_do_not_stop_a_model(device):
    with lazy.use_device("auto"):
        pending, realized = lazy.arange(5000) / 7000, lazy.linspace(0, 1, 5000).realize()
    y = lazy.asarray(normal(5000)) * lazy.exp(pending) + lazy.sin(realized[::-1])
    expected = normal(5000) * np.exp(np.arange(5000) / 7000) + np.sin(np.linspace(1, 0, 5000))
    assert y.dtype == "f4"
    assert_close(y, expected)
    assert y.location == device


def test_integers_take_the_dtype_of_a_prelu():
    assert_same(nn.PReLU()(lazy.arange(-1, 2)).detach(), np.float32([-0.25, 0, 1]))


@pytest.mark.parametrize("half", [lazy.float16, lazy.bfloat16])
def test_a_weak_matrix_solves_for_halves(half):
    assert_same(lazy.linalg.solve(lazy.eye(2) * 4, lazy.ones(2, half)), np.float32([0.25, 0.25]))


def test_bincount_has_numpys_digits_and_widens_nothing(host_device):
    bins, weights = np.arange(WIDE) % 2, np.full(WIDE, 300.25, np.float16)
    for narrow in (weights, weights.astype("f4"), weights.tolist()):
        totals = lazy.bincount(bins, narrow)
        assert is_weak(totals)
        assert_same(totals, np.bincount(bins, weights))
    assert is_double(lazy.bincount(bins, weights.astype(float)))
