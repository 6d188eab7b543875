"""The rates by which plans are compared. Time is counted in bytes moved."""

from __future__ import annotations

# On two Ice Lake cores one byte takes as long as ten flops of a matmul, or of a kernel's additions.
_FLOPS_PER_BYTE = OPS_PER_BYTE = 10
LAUNCH_BYTES = 250_000


def matmul_cost(multiply_adds: int) -> int:
    return 2 * multiply_adds // _FLOPS_PER_BYTE
