"""Times convolutional nets beside PyTorch, in training and on one image, from the same weights.

Each engine has a process of its own, and they take turns. ONNX Runtime, if it is installed, is
shown for reference and is no part of the speed-up.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import io
import itertools
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.compare import PAUSE_SECONDS, agree, milliseconds, use_best_conditions
from benchmarks.networks import NETWORKS

OURS = ["lazy", "lazy jit"]
PEERS = ["torch", "torch, channels last", "torch.compile"]
ONNX = "ONNX Runtime"
ROWS = [f"{name}:{use}" for name in NETWORKS for use in ("training", "image")]

_loaded: dict[str, Callable[[], Any]] = {}


def _with_seeded_weights(library: Any, model: Any) -> Any:
    random, state = np.random.default_rng(0), model.state_dict()
    for name, each in sorted(state.items()):
        if each.ndim > 1 or name.endswith("bias"):
            scale = np.prod(each.shape[1:]) ** -0.5 if each.ndim > 1 else 0.1
            drawn = random.standard_normal(each.shape, np.float32) * np.float32(scale)
            state[name] = library.asarray(drawn)
    model.load_state_dict(state)
    return model


def _in_onnx_runtime(model: Any, image: Any) -> Callable[[], Any]:
    import onnxruntime
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (image,), file := io.BytesIO(), input_names=["x"], dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda: session.run(None, {"x": image.numpy()})[0]


def step_of(engine: str, row: str) -> Callable[[], Any]:
    """A function that gives a training step's loss, or one image's logits."""
    name, use = row.split(":")
    network, is_training = NETWORKS[name], use == "training"
    library = importlib.import_module("lazy" if engine in OURS else "torch")
    model = _with_seeded_weights(library, network.build(library)).train(is_training)
    random, space = np.random.default_rng(1), (network.side, network.side)
    batch = network.batch if is_training else 1
    images = library.asarray(random.standard_normal((batch, 3, *space), np.float32))
    labels = library.asarray(random.integers(4, size=(batch, *space * network.labels_each_pixel)))
    if engine == ONNX:
        return _in_onnx_runtime(model, images)
    if engine in PEERS[1:]:
        model, images = (x.to(memory_format=library.channels_last) for x in (model, images))
    if engine == "torch.compile":
        library._inductor.config.freezing = not is_training  # It folds norms and packs weights.
        model = library.compile(model)
    optimizer = library.optim.SGD(model.parameters(), 1e-3, 0.9)

    def train(images: Any) -> Any:
        loss = library.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    def infer(images: Any) -> Any:
        with library.no_grad():
            return model(images)

    run = train if is_training else infer
    run = library.jit(run) if engine == "lazy jit" else run
    return lambda: run(images).numpy()


def _load(engine: str, row: str) -> Any:
    _loaded.clear()
    _loaded["step"] = step = step_of(engine, row)
    # The second loss shows the gradients. Later ones drift: in float32, a depthwise net's gradient
    # is 1% from float64's on either engine.
    return [step() for _ in range(3)][1]


def _turn() -> list[float]:
    return milliseconds(_loaded["step"])


def _first_steps(engine: str, row: str) -> tuple[float, float]:
    """The first step's seconds, and by how many MB building the net and four steps grow us."""
    importlib.import_module("lazy.nn" if engine in OURS else "torch")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    step, started = step_of(engine, row), time.perf_counter()
    step()
    seconds = time.perf_counter() - started
    for _ in range(3):
        step()
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def starts(rows: list[str]) -> None:
    print("| | First step, s | PyTorch's | Resident MB | PyTorch's |\n|---|--:|--:|--:|--:|")
    for row in rows:
        with tempfile.TemporaryDirectory() as os.environ["LAZY_CACHE_DIR"]:
            found = [_process().submit(_first_steps, n, row).result() for n in ("lazy", "torch")]
        (ours, our_size), (theirs, their_size) = found
        print(f"| {row} | {ours:.2f} | {theirs:.2f} | {our_size:.0f} | {their_size:.0f} |")


def speeds(rows: list[str], engines: list[str], rounds: int) -> bool:
    """Prints the table, and says whether all results agree."""
    use_best_conditions()
    processes = {engine: _process() for engine in engines}
    speed_ups: dict[str, list[float]] = {ours: [] for ours in OURS}
    print(f"| Median ms | {' | '.join(engines)} | Speed-up | With jit |")
    print(f"|---|{'--:|' * (len(engines) + 2)}")
    differing = []
    for row in rows:
        taking_part = [n for n in engines if n != ONNX or row.endswith("image")]
        results = {n: processes[n].submit(_load, n, row).result() for n in taking_part}
        differing += [(row, n) for n in results if not agree([results["lazy"]], [results[n]])]
        times: dict[str, list[float]] = {engine: [] for engine in taking_part}
        for _, engine in itertools.product(range(rounds), taking_part):
            time.sleep(PAUSE_SECONDS)
            times[engine] += processes[engine].submit(_turn).result()
        medians = {engine: statistics.median(each) for engine, each in times.items()}
        for ours in OURS:
            speed_ups[ours].append(min(medians[n] for n in PEERS if n in medians) / medians[ours])
        cells = [f"{medians[n]:.1f}" if n in medians else "" for n in engines]
        cells += [f"{each[-1]:.2f}" for each in speed_ups.values()]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)
    for ours, each in speed_ups.items():
        mean = statistics.geometric_mean(each)
        print(f"{ours}: {mean:.2f}x as a geometric mean, and {min(each):.2f}x at worst")
    print("\n".join(f"{n} and lazy disagree on {row}" for row, n in differing) or "All agree.")
    return not differing


def main() -> int:
    peers = PEERS + [ONNX] * bool(importlib.util.find_spec("onnxruntime"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.convnets", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("--starts", action="store_true", help="first steps and memory instead")
    options = parser.parse_args()
    if options.starts:
        starts(options.rows)
        return 0
    return not speeds(options.rows, OURS + options.peers, max(1, options.rounds))


if __name__ == "__main__":
    raise SystemExit(main())
