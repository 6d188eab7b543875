"""Times writing and using the page for the reference GPT's training step, and gives its size."""

from __future__ import annotations

import argparse
import contextlib
import shutil
import time
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

import lazy
from benchmarks.memory import BUDGETS_MB, CONTEXT, HEADS, LAYERS, WIDTH, WINDOWS
from examples import train_gpt

_DEEP = 30
_DRAWN = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def write(path: Path, layers: int, budget: str | None) -> tuple[int, float]:
    """Gives the kernels of a second step, and the seconds to plan it and write its page."""
    model = train_gpt.GPT(CONTEXT, WIDTH, HEADS, layers, dropout=0)
    optimizer = lazy.optim.AdamW(model.parameters())

    def step(batch: int) -> lazy.Tensor:
        loss = train_gpt.loss_on(model, WINDOWS[:batch])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    step(1).item()
    with lazy.memory_budget(budget) if budget else contextlib.nullcontext():
        loss, started = step(len(WINDOWS)), time.perf_counter()
        plan = lazy.explain(loss)
        plan.save(path)
        seconds = time.perf_counter() - started
        with lazy.profile() as profile:
            loss.item()
    plan.save(path, profile=profile)
    return len(plan.kernels), seconds


def use(page: Any, path: Path) -> list[float]:
    """The seconds to open a page, to search it first, and of its slowest unfolding."""

    def timed(action: Any, *arguments: str) -> float:
        started = time.perf_counter()
        action(*arguments)
        page.evaluate(_DRAWN)
        return time.perf_counter() - started

    return [
        timed(page.goto, path.resolve().as_uri()),
        timed(page.fill, "#search", "blocks.*.mlp.2"),
        max(timed(page.dispatch_event, "#unfold", "click") for _ in range(6)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.viewer", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the pages")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    print("| Layers | Budget | Kernels | MB | Plan and write | Open | Search | Unfold |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|")
    for layers, budget in [(LAYERS, None), (LAYERS, f"{BUDGETS_MB[0]}MB"), (_DEEP, None)]:
        path = folder / f"gpt-{layers}-{budget or 'unbudgeted'}.html"
        kernels, seconds = write(path, layers, budget)
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            times = use(browser.new_page(viewport={"width": 1440, "height": 900}), path)
        facts = [layers, budget or "None", f"{kernels:,}", f"{path.stat().st_size / 1e6:.1f}"]
        cells = [*map(str, facts), *(f"{each:.2f} s" for each in (seconds, *times))]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
