"""Loops written with `scan`, beside JAX's jitted `lax.scan`: python -m benchmarks.scans

Both run the same function, each in a process of its own, from their own arrays to finished results.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.compare import PAUSE_SECONDS, agree, milliseconds, sample_of, use_best_conditions

WAVE_SIDE, WAVE_STEPS, SMALL_STEPS = 256, 2000, 10_000
INSIDE = (slice(1, -1), slice(1, -1))


class Library(NamedTuple):
    xp: Any
    scan: Callable[..., Any]
    grad: Callable[..., Any]
    assigned: Callable[[Any, Any, Any], Any]  # An array with other values at an index.


def _inner_laplacian(u: Any) -> Any:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[INSIDE]


def _by_assignment(lib: Library, u: Any, before: Any, speed: Any) -> Any:
    inside = 2 * u[INSIDE] - before[INSIDE] + speed[INSIDE] * _inner_laplacian(u)
    return lib.assigned(u, INSIDE, inside)


def _by_pad(lib: Library, u: Any, before: Any, speed: Any) -> Any:
    return 2 * u - before + speed * lib.xp.pad(_inner_laplacian(u), 1)


def _by_roll(lib: Library, u: Any, before: Any, speed: Any) -> Any:
    roll = lib.xp.roll
    around = roll(u, 1, 0) + roll(u, -1, 0) + roll(u, 1, 1) + roll(u, -1, 1)
    return 2 * u - before + speed * (around - 4 * u)


def wave(stepped: Callable[..., Any], lib: Library, speed: Any, start: Any) -> list[Any]:
    def step(state: Any, _: None) -> Any:
        u, before = state
        return (stepped(lib, u, before, speed), u), None

    return [lib.scan(step, (start, start), None, length=WAVE_STEPS)[0][0]]


def wave_gradient(stepped: Callable[..., Any], lib: Library, speed: Any, start: Any) -> list[Any]:
    """By the speed at each point, which needs every step's state."""
    return [lib.grad(lambda speed: (wave(stepped, lib, speed, start)[0] ** 2).sum())(speed)]


def wave_inputs(rng: np.random.Generator) -> list[np.ndarray]:
    x = np.linspace(-1, 1, WAVE_SIDE)
    bump = 0.01 + np.exp(-10 * (x[:, None] ** 2 + x**2))  # No subnormal float slows either down.
    return [0.2 + 0.02 * rng.random(bump.shape), bump]


def kalman(solves: bool, lib: Library, f: Any, h: Any, q: Any, r: Any, seen: Any) -> list[Any]:
    xp = lib.xp

    def step(state: Any, z: Any) -> Any:
        x, p = state
        x, p = f @ x, f @ p @ f.T + q
        s = h @ p @ h.T + r
        gain = xp.linalg.solve(s, h @ p).T if solves else p @ h.T @ xp.linalg.inv(s)
        x = x + gain @ (z - h @ x)
        return (x, (xp.eye(4, dtype=f.dtype) - gain @ h) @ p), x

    (_, p), means = lib.scan(step, (xp.zeros(4, dtype=f.dtype), xp.eye(4, dtype=f.dtype)), seen)
    return [p, means]


def kalman_inputs(rng: np.random.Generator) -> list[np.ndarray]:
    seen = rng.standard_normal((SMALL_STEPS, 2)).cumsum(0)
    return [np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), 0.01 * np.eye(4), np.eye(2), seen]


def runge_kutta(lib: Library, start: Any) -> list[Any]:
    """Lorenz's equations, short of chaos, so that two libraries can agree."""

    def slope(v: Any) -> Any:
        x, y, z = v[0], v[1], v[2]
        return lib.xp.stack([10 * (y - x), x * (14 - z) - y, x * y - 8 / 3 * z])

    def step(v: Any, _: None, dt: float = 0.001) -> Any:
        k1 = slope(v)
        k2 = slope(v + dt / 2 * k1)
        k3 = slope(v + dt / 2 * k2)
        k4 = slope(v + dt * k3)
        v = v + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return v, v

    return [lib.scan(step, start, None, length=SMALL_STEPS)[1]]


_STEPS = {"assignment": _by_assignment, "pad": _by_pad, "roll": _by_roll}
PROGRAMS: dict[str, tuple[Callable[..., list[Any]], Callable[..., list[np.ndarray]]]] = {
    **{f"wave, {n}": (partial(wave, each), wave_inputs) for n, each in _STEPS.items()},
    **{f"gradient, {n}": (partial(wave_gradient, each), wave_inputs) for n, each in _STEPS.items()},
    "kalman, inv": (partial(kalman, False), kalman_inputs),
    "kalman, solve": (partial(kalman, True), kalman_inputs),
    "runge-kutta": (runge_kutta, lambda rng: [1 + rng.random(3)]),
}
_loaded: dict[str, Callable[[], Sequence[Any]]] = {}


def _in_jax(program: Callable[..., Any], inputs: list[np.ndarray]) -> Callable[[], Any]:
    import jax

    jax.config.update("jax_enable_x64", inputs[0].dtype == np.float64)
    lib = Library(jax.numpy, jax.lax.scan, jax.grad, lambda x, key, new: x.at[key].set(new))
    jitted, arrays = jax.jit(partial(program, lib)), list(map(jax.numpy.asarray, inputs))
    return lambda: jax.block_until_ready(jitted(*arrays))


def _in_lazy(
    program: Callable[..., Any], inputs: list[np.ndarray], *, jits: bool, budget: int | None = None
) -> Callable[[], Any]:
    import lazy

    def assigned(x: Any, key: Any, new: Any) -> Any:
        x = x.copy()
        x[key] = new
        return x

    function = partial(program, Library(lazy, lazy.scan, lazy.grad, assigned))
    called, arrays = lazy.jit(function) if jits else function, list(map(lazy.asarray, inputs))

    def run() -> Any:
        with lazy.memory_budget(budget) if budget else contextlib.nullcontext():
            lazy.realize(*(results := called(*arrays)))
        return results

    return run


def _load(engine: str, name: str, dtype: str, budget: int | None) -> tuple[float, list[np.ndarray]]:
    """In an engine's process: the seconds of the first run, and a sample of each result."""
    program, make_inputs = PROGRAMS[name]
    inputs = [each.astype(dtype) for each in make_inputs(np.random.default_rng(0))]
    _loaded.clear()
    _loaded["run"] = run = (
        _in_jax(program, inputs)
        if engine == "jax"
        else _in_lazy(program, inputs, jits=engine == "jit", budget=budget)
    )
    started = time.perf_counter()
    results = run()
    return time.perf_counter() - started, [sample_of(np.asarray(each)) for each in results]


def _turn() -> list[float]:
    return milliseconds(_loaded["run"])


class Measured(NamedTuple):
    first_seconds: float
    milliseconds: float
    results: list[np.ndarray]


def measure(
    process: ProcessPoolExecutor,
    engine: str,
    name: str,
    dtype: str,
    rounds: int,
    budget: Any = None,
) -> Measured:
    time.sleep(PAUSE_SECONDS)
    first, results = process.submit(_load, engine, name, dtype, budget).result()
    times = [each for _ in range(rounds) for each in process.submit(_turn).result()]
    return Measured(first, statistics.median(times), results)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scans", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the programs' names")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    use_best_conditions()
    ours, theirs = (ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(2))
    names = [name for name in PROGRAMS if any(part in name for part in options.only)]

    print("| Program | JAX, ms | lazy | With jit | Speed-up | With jit | First run, s (JAX) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    plain_ratios, jit_ratios, budgeted, mismatches = [], [], [], []
    for name, dtype in ((name, dtype) for name in names for dtype in options.dtypes):
        peer = measure(theirs, "jax", name, dtype, options.rounds)
        runs = [measure(ours, each, name, dtype, options.rounds) for each in ("lazy", "jit")]
        plain_ratios.append(peer.milliseconds / runs[0].milliseconds)
        jit_ratios.append(peer.milliseconds / runs[1].milliseconds)
        times = " | ".join(f"{each.milliseconds:.2f}" for each in (peer, *runs))
        firsts = f"{runs[0].first_seconds:.2f} ({peer.first_seconds:.2f})"
        ratios = f"{plain_ratios[-1]:.2f} | {jit_ratios[-1]:.2f}"
        print(f"| {name}, {dtype} | {times} | {ratios} | {firsts} |", flush=True)
        if name.startswith("gradient"):
            limit = WAVE_STEPS * WAVE_SIDE**2 * np.dtype(dtype).itemsize // 10
            runs.append(lean := measure(ours, "lazy", name, dtype, options.rounds, limit))
            share = lean.milliseconds / runs[0].milliseconds
            budgeted.append(
                f"| {name}, {dtype} | {limit / 1e6:.0f} | {lean.milliseconds:.2f} | {share:.2f} |"
            )
        if not all(agree(each.results, peer.results) for each in runs):
            mismatches.append(f"JAX and lazy disagree on {name}, {dtype}")
    print()
    for label, each in (("lazy", plain_ratios), ("With jit", jit_ratios)):
        mean = statistics.geometric_mean(each)
        print(f"{label}: geometric mean {mean:.2f}x, at worst {min(each):.2f}x")
    if budgeted:
        print("\n| Within a tenth of its states | Budget, MB | ms | Of the time with no budget |")
        print("|---|--:|--:|--:|", *budgeted, "", sep="\n")
    print("\n".join(mismatches) or "All results agree.")
    return bool(mismatches)


if __name__ == "__main__":
    sys.exit(main())
