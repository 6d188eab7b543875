"""What a device tells the fuser about itself."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from lazy.graph.node import Node
from lazy.graph.sizes import typical


@dataclass(frozen=True)
class Limits:
    """What a device allows a kernel, and its costs, counted in additions of one element."""

    kernel_length: int  # The most nodes in one kernel.
    scratch_bytes: int  # The most that one row may hold between stages.
    cache_bytes: int  # A row up to this size is read again for free.
    parallel_rows: int  # With this many rows, the device is busy.
    launch_cost: int
    byte_cost: int
    row_steps: int = sys.maxsize  # The most elements that one row may visit, over all its stages.
    bindings: int = sys.maxsize  # The most inputs and outputs of one kernel: at least four.
    binding_bytes: int = sys.maxsize  # A larger array takes a binding for each part of this size.
    unbound_bytes: int = 0  # A smaller array takes none.
    least_itemsize: int = 1  # Narrower elements take this much room.
    has_epilogues: bool = False  # Whether a matmul can run elementwise kernels, before and after.
    multiplies_halves: bool = False  # Whether a matmul can widen its operands as it reads them.
    multiplies_integers: bool = False  # Whether a matmul can be of int32, or of narrower ones.
    multiplies_windows: bool = False  # Whether a matmul can read nested operands.
    has_special_functions: bool = False  # Whether a kernel can apply SPECIAL.
    is_untyped: bool = False  # Whether a kernel can take a buffer of any dtype, as mere bytes.
    splits_segments: bool = False  # Whether each segment of a reduction must be short.
    tile_bytes: int = 0  # The scratch in which a stencil may keep a tile, if it may at all.
    least_chained_elements: int = sys.maxsize  # An array this large is worth a chain.
    chain_links: int = 24  # The most matmuls and kernels in one chain.

    def bytes_of(self, node: Node) -> int:
        return typical(node.size) * max(node.dtype.itemsize, self.least_itemsize)

    def bindings_for(self, arrays: Iterable[Node]) -> int:
        sizes = map(self.bytes_of, arrays)
        return sum(-(-size // self.binding_bytes) for size in sizes if size >= self.unbound_bytes)


# By device. One that has none runs every node by itself.
DeviceLimits: TypeAlias = Mapping[str | None, Limits | None]
