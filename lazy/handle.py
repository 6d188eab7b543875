"""The state of a tensor: which node it points at, and what follows from that."""

from __future__ import annotations

import weakref
from typing import Self

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.limits import require_possible
from lazy.graph.node import Clock, Node, Shape
from lazy.graph.ops import ELEMENTWISE, Op
from lazy.graph.traversal import stamp
from lazy.modes import recording
from lazy.scheduler.memory.budget import active_budget
from lazy.scheduler.placement.pins import pinned_device
from lazy.scheduler.realize import realize, realize_if_overgrown, wait_for
from lazy.scheduler.requests import lifetime
from lazy.source import user_line
from lazy.tracing import note_assignment


class Handle:
    """Assigning to a tensor points its handle at a new node, so pending work never sees it."""

    _node: Node = None  # type: ignore[assignment]  # Until the handle first points at one.
    _release = staticmethod(lifetime.release)  # Held here, so that it outlives handles at shutdown.

    @classmethod
    def _of(cls, node: Node) -> Self:
        """A handle for a node that the user's current line has just built."""
        handle = object.__new__(cls)
        handle._point_at(build.detach(node) if node.tracking and not recording.get() else node, 3)
        return handle

    def _point_at(self, node: Node, own_frames: int = 1) -> None:
        """`own_frames` is how many calls, this one included, are surely inside the package."""
        if node.origin is None:
            if node.op not in ELEMENTWISE:
                require_possible(node.shape)
            stamp(node, user_line(own_frames), pinned_device())
            node.budget = active_budget()
        if Clock.ticks - node.pending_since >= lifetime.TICKS_BETWEEN_LOOKS:
            realize_if_overgrown(node)
        lifetime.hold(node)
        if self._node:
            self._release(self._node)
            note_assignment(self)
        self._node = node

    def __del__(self) -> None:
        if self._node:
            self._release(self._node)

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
        if value.dtype not in dtypes.INEXACT:
            raise TypeError(f"only float tensors can need gradients, not {value.dtype}")
        self._point_at(build.variable(value, weakref.ref(self)))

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
        return self._node.buffer is not None

    @property
    def device(self) -> str:
        """The device that the tensor is pinned to, else "auto"."""
        return self._node.device or "auto"

    @property
    def location(self) -> str | None:
        """Where the data lives, once there is any."""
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
