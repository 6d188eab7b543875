"""Times a GPT's training step under several memory budgets, beside PyTorch, and plots the curve."""

from __future__ import annotations

import argparse
import contextlib
import gc
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import lazy
from examples import train_gpt
from lazy.scheduler import pipeline
from lazy.scheduler.placement import calibration

BATCH, CONTEXT, WIDTH, HEADS, LAYERS = 16, 512, 256, 4, 6
WINDOWS = np.random.default_rng(0).integers(0, 256, (BATCH, CONTEXT + 1))
BUDGETS_MB = [100, 150, 200, 400]

Step = Callable[[], Any]


def lazy_trainer(
    batch: int = BATCH, *, is_jitted: bool = False, dtype: Any = lazy.float32
) -> Callable[[int | None], float]:
    lazy.random.seed(0)
    model = train_gpt.GPT(CONTEXT, WIDTH, HEADS, LAYERS, dropout=0).to(dtype)
    optimizer = lazy.optim.AdamW(model.parameters())

    def train(windows: Any) -> lazy.Tensor:
        loss = train_gpt.loss_on(model, windows)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    run = lazy.jit(train) if is_jitted else train

    def step(budget: int | None) -> float:
        with lazy.memory_budget(budget) if budget else contextlib.nullcontext():
            return run(WINDOWS[:batch]).item()

    return step


def lazy_peak(step: Step) -> int:
    with lazy.profile() as profile:
        step()
    return profile.peak_bytes


def torch_gpt(device: str, checkpointed: bool = False) -> tuple[list[Any], Callable[[Any], Any]]:
    """The same model with PyTorch's fused attention: its weights, and its loss on some windows."""
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    blocks = [
        nn.TransformerEncoderLayer(
            WIDTH, HEADS, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True
        )
        for _ in range(LAYERS)
    ]
    tokens, positions = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
    head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))
    weights = list(nn.ModuleList([tokens, positions, *blocks, head]).to(device).parameters())
    mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, device)

    def loss(windows: Any) -> Any:
        x = tokens(windows[:, :-1]) + positions.weight
        for block in blocks:
            arguments = (x, mask, None, True)
            x = (
                checkpoint(block, *arguments, use_reentrant=False)
                if checkpointed
                else block(*arguments)
            )
        return nn.functional.cross_entropy(head(x).flatten(0, 1), windows[:, 1:].flatten())

    return weights, loss


def torch_step(checkpointed: bool) -> tuple[Step, int]:
    """A step of that model on the CPU, and its peak tensor bytes."""
    import torch

    from benchmarks.torch_models import peak_bytes

    weights, loss = torch_gpt("cpu", checkpointed)
    optimizer = torch.optim.AdamW(weights)

    def step() -> None:
        loss(torch.from_numpy(WINDOWS)).backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    return step, 3 * sum(each.nbytes for each in weights) + peak_bytes(step)


def resident(field: str = "VmHWM") -> int:
    """The process's peak so far, or another of its sizes. Linux only."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


@contextlib.contextmanager
def timed_planning() -> Iterator[list[float]]:
    """The seconds of each search for a device and a plan, which compiles nothing."""
    times, stages = [], pipeline._stages

    def timed(batches: Any, ceilings: Any, run: Any, loops: Any) -> Any:
        started = time.perf_counter()

        def timed_run(plans: Any) -> None:
            times.append(time.perf_counter() - started)
            run(plans)

        return stages(batches, ceilings, timed_run, loops)

    with mock.patch.object(pipeline, "_stages", timed):
        yield times


def plot(points: dict[str, tuple[float, float]], path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")
    ours = sorted(point for name, point in points.items() if name.startswith("lazy"))
    axes.plot(*zip(*ours, strict=True), "o-", label="lazy, by budget")
    theirs = [name for name in points if not name.startswith("lazy")]
    for name, marker in zip(theirs, "s^", strict=False):
        axes.plot(*points[name], marker, color="black", label=name)
    axes.set(xscale="log", xlabel="Peak tensor memory (MB)", ylabel="Seconds a step")
    axes.set_xticks(ticks := [100, 200, 500, 1000], map(str, ticks))
    axes.minorticks_off()
    axes.set_ylim(0, 1.15 * max(seconds for _, seconds in points.values()))
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each setting gets")
    parser.add_argument("--plot", type=Path, help="a PNG or SVG to write; needs matplotlib")
    options = parser.parse_args()

    calibration.current(measure_if_missing=True)  # That is once for a machine, not for a plan.
    before, step = resident(), lazy_trainer()
    with lazy.memory_budget(BUDGETS_MB[0] * 10**6), timed_planning() as planning:
        losses = [step(None) for _ in range(3)]
    growth = (resident() - before) / 1e6
    print(f"Under {BUDGETS_MB[0]} MB, planning took {sum(planning):.1f} s over three steps.")
    print(f"Resident memory grew by {growth:.0f} MB after the imports.")
    step = lazy_trainer()
    gc.collect()
    gap = max(abs(loss - step(None)) for loss in losses)
    print(f"The losses differ from those with no budget by at most {gap:.1e}.")
    try:
        step(1)
    except lazy.BudgetError as error:
        budgets = [error.minimum_bytes, *(each * 10**6 for each in BUDGETS_MB), None]

    steps: dict[str, tuple[Step, int]] = {}
    for budget in budgets:
        name = f"lazy, {budget / 1e6:.0f} MB" if budget else "lazy, no budget"
        steps[name] = (run := lambda budget=budget: step(budget)), lazy_peak(run)
    with contextlib.suppress(ImportError):
        steps |= {"PyTorch": torch_step(False), "PyTorch, blocks checkpointed": torch_step(True)}

    times: dict[str, list[float]] = {name: [] for name in steps}
    for _, (name, (run, _)) in itertools.product(range(max(1, options.rounds)), steps.items()):
        run()  # Refills the pool, and lets the last engine's threads go to sleep.
        started = time.perf_counter()
        run()
        times[name].append(time.perf_counter() - started)
    points = {name: (steps[name][1] / 1e6, statistics.median(times[name])) for name in steps}
    print("| | Peak MB | Median s | Against lazy with no budget |\n|---|--:|--:|--:|")
    for name, (peak, seconds) in points.items():
        ratio = seconds / points["lazy, no budget"][1]
        print(f"| {name} | {peak:.0f} | {seconds:.2f} | {ratio:.2f} |")
    if options.plot:
        plot(points, options.plot)


if __name__ == "__main__":
    main()
