"""The state of a tensor: which node it points at, and what follows from that."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Self

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.limits import require_possible
from lazy.graph.node import Clock, Node, Shape
from lazy.graph.ops import ELEMENTWISE, Op
from lazy.graph.traversal import stamp
from lazy.modes import recording
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.memory.budget import active_budget
from lazy.scheduler.placement.pins import pinned_device
from lazy.scheduler.realize import keep_within_limits, lock, realize, wait_for
from lazy.scheduler.requests.backward_passes import Leaf
from lazy.scheduler.requests.limits import next_check
from lazy.source import user_line
from lazy.tracing import forbid_replay, note_assignment


class Handle(Leaf):
    """Assigning to a tensor points its handle at a new node, so pending work never sees it."""

    @classmethod
    def _of(cls, node: Node) -> Self:
        """A handle for a node that the user's current line has just built."""
        handle = object.__new__(cls)
        if node.tracking and not recording.get():
            node = build.detach(node)
        if node.origin is None:
            _stamp(node, 3)
        handle._hold(node)
        if Clock.ticks >= next_check.tick:
            keep_within_limits()
        return handle

    def _point_at(self, node: Node) -> None:
        if node.origin is None:
            _stamp(node)
        if self._node:
            note_assignment(self)
        self._hold(node)
        if Clock.ticks >= next_check.tick:
            keep_within_limits()

    def _next_node(self, value: Node) -> Node:
        """A new node for a value that this tensor is about to take, with no gradient through it."""
        is_variable = self._is_variable
        return _stamp(self._as_variable(value) if is_variable else build.mark(Op.DETACH, value))

    def _assign(self, node: Node) -> None:
        if not self._is_variable:
            self._point_at(node if recording.get() else build.detach(node))
        elif recording.get():
            raise RuntimeError("change a tensor that collects gradients only under no_grad()")
        else:
            self._become_variable(node)

    @property
    def _is_variable(self) -> bool:
        return self._node.op is Op.VARIABLE and self._node.params() is self

    def _become_variable(self, value: Node) -> None:
        self._point_at(self._as_variable(value))

    def _as_variable(self, value: Node) -> Node:
        if value.dtype not in dtypes.INEXACT:
            raise TypeError(f"only float tensors can need gradients, not {value.dtype}")
        return build.variable(value, weakref.ref(self))

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def size(self) -> int:
        return self._node.size

    @property
    def nbytes(self) -> int:
        return self._node.nbytes

    @property
    def is_realized(self) -> bool:
        forbid_replay("it asks whether a tensor is computed")
        return self._node.buffer is not None

    @property
    def device(self) -> str:
        """The device that the tensor is pinned to, else "auto"."""
        return self._node.device or "auto"

    @property
    def location(self) -> str | None:
        """Where the data lives, once there is any."""
        forbid_replay("it asks where a tensor's data is")
        return self._node.buffer.location if self._node.buffer else None

    @property
    def requires_grad(self) -> bool:
        return bool(self._node.tracking)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not wanted:
            self._point_at(build.detach(self._node))
        elif not self.requires_grad:
            self._become_variable(self._node)

    def realize(self) -> Self:
        """Computes the tensor and waits for it."""
        realize([self._node])
        wait_for([self._node])
        return self


def _stamp(node: Node, own_frames: int = 1) -> Node:
    """Gives a new node the user's line, device and budget.

    `own_frames` is how many calls, this one included, are surely inside the package.
    """
    if node.op not in ELEMENTWISE:
        require_possible(node.shape)
    stamp(node, user_line(own_frames), pinned_device())
    node.budget = active_budget()
    return node


def next_nodes(values: Iterable[tuple[Handle, Node]]) -> dict[Handle, Node]:
    """What the tensors will point at, once a change of them all is committed."""
    nodes = {tensor: tensor._next_node(value) for tensor, value in values}
    for tensor in nodes:
        note_assignment(tensor)
    return nodes


def assign_together(values: Iterable[tuple[Handle, Node]], also: Iterable[Action] = ()) -> None:
    """Assigns to all of the tensors and does the other actions or, if it is interrupted, none."""
    holds = [
        a for tensor, node in next_nodes(values).items() for a in tensor._actions_to_hold(node)
    ]
    with lock:
        at_once([*holds, *also])
