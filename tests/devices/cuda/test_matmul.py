"""cuBLAS is given operands that it can read, whatever their strides."""

import numpy as np
import pytest

import lazy
from lazy.fusion.ir.kernels import Matmul, Strided
from lazy.graph import dtypes
from tests.devices.cuda.samples import whole_numbers

BATCH, ROWS, DEPTH, COLUMNS = (2, 3), 5, 6, 7

# By name: whether cuBLAS can read it in place, and a view with r rows and c columns.
LAYOUTS = {
    "contiguous": (True, lambda x, r, c: x.ravel()[: 6 * r * c].reshape(*BATCH, r, c)),
    "inset": (True, lambda x, r, c: x[..., 1 : r + 1, 3 : c + 3]),
    "transposed": (True, lambda x, r, c: x[..., :c, :r].mT),
    "shared": (True, lambda x, r, c: np.broadcast_to(x[0, 0, :r, :c], (*BATCH, r, c))),
    "shared and stepped": (
        False,
        lambda x, r, c: np.broadcast_to(x[0, 0, :r, 1 : 2 * c : 2], (*BATCH, r, c)),
    ),
    "half shared": (False, lambda x, r, c: np.broadcast_to(x[:, :1, :r, :c], (*BATCH, r, c))),
    "heads": (False, lambda x, r, c: x.reshape(2, 16, 3, 16).swapaxes(1, 2)[..., :r, :c]),
    "reversed rows": (False, lambda x, r, c: x[..., r:0:-1, :c]),
    "reversed columns": (False, lambda x, r, c: x[..., :r, c:0:-1]),
    "reversed batch": (False, lambda x, r, c: x[::-1, ::-1, :r, :c]),
    "repeated row": (False, lambda x, r, c: np.broadcast_to(x[..., :1, :c], (*BATCH, r, c))),
}


def strided(view, base):
    half = view.dtype if view.dtype in dtypes.HALVES else None
    strides = tuple(stride // view.itemsize for stride in view.strides)
    return Strided(strides, (view.ctypes.data - base.ctypes.data) // view.itemsize, (), half)


@pytest.mark.parametrize("dtype", sorted(dtypes.FLOATS, key=str), ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_on_either_side(cuda, layout, dtype):
    base = whole_numbers((*BATCH, 16, 16), dtype)
    (in_place, view), (_, plain) = LAYOUTS[layout], LAYOUTS["contiguous"]
    for first, second in (view, plain), (plain, view):
        left, right = first(base, ROWS, DEPTH), second(base, DEPTH, COLUMNS)
        operands = strided(left, base), strided(right, base)
        work = Matmul(dtypes.accumulator(dtype), BATCH, ROWS, COLUMNS, DEPTH, *operands)
        launcher = cuda.prepare(work)
        launcher.compile()
        (product,) = launcher([cuda.receive(base)] * 2, [])
        np.testing.assert_array_equal(product.view((*BATCH, ROWS, COLUMNS)), left @ right)
        if dtype != dtypes.bfloat16 or int(cuda.gpu.device.compute_capability) >= 80:
            assert (launcher.workspace_bytes == 0) == in_place


@pytest.mark.parametrize("right", [dtypes.float16, dtypes.bfloat16, dtypes.float32], ids=str)
@pytest.mark.parametrize("left", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_halves_are_summed_in_float32(cuda, left, right):
    """The sums pass 2,048, beyond which neither half can count."""
    arrays = abs(whole_numbers((24, 4099), left))[:, 3:], abs(whole_numbers((40, 4096), right)).T
    x, y = (lazy.asarray(each).astype(lazy.float32) for each in arrays)
    np.testing.assert_array_equal(x @ y, np.matmul(*(each.astype(float) for each in arrays)))


def test_halves_are_not_copied_to_float32(cuda):
    x = lazy.asarray(np.ones((512, 256), dtypes.float16), device=cuda.gpu.name).realize()
    with lazy.profile() as profile:
        assert set((x @ x[:16].T).flatten().tolist()) == {256}
    assert profile.peak_bytes < 1.5 * x.nbytes


def test_bfloat16_is_widened_for_a_gpu_without_it(emulated, monkeypatch):
    square = Strided((8, 1), 0, (), dtypes.bfloat16)
    monkeypatch.setattr(emulated.gpu.device, "compute_capability", "75")
    launcher = emulated.prepare(Matmul(dtypes.float32, (), 8, 8, 8, square, square))
    assert launcher.workspace_bytes == 2 * 8 * 8 * 4


def test_float32_is_not_rounded_to_tf32(cuda):
    array = np.eye(256, dtype=np.float32) * np.float32(1 + 2**-20)
    np.testing.assert_array_equal(lazy.asarray(array) @ lazy.asarray(array), array @ array)


@pytest.mark.parametrize("step", [1, 2])
def test_moving_windows_compile_once(cuda, step):
    array = whole_numbers((40, 41))
    tensor = lazy.asarray(array)

    def product(x, start):
        return x[start : start + 9, : 10 * step : step] @ x[:10, start + 1 : start + 12]

    for start in range(1, 7):
        with lazy.profile() as profile:
            np.testing.assert_array_equal(product(tensor, start).numpy(), product(array, start))
        assert start < 4 or not profile.compiles
