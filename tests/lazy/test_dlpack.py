"""DLPack with any strides and with bfloat16, in both directions."""

from importlib.util import find_spec

import numpy as np
import pytest

import lazy
from tests.optional import required
from tests.processes import python

LAYOUTS = {
    "plain": lambda xp, x: x,
    "reversed": lambda xp, x: x[::-1, ::-1],
    "one reversed row": lambda xp, x: x[:1][::-1],
    "stepped": lambda xp, x: x[1:, ::2],
    "transposed": lambda xp, x: x.T,
    "broadcast": lambda xp, x: xp.broadcast_to(x[0], (3, 6)),
    "scalar": lambda xp, x: x[1, 2, ...],
    "empty": lambda xp, x: x[:0, ::-1],
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def source(dtype=np.float32):
    return np.arange(24).reshape(4, 6).astype(dtype)


@every_layout
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_any_strides_go_out(layout, library, host_device):
    consumer = required(library)
    for dtype in [np.float32] if library == "numpy" else [np.float32, lazy.bfloat16]:
        array = layout(np, source(dtype))
        for ours in (layout(lazy, lazy.asarray(source(dtype))), lazy.asarray(array, copy=False)):
            theirs = consumer.from_dlpack(ours)
            assert str(theirs.dtype).endswith(np.dtype(dtype).name)
            assert (tuple(theirs.shape), theirs.tolist()) == (array.shape, array.tolist())


@every_layout
def test_any_strides_come_in(layout, host_device):
    array = layout(np, source())
    assert (lazy.from_dlpack(array) + 1).tolist() == (array + 1).tolist()


def test_pytorchs_bfloat16_is_shared_both_ways_with_any_strides(host_device):
    torch = required("torch")
    whole = torch.arange(24, dtype=torch.bfloat16).reshape(4, 6)
    for theirs in (whole, whole.T, whole[1:, ::2], whole[0].expand(3, 6), whole[1, 2]):
        ours = lazy.from_dlpack(theirs)
        assert ours.dtype == lazy.bfloat16
        assert ours.numpy(copy=False).ctypes.data == theirs.data_ptr()
        assert (ours + 1).tolist() == (theirs + 1).tolist()
    torch.from_dlpack(ours := lazy.from_dlpack(whole) * 2)[0, 0] = 7
    assert ours[0, :2].tolist() == [7, 2]


@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
def test_any_strides_and_bfloat16_go_to_jax_and_back():
    """In a process of its own, since JAX's threads make every later fork warn."""
    script = """
import jax.numpy as jnp, lazy, numpy as np
from tests.lazy.test_dlpack import LAYOUTS, source
for layout in LAYOUTS.values():
    for array in (layout(np, source()), layout(np, source(lazy.bfloat16))):
        theirs = jnp.from_dlpack(lazy.asarray(array, copy=False))
        for each in (theirs, lazy.from_dlpack(theirs)):
            assert (each.dtype, each.tolist()) == (array.dtype, array.tolist())
"""
    python("-c", script, JAX_PLATFORMS="cpu")


def test_a_write_reaches_the_exported_tensor_and_nothing_that_shared_its_memory(host_device):
    x = lazy.asarray(source())
    first, second, pending = x * 2, x * 2, x + 0
    lazy.realize(first, second)
    copy, row, weight = x.copy(), x[0].copy().realize(), lazy.nn.Parameter(x)
    for written in (x, first, weight.detach(), row.copy()):
        np.from_dlpack(written)[...] = -1
    assert (x == -1).all() and (first == -1).all()
    for untouched in (copy, pending, weight, second / 2):
        assert untouched.tolist() == source().tolist()
    assert row.tolist() == source()[0].tolist()


def test_a_write_does_not_reach_a_jitted_functions_constant():
    constant = lazy.jit(lambda x: (x + 1, lazy.asarray([1, 2, 3])))
    for _ in range(4):
        result = constant(lazy.arange(2))[1]
        assert result.tolist() == [1, 2, 3]
        np.from_dlpack(result)[0] = 9


def test_a_write_does_not_reach_a_file(tmp_path):
    lazy.save(path := tmp_path / "x.npy", source())
    np.from_dlpack(loaded := lazy.load(path))[0, 0] = 7
    assert loaded[0, 0].item() == 7
    np.testing.assert_array_equal(np.load(path), source())


def test_exports_share_with_each_other_unless_a_copy_is_asked_for(host_device):
    x = (lazy.asarray(source()) * 2).realize()
    address = x.numpy(copy=False).ctypes.data
    first, pending = np.from_dlpack(x), x + 1
    assert first.ctypes.data == np.from_dlpack(x).ctypes.data == address
    np.from_dlpack(x, copy=True)[...] = 0
    assert pending.tolist() == (source() * 2 + 1).tolist()
