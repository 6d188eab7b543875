"""The largest arrays and graphs."""

import math

MOST_AXES = 64  # NumPy's limit.
MOST_ELEMENTS = 1 << 59  # Byte offsets are signed 64-bit integers.
MOST_PLANNED_NODES = 1_000_000  # Planning so many takes minutes, and gigabytes.


class GraphTooLarge(ValueError):
    """A request needs more nodes than one plan may have."""


def require_possible(shape: tuple[int, ...]) -> None:
    if len(shape) > MOST_AXES:
        raise ValueError(f"a tensor can have {MOST_AXES} axes, not {len(shape)}")
    if math.prod(shape) > MOST_ELEMENTS:
        raise ValueError(f"shape {shape} has more than 2**59 elements")
