"""NVRTC compiles the generated kernels for real GPUs, and its PTX keeps their arithmetic."""

import re
from types import SimpleNamespace

import pytest

import lazy
from lazy.devices.contract import DeviceError
from lazy.devices.cuda.compiler import Compiler
from lazy.devices.cuda.dialect import CudaDialect
from lazy.devices.gpu.mapping import map_kernel
from lazy.fusion.ir.kernels import Apply
from lazy.graph import dtypes
from lazy.graph.ops import Op
from tests.devices.cuda import emulator, samples
from tests.optional import missing, required

CAPABILITIES = (75, 90)
each_dtype = pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)


@pytest.fixture(scope="module")
def cupy():
    return required("cupy")


@pytest.fixture(scope="module")
def nvrtc(cupy):
    try:
        cupy.cuda.nvrtc.getVersion()
    except RuntimeError:
        missing("needs NVRTC")
    return cupy.cuda.nvrtc


def source_of(kernel):
    (dispatch,) = map_kernel(kernel, CudaDialect()).dispatches
    return dispatch.source


def assert_compiles(nvrtc, sources):
    for capability in CAPABILITIES:
        for source in sources:
            assert Compiler(nvrtc, capability).image(source).startswith(b"\x7fELF")


def ptx_of(nvrtc, dtype, formulas, size=100):
    source = source_of(samples.elementwise_kernel([dtype] * 2, size, formulas))
    return Compiler(nvrtc, 90).compile(source, as_ptx=True).decode()


@each_dtype
def test_every_primitive_cast_and_literal_compiles(nvrtc, dtype):
    kernels = samples.every_op(dtype, 99), samples.every_cast(dtype, 8192)
    assert_compiles(nvrtc, [source_of(each) for each in (*kernels, samples.every_scalar(dtype))])


def test_every_kind_of_mapping_compiles(nvrtc, emulated, monkeypatch):
    launched = set()
    monkeypatch.setattr(emulator, "on_launch", launched.add)
    for name in samples.PROGRAMS:
        samples.run_program(name, lazy)
    for dtype in samples.DTYPES:
        samples.run_program("rows of two warps", lazy, dtype)
    lazy.random.uniform((5000,)).numpy()
    sources = [source for source, each in emulated.functions.loaded.items() if each in launched]
    assert len(sources) > len(samples.PROGRAMS)
    assert_compiles(nvrtc, sources)


@pytest.mark.parametrize("dtype", sorted(dtypes.FLOATS, key=str), ids=str)
def test_arithmetic_is_not_contracted_flushed_or_approximated(nvrtc, dtype):
    def formulas(x, y):
        total = Apply(Op.ADD, (Apply(Op.MULTIPLY, (x, y), dtype), y), dtype)
        return [Apply(Op.SQRT, (Apply(Op.DIVIDE, (total, x), dtype),), dtype)]

    ptx = ptx_of(nvrtc, dtype, formulas)
    # The assembler may fuse a plain `mul` and `add`, but not those that name their rounding.
    arithmetic = re.findall(r"\b((?:add|mul|div|sqrt|fma|mad)\S*)\.f(?:32|64)\b", ptx)
    assert arithmetic == ["mul.rn", "add.rn", "div.rn", "sqrt.rn"]
    assert ".ftz" not in ptx


@pytest.mark.parametrize("dtype", [each for each in samples.DTYPES if each.itemsize > 1], ids=str)
def test_large_arrays_move_sixteen_bytes_at_once(nvrtc, dtype):
    ptx = ptx_of(nvrtc, dtype, lambda x, y: [Apply(Op.ADD, (x, y), dtype)], size=2**33)
    moves = re.findall(r"(?:ld|st)\.global(\S*)", ptx)
    assert len(moves) == 3
    assert all(re.search(r"\.(v4\.\w32|v2\.\w64)$", each) for each in moves)


def test_a_gpu_newer_than_nvrtc_gets_ptx(nvrtc):
    image = Compiler(nvrtc, 990).image(source_of(samples.every_cast(dtypes.float32, 9)))
    assert b".entry fused" in image


def test_a_gpu_older_than_nvrtc_is_refused(nvrtc):
    with pytest.raises(DeviceError, match=r"sm_30; .* pip install"):
        Compiler(nvrtc, 30)


def test_an_image_is_compiled_once_for_each_architecture(nvrtc, monkeypatch):
    source = source_of(samples.every_cast(dtypes.float32, 11))
    images = [Compiler(nvrtc, capability).image(source) for capability in CAPABILITIES]
    monkeypatch.delattr(Compiler, "compile")
    assert [Compiler(nvrtc, capability).image(source) for capability in CAPABILITIES] == images
    assert images[0] != images[1]


def test_a_failure_shows_the_compilers_log(nvrtc):
    with pytest.raises(DeviceError, match='"nonsense" is undefined'):
        Compiler(nvrtc, 90).image("__global__ void fused() { nonsense(); }")


def test_the_stand_in_invents_no_names(cupy):
    def check(fake, real):
        for name in dir(fake):
            # cuBLAS is a large download, and CuPy cannot even import its wrapper without it.
            if not name.startswith("_") and name != "cublas":
                part, real_part = getattr(fake, name), getattr(real, name)
                if isinstance(part, SimpleNamespace | type | emulator.Nvrtc):
                    check(part, real_part)

    check(emulator.cupy, cupy)
    check(emulator.MemoryPointer, cupy.cuda.MemoryPointer)
    check(emulator.MemoryPool, cupy.cuda.MemoryPool)
