"""What is timed on a GPU. Every time is a median, from the call until the GPU has finished."""

from __future__ import annotations

import gc
import importlib.util
import statistics
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import lazy
from benchmarks import memory
from benchmarks.compare import OURS, agree, milliseconds, sample_of, speed_up
from benchmarks.engines import engines_on
from benchmarks.workloads import WORKLOADS, gelu, layer_norm, softmax, standardised
from lazy.cli.check import seconds
from lazy.devices.registry import HOST_DEVICES, device_named

Measure = Callable[[], str]  # Times something that is warm, and gives lines of a table.
Preparer = Callable[[], Measure]

EMULATED = "emulated-cuda"  # For trying this command where there is no GPU.
WARM_UPS = 4
BUDGETS_MB = (800, 400)
# With the arrays of their input's size that each must read or write.
KERNELS: dict[str, tuple[Callable[[Any], Any], int]] = {
    "negation": (lambda x: -x, 2),
    "bias and GELU": (lambda x: gelu(lazy, x + x[0]), 2),
    "softmax": (lambda x: softmax(lazy, x.reshape(-1, 4096)), 2),
    "layer norm": (lambda x: layer_norm(lazy, x.reshape(-1, 1024), x[0, :1024], x[1, :1024]), 2),
    "row sums": (lambda x: x.sum(1), 1),
    "column sums": (lambda x: x.sum(0), 1),
    "total": (lambda x: x.sum(), 1),
    "standardised columns": (lambda x: standardised(lazy, x, 0), 4),
    "transpose": (lambda x: -x.T, 2),
}


class Table(NamedTuple):
    columns: Sequence[str]
    rows: list[Preparer]

    def heading(self) -> str:
        return line(*self.columns) + f"\n|---|{'--:|' * (len(self.columns) - 1)}"


def line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def median_ms(run: Callable[[], object]) -> float:
    run()
    return statistics.median(milliseconds(run))


def _installed(device: str) -> list[str]:
    names = engines_on(device)
    return [name for name in names if name in OURS or importlib.util.find_spec(name.split(".")[0])]


def kernels(device: str) -> Table:
    return Table(["Kernel", "GB/s", "Share of copy"], [partial(_kernels, device)])


def _kernels(device: str) -> Measure:
    """The copy is the driver's own on CUDA, and elsewhere the first kernel."""
    is_software = device in HOST_DEVICES or device_named(device).is_software
    side = 1024 if device == EMULATED else 4096 if is_software else 16384
    x = lazy.random.uniform((side, side)).realize()
    for program, _ in KERNELS.values():
        program(x).realize()

    def measure() -> str:
        speeds = {}
        if device == "cuda":
            cupy = importlib.import_module("cupy")
            source, target = cupy.from_dlpack(x), cupy.empty(x.shape, x.dtype)

            def copy() -> None:
                target.data.copy_from_device_async(source.data, x.nbytes)
                cupy.cuda.Stream.null.synchronize()

            speeds["cudaMemcpy"] = 2000 * x.nbytes / min(milliseconds(copy))
        for name, (program, arrays) in KERNELS.items():
            speeds[name] = arrays * x.nbytes / seconds(partial(program, x), repeats=10)
        best = next(iter(speeds.values()))
        return "\n".join(line(n, f"{s / 1e9:.0f}", f"{s / best:.0%}") for n, s in speeds.items())

    return measure


def workloads(device: str) -> Table:
    columns = ["Median ms", *_installed(device), "Speed-up", "With jit"]
    return Table(columns, [partial(_workload, device, name) for name in WORKLOADS])


def _workload(device: str, name: str) -> Measure:
    workload, runs, samples = WORKLOADS[name], {}, {}
    inputs = workload.inputs(np.random.default_rng(0))
    for each in _installed(device):
        if each == "cupy" and workload.needs_gradients:
            continue
        try:
            engine = engines_on(device)[each]()
            run = partial(engine.prepare(workload.function), *map(engine.upload, inputs))
            for _ in range(WARM_UPS):
                outputs = run()
        except Exception as error:
            if each in OURS:
                raise
            # Such as PyTorch for the CPU alone, or without Triton. Our own times are still wanted.
            print(f"{each} cannot run {name}: {error!r:.200}")
            continue
        runs[each], samples[each] = run, [sample_of(engine.download(n)) for n in outputs]
    if differing := [each for each in samples if not agree(samples["lazy"], samples[each])]:
        raise AssertionError(f"{' and '.join(differing)} disagree with lazy on {name}")

    def measure() -> str:
        times = {each: median_ms(run) for each, run in runs.items()}
        cells = [f"{times[each]:.3f}" if each in times else "" for each in _installed(device)]
        ratios = [speed_up(times, ours) for ours in OURS]
        return line(name, *cells, *(f"{each:.2f}" if each else "" for each in ratios))

    return measure


def gpt_steps(device: str) -> Table:
    rows: list[Preparer] = []
    for dtype in ("float32", "bfloat16"):
        rows.append(partial(_lazy_steps, device, dtype, None))
        if dtype == "float32":
            rows += [partial(_lazy_steps, device, dtype, each * 10**6) for each in BUDGETS_MB]
        if device == "cuda" and "torch" in _installed(device):
            rows += [partial(_torch_step, dtype, mode) for mode in (None, "reduce-overhead")]
    columns = ["GPT step", "Median ms", "Peak MB", "By the driver", f"Loss in step {WARM_UPS}"]
    return Table(columns, rows)


def _lazy_steps(device: str, dtype: str, budget: int | None) -> Measure:
    def warmed(is_jitted: bool) -> tuple[Callable[[], float], float]:
        step = partial(memory.lazy_trainer(is_jitted=is_jitted, dtype=np.dtype(dtype)), budget)
        return step, [step() for _ in range(WARM_UPS)][-1]

    def measured(is_jitted: bool) -> str:
        gc.collect()  # The last model would count against the budget.
        with _DriverCount(device) as driver:
            step, loss = warmed(is_jitted)
        name = f"{OURS[is_jitted]}, {dtype}" + (f", {budget // 10**6} MB" if budget else "")
        peak = f"{memory.lazy_peak(step) / 1e6:.0f}"
        return line(name, f"{median_ms(step):.1f}", peak, driver.cell, f"{loss:.4f}")

    warmed(False)
    return lambda: "\n".join(map(measured, (False, True)))


class _DriverCount:
    """Watches how far the free memory that CUDA reports falls, from when our pool is empty."""

    def __init__(self, device: str) -> None:
        self._device, self._ended, self.cell = device, threading.Event(), ""
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self) -> _DriverCount:
        if self._device == "cuda":
            device_named(self._device).memory.limit_pool(0)
            self._info = importlib.import_module("cupy").cuda.runtime.memGetInfo
            self._before = self._info()[0]
            self._watcher.start()
        return self

    def _watch(self) -> None:
        least = self._before
        while not self._ended.wait(1e-4):
            least = min(least, self._info()[0])
        self.cell = f"{(self._before - least) / 1e6:.0f}"

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        if self._device == "cuda":
            self._watcher.join()


def _torch_step(dtype: str, mode: str | None) -> Measure:
    """With fused attention and fused AdamW. TF32 is off, and bfloat16 is by autocast."""
    import torch

    weights, plain = memory.torch_gpt("cuda")
    optimizer = torch.optim.AdamW(weights, fused=True)
    losses = {"torch.compile, CUDA graphs": torch.compile(plain, mode=mode)}
    if mode is None:
        losses = {"torch": plain, "torch.compile": torch.compile(plain)}

    def step(loss_on: Callable[[Any], Any]) -> float:
        with torch.autocast("cuda", torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = loss_on(torch.as_tensor(memory.WINDOWS, device="cuda"))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    def measured(name: str) -> str:
        torch.cuda.reset_peak_memory_stats()
        time = median_ms(partial(step, losses[name]))
        peak = "" if mode else f"{torch.cuda.max_memory_allocated() / 1e6:.0f}"
        return line(f"{name}, {dtype}", f"{time:.1f}", peak, "", "")

    for loss_on in [*losses.values()] * WARM_UPS:
        step(loss_on)
    return lambda: "\n".join(map(measured, losses))
