"""A matmul decodes its operands as it reads them: by a prologue, or in pairs for a dot product."""

import numpy as np
import pytest

import lazy
from lazy.devices.cpu.llvm.values import F32, U32, fma
from lazy.devices.cpu.matmul import multiplier, registers, tile
from lazy.devices.cpu.target import Target, host
from lazy.fusion.ir.kernels import Matmul, Strided
from lazy.graph import dtypes
from lazy.scheduler.attempts import plans_for
from tests.devices.cpu.targets import AVX512, RUNNABLE, assembly_of
from tests.devices.cpu.test_matmul import LAYOUTS, between_unreadable_pages, device_of
from tests.oracles import assert_close, assert_same, normal

ZEN4 = Target(AVX512.triple, "znver4", AVX512.features | {"avx512bf16", "avx512vnni"})
# Rows, columns and depth: edges of every tile, slices of the depth, and an odd depth.
SHAPES = [(103, 77, 540), (13, 2, 4100), (3, 300, 2), (9, 35, 51)]


def whole_numbers(shape, dtype):
    """All that an integer holds, or so few that sums of bfloat16's products are exact."""
    low, high = (-20, 20) if dtype == dtypes.bfloat16 else dtypes.extremes(np.dtype(dtype))
    return np.random.default_rng(shape).integers(low, high, shape, endpoint=True).astype(dtype)


def launcher(left, right, target):
    wide = dtypes.float32 if left.dtype == dtypes.bfloat16 else dtypes.int32
    layouts = [
        Strided(
            tuple(n // x.itemsize for n in x.strides), 0, (), None if x.dtype == wide else x.dtype
        )
        for x in (left, right)
    ]
    work = Matmul(wide, (), len(left), right.shape[1], len(right), *layouts)
    return device_of(target, 2).prepare(work), wide


def check(kinds, target):
    kept = []
    for rows, columns, depth in SHAPES:
        for layouts in (
            ("contiguous", "transposed"),
            ("transposed", "contiguous"),
            ("spaced", "reversed"),
        ):
            arrays = map(whole_numbers, [(rows, depth), (depth, columns)], kinds)
            arrays = [between_unreadable_pages(each, ~0) for each in arrays]
            left, right = (LAYOUTS[name](x) for name, x in zip(layouts, arrays, strict=True))
            kept.append(found := launcher(left, right, target))
            out, room = (
                np.zeros((rows, columns), found[1]),
                np.empty(found[0].workspace_bytes, "u1"),
            )
            found[0].compile()
            addresses = [left.ctypes.data, right.ctypes.data]
            found[0].run_into(addresses, [], [out.ctypes.data], room.ctypes.data)
            exact = left.astype(np.int64) @ right.astype(np.int64)
            np.testing.assert_array_equal(out, exact.astype(out.dtype))


@pytest.mark.parametrize(
    "kinds", [("int8", "uint8"), ("int16", "int16"), ("int32", "int8")], ids=str
)
def test_integers_wrap_as_in_numpy(kinds):
    check(kinds, host())


def test_integers_with_the_narrowest_vectors():
    check(("uint8", "int8"), RUNNABLE["sse2"] if host().is_x86 else host())


def test_bfloat16_by_whatever_this_machine_has():
    check([dtypes.bfloat16] * 2, host())


def test_bfloat16_is_paired_as_its_instruction_is_documented_to_need(monkeypatch):
    def emulated(left, right, sums, dot):
        for part in (lambda x: x & 0xFFFF0000), (lambda x: x << 16):
            sums = fma(*(part(each.view(U32)).view(F32) for each in (left, right)), sums)
        return sums

    dot = registers.dot_for(dtypes.bfloat16, dtypes.bfloat16, ZEN4)._replace(name="emulated")
    monkeypatch.setattr(multiplier, "dot_for", lambda *_: dot)
    monkeypatch.setattr(tile, "multiply_add", emulated)
    check([dtypes.bfloat16] * 2, host())


@pytest.mark.parametrize(
    ("dtype", "instruction"), [(dtypes.bfloat16, "vdpbf16ps"), ("int8", "vpdpwssd")]
)
def test_dot_products_are_used_where_the_cpu_has_them(dtype, instruction):
    square = whole_numbers((64, 64), dtype)
    (text,) = launcher(square, square.T, ZEN4)[0].generate()
    assert assembly_of(text, ZEN4).count(instruction) >= 24


def only_step(result):
    (scheduled,) = plans_for([result._node])
    (step,) = scheduled.executable.plan.steps
    return step


@pytest.mark.parametrize("wide", ["int8", "int32"])
def test_a_product_of_small_integers_is_one_launch(wide, cpu):
    left, right = whole_numbers((70, 130), "int8"), whole_numbers((130, 45), "int8")
    product = lazy.asarray(left).astype(wide) @ lazy.asarray(right).astype(wide)
    assert only_step(product).work.left.narrow == "int8"
    assert_same(product, left.astype(wide) @ right.astype(wide))


def eight_bits(xp, codes, scales):
    return codes.astype("float32") * scales[:, :1]


def four_bits(xp, codes, scales):
    """Each byte holds one value from each half of a group of 32."""
    groups = codes[:, : codes.shape[1] // 2].reshape(len(codes), -1, 1, 16)
    nibbles = xp.concat([groups & 15, (groups >> 4) & 15], axis=2).astype("float32")
    return ((nibbles - 8) * scales[:, : groups.shape[1], None, None]).reshape(len(codes), -1)


USES = {
    "x @ w.T": lambda xp, w, x: xp.tanh(x[:, : w.shape[1]] @ w.T / 500 + x[0, : len(w)]),
    "x @ w": lambda xp, w, x: x[:, : len(w)] @ w,
    "w @ x": lambda xp, w, x: w @ x[:, : w.shape[1]].T,
    "w @ w.T": lambda xp, w, x: w[5:] @ w[:-9].T,
}


@pytest.mark.parametrize("decoded", [eight_bits, four_bits])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_quantised_weights_are_never_stored_as_floats(decoded, use, cpu):
    arrays = whole_numbers((333, 608), "int8"), normal(333, 19), normal(75, 700)
    codes, scales, x = map(lazy.asarray, arrays)
    result = use(lazy, decoded(lazy, codes, scales), x)
    work = only_step(result).work
    assert work.left.prologue or work.right.prologue
    assert_close(result, use(np, np.float64(decoded(np, *arrays[:2])), arrays[2]), 1e-4)


def test_a_gradient_passes_through_frozen_weights_that_stay_quantised(cpu):
    arrays = whole_numbers((333, 608), "int8"), normal(333, 1) / 999
    x = lazy.asarray(normal(75, 608), requires_grad=True)
    ((x @ eight_bits(lazy, *map(lazy.asarray, arrays)).T) ** 2).sum().backward()
    (scheduled,) = plans_for([x.grad._node])
    assert max(slot.nbytes for slot in scheduled.executable.plan.slots) < 4 * arrays[0].size
    weight = np.float64(eight_bits(np, *arrays))
    assert_close(x.grad, 2 * x.detach().numpy() @ weight.T @ weight, 1e-4)


@pytest.mark.parametrize("gap", [0, ~0])
def test_windows_are_not_read_past_their_ends(gap, each_instruction_set):
    image = between_unreadable_pages(normal(15, 14, 19), gap)

    def as_rows(windows):
        return windows.transpose(0, 1, 3, 4, 2).reshape(169, 114)

    exact = as_rows(np.lib.stride_tricks.sliding_window_view(np.float64(image), (3, 2), (0, 1)))
    for use in (
        lambda rows: rows @ normal(114, 21),
        lambda rows: normal(21, 169) @ rows,
        lambda rows: rows.T @ normal(169, 5),
    ):
        product = use(as_rows(lazy.sliding_window_view(lazy.from_dlpack(image), (3, 2), (0, 1))))
        work = only_step(product).work
        assert work.left.is_nested or work.right.is_nested
        assert_close(product, use(exact))
