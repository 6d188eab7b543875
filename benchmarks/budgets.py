"""Memory in other work: long attention, a large memory map, and two long runs of training."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import lazy
from benchmarks import memory
from benchmarks.command import run_chosen


def within(budget: str, name: str, build: Callable[[], object]) -> None:
    for _ in range(2):  # The first run plans and compiles.
        with lazy.memory_budget(budget), lazy.profile() as profile:
            started = time.perf_counter()
            lazy.realize(build())
            seconds = time.perf_counter() - started
    print(f"{name} within {budget}: peak {profile.peak_bytes / 1e6:.0f} MB, {seconds:.1f} s")


def attention() -> None:
    def loss(q: lazy.Tensor, k: lazy.Tensor, v: lazy.Tensor) -> lazy.Tensor:
        return (lazy.nn.functional.softmax(q @ k.T / 8) @ v).sum()

    arrays = [lazy.random.normal((16_384, 64)).realize() for _ in range(3)]
    gradients = lazy.value_and_grad(loss, (0, 1, 2))
    within("64MB", "attention and its gradients", lambda: gradients(*arrays))


def memory_map() -> None:
    block = np.random.default_rng(0).standard_normal((4096, 1024), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "large")).open("wb") as file:
            for _ in range(256):
                block.tofile(file)
        x = lazy.asarray(np.memmap(path, np.float32, "r").reshape(-1, 1024))
        within("128MB", "columns of a 4 GB file", lambda: (x.mean(0), x.var(0)))
        np.testing.assert_allclose(x.var(0), block.var(0, np.float64), 1e-5)


def long_run() -> None:
    step, marks = memory.lazy_trainer(batch=2), {}
    for number in range(1, 1001):
        step(110_000_000)
        if number in (10, 100, 1000):
            marks[number] = memory.resident("VmRSS")
    sizes = ", ".join(f"{nbytes / 1e6:.1f} MB after {number}" for number, nbytes in marks.items())
    print(f"resident memory in steps of 2 sequences within 110MB: {sizes}")


def changing_shapes() -> None:
    """No shape or scalar comes twice, so a cache that is keyed by either would grow."""
    random, sizes, compiles = np.random.default_rng(0), [], 0
    lengths, widths = 64 + random.permutation(1000), 16 + random.permutation(1000)
    for number in range(10_000):
        length, width = lengths[number % 1000], widths[number // 10]
        with lazy.use_device("cpu"), lazy.profile() as profile:
            x = lazy.asarray(random.random((length, width), np.float32))
            weight = lazy.asarray(random.random(width, np.float32), requires_grad=True)
            optimizer = lazy.optim.SGD([weight], lr=random.random())
            loss = lazy.tanh(x * weight - random.random()).var(1).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
        compiles += profile.compiles
        sizes.append(memory.resident("VmRSS"))
    most = " ".join(f"{max(sizes[n : n + 1000]) / 1e6:.0f}" for n in range(0, len(sizes), 1000))
    print(f"most resident MB in each 1,000 steps of new shapes: {most} ({compiles:,} compiles)")


if __name__ == "__main__":
    run_chosen("budgets", __doc__, [attention, memory_map, long_run, changing_shapes])
