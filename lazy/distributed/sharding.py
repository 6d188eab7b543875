"""Gives each rank an equal run of every parameter's elements to step, and to keep state for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lazy.distributed.buckets import in_buckets
from lazy.distributed.collectives import all_reduce
from lazy.distributed.transfers import Collective
from lazy.distributed.world import world
from lazy.graph import build
from lazy.graph.node import Shape
from lazy.optim.shares import Share
from lazy.source import user_line
from lazy.tensor import Tensor


@dataclass(frozen=True)
class RankShare(Share):
    bucket_bytes: int

    def of(self, whole: Tensor) -> Tensor:
        length = -(-whole.size // world.size)
        flat = build.extend(build.reshape(whole._node, (whole.size,)), 0, length * world.size, 0)
        start = length * world.rank
        return Tensor._of(build.piece(flat, 0, range(start, start + length)))

    def joined(self, parts: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Tensor]:
        # The last parameters come first, as their gradients do.
        pieces, gather = [part._node for part in reversed(parts)], Collective("all_gather")
        stacks = in_buckets(gather, pieces, lambda: "shards", user_line(), self.bucket_bytes)
        wholes = []
        for stack, shape in zip(reversed(stacks), shapes, strict=True):
            flat = build.piece(build.reshape(stack, (stack.size,)), 0, range(math.prod(shape)))
            wholes.append(Tensor._of(build.reshape(flat, shape)))
        return wholes

    def sum(self, part: Tensor) -> Tensor:
        return all_reduce(part.sum())
