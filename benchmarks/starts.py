"""Times a process's first step, with an empty cache and with the one that an earlier process left.

Given the folder of another checkout, it times that in turns, with a cache of its own.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# Each script defines `step`. It runs in the root of a checkout, and so imports that one's code.
SCRIPTS = {
    "gpt-step": """
from benchmarks.engines import ENGINES
from benchmarks.workloads import WORKLOADS
engine, workload = ENGINES["lazy"][1](), WORKLOADS["gpt-step"]
arrays = [engine.upload(each) for each in workload.inputs(np.random.default_rng(0))]
def step():
    engine.prepare(workload.function)(*arrays)
""",
    "example": """
from examples.train_gpt import GPT, loss_on
model = GPT(context=64, width=128, heads=4, layers=3, dropout=0.0)
optimizer = lazy.optim.AdamW(model.parameters())
windows = np.random.default_rng(0).integers(0, 256, (24, 65), np.uint8)
def step():
    loss = loss_on(model, windows)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
""",
    "stencil": """
u = lazy.asarray(np.random.default_rng(0).random((256, 256)))
def step():
    with lazy.use_device("cpu"):
        w = u * 1
        w[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        w.numpy()
""",
}
TIMED = """
import time, numpy as np, lazy
{}
for _ in range({}):
    started = time.perf_counter()
    step()
    print(time.perf_counter() - started)
"""


def steps(script: str, checkout: Path, cache: Path, bytecode: Path, count: int = 1) -> list[float]:
    """The seconds of each of a new process's first steps."""
    settings = {
        "LAZY_CACHE_DIR": str(cache),
        "PYTHONPATH": str(checkout),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX") or str(bytecode),
    }
    command = [sys.executable, "-c", TIMED.format(script, count)]
    output = subprocess.check_output(command, cwd=checkout, env=os.environ | settings)
    return list(map(float, output.split()))


def compare(name: str, checkouts: list[Path], rounds: int, folder: Path) -> None:
    script, bytecode = SCRIPTS[name], folder / "bytecode"
    caches = {each: folder / f"{name} {number}" for number, each in enumerate(checkouts)}
    later = {each: steps(script, each, caches[each], bytecode, 4)[-1] for each in checkouts}
    cold = {
        each: steps(script, each, Path(f"{caches[each]} cold"), bytecode)[0] for each in checkouts
    }
    warm: dict[Path, list[float]] = {each: [] for each in checkouts}
    for _ in range(rounds):
        for each in checkouts:
            warm[each] += steps(script, each, caches[each], bytecode)
    medians = [statistics.median(warm[each]) for each in checkouts]
    for each, median in zip(checkouts, medians, strict=True):
        print(
            f"{name} in {each}: first process {cold[each]:.3f} s, second {median:.3f} s "
            f"(at best {min(warm[each]):.3f}), a later step {later[each]:.3f} s"
        )
    if len(medians) > 1:
        print(f"{name}: a second process takes {medians[0] / medians[1]:.2f} of the other's time")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.starts", description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout, as from `git worktree`")
    parser.add_argument("--scripts", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    checkouts = [each.resolve() for each in (Path(__file__).parent.parent, options.against) if each]
    with tempfile.TemporaryDirectory() as folder:
        for name in options.scripts:
            compare(name, checkouts, options.rounds, Path(folder))


if __name__ == "__main__":
    main()
