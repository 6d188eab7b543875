"""Opening the device, and what it spends on a plan."""

import gc
import itertools
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import lazy
from lazy.devices.contract import DeviceError
from lazy.devices.usage import Usage
from lazy.devices.webgpu.capabilities import Capabilities
from lazy.devices.webgpu.device import adapter_names, open_device
from lazy.scheduler.realize import realize
from tests.devices.webgpu.adapters import DEFAULT_LIMITS
from tests.signals import at_each_moment, interrupt


def run(program, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "XDG_RUNTIME_DIR"}
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(program)]
    done = subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def chain_of_products(x):
    for _ in range(10):
        x = lazy.tanh(x @ x)
    return x


def test_a_plan_is_one_submission(webgpu):
    webgpu.wait()
    x = lazy.asarray(np.eye(16, dtype=np.float32))
    before = webgpu.queue.submissions
    lazy.realize(chain_of_products(x))
    webgpu.wait()
    assert webgpu.queue.submissions == before + 1


@pytest.mark.parametrize("handler", ["interrupts", "reads"])
def test_a_signal_during_a_submission_loses_no_command(handler, webgpu, monkeypatch):
    x, scales, latest = lazy.asarray(np.ones(16, np.float32)), itertools.count(1.0), []

    def record():
        with monkeypatch.context() as patch:
            patch.setattr(webgpu, "submit", lambda: None)
            latest[:] = (y := x * (scale := next(scales))), scale
            realize([y._node])

    def check():
        assert_array_equal(latest[0].numpy(), np.full(16, latest[1]))

    record()
    for _ in at_each_moment(interrupt if handler == "interrupts" else check, webgpu.submit):
        check()
        record()


def test_a_repeated_plan_allocates_nothing(webgpu):
    x = lazy.asarray(np.eye(16, dtype=np.float32))
    chain_of_products(x).numpy()
    before = webgpu.memory.allocations
    chain_of_products(x).numpy()
    assert webgpu.memory.allocations == before


def test_an_upload_does_not_overtake_work_on_the_buffer_that_it_reuses(webgpu):
    arrays = np.random.default_rng(0).integers(-2, 3, (6, 16, 16)).astype(np.float32)
    product = lazy.asarray(arrays[0])
    for array in arrays[1:]:
        product = product @ lazy.asarray(array)
    assert_array_equal(product.numpy(), np.linalg.multi_dot(arrays))


def test_uploads_that_no_kernel_follows_leave_no_copies(webgpu):
    array, process = np.ones(2 << 20, np.float32), psutil.Process()
    before = process.memory_info().rss
    for _ in range(30):
        webgpu.receive(array)
        webgpu.wait()
    assert process.memory_info().rss - before < 10 * array.nbytes


def test_uploads_start_before_they_pile_up(webgpu):
    webgpu.wait()
    array, before = np.ones(2 << 20, np.float32), webgpu.queue.submissions
    buffers = [webgpu.receive(array * n) for n in range(4)]
    assert webgpu.queue.submissions > before
    assert [each.view(array.shape)[-1] for each in buffers] == [0, 1, 2, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_a_full_gpu_gives_up_its_pool_and_then_raises_memory_error(webgpu):
    if not webgpu.is_software:
        pytest.skip("only a software adapter's memory can be limited")
    program = """
        import resource, psutil, lazy
        from lazy.devices.webgpu.device import open_device
        from lazy.devices.webgpu.memory import DeviceBuffer
        memory = open_device("webgpu").memory
        def new(count, mib):
            return [DeviceBuffer(mib << 18, lazy.float32, memory) for _ in range(count)]
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, -1))
        new(5, 128)
        print(memory.pooled >> 20, len(new(5, 120)), memory.pooled >> 20)
        try:
            new(12, 128)
        except MemoryError as error:
            print(error)
    """
    assert run(program).splitlines() == ["640 5 600", "WebGPU cannot allocate 134,217,728 bytes"]


def test_metal_is_left_slots_for_the_uniform_block_and_for_wgpu():
    limits = DEFAULT_LIMITS | {"max-storage-buffers-per-shader-stage": 31}
    assert Capabilities.of(set(), limits, "Vulkan").bindings == 31
    assert Capabilities.of(set(), limits, "Metal").bindings + 3 <= 31
    assert Capabilities.of(set(), DEFAULT_LIMITS, "Metal").bindings == 8


def test_a_buffer_survives_the_collection_of_its_array(webgpu):
    x = np.arange(777, dtype=np.float32)
    cycle = [webgpu.receive(x)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert_array_equal(webgpu.receive(x).view(x.shape), x)


def test_buffers_are_counted_as_they_are_stored(webgpu):
    before = Usage.live
    buffer = webgpu.receive(np.ones(1000, np.uint8))
    assert Usage.live == before + 4000
    del buffer
    assert Usage.live == before


def test_scalars_and_starts_are_launch_arguments(webgpu):
    x = np.arange(100, dtype=np.float16)
    (lazy.asarray(x)[1:33] * 1.5).numpy()
    with lazy.profile() as profile:
        for start in range(2, 6):
            scaled = lazy.asarray(x)[start : start + 32] * (start + 0.5)
            assert_array_equal(scaled.numpy(), x[start : start + 32] * (start + 0.5))
    assert profile.compiles == 0


def test_threads_share_the_device(webgpu):
    def total(n):
        return (lazy.asarray(np.full(5000, n, np.float32)) * 2).sum().item()

    with ThreadPoolExecutor(8) as pool:
        totals = [pool.submit(copy_context().run, total, n) for n in range(32)]
    assert [each.result() for each in totals] == [10_000 * n for n in range(32)]


def test_lavapipe_is_known_to_be_software(webgpu):
    assert webgpu.is_software or "llvmpipe" not in webgpu.description


def test_an_adapter_that_is_not_there_is_an_error():
    with pytest.raises(DeviceError, match="numbered from 0"):
        open_device(f"webgpu:{len(adapter_names())}")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_use_is_quiet_and_a_forked_child_gets_an_error():
    program = """
        import os, sys, lazy
        from lazy.devices.contract import DeviceError
        import lazy.devices.webgpu.device
        assert "wgpu" not in sys.modules
        with lazy.use_device("webgpu"):
            x = lazy.arange(4.0) * 2
            lazy.realize(x)
            if os.fork() == 0:
                for attempt in (x, x + 1):
                    try:
                        attempt.numpy()
                    except DeviceError as error:
                        print("spawn" in str(error))
                sys.exit()
            print(os.wait()[1], x.sum().item())
    """
    assert run(program).split() == ["True", "True", "0", "12.0"]


OPENING = """
import sys
{}
from lazy.devices.contract import DeviceError
from lazy.devices.webgpu.device import adapter_names, open_device
try:
    open_device("webgpu")
except DeviceError as error:
    print(adapter_names(), error)
"""


def test_a_missing_package_is_named():
    assert "pip install wgpu" in run(OPENING.format("sys.modules['wgpu'] = None"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Vulkan to be the only back end")
def test_a_missing_driver_is_named_and_opengl_is_not_used(tmp_path):
    missing = str(tmp_path / "none.json")
    said = run(OPENING.format(""), VK_ICD_FILENAMES=missing, VK_DRIVER_FILES=missing)
    assert said.startswith("[]") and "mesa-vulkan-drivers" in said


def test_weak_float64_goes_to_the_cpu_and_chosen_float64_is_refused(featureless):
    with lazy.use_device("auto"):
        table = lazy.linspace(0, 1, 5000).realize()
        chosen = lazy.asarray(table.numpy())
    single = lazy.ones(5000, "float32")
    y = (lazy.exp(table).astype("float32") * single).realize()
    assert y.location.startswith("webgpu")
    np.testing.assert_allclose(y.numpy(), np.exp(table.numpy()), rtol=1e-6)
    with pytest.raises(lazy.DeviceError, match="float64"):
        (lazy.exp(chosen).astype("float32") * single).realize()
