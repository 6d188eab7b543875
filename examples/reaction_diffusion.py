"""Steps the Gray-Scott reaction-diffusion equations on a torus, with code written for NumPy.

The same functions run on arrays and on tensors.
"""

from __future__ import annotations

import argparse
import time

import numpy as np

import lazy

DIFFUSION_U, DIFFUSION_V, FEED, KILL = 0.16, 0.08, 0.035, 0.06


def laplacian(field):
    around = np.pad(field, 1, mode="wrap")
    return around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:] - 4 * field


def step(u, v):
    reaction = u * v * v
    return (
        u + DIFFUSION_U * laplacian(u) - reaction + FEED * (1 - u),
        v + DIFFUSION_V * laplacian(v) + reaction - (FEED + KILL) * v,
    )


def simulate(u, v, steps):
    for _ in range(steps):
        u, v = step(u, v)
        lazy.realize(u, v)  # One plan for each step. Arrays are left as they are.
    return np.asarray(v)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if min(options.size, options.steps, options.repeats) < 1:
        parser.error("--size, --steps and --repeats must be positive")
    noise = np.random.default_rng(0).random((2, options.size, options.size), np.float32)
    start = 0.5 + 0.1 * noise[0], 0.2 + 0.1 * noise[1]

    results = []
    for name, convert in [("NumPy", np.asarray), ("lazy", lazy.asarray)]:
        seconds = []
        for _ in range(options.repeats):
            began = time.perf_counter()
            v = simulate(*map(convert, start), options.steps)
            seconds.append(time.perf_counter() - began)
        results.append(v)
        print(f"{name:>5}: first {seconds[0] * 1000:5.0f} ms, best {min(seconds) * 1000:5.0f} ms")
    print(f"largest difference: {np.abs(results[0] - results[1]).max():g}")


if __name__ == "__main__":
    main()
