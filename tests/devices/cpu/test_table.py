"""A list of launches runs in one native call."""

import numpy as np
import pytest

from lazy.devices.contract import LaunchCounter
from lazy.devices.cpu.device import CpuDevice
from lazy.devices.cpu.runtime.table import Launch
from lazy.devices.cpu.target import host
from lazy.fusion.ir.index import as_index
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Array,
    Kernel,
    Load,
    Matmul,
    Role,
    Stage,
    Store,
    Strided,
)
from lazy.fusion.ir.terms import Loop
from lazy.graph import dtypes
from lazy.graph.ops import Op

SIZE = 200_003


def with_scalar(op):
    source, target = (Array(role, 0, dtypes.float32, SIZE) for role in (Role.INPUT, Role.OUTPUT))
    loop, scalar = Loop((0,), SIZE), Argument(0, dtypes.float32)
    value = Apply(op, (Load(source, as_index(loop), None), scalar), dtypes.float32)
    stage = Stage((), (), (Store(target, as_index(loop), value, False),))
    return Kernel((loop,), (stage,), (source,), (target,), (), (scalar,))


def words(*numbers):
    return np.array(numbers, np.uint64).tobytes()


@pytest.fixture(scope="module")
def cpu_device():
    return CpuDevice("cpu", host(), 3)


def test_launches_run_in_order_and_can_be_resumed(cpu_device):
    add, multiply = (cpu_device.prepare(with_scalar(op)) for op in (Op.ADD, Op.MULTIPLY))
    assert cpu_device.compile_all([add, multiply, add]) == 2
    table = cpu_device.table(
        [Launch(add, [0], [1], [0], 0), Launch(multiply, [0], [0], [0], 0)] * 2
    )
    values = np.arange(SIZE, dtype=np.float32)
    addresses, scalars = words(values.ctypes.data), words(*np.float32([3, 2]).view(np.uint32))
    counter = LaunchCounter(10)
    for _ in range(2):
        table.run(addresses, scalars, counter, first=10, stop=3)
    assert counter[0] == 13
    np.testing.assert_array_equal(values, (np.arange(SIZE) + 2) * 3 + 2)
    table.run(addresses, scalars, counter, first=10)
    assert counter[0] == 14
    np.testing.assert_array_equal(values, ((np.arange(SIZE) + 2) * 3 + 2) * 3)
    with pytest.raises(IndexError, match="not among 4"):
        table.run(addresses, scalars, stop=5)


def test_a_deep_matmul_takes_its_start_from_each_runs_scalars(cpu_device):
    left, right = np.random.default_rng(0).integers(-3, 3, (2, 20, 5000)).astype(np.float32)
    layouts = Strided((5000, 1), 0, (5000,)), Strided((1, 5000), 0, ())
    launcher = cpu_device.prepare(Matmul(dtypes.float32, (), 8, 20, 5000, *layouts))
    launcher.compile()
    out, workspace = np.empty((8, 20), np.float32), np.empty(launcher.workspace_bytes, np.uint8)
    table = cpu_device.table([Launch(launcher, [0, 1], [0], [2], 3)])
    for start in (5, 12):
        table.run(
            words(*(each.ctypes.data for each in (left, right, out, workspace))), words(start)
        )
        np.testing.assert_array_equal(out, left[start : start + 8] @ right.T)
