"""Measures what is not arithmetic: importing, first steps, tiny graphs, new lengths and scaling."""

from __future__ import annotations

import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import lazy
from benchmarks.command import run_chosen

FIRST_STEP = """
import sys, time
import numpy as np
from benchmarks.engines import ENGINES
from benchmarks.workloads import WORKLOADS
engine, workload = ENGINES[sys.argv[1]][1](), WORKLOADS["gpt-step"]
arrays = [engine.upload(each) for each in workload.inputs(np.random.default_rng(0))]
started = time.perf_counter()
engine.prepare(workload.function)(*arrays)
print(time.perf_counter() - started)
"""
IMPORT = (
    "import time; started = time.perf_counter(); import {}; print(time.perf_counter() - started)"
)


def in_turns(
    runs: Mapping[str, Callable[[], Any]], rounds: int, repeats: int = 1
) -> dict[str, float]:
    """The median seconds of each. One that gives a float has timed itself."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            started = time.perf_counter()
            for _ in range(repeats):
                result = run()
            elapsed = (time.perf_counter() - started) / repeats
            times[name].append(result if isinstance(result, float) else elapsed)
    return {name: statistics.median(each) for name, each in times.items()}


def in_new_process(*arguments: str, **settings: str) -> float:
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **settings}
    return float(subprocess.check_output([sys.executable, "-c", *arguments], env=environment))


def imports() -> None:
    runs = {name: partial(in_new_process, IMPORT.format(name)) for name in ("numpy", "lazy")}
    times = in_turns(runs, 11)
    print(f"import: NumPy {1e3 * times['numpy']:.0f} ms, lazy {1e3 * times['lazy']:.0f} ms")


def first_steps() -> None:
    def cold() -> float:
        with tempfile.TemporaryDirectory() as empty:
            return in_new_process(FIRST_STEP, "lazy", LAZY_CACHE_DIR=empty)

    with tempfile.TemporaryDirectory() as folder:
        warm = partial(in_new_process, FIRST_STEP, "lazy", LAZY_CACHE_DIR=folder)
        warm()
        runs = {"JAX": partial(in_new_process, FIRST_STEP, "jax"), "cold": cold, "warm": warm}
        times = in_turns(runs, 3)
    print("first GPT step:", ", ".join(f"{name} {each:.2f} s" for name, each in times.items()))


def twenty_ops(xp: Any, x: Any) -> Any:
    for _ in range(5):
        x = xp.tanh(x * 1.5 + x) - 0.25
    return x


def tiny_graphs() -> None:
    import jax

    data = np.linspace(-1, 1, 64, dtype=np.float32)
    ours, theirs = lazy.asarray(data), jax.numpy.asarray(data)
    argument = lazy.asarray(data)
    rounds, repeats = 31, 100
    # One input that is used so often gets hot, and then builds no graph. Each of these builds one.
    unseen = [lazy.asarray(data) for _ in range(rounds * repeats)]
    our_jit, their_jit = (
        lazy.jit(partial(twenty_ops, lazy)),
        jax.jit(partial(twenty_ops, jax.numpy)),
    )
    runs = {
        "NumPy": lambda: twenty_ops(np, data),
        "JAX": lambda: twenty_ops(jax.numpy, theirs).block_until_ready(),
        "lazy": lambda: twenty_ops(lazy, ours).realize(),
        "lazy on new data": lambda: twenty_ops(lazy, unseen.pop()).realize(),
        "JAX jit": lambda: their_jit(theirs).block_until_ready(),
        "lazy jit": lambda: our_jit(argument).realize(),
    }
    times = in_turns(runs, rounds, repeats)
    print("20 ops on 64 elements:", ", ".join(f"{n} {1e6 * t:.1f} µs" for n, t in times.items()))


def lengths() -> None:
    with lazy.use_device("cpu"), lazy.profile() as profile:
        for length in range(1, 100_000, 100):
            twenty_ops(lazy, lazy.asarray(np.ones(length, np.float32))).realize()
    print(f"one chain over 1,000 lengths: {profile.compiles} kernels compiled")


def scaling() -> None:
    def planned(layers: int) -> float:
        # A new number of rows makes a new program.
        x, weight = (
            lazy.ones((next(rows), 64), np.float32),
            lazy.ones((64, 64), np.float32).realize(),
        )

        def loss(weight: lazy.Tensor) -> lazy.Tensor:
            y = x
            for _ in range(layers):
                y = y + lazy.nn.functional.softmax(y @ weight)
            return y.sum()

        started = time.perf_counter()
        lazy.explain(lazy.grad(loss)(weight))
        return time.perf_counter() - started

    def run(x: lazy.Tensor) -> None:
        lazy.nn.functional.softmax(twenty_ops(lazy, x)).realize()

    rows = iter(range(100, 200))
    arrays = {n: lazy.random.normal((n, 4096)).realize() for n in (6000, 60_000)}
    for name, runs in {
        "elements": {str(n): partial(run, x) for n, x in arrays.items()},
        "nodes, to build and plan": {str(n): partial(planned, n) for n in (40, 400)},
    }.items():
        few, many = in_turns(runs, 5).values()
        print(f"ten times the {name}: {few:.3f} s and {many:.3f} s, {many / few:.1f}x")


def blocks() -> None:
    """Attention whole and in blocks, with scores that the pool keeps and that it does not."""

    def run(arrays: list[lazy.Tensor], budget: str | None) -> None:
        q, k, v = arrays
        with lazy.memory_budget(budget) if budget else contextlib.nullcontext():
            (lazy.nn.functional.softmax(q @ k.mT / 8) @ v).realize()

    def apart(q: lazy.Tensor, k: lazy.Tensor, v: lazy.Tensor) -> None:
        scores = (q @ k.mT / 8).realize()
        scores = lazy.nn.functional.softmax(scores).realize()
        (scores @ v).realize()

    short = [lazy.random.normal((8, 2048, 64)).realize() for _ in range(3)]
    whole, tiled = [in_turns({"": partial(run, short, each)}, 9)[""] for each in (None, "24MB")]
    print(f"attention at 2,048 tokens: whole {whole:.3f} s, in 7 MB blocks {tiled:.3f} s")
    long = [lazy.random.normal((8, 9000, 64)).realize() for _ in range(3)]
    times = in_turns({"whole": partial(apart, *long), "planned": partial(run, long, None)}, 3)
    print("attention at 9,000 tokens:", ", ".join(f"{n} {t:.2f} s" for n, t in times.items()))


def interruptions() -> None:
    def interrupt() -> None:
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    x, sent = lazy.random.normal((12_000, 12_000)).realize(), list[float]()
    row = lazy.arange(2e6, dtype=np.float32)
    for name, long in {"kernel": lazy.tanh(row[:, None] - row).sum(1), "matmul": x @ x}.items():
        waits = []
        for delay in (1.0, 1.3, 1.7):
            threading.Timer(delay, interrupt).start()
            with contextlib.suppress(KeyboardInterrupt), lazy.use_device("cpu"):
                long.realize()
            waits.append(time.perf_counter() - sent[-1])
        print(f"Ctrl-C stops one long {name} within {max(waits):.2f} s")


def reference_gpt() -> None:
    """A whole step of the model in benchmarks/memory.py, with no budget."""
    from benchmarks import memory

    runs = {
        "lazy": partial(memory.lazy_trainer(), None),
        "lazy jit": partial(memory.lazy_trainer(is_jitted=True), None),
        "PyTorch": memory.torch_step(checkpointed=False)[0],
    }

    def warm(run: Callable[[], Any]) -> float:
        run()  # Refills the pool, and lets the last engine's threads go to sleep.
        started = time.perf_counter()
        run()
        return time.perf_counter() - started

    times = in_turns({name: partial(warm, run) for name, run in runs.items()}, 5)
    print("reference GPT:", ", ".join(f"{name} {each:.2f} s" for name, each in times.items()))


MEASURES = [
    imports,
    first_steps,
    tiny_graphs,
    lengths,
    scaling,
    blocks,
    interruptions,
    reference_gpt,
]


if __name__ == "__main__":
    run_chosen("overhead", __doc__, MEASURES)
