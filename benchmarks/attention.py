"""Times attention, written as plain array code, beside JAX and PyTorch's fused attention.

Each engine has a process of its own, and they take turns.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.compare import PAUSE_SECONDS, agree, milliseconds, sample_of, use_best_conditions
from benchmarks.engines import ENGINES
from benchmarks.workloads import normal, softmax

Shape = tuple[int, ...]
SHAPES = ["1x8x2048x64", "8x4x256x64", "2x6x1000x48", "1x4x1024x128", "1x1x4096x64"]
MASKS = ["tril", "arange", "added", "is_causal"]

_loaded: dict[str, Callable[[], Any]] = {}


def _attention(xp: Any, spelling: str, q: Any, k: Any, v: Any, added: Any) -> Any:
    if spelling == "fused":
        import torch

        return torch.nn.functional.scaled_dot_product_attention(q, k, v)
    scores = q @ xp.permute(k, (0, 1, 3, 2)) / q.shape[-1] ** 0.5
    if spelling == "plain":
        return softmax(xp, scores) @ v

    import lazy

    length = q.shape[-2]
    if spelling == "is_causal":
        return lazy.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    if spelling == "tril":
        scores = lazy.where(lazy.tril(lazy.ones((length, length))) == 0, -np.inf, scores)
    elif spelling == "arange":
        scores = lazy.where(lazy.arange(length)[:, None] >= lazy.arange(length), scores, -1e9)
    else:
        scores = scores + added
    return softmax(xp, scores) @ v


def _load(engine_name: str, spelling: str, shape: Shape, has_gradients: bool) -> list[np.ndarray]:
    """In an engine's process: warms a case up, and gives a sample of each output."""

    def case(xp: Any, added: Any, *arrays: Any) -> list[Any]:
        def loss(*qkv: Any) -> Any:
            return (_attention(xp, spelling, *qkv, added) ** 2).sum()

        if not has_gradients:
            return [_attention(xp, spelling, *arrays, added)]
        if spelling != "fused":
            return list(xp.grad(loss, arrays))
        import torch

        leaves = [each.detach().requires_grad_() for each in arrays]
        return list(torch.autograd.grad(loss(*leaves), leaves))

    engine = ENGINES[engine_name][1]()
    added = np.triu(np.full((shape[2], shape[2]), -np.inf, np.float32), 1)
    inputs = [added, *normal(*[shape] * 3)(np.random.default_rng(0))]
    arrays, run = list(map(engine.upload, inputs)), engine.prepare(case)
    _loaded[spelling] = lambda: run(*arrays)
    for _ in range(2):
        outputs = run(*arrays)
    return [sample_of(engine.download(each)) for each in outputs]


def _turn(spelling: str) -> list[float]:
    return milliseconds(_loaded[spelling])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.attention", description=__doc__)
    parser.add_argument(
        "--shapes", nargs="+", default=SHAPES, help="batch x heads x length x width"
    )
    parser.add_argument("--masks", nargs="*", choices=MASKS, default=MASKS)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each case gets")
    options = parser.parse_args()

    use_best_conditions()
    cases = {"plain": "lazy", **dict.fromkeys(options.masks, "lazy")}
    engines = [*cases.items(), ("plain", "jax"), ("fused", "torch")]
    context = multiprocessing.get_context("spawn")
    processes = {name: ProcessPoolExecutor(1, context) for name in ("lazy", "jax", "torch")}
    columns = ["Gradients", "ms", "Over JAX", "Over fused PyTorch", *options.masks]
    print("Speed-ups of plain code, and each causal mask's share of its time.\n")
    print(f"| Shape | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    all_agree = True
    for name in options.shapes:
        for has_gradients in (False, True):
            shape = tuple(map(int, name.split("x")))
            plain, *masked, jax, fused = [
                processes[engine].submit(_load, engine, spelling, shape, has_gradients).result()
                for spelling, engine in engines
            ]
            pairs = [(plain, jax), (plain, fused), *((masked[0], each) for each in masked[1:])]
            all_agree &= all(agree(*each) for each in pairs)
            times: list[list[float]] = [[] for _ in engines]
            for _ in range(options.rounds):
                for found, (spelling, engine) in zip(times, engines, strict=True):
                    time.sleep(0 if spelling in MASKS else PAUSE_SECONDS)
                    found += processes[engine].submit(_turn, spelling).result()
            ours, *shares, jax_time, fused_time = map(statistics.median, times)
            ratios = (f"{each / ours:.2f}" for each in (jax_time, fused_time, *shares))
            cells = [name, "yes" if has_gradients else "no", f"{ours:.1f}", *ratios]
            print(f"| {' | '.join(cells)} |", flush=True)
    print("\nAll results agree." if all_agree else "\nSome results disagree.")
    return not all_agree


if __name__ == "__main__":
    sys.exit(main())
