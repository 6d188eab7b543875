"""Times sparse products, solvers, scatters and embeddings beside SciPy and PyTorch.

Run `python -m benchmarks.sparse`, with any of the tables' names to run only those. Each figure is
the best of some runs, taken in turns with the peer's, after the results have been compared.
"""

from __future__ import annotations

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spl
from threadpoolctl import threadpool_limits

import lazy
from lazy import sparse

Run = Callable[[], Any]
Row = tuple[str, Run, Run]  # Its name, our work and the peer's.


def poisson(side: int, axes: int = 2) -> Any:
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return functools.reduce(functools.partial(sp.kronsum, format="csr"), [line] * axes)


def with_row_lengths(lengths: np.ndarray) -> Any:
    rng, size = np.random.default_rng(0), len(lengths)
    pointers = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    columns = rng.integers(0, size, pointers[-1], np.int32)
    matrix = sp.csr_array((rng.normal(size=len(columns)), columns, pointers), (size, size))
    matrix.sum_duplicates()
    return matrix


def matrices() -> Iterator[tuple[str, Any]]:
    rng = np.random.default_rng(1)
    yield "Poisson, 1,000²", poisson(1000)
    yield "Poisson, 80³", poisson(80, 3)
    yield "Random, 300,000 rows of 10", (scattered := with_row_lengths(rng.poisson(10, 300_000)))
    yield "The same in float32", scattered.astype(np.float32)
    yield "The same in CSC", scattered.tocsc()
    yield "Random, 20,000 rows of 200", with_row_lengths(rng.poisson(200, 20_000))
    yield "Power law, 300,000 rows", with_row_lengths(rng.zipf(1.9, 300_000).clip(0, 20_000))
    yield "Random, 30,000 rows of 10", with_row_lengths(rng.poisson(10, 30_000))


def products(columns: tuple[int, ...]) -> Iterator[Row]:
    for name, theirs in matrices():
        ours = getattr(sparse, f"{theirs.format}_array")(theirs)
        x = np.random.default_rng(2).random((theirs.shape[1], *columns), theirs.dtype)
        tensor = lazy.asarray(x)
        yield name, lambda a=ours, x=tensor: (a @ x).realize(), lambda a=theirs, x=x: a @ x


def solvers() -> Iterator[Row]:
    def solve(solver: Any, a: Any, b: Any, **options: Any) -> Any:
        x, info = solver(a, b, **options)
        assert info == options.get("maxiter", 0)
        return x.realize() if isinstance(x, lazy.Tensor) else x

    for label, name, theirs, options in [
        ("cg, Poisson, 100³", "cg", poisson(100, 3), {"rtol": 1e-3}),
        ("cg, Poisson, 1,000², 100 steps", "cg", poisson(1000), {"maxiter": 100}),
        ("bicgstab, Poisson, 500², 12 steps", "bicgstab", poisson(500), {"maxiter": 12}),
        ("gmres, Poisson, 300², 100 steps", "gmres", poisson(300), {"maxiter": 5}),
    ]:
        b = np.random.default_rng(3).normal(size=theirs.shape[0])
        ours = getattr(sparse.linalg, name), sparse.csr_array(theirs), lazy.asarray(b)
        runs = ours, (getattr(spl, name), theirs, b)
        yield label, *(functools.partial(solve, *each, **options) for each in runs)


def scatters() -> Iterator[Row]:
    import torch

    rng, nodes, edges = np.random.default_rng(4), 100_000, 1_000_000
    arrays = rng.random((nodes, 64), np.float32), *rng.integers(0, nodes, (2, edges))
    arrays += (rng.random(edges, np.float32),)
    x, sources, targets, weights = map(lazy.asarray, arrays)
    y, its_sources, its_targets, its_weights = map(torch.asarray, arrays)
    yield (
        "Message passing, 10⁶ edges of 64",
        lambda: sparse.segment_sum(x[sources] * weights[:, None], targets, nodes).realize(),
        lambda: torch.zeros_like(y).index_add_(
            0, its_targets, y[its_sources] * its_weights[:, None]
        ),
    )
    labels = rng.integers(0, 1000, 10_000_000)
    tensor = lazy.asarray(labels)
    yield (
        "bincount, 10⁷ in 1,000 bins, beside NumPy",
        lambda: lazy.bincount(tensor).realize(),
        lambda: np.bincount(labels),
    )


def training(
    library: Any, optimizer: str, weight: np.ndarray, batches: np.ndarray, jits: bool = False
) -> Run:
    """Twenty steps of skip-gram's loss. PyTorch's table has `sparse=True`."""
    is_sparse = library is not lazy or optimizer == "SparseAdam"
    table = library.nn.Embedding(1, weight.shape[1], sparse=is_sparse)
    table.weight = library.nn.Parameter(library.asarray(weight, copy=True))
    stepper = getattr(library.optim, optimizer)(table.parameters(), lr=0.1)
    pairs = [tuple(map(library.asarray, pair)) for pair in batches]
    softplus = library.nn.functional.softplus

    def step(first: Any, second: Any) -> Any:
        loss = softplus((table(first) * table(second)).sum(1)).mean()
        loss.backward()
        stepper.step()
        stepper.zero_grad()
        return loss.detach()

    take = lazy.jit(step) if jits and library is lazy else step
    return lambda: [take(*pair).item() for pair in pairs]


def embeddings() -> Iterator[Row]:
    import torch

    rng = np.random.default_rng(5)
    weight = rng.random((1_000_000, 64), np.float32) / 8
    cases = [("SGD", 256, False), ("SGD", 256, True), ("SGD", 4096, False)]
    for optimizer, batch, jits in [*cases, ("SparseAdam", 4096, False)]:
        batches = rng.integers(0, len(weight), (20, 2, batch))
        ours, theirs = (training(each, optimizer, weight, batches, jits) for each in (lazy, torch))
        name = f"{optimizer}{' under jit' * jits}, 20 steps of {batch:,} pairs in 10⁶ rows of 64"
        yield name, ours, theirs
        with lazy.profile() as profile:
            ours()
        state = weight.nbytes * (1 if optimizer == "SGD" else 3)
        extra = (profile.peak_bytes - state) / 1e6
        print(f"| Its peak beyond the table and its state, MB | {extra:.1f} | | |")
        del ours, theirs


TABLES: dict[str, tuple[str, Callable[[], Iterator[Row]]]] = {
    "vector": ("Times a vector, beside SciPy", lambda: products(())),
    "matrix": ("Times 16 columns, beside SciPy", lambda: products((16,))),
    "solvers": ("Solvers, beside SciPy", solvers),
    "scatters": ("Scatters, beside PyTorch", scatters),
    "embeddings": ("Embeddings, beside PyTorch", embeddings),
}


def best_seconds(ours: Run, theirs: Run, rounds: int) -> list[float]:
    expected = np.asarray(theirs())
    np.testing.assert_allclose(ours(), expected, atol=1e-4 * abs(expected).max())
    best = [np.inf, np.inf]
    for _ in range(rounds):
        for side, run in enumerate((ours, theirs)):
            began = time.perf_counter()
            while True:  # For long enough that the other side's threads have gone to sleep.
                start = time.perf_counter()
                run()
                best[side] = min(best[side], (now := time.perf_counter()) - start)
                if now - began > 0.15:
                    break
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="|".join(TABLES))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.tables).difference(TABLES):
        parser.error(f"there is no table {unknown.pop()}")
    threadpool_limits(1, "blas")  # SciPy's solvers are a third faster so.
    for title, rows in map(TABLES.__getitem__, arguments.tables or TABLES):
        print(f"\n| {title} | Ours, ms | Theirs, ms | Speed |\n|---|--:|--:|--:|")
        for name, *runs in rows():
            ours, theirs = best_seconds(*runs, arguments.rounds)
            print(
                f"| {name} | {1e3 * ours:.2f} | {1e3 * theirs:.2f} | {theirs / ours:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
