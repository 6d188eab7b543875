"""The planner's choice among devices that the tests describe."""

from dataclasses import replace

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.devices import registry
from lazy.devices.cpu.device import CpuDevice
from lazy.devices.cpu.target import host
from lazy.devices.host import HostMemory
from lazy.scheduler.cache import record_of
from lazy.scheduler.placement import calibration
from lazy.scheduler.placement.calibration import TYPICAL, Known, Rates
from tests.oracles import assert_close, normal, this_line

FAST = Rates(
    additions=1e13,
    matmul_flops=2e13,
    memory_bytes=1e12,
    launch_seconds=5e-6,
    compile_seconds=0.001,
    transfer_bytes=1e10,
    capacity_bytes=10**10,
)


class DescribedGpu(CpuDevice):
    """Computes on the CPU, but accepts only buffers that were moved to it."""

    def __init__(self, missing=(), free=None):
        super().__init__("gpu", host(), 1)
        self.missing, self.received, self.memory = missing, 0, HostMemory()
        self.memory.obtainable_bytes = lambda: free

    def refusal(self, node):
        lacks = any(str(each.dtype) in self.missing for each in (node, *node.inputs))
        return "use float32" if lacks else None

    def receive(self, array):
        self.received += array.nbytes
        return super().receive(array)

    def prepare(self, work):
        return _Relocating(super().prepare(work))


class _Relocating:
    def __init__(self, launcher):
        self.launcher, self.compile = launcher, launcher.compile
        self.workspace_bytes = launcher.workspace_bytes

    def __call__(self, inputs, arguments):
        assert {buffer.location for buffer in inputs} <= {"gpu"}
        outputs = self.launcher(inputs, arguments)
        for buffer in outputs:
            buffer.location = "gpu"
        return outputs


class NotStarted(dict):
    """The opened devices, among which the GPU counts only once it has been fetched."""

    def __contains__(self, name):
        return name != "gpu" and super().__contains__(name)


@pytest.fixture
def describe(monkeypatch):
    def install(free=None, **changes):
        rates = replace(FAST, **changes)
        gpu = DescribedGpu(rates.missing_dtypes, free)
        monkeypatch.setitem(registry.opened, "gpu", gpu)
        monkeypatch.setattr(Known, "rates", TYPICAL | {"gpu": rates})
        monkeypatch.setattr(Known, "is_measured", True)
        record_of.cache_clear()
        return gpu

    yield install
    record_of.cache_clear()


def devices_of(*tensors):
    return {kernel.device for kernel in lazy.explain(*tensors).kernels}


def large_product():
    x = lazy.asarray(normal(1000, 1000))
    return lazy.tanh(x @ x / 30)


def test_tiny_work_goes_to_numpy_and_compiles_nothing(describe):
    describe()
    y = lazy.exp(lazy.arange(64.0, dtype="float32") / 64).sum()
    with lazy.profile() as profile:
        y.realize()
    assert (profile.compiles, {event.device for event in profile.events}) == (0, {"numpy"})


def test_large_work_goes_to_the_gpu(describe):
    describe()
    y, x = large_product(), normal(1000, 1000).astype(np.float64)
    assert devices_of(y) == {"gpu"}
    assert_close(y, np.tanh(x @ x / 30), 1e-4)
    assert (y.device, y.location) == ("auto", "gpu")


def test_a_small_write_goes_to_its_array_even_if_moving_that_would_be_quicker(describe):
    describe(launch_seconds=1e-3)
    x = large_product().realize()
    assert (x.location, devices_of(x[0] + 1)) == ("gpu", {"cpu"})
    x[0] = 1
    assert devices_of(x) == {"gpu"}


def test_a_transfer_can_outweigh_the_gain(describe):
    gpu = describe()
    for _ in range(30):
        y = (lazy.asarray(normal(1000, 1000)) + 1).realize()
    assert (y.location, gpu.received) == ("cpu", 0)


def test_explain_gives_each_estimate_and_the_reason(describe):
    describe()
    Known.rates["webgpu"] = "it is a software adapter"
    plan = lazy.explain(large_product())
    (choice,) = plan.choices
    assert choice.candidates["gpu"].seconds(1) < choice.candidates["cpu"].seconds(1)
    for told in ["gpu was chosen because", "cpu: about", "webgpu: it is a software"]:
        assert told in str(plan)


def test_a_training_loop_migrates_once_and_stays(describe):
    gpu = describe(transfer_bytes=2e8)
    model = nn.Sequential(nn.Linear(16, 700), nn.ReLU(), nn.Linear(700, 700))
    optimizer = lazy.optim.AdamW(model.parameters())
    lazy.realize(each.to("cpu") for each in model.parameters())
    places, received, losses = [], [], []
    for step in range(40):
        loss = (model(normal(256, 16, seed=step)) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        places.append(model[2].weight.location)
        received.append(gpu.received)
    moved = places.index("gpu")
    assert moved > 1
    assert set(places[moved:]) == {"gpu"}
    assert set(np.diff(received[moved:])) == {256 * 16 * 4}
    assert losses[-1] < losses[0] / 10


def test_weights_that_only_get_read_are_moved_once(describe):
    gpu = describe()
    layer = nn.Linear(1000, 1000)
    layer.weight = nn.Parameter(normal(1000, 1000))
    with lazy.no_grad():
        for seed in range(10):
            assert layer(normal(500, 1000, seed=seed)).sum().realize().location == "gpu"
    assert gpu.received < 4 * (1.1 * 1000 * 1000 + 10 * 500 * 1000)


def test_work_in_a_missing_dtype_runs_elsewhere_with_copies_as_steps(describe):
    describe(missing_dtypes=["float64"])
    y, x = large_product()[:10].astype("float64").sum(), normal(1000, 1000).astype(np.float64)
    plan = lazy.explain(y)
    steps = [(kernel.name, kernel.device) for kernel in plan.kernels]
    assert {("copy", "gpu"), ("matmul", "gpu"), ("copy", "cpu")} <= set(steps)
    assert "with float64 on cpu" in str(plan)
    assert y.item() == pytest.approx(np.tanh(x[:10] @ x / 30).sum(), abs=1e-2)
    wide = lazy.asarray(x)
    assert devices_of(wide @ wide) == {"cpu"}


@pytest.mark.parametrize("memory", [{"capacity_bytes": 5_000_000}, {"free": 7_000_000}])
def test_a_gpu_with_too_little_memory_is_passed_over(describe, memory):
    describe(**memory)
    plan = lazy.explain(large_product())
    assert {kernel.device for kernel in plan.kernels} == {"cpu"}
    assert "gpu: too little memory" in str(plan)


def test_a_small_job_does_not_start_a_gpu(describe, monkeypatch):
    describe(start_seconds=1.0)
    assert devices_of(large_product()) == {"gpu"}
    monkeypatch.setattr(registry, "opened", NotStarted(registry.opened))
    assert devices_of(large_product()) == {"cpu"}


def test_a_pinned_device_never_falls_back(describe):
    describe(missing_dtypes=["float64"])
    with lazy.use_device("gpu"):
        y, line = lazy.ones(3, "float32").astype("float64") + 1, this_line()
    with pytest.raises(lazy.DeviceError, match="use float32") as error:
        y.numpy()
    assert line in str(error.value)


def test_to_moves_a_tensor_and_its_gradient_flows_back(describe):
    describe()
    x = lazy.asarray([1.0, 2.0], "float32", requires_grad=True)
    moved = x.to("gpu")
    assert (moved.device, moved.location, moved.realize().location) == ("gpu", None, "gpu")
    squares = moved * moved
    assert (squares.realize().location, squares.to("cpu").realize().location) == ("gpu", "cpu")
    squares.to("cpu").sum().backward()
    assert x.grad.tolist() == [2, 4]
    assert lazy.asarray([1.0], "float32", device="gpu").realize().location == "gpu"


def test_the_environment_names_a_device(monkeypatch):
    monkeypatch.setenv("LAZY_DEVICE", "cpu")
    assert (lazy.ones(3, "float32") + 1).realize().location == "cpu"
    monkeypatch.setenv("LAZY_DEVICE", "tpu")
    with pytest.raises(ValueError, match=r"LAZY_DEVICE.*'tpu'.*webgpu"):
        (lazy.ones(3, "float32") + 1).realize()


def test_a_missing_device_is_an_error_where_it_is_named():
    with pytest.raises(lazy.DeviceError, match="cuda:99"), lazy.use_device("cuda:99"):
        pass


def test_calibration_waits_for_large_work_and_is_then_kept(monkeypatch, tmp_path):
    monkeypatch.setenv("LAZY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Known, "rates", None)
    monkeypatch.setattr(Known, "is_measured", False)
    lazy.explain(large_product())
    assert not Known.is_measured

    huge = lazy.ones((20_000, 20_000), "float32")
    lazy.explain(huge @ huge)
    measured = Known.rates
    assert measured["cpu"] != TYPICAL["cpu"]
    for name, found in registry.survey(["webgpu"]).items():
        if not isinstance(found, str) and found.is_software:
            assert "software" in measured[name]

    Known.rates = None
    monkeypatch.setattr(calibration, "measure", None)
    assert calibration.current(measure_if_missing=True) == measured
