"""Which part of each parameter an optimizer steps: all of it, unless ranks share the work."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.graph.node import Shape
from lazy.tensor import Tensor


class Share:
    def of(self, whole: Tensor) -> Tensor:
        return whole

    def joined(self, parts: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Tensor]:
        """The whole tensors, of these shapes, that the parts are shares of."""
        return list(parts)

    def sum(self, part: Tensor) -> Tensor:
        """Of the whole tensor. A rule that is not elementwise must use this."""
        return part.sum()
