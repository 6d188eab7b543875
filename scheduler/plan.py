"""The plan: plain data that the executor runs and `explain` shows. It holds no tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from lazy.fusion.ir import Copy, Work
from lazy.graph.build import Bounds
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape
from lazy.graph.ops import Op


class Slot(NamedTuple):
    """A buffer. Steps name it by its place in `Plan.slots`."""

    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Step:
    work: Work | Copy
    device: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    arguments: tuple[int, ...]  # The program's scalars, by slot.
    frees: tuple[int, ...]  # The buffers that no later step reads.
    ops: tuple[Op, ...]
    positions: tuple[int, ...]  # The instructions that it computes.
    unfused: dict[int, str]  # For inputs that an earlier step made, why the two are apart.


class Check(NamedTuple):
    """Fails the run unless the two buffers' single values are within bounds."""

    least: int
    greatest: int
    bounds: Bounds
    position: int


@dataclass(frozen=True)
class Plan:
    slots: tuple[Slot, ...]  # The program's data come first, in order.
    steps: tuple[Step, ...]
    checks: tuple[Check, ...]
    results: tuple[int, ...]  # No step writes one that is empty.
