"""The generated matrix multiply, against NumPy in a wider type."""

import ctypes
import functools
import mmap
import sys

import numpy as np
import pytest

from lazy.devices.cpu.device import CpuDevice
from lazy.devices.cpu.matmul import Multiplier
from lazy.devices.cpu.target import host
from lazy.fusion.ir.kernels import Matmul, Strided
from tests.devices.cpu.targets import NEON, RUNNABLE, assembly_of

MARGIN, CANARY = 4096, 0xFF  # Those bytes read as NaN, which spoils any sum that they reach.

# Rows, columns, depth.
SHAPES = [
    (1, 1, 1),
    (1, 70, 33),
    (70, 1, 33),
    (5, 3, 2),
    (24, 64, 16),
    (13, 31, 17),
    (101, 127, 530),
    (211, 10, 300),
    (4, 1100, 260),
    (9, 20, 5001),
    (50, 70, 1024),
    (20, 300, 2048),
    (1024, 270, 261),  # Transposed, its left collides in cache, so is copied or packed in bands.
]

LAYOUTS = {
    "contiguous": lambda array: array,
    "transposed": lambda array: array.mT.copy().mT,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "spaced": lambda array: array.repeat(2, -1).repeat(3, -2)[..., ::3, ::2],
    "spaced and transposed": lambda array: array.mT.repeat(2, -1)[..., ::2].mT,
    "one row": lambda array: np.broadcast_to(array[..., :1, :], array.shape),
    "one column": lambda array: np.broadcast_to(array[..., :1].copy(), array.shape),
}

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
device_of = functools.cache(functools.partial(CpuDevice, "cpu"))
compiled = []  # Keeps their code loaded.


def operands(rows, columns, depth, dtype=np.float32, batch=()):
    random = np.random.default_rng([rows, columns, depth])
    shapes = (*batch, rows, depth), (*batch, depth, columns)
    return [random.standard_normal(shape, dtype) for shape in shapes]


def plan(left, right, threads=2, target=None):
    *batch, rows, depth = left.shape
    strides = [tuple(step // array.itemsize for step in array.strides) for array in (left, right)]
    layouts = [Strided(each, 0, ()) for each in strides]
    work = Matmul(left.dtype, tuple(batch), rows, right.shape[-1], depth, *layouts)
    return device_of(target or host(), threads).prepare(work)


def fenced(size):
    """Aligned bytes, and the margins on either side of them."""
    memory = np.full(size + 2 * MARGIN, CANARY, np.uint8)
    start = MARGIN - memory.ctypes.data % 64
    return memory[start : start + size], [memory[:start], memory[start + size :]]


def multiply(left, right, threads=2, target=None):
    multiplier = plan(left, right, threads, target)
    multiplier.compile()
    compiled.append(multiplier)
    out, out_margins = fenced(left[..., 0].size * right.shape[-1] * left.itemsize)
    workspace, workspace_margins = fenced(multiplier.workspace_bytes)
    inputs = [left.ctypes.data, right.ctypes.data]
    multiplier.run_into(inputs, [], [out.ctypes.data], workspace.ctypes.data)
    assert all((margin == CANARY).all() for margin in out_margins + workspace_margins)
    return out.view(left.dtype).reshape(*left.shape[:-1], -1)


def check(left, right, **options):
    wide = np.float64 if left.dtype == np.float32 else np.longdouble
    error = multiply(left, right, **options) - left.astype(wide) @ right.astype(wide)
    assert (abs(error) <= 32 * np.finfo(left.dtype).eps * (abs(left) @ abs(right))).all()


@each_dtype
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sizes_need_not_fill_tiles_or_blocks(shape, dtype):
    left, right = operands(*shape, dtype)
    check(left, right)
    check(LAYOUTS["transposed"](left), LAYOUTS["transposed"](right))


@each_dtype
@pytest.mark.parametrize("left_layout", LAYOUTS)
@pytest.mark.parametrize("right_layout", LAYOUTS)
def test_any_strides_give_the_bits_of_contiguous_operands(left_layout, right_layout, dtype):
    left, right = operands(103, 121, 270, dtype)
    left, right = LAYOUTS[left_layout](left), LAYOUTS[right_layout](right)
    assert multiply(left, right).tobytes() == multiply(left.copy(), right.copy()).tobytes()


@pytest.mark.parametrize("shape", [(2, 3, 4), (19, 40, 70), (7, 9, 2100)], ids=str)
def test_batch_axes_have_their_own_strides(shape):
    left, right = operands(*shape, batch=(3, 2, 5))
    check(left, right)
    check(left[::-1].swapaxes(0, 2), right[:, ::-1].swapaxes(0, 2))
    check(np.broadcast_to(left[:, :1], left.shape), right)
    check(left, np.broadcast_to(right[:, :1, :1], right.shape))
    check(left[:, :, 1:], np.broadcast_to(right[0, 0, 0], right[:, :, 1:].shape))


@each_dtype
@pytest.mark.parametrize("shape", [(300, 600, 600), (40, 24, 20_000), (3, 900, 700)], ids=str)
def test_the_thread_count_does_not_change_a_bit(shape, dtype):
    left, right = operands(*shape, dtype)
    assert len({multiply(left, right, threads).tobytes() for threads in (1, 2, 3, 3)}) == 1


def test_long_sums_stay_accurate():
    left, right = np.full((2, 1_000_000), 0.1, np.float32), np.ones((1_000_000, 2), np.float32)
    np.testing.assert_allclose(multiply(left, right), 100_000, rtol=1e-5)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "spaced"])
def test_infinities_and_nans_reach_only_their_own_row_and_column(layout):
    left, right = (abs(array) for array in operands(13, 53, 300))
    left[-1, -1], right[-1, -1] = np.inf, np.nan
    out = multiply(LAYOUTS[layout](left), LAYOUTS[layout](right))
    assert np.isfinite(out[:-1, :-1]).all()
    assert np.isposinf(out[-1, :-1]).all()
    assert np.isnan(out[:, -1]).all()


def between_unreadable_pages(array, gap):
    """A copy that starts `gap` bytes after one such page or, if negative, ends `~gap` before."""
    page = mmap.PAGESIZE
    room = (array.nbytes // page + 2) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    offset = page + (gap if gap >= 0 else room - array.nbytes - ~gap)
    copy = np.ndarray(array.shape, array.dtype, memory, offset)
    copy[...] = array
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("gap", [0, 1, ~0, ~1])
@pytest.mark.parametrize("shape", [(5, 3, 2), (13, 31, 17), (25, 115, 259), (1024, 70, 9)], ids=str)
def test_operands_may_be_unaligned_and_are_not_read_past_their_ends(shape, gap):
    arrays = operands(*shape)
    check(*(between_unreadable_pages(array, gap) for array in arrays))
    check(*(between_unreadable_pages(array.T, gap).T for array in arrays))
    check(*(np.flip(between_unreadable_pages(array, gap)) for array in arrays))


@each_dtype
@pytest.mark.parametrize("target", RUNNABLE.values(), ids=RUNNABLE)
def test_other_vectors_give_right_results(target, dtype):
    if not target.features <= host().features:
        pytest.skip("this CPU lacks the instructions")
    for shape in (101, 47, 300), (103, 150, 270), (13, 2, 2100), (8, 100, 1024):
        for layout in "contiguous", "transposed", "spaced and transposed":
            check(*map(LAYOUTS[layout], operands(*shape, dtype)), target=target)


@each_dtype
def test_arm_gets_vector_multiply_adds(dtype):
    (text,) = plan(*operands(64, 64, 64, dtype), target=NEON).generate()
    assert "fmla" in assembly_of(text, NEON)


def test_a_few_routines_serve_every_product():
    plans = [
        plan(*map(layout, operands(*shape))) for shape in SHAPES for layout in LAYOUTS.values()
    ]
    assert len({each.code() for each in plans}) <= 4


@pytest.mark.parametrize("threads", [1, 2, 64])
@pytest.mark.parametrize("shape", [(50_000, 50_000, 50_000), (64, 64, 10**8), (10**7, 8, 8)])
def test_the_workspace_does_not_grow_with_the_operands(shape, threads):
    layouts = Strided((1, shape[0]), 0, ()), Strided((shape[1], 1), 0, ())
    multiplier = Multiplier(Matmul(np.dtype(np.float64), (), *shape, *layouts), host(), threads)
    assert multiplier.workspace_bytes <= (threads + 1) * 2**20
