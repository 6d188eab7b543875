"""More workloads, to show that speed does not depend on round sizes, float32 or the last axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import Array, Namespace, Workload, normal, softmax, standardised


def case(
    function: Callable[..., Sequence[Array]],
    *shapes: tuple[int, ...],
    dtype: Any = np.float32,
    multiply_adds: int = 0,
) -> Workload:
    def inputs(random: np.random.Generator) -> list[np.ndarray]:
        return [each.astype(dtype) for each in normal(*shapes)(random)]

    return Workload(inputs, function, False, multiply_adds)


def product(rows: int, columns: int, depth: int, flips: str = "", dtype: Any = "f") -> Workload:
    """`flips` names the operands, of "a" and "b", that are stored transposed."""

    def multiply(xp: Namespace, a: Array, b: Array) -> list[Array]:
        return [(a.T if "a" in flips else a) @ (b.T if "b" in flips else b)]

    a = (depth, rows) if "a" in flips else (rows, depth)
    b = (columns, depth) if "b" in flips else (depth, columns)
    cost = rows * columns * depth * np.dtype(dtype).itemsize // 4
    return case(multiply, a, b, dtype=dtype, multiply_adds=cost)


def softmax_down_columns(xp: Namespace, x: Array) -> list[Array]:
    weights = xp.exp(x - xp.max(x, 0, keepdims=True))
    return [weights / xp.sum(weights, 0, keepdims=True)]


def line_stencil(xp: Namespace, u: Array) -> list[Array]:
    for _ in range(8):
        u = (u[:-2] + 2 * u[1:-1] + u[2:]) * 0.25
    return [u]


ODD = (3001, 2999)
VARIATIONS = {
    "gelu-float64": case(workloads.bias_gelu_residual, ODD, ODD[1:], ODD, dtype=np.float64),
    "softmax-float64": case(lambda xp, x: [softmax(xp, x)], ODD, dtype=np.float64),
    "softmax-rows-of-10": case(lambda xp, x: [softmax(xp, x)], (900_001, 10)),
    "softmax-columns": case(softmax_down_columns, ODD),
    "standardise-middle": case(lambda xp, x: [standardised(xp, x, 1)], (67, 301, 449)),
    "standardise-3-columns": case(lambda xp, x: [standardised(xp, x, 0)], (400_009, 3)),
    "plus-transpose": case(lambda xp, x, y: [x + y.T], ODD, ODD[::-1]),
    "cumsum-rows": case(lambda xp, x: [x.cumsum(1)], ODD),
    "stencil-float64": case(workloads.stencil, (2001, 1999), dtype=np.float64),
    "stencil-one-axis": case(line_stencil, (9_000_011,)),
    "matmul-odd-float64": product(1001, 1003, 999, dtype=np.float64),
    "matmul-transposed": product(1001, 1003, 999, "ab"),
    "matmul-8-rows": product(8, 4096, 4096, "b"),
    "matmul-deep": product(64, 576, 20_000, "a"),
    "matmul-batched": case(
        lambda xp, a, b: [a @ b], (2000, 33, 31), (2000, 31, 35), multiply_adds=2000 * 33 * 31 * 35
    ),
}
