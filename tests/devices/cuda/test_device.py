"""The launch layer: opening, memory, waiting, threads, forks and DLPack."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazy
from lazy.devices.contract import DeviceError
from lazy.devices.cuda import device, driver
from lazy.devices.usage import Usage
from lazy.graph import build, dtypes
from lazy.graph.node import literal
from tests.devices.cuda import emulator
from tests.devices.cuda.samples import DTYPES, whole_numbers


def raising(error):
    def function(*arguments):
        raise error

    return function


def test_without_a_driver_cupy_is_not_even_imported():
    script = """
import sys
from lazy.devices.cuda import device, driver
driver._DRIVER_LIBRARY = "no-such-driver"
assert device.adapter_names() == []
try:
    device.open_device("cuda")
except device.DeviceError as error:
    print(error)
assert "cupy" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "no NVIDIA driver" in result.stdout and ".[cuda]" in result.stdout


def test_missing_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setattr(driver, "_DRIVER_LIBRARY", None)  # The program itself, which always loads.
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"CuPy.*\.\[cuda\]"):
        device.open_device("cuda")


def test_missing_nvrtc_says_what_to_install(monkeypatch):
    monkeypatch.setattr(emulator.Nvrtc, "getVersion", raising(RuntimeError()))
    with pytest.raises(DeviceError, match=r"NVRTC.*\.\[cuda\]"):
        device.CudaDevice("cuda", emulator.cupy)


def test_without_cublas_only_float_matmuls_are_refused(monkeypatch):
    monkeypatch.delattr(emulator.cupy.cuda, "cublas")
    monkeypatch.setattr(emulator.Cuda, "__getattr__", raising(ImportError()), raising=False)
    gpu = device.CudaDevice("cuda", emulator.cupy)
    floats, integers = (literal(1, (9, 9), dtype) for dtype in (dtypes.float32, dtypes.int32))
    assert "cuBLAS" in gpu.refusal(build.matmul(floats, floats))
    assert gpu.refusal(build.matmul(integers, integers)) is gpu.refusal(floats + floats) is None


@pytest.mark.parametrize(
    ("status", "advice"), [(3, "spawn"), (35, "too old"), (100, "sees no GPU"), (999, "reports")]
)
def test_a_driver_that_fails_is_explained(monkeypatch, status, advice):
    error = RuntimeError()
    error.status = status
    monkeypatch.setattr(driver, "load_cupy", lambda: emulator.cupy)
    monkeypatch.setattr(emulator.cupy.cuda.runtime, "getDeviceCount", raising(error))
    assert device.adapter_names() == []
    with pytest.raises(DeviceError, match=advice):
        device.open_device("cuda")


def test_gpus_are_named_by_number(monkeypatch):
    monkeypatch.setattr(driver, "load_cupy", lambda: emulator.cupy)
    assert device.adapter_names() == ["cuda", "cuda:1"]
    assert device.open_device("cuda:1").description == "Emulated GPU, sm_90, CUDA 13.0 driver"
    with pytest.raises(DeviceError, match="sees 2 GPU"):
        device.open_device("cuda:2")


def test_the_second_gpu_is_selected_from_any_thread(emulated, second_gpu):
    array = whole_numbers((20, 20))
    doubled = lazy.asarray(array) * 2

    def work():
        with lazy.use_device(second_gpu.gpu.name), lazy.profile() as profile:
            result = (doubled[::-1] @ doubled + 1).numpy()
        return result, profile.events[-1].device

    with ThreadPoolExecutor(1) as pool:
        result, place = pool.submit(work).result()
    np.testing.assert_array_equal(result, 4 * array[::-1] @ array + 1)
    assert place == second_gpu.gpu.name


def test_only_the_final_read_waits(emulated):
    before = emulated.gpu.stream.synchronizations
    x = lazy.asarray(whole_numbers((20, 20)))
    (x @ x @ x + 1).sum(0).numpy()
    assert emulated.gpu.stream.synchronizations == before + 1


def test_an_upload_from_pinned_memory_is_waited_for(emulated, monkeypatch):
    monkeypatch.setattr(emulator.cupy.cuda.pinned_memory, "is_memory_pinned", lambda data: True)
    before = emulated.gpu.stream.synchronizations
    emulated.receive(np.ones(3))
    assert emulated.gpu.stream.synchronizations == before + 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_an_array_with_any_strides_comes_back_unchanged(cuda, dtype):
    for array in whole_numbers((5, 6), dtype).T[::-2], np.ones((), dtype):
        assert cuda.receive(array).view(array.shape).tobytes() == array.tobytes()


def test_buffers_are_counted_while_they_live(emulated, monkeypatch):
    live, free = Usage.live, emulated.memory.obtainable_bytes()
    buffer = emulated.receive(np.zeros(1000, np.float32))
    assert (Usage.live - live, free - emulated.memory.obtainable_bytes()) == (4000, 4000)
    del buffer
    assert (Usage.live, emulated.memory.obtainable_bytes()) == (live, free)
    monkeypatch.setattr(emulator.pool, "_limit", emulator.pool.used_bytes() + 77)
    assert emulated.memory.obtainable_bytes() == 77


def test_use_after_a_fork_says_how_to_start_processes(emulated, monkeypatch):
    x = lazy.arange(9) * 2
    lazy.realize(x)
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    for tensor in x, x + 1:
        with pytest.raises(DeviceError, match=r"fork.*'spawn'"):
            tensor.numpy()


def foreign_array(gpu, host, view=lambda x: x):
    """Another library's array: a view of the host array's elements on the GPU."""
    memory, part = gpu.receive(host).memory, view(host)
    first = memory + (part.ctypes.data - host.ctypes.data)
    return emulator.Array(part.shape, part.dtype, first, part.strides)


def test_an_export_shares_memory_and_orders_the_borrowers_stream(emulated):
    array = whole_numbers((3, 4))
    buffer = emulated.receive(array)
    address, exported = buffer.memory.ptr, buffer.export((3, 4))
    del buffer
    capsule = exported.__dlpack__(stream=77, max_version=(1, 0))
    assert exported.__dlpack_device__() == (emulator.DLPACK_CUDA, 0)
    assert capsule.data.ptr == address
    assert (capsule.ordered.producer, capsule.ordered.consumer) == (emulated.gpu.stream, 77)
    np.testing.assert_array_equal(capsule.host, array)


@pytest.mark.parametrize(
    "dtype", [dtypes.bool_, dtypes.bfloat16, dtypes.float64, dtypes.complex64], ids=str
)
@pytest.mark.parametrize(
    ("view", "is_shared"),
    [
        (lambda x: x, True),
        (lambda x: x[2:], True),
        (lambda x: x[:0], True),
        (lambda x: x.ravel()[1:], False),
        (lambda x: x[0, 1, ...], False),
        (lambda x: x.T, False),
        (lambda x: x[::-1, 5::-2], False),
        (lambda x: np.broadcast_to(x[1], (3, 8)), False),
    ],
)
def test_adopting_copies_only_what_kernels_cannot_read(emulated, view, is_shared, dtype):
    host = whole_numbers((6, 8), dtype)
    foreign = foreign_array(emulated, host, view)
    buffer, shape, adopted_dtype = emulated.adopt(foreign)
    assert (shape, adopted_dtype) == (view(host).shape, dtype)
    assert (buffer.memory.ptr == foreign.data.ptr) == is_shared
    assert foreign.ordered.consumer == emulated.gpu.stream.ptr
    assert buffer.view(shape).tobytes() == view(host).tobytes()


def test_borrowed_memory_is_given_back_only_after_its_readers(emulated):
    adopted = emulated.adopt(foreign_array(emulated, np.ones(4)))
    before = emulated.gpu.stream.synchronizations
    del adopted
    assert emulated.gpu.stream.synchronizations == before + 1


def test_arrays_from_elsewhere_are_not_adopted(emulated, second_gpu):
    with pytest.raises(DeviceError, match="not in CUDA memory"):
        emulated.adopt(np.ones(3))
    with pytest.raises(DeviceError, match="is on cuda:1"):
        emulated.adopt(foreign_array(second_gpu, np.ones(3)))
    with pytest.raises(TypeError, match=r"timedelta64.* is not supported"):
        emulated.adopt(foreign_array(emulated, np.ones(3, "m8[s]")))
