"""A chain: matmuls and kernels that take turns on a block of rows, while it is in one core's cache.

Its rows are those of a stack of matrices. Each link is an ordinary kernel or matmul that addresses
whole arrays, but of the chain's scratch only the current block ever exists.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from enum import StrEnum, auto

from lazy.fusion.ir.kernels import Array, Kernel, Matmul
from lazy.fusion.ir.terms import Loop


class MatmulAxis(StrEnum):
    ROWS = auto()
    DEPTH = auto()
    COLUMNS = auto()


@dataclass(frozen=True)
class Link:
    """One stage of a chain, with the chain's arrays and arguments that it is launched with."""

    work: Kernel | Matmul
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    arguments: tuple[int, ...]
    # Whether it is a matmul whose depth is the chain's rows, so that each block adds to it.
    sums_rows: bool = False
    # The loop or the axis that covers only the columns that the chain's mask leaves in view.
    narrowed: Loop | MatmulAxis | None = None

    @property
    def kernel(self) -> Kernel:
        assert isinstance(self.work, Kernel)
        return self.work

    @property
    def matmul(self) -> Matmul:
        assert isinstance(self.work, Matmul)
        return self.work


@dataclass(frozen=True)
class Mask:
    """The kernels that let a block skip the columns that are hidden from all its rows."""

    columns: int
    survey: Link  # Runs once, before any block, and fills tables with a place for each mask row.
    bounds: Link  # Gives each row its first column in view, and the one after its last.
    # Says of each row whether the hidden columns would have changed nothing. If they would, the
    # block runs again with all its columns.
    check: Link
    # The check's arguments past the chain's are the greatest magnitudes of these: (link, input).
    measured: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Chain:
    """It is launched with its inputs, then its outputs, then its arguments."""

    matrices: int
    rows: int  # Of each matrix.
    grain: int  # A block has a multiple of this many rows.
    links: tuple[Link, ...]  # Those that sum over the rows come last.
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    scratch: tuple[Array, ...]
    arguments: int
    mask: Mask | None = None

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> dict[str, object]:
        """A hash means nothing to another process."""
        return {name: each for name, each in vars(self).items() if name != "_hash"}

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self.links)

    @property
    def all_links(self) -> tuple[Link, ...]:
        """Its own, and then its mask's."""
        mask = self.mask
        return (*self.links, mask.survey, mask.bounds, mask.check) if mask else self.links

    @property
    def varies(self) -> bool:
        return any(link.work.varies for link in self.links)

    @property
    def multiply_adds(self) -> int:
        """In its matmuls, if no column is skipped."""
        products = (link.work for link in self.links if isinstance(link.work, Matmul))
        return sum(math.prod((*x.batch, x.rows, x.columns, x.depth)) for x in products)

    def width_of(self, array: Array) -> int:
        """How many of an array's elements belong to each row."""
        return array.size // (self.matrices * self.rows)
