"""A product as a traced function, with the tensors that it closes over made explicit.

A solver's gradient must reach those tensors, and `vmap` and loops must be able to replace them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lazy.graph import build
from lazy.graph.dtypes import DType
from lazy.graph.node import Clock, Shape, literal
from lazy.graph.ops import Op
from lazy.tensor import Tensor
from lazy.transforms.control.carries import argument_like
from lazy.transforms.control.closing import Turns, closed


class TracedMap(NamedTuple):
    """It is a tree whose tensors are the constants. So is its gradient."""

    body: Any
    constants: list[Any]

    @classmethod
    def of(cls, function: Callable[[Tensor], Tensor], shape: Shape, dtype: DType) -> TracedMap:
        argument, start = argument_like(literal(0, shape, dtype)), Clock.ticks
        product = function(Tensor._of(build.mark(Op.IDENTITY, argument)))
        if product.dtype.kind == "c" != dtype.kind:
            raise TypeError(f"an operator of dtype {dtype} gave a product of dtype {product.dtype}")
        outputs = [build.cast(product._node, dtype)]
        body, inputs, count = closed(start, Turns.AT_LEAST_ONE, {argument: argument}, {}, outputs)
        return cls(body, list(map(Tensor._of, inputs[:count])))

    def __call__(self, x: Tensor) -> Tensor:
        return Tensor._of(self.body([*(each._node for each in self.constants), x._node])[0])

    @property
    def needs_gradient(self) -> bool:
        return any(each.requires_grad for each in self.constants)

    def gradient(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> TracedMap:
        """That of its constants, summed over pairs of an argument and its product's gradient."""
        given = [each._node for each in self.constants]
        wanted = [n for n in self.body.behind([0]) if n < len(given)]
        totals: list[Any] = [None] * len(given)
        for x, seed in pairs:
            _, (product,), tape = self.body.taped([*given, x._node], wanted)
            found = map(Tensor._of, tape.pull_back([(product, seed._node)]))
            for n, part in zip(wanted, found, strict=True):
                totals[n] = part if totals[n] is None else totals[n] + part
        return TracedMap(None, totals)


def identity(x: Tensor) -> Tensor:
    return x
