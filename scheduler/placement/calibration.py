"""How fast each device is on this machine: measured once, and kept in the disk cache.

Measuring happens in other processes, so a driver that crashes or hangs cannot take the user's
program with it, and a GPU that is not worth using is never started in this one.
"""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lazy.devices import disk_cache
from lazy.devices.registry import GPU_KINDS

_FORMAT = 2
_PACKAGES = {"cuda": "cupy", "webgpu": "wgpu"}
_SETTINGS = ("CUDA_VISIBLE_DEVICES", "VK_ICD_FILENAMES", "VK_DRIVER_FILES", "LAZY_NUM_THREADS")
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Rates:
    """A device's measured speeds, which are per second unless a field's name says seconds."""

    additions: float
    matmul_flops: float
    memory_bytes: float
    launch_seconds: float
    compile_seconds: float = 0  # Of one kernel.
    start_seconds: float = 0
    transfer_bytes: float = float("inf")
    capacity_bytes: int | None = None
    missing_dtypes: list[str] = field(default_factory=list)


# By device: its rates, or why the planner must not pick it.
Calibration = dict[str, Rates | str]

# Until there is a calibration. From two Ice Lake cores.
TYPICAL_CPU = Rates(
    additions=1e11,
    matmul_flops=2.5e11,
    memory_bytes=2.5e10,
    launch_seconds=1e-5,
    compile_seconds=0.03,
)
TYPICAL: Calibration = {"cpu": TYPICAL_CPU}


class Known:
    """The calibration that this process plans by. It is read when first wanted."""

    rates: Calibration | None = None
    is_measured = False


def current(*, measure_if_missing: bool = False) -> Calibration:
    if Known.rates is None:
        stored = disk_cache.read(_key())
        Known.rates, Known.is_measured = TYPICAL | (decode(stored) if stored else {}), bool(stored)
    if measure_if_missing and not Known.is_measured:
        return measure()
    return Known.rates


def measure() -> Calibration:
    """Calibrates every device afresh, and stores the result."""
    gpus = [[kind] for kind in GPU_KINDS if importlib.util.find_spec(_PACKAGES[kind])]
    measured = dict(TYPICAL)
    # In a frozen application, `sys.executable` is the application itself.
    for kinds in [["cpu"], *gpus] if not getattr(sys, "frozen", False) else []:
        measured |= _measured_elsewhere(kinds)
    disk_cache.write(_key(), encode(measured))
    Known.rates, Known.is_measured = measured, True
    return measured


def encode(calibration: Calibration) -> bytes:
    plain = {
        name: each if isinstance(each, str) else asdict(each) for name, each in calibration.items()
    }
    return json.dumps(plain).encode()


def decode(text: bytes) -> Calibration:
    entries = json.loads(text).items()
    return {name: each if isinstance(each, str) else Rates(**each) for name, each in entries}


def _measured_elsewhere(kinds: list[str]) -> Calibration:
    import subprocess  # These take 10 ms, and are needed once for a machine.
    import tempfile

    try:
        # An empty cache of its own, so that compiling is timed and not loading.
        with tempfile.TemporaryDirectory() as cache:
            path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
            settings = {"LAZY_CACHE_DIR": cache, "LAZY_DEVICE": "", "PYTHONPATH": path}
            finished = subprocess.run(
                [sys.executable, "-P", "-m", "lazy.cli.calibrate", *kinds],
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
                check=True,
            )
        return decode(finished.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        failure = "its calibration failed; `python -m lazy check {}` shows why"
        return {kind: failure.format(kind) for kind in kinds if kind in GPU_KINDS}


def _key() -> str:
    """The stored calibration's key, which changes with the machine, its GPUs and their packages."""
    specs = (importlib.util.find_spec(package) for package in _PACKAGES.values())
    installed = [Path(spec.origin).stat().st_mtime for spec in specs if spec and spec.origin]
    settings = [os.environ.get(name) for name in _SETTINGS]
    return f"calibration {_FORMAT} {platform.node()} {os.cpu_count()} {installed} {settings}"
