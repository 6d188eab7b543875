"""Measures the devices of the kinds on the command line, and prints their rates for the planner."""

from __future__ import annotations

import functools
import sys
import time

import numpy as np

import lazy
from lazy.cli import check
from lazy.cli.check import seconds
from lazy.devices import registry
from lazy.devices.contract import Device
from lazy.devices.host import HostDevice
from lazy.fusion.grouping.anchors import cost_of
from lazy.graph import dtypes
from lazy.graph.node import literal
from lazy.graph.ops import Op
from lazy.scheduler.placement.calibration import Calibration, Rates, encode

_CHAINED_FUNCTIONS = 4


def calibrate(kind: str) -> Calibration:
    started = time.perf_counter()
    found = registry.survey([kind])
    start_seconds = (time.perf_counter() - started) / len(found)
    return {
        name: device
        if isinstance(device, str)
        else _obstacle(name, device) or _rates(name, device, start_seconds)
        for name, device in found.items()
    }


def _obstacle(name: str, device: Device) -> str | None:
    if device.is_software:
        return "it is a software adapter, which is never faster than cpu"
    for program, verdict in (
        check.verdicts(name, check.BRIEF) if name not in registry.HOST_DEVICES else ()
    ):
        if verdict is not True:
            return f"it failed the check of {program}; `python -m lazy check {name}` shows more"
    return None


def _rates(name: str, device: Device, start_seconds: float) -> Rates:
    x = check.timing_input(name)
    small, quarter = x[0, :64].realize(), x[: len(x) // 4].realize()
    launch = seconds(lambda: small + 1, repeats=10)

    started = time.perf_counter()
    lazy.exp(small - small.max()).sum().realize()
    compiling = time.perf_counter() - started

    def chain() -> lazy.Tensor:
        return functools.reduce(lambda y, _: lazy.tanh(y), range(_CHAINED_FUNCTIONS), quarter)

    is_gpu, host = name not in registry.HOST_DEVICES, np.ones(x.shape, np.float32)
    return Rates(
        additions=_CHAINED_FUNCTIONS * cost_of(Op.TANH) * quarter.size / seconds(chain),
        matmul_flops=2 * len(quarter) * quarter.size / seconds(lambda: quarter @ quarter.T),
        memory_bytes=2 * x.nbytes / seconds(lambda: x + 1),
        launch_seconds=launch,
        compile_seconds=compiling if device.limits else 0,
        start_seconds=start_seconds if is_gpu else 0,
        transfer_bytes=x.nbytes / seconds(lambda: lazy.asarray(host, device=name))
        if is_gpu
        else np.inf,
        capacity_bytes=None if isinstance(device, HostDevice) else device.memory.obtainable_bytes(),
        missing_dtypes=sorted(
            str(each) for each in dtypes.ALL if device.refusal(literal(0, (), each))
        ),
    )


if __name__ == "__main__":
    calibration = {name: rates for kind in sys.argv[1:] for name, rates in calibrate(kind).items()}
    print(encode(calibration).decode())
