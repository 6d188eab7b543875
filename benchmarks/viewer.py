"""Times writing the page for the reference GPT's training step, and gives its size."""

from __future__ import annotations

import argparse
import contextlib
import time
from pathlib import Path

import lazy
from benchmarks.memory import BUDGETS_MB, CONTEXT, HEADS, LAYERS, WIDTH, WINDOWS
from examples import train_gpt


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.viewer", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the pages")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    model = train_gpt.GPT(CONTEXT, WIDTH, HEADS, LAYERS, dropout=0)
    optimizer = lazy.optim.AdamW(model.parameters())

    def step() -> lazy.Tensor:
        loss = train_gpt.loss_on(model, WINDOWS)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    print("| Budget | Kernels | Seconds to plan and write | MB | Explained | Measured |")
    print("|---|--:|--:|--:|---|---|")
    for budget in (f"{BUDGETS_MB[0]}MB", None):
        with lazy.memory_budget(budget) if budget else contextlib.nullcontext():
            loss, path = step(), folder / f"gpt-{budget or 'unbudgeted'}.html"
            started = time.perf_counter()
            plan = lazy.explain(loss)
            plan.save(path)
            seconds = time.perf_counter() - started
            with lazy.profile() as profile:
                loss.item()
        explained, measured = (
            f"{x.launches} launches, {x.peak_bytes} bytes" for x in (plan, profile)
        )
        size = path.stat().st_size / 1e6
        print(
            f"| {budget or 'none'} | {len(plan.kernels)} | {seconds:.1f} | {size:.1f} "
            f"| {explained} | {measured} |"
        )
        plan.save(path, profile=profile)


if __name__ == "__main__":
    main()
