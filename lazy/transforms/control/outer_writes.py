"""Finds the tensors from outside that a body writes to, so that they can be passed through it."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lazy.graph.node import Clock, Node
from lazy.modes import recording
from lazy.scheduler.atomic import setting
from lazy.scheduler.autodiff.backward import in_body
from lazy.scheduler.realize import building_together
from lazy.tensor import Tensor
from lazy.tracing import before_write
from lazy.transforms.nesting import transforming

T = TypeVar("T")

_MOST_FINDS = 32  # Each branch may write to tensors of its own.


class OuterWrites:
    """The tensors that outlive a body, and that its calls so far have written to."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._finds = 0

    def nodes(self) -> list[Node]:
        return [each._node for each in self.tensors]

    def call(self, body: Callable[[], T], values: Sequence[Node]) -> tuple[T, list[Node]] | None:
        """Calls the body while the known tensors hold `values`, and then restores every tensor.

        Gives its result and what it left in them, or None if it wrote to more and must run again.
        """
        start, originals = Clock.ticks, self.nodes()
        written: dict[int, tuple[weakref.ref[Tensor], Node]] = {}

        def note(tensor: Tensor) -> None:
            if id(tensor) not in written or written[id(tensor)][0]() is not tensor:
                written[id(tensor)] = weakref.ref(tensor), tensor._node

        def survivors() -> list[tuple[Tensor, Node]]:
            """Those that were not made inside. Copies of outer tensors have died by now.

            A write to a view may have pieced its base together, which then has a new node.
            """
            known = set(map(id, self.tensors))
            return [
                (tensor, old)
                for key, (reference, old) in written.items()
                if (tensor := reference()) is not None and tensor._node is not old
                if key not in known and (old.serial <= start or tensor._has_aliases)
            ]

        try:
            for tensor, value in zip(self.tensors, values, strict=True):
                tensor._hold(value)
            with (
                setting(in_body, True),
                setting(transforming, True),
                setting(building_together, True),
                setting(before_write, note),
            ):
                result = body(), self.nodes()
            if survivors():
                gc.collect(1)
        finally:
            found = survivors()
            changed = [(tensor, tensor._node) for tensor, _ in found]
            for tensor, node in [*zip(self.tensors, originals, strict=True), *found]:
                tensor._hold(node)
        for tensor, node in [*changed, *zip(self.tensors, result[1], strict=True)]:
            _require_same_kind(tensor, node)
        self._finds += bool(found)
        if self._finds > _MOST_FINDS:
            raise TypeError(
                "the body of a loop or a branch writes to another tensor that outlives it on every "
                "call; return the tensor, and keep none in a list or an attribute"
            )
        self.tensors += [tensor for tensor, _ in found]
        return None if found else result

    def assign(self, values: Sequence[Node]) -> None:
        for tensor, value in zip(self.tensors, values, strict=True):
            tensor._take(value, recording.get())


def _require_same_kind(tensor: Any, new: Node) -> None:
    if tensor._is_variable or (tensor.shape, tensor.dtype) != (new.shape, new.dtype):
        raise TypeError(
            "the body of a loop or a branch cannot change a parameter, nor the shape or dtype of "
            "a tensor from outside; pass its value in, and return the new one"
        )
