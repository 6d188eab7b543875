"""The rules that the record of a structural primitive holds."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from lazy.graph.node import Node, Shape

Inputs: TypeAlias = Sequence[Node]
Arrays: TypeAlias = Sequence[NDArray[Any]]
# For each input of a tiled node, the axis along which only its own block is needed, or None for
# an input that is needed whole.
Needs: TypeAlias = tuple[int | None, ...]


class Access(NamedTuple):
    """How a node reads an array, which decides what the fuser may do with the two."""

    # Cut both into this many equal rows, or a divisor of it, and each row reads only its own.
    # Zero, which every number divides, means that each element reads only its own.
    rows: int
    once: bool  # Whether no element is read at two different places.


ALIGNED = Access(0, True)


def rows_before(y: Node, axis: int, *, once: bool = True) -> Access:
    """The access of a node that leaves the axes before this one as they are."""
    return Access(math.prod(y.shape[:axis]), once)


def with_batch_axis(y: Node, stacks: Inputs, params: Any) -> Node:
    """A node of y's primitive on batched inputs."""
    return Node(y.op, tuple(stacks), (stacks[0].shape[0], *y.shape), y.dtype, params)


class Rules(ABC):
    """What the passes know of one structural primitive. In each rule, `y` is a node of it.

    The shape rule is a static method `build`, which makes the node and takes its own arguments.
    """

    @abstractmethod
    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        """The result in NumPy, which the caller rounds to the node's dtype."""

    @abstractmethod
    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        """The gradient of input `which`, built from `g`, the gradient of `y`.

        A realized `y` may have dropped its inputs, so they are passed separately.
        """

    @abstractmethod
    def batched(self, y: Node, stacks: Inputs, shared: Sequence[bool]) -> Node:
        """One example's node `y` for a whole batch, from its inputs with a new first axis.

        An input that is `shared` is the same for every example: its stack is a broadcast.
        """

    def block_needs(self, y: Node, axis: int) -> Needs | None:
        """What a block of y along the axis needs, or None if y cannot be tiled along it."""
        return None

    def partial_needs(self, y: Node, which: int, axis: int) -> Needs | None:
        """What a partial result needs, if y combines input `which` along that input's axis."""
        return None

    def access(self, y: Node, which: int) -> Access:
        """How y reads input `which`. By default, any element may read any other."""
        return Access(1, True)


class WriteRules(Rules):
    """The rules of a primitive whose result is its first input with a part changed."""

    @abstractmethod
    def assignment(self, params: Any, arrays: Arrays) -> tuple[Any, Any]:
        """The key and the values with which NumPy makes the change. It changes nothing itself."""

    @abstractmethod
    def gradients(self, g: Node, y: Node, inputs: Inputs) -> tuple[Node, Node]:
        """Those of the base and of the part.

        The interpreter runs nodes as they were built. So the part is read from `g` before that is
        written, or each turn of a loop would copy it whole.
        """

    def gradient(self, g: Node, y: Node, inputs: Inputs, which: int) -> Node:
        return self.gradients(g, y, inputs)[which]

    def evaluate(self, params: Any, shape: Shape, arrays: Arrays) -> Any:
        key, values = self.assignment(params, arrays)
        result = arrays[0].copy()
        result[key] = values
        return result
