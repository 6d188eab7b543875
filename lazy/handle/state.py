"""The state of a tensor: which node it points at, and what follows from that."""

from __future__ import annotations

import weakref
from typing import Self, TypeVar

from lazy.devices.registry import memory_of
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.limits import require_possible
from lazy.graph.node import Clock, Node, Shape
from lazy.graph.ops import ELEMENTWISE, Op
from lazy.graph.traversal import stamp
from lazy.handle.aliases import Aliased, Gradient, View, apart_from
from lazy.modes import recording
from lazy.scheduler.atomic import at_once
from lazy.scheduler.memory.budget import active_budget
from lazy.scheduler.placement.pins import pinned_device
from lazy.scheduler.realize import keep_within_limits, realize, wait_for
from lazy.scheduler.requests.frontier import Holder
from lazy.scheduler.requests.limits import next_check
from lazy.semantics.views import Restride, Select, Step
from lazy.source import user_line
from lazy.tracing import forbid_replay, note_assignment

H = TypeVar("H", bound="TensorState")

_hold_alone = Holder._hold  # A new tensor has no aliases to look for.


class TensorState(Aliased):
    _read_only = ""  # Why it cannot be written.
    _is_array = False  # Whether, with no axes, it is still an array and not a scalar.

    @classmethod
    def _of(cls, node: Node) -> Self:
        """A handle for a node that the user's current line has just built."""
        handle = object.__new__(cls)
        if node.tracking and not recording.get():
            node = build.detach(node)
        if node.origin is None:
            stamped(node, 3)
        _hold_alone(handle, node)
        if Clock.ticks >= next_check.tick:
            keep_within_limits()
        return handle

    def _point_at(self, node: Node) -> None:
        if node.origin is None:
            stamped(node)
        if self._node:
            note_assignment(self)
        self._hold(node)
        if Clock.ticks >= next_check.tick:
            keep_within_limits()

    @property
    def _is_scalar(self) -> bool:
        """Whether NumPy would have a scalar here: a value that is hashed, and never aliased."""
        return not (self._is_array or self._view or self._node.shape)

    def _as_array(self) -> Self:
        if not self._node.shape:
            self._is_array = True
        return self

    def _frozen(self, reason: str) -> Self:
        self._read_only = reason
        return self._as_array()

    @property
    def _records(self) -> bool:
        """Whether what is built on it now needs a gradient."""
        return bool(self._node.tracking) and recording.get()

    def _viewed(
        self,
        kind: type[H],
        step: Step | None,
        node: Node | None = None,
        gradient: Gradient | None = None,
    ) -> H:
        """A view that is one step on from this tensor. The caller may have built its node."""
        whole = self._node
        node = node or (step.read(whole) if step else whole)
        if gradient is None and whole.tracking and not recording.get():
            gradient = Gradient.UNRECORDED
        if gradient:
            node = build.detach(node)
        elif node is whole:
            node = apart_from(whole)
        if not (whole.shape or self._is_array or self._view) or 0 in node.shape:
            return kind._of(node)  # A scalar has no aliases, and nothing can be written to nothing.
        if node.origin is None:
            stamped(node, 3)
        storage, path, inherited = self._as_source(gradient)
        handle = object.__new__(kind)
        handle._view = View(storage, path.then(step) if step else path, gradient or inherited)
        handle._remember(storage, node)
        if self._is_permuted or type(step) is Restride or (type(step) is Select and step.order):
            handle._is_permuted = True
        if self._read_only:
            handle._read_only = self._read_only
        if self._node is not whole and storage.base() is not None:  # Another thread has written.
            at_once(storage.actions_to_outdate(storage.base()))
        if Clock.ticks >= next_check.tick:
            keep_within_limits()
        return handle

    @property
    def _is_variable(self) -> bool:
        return self._node.op is Op.VARIABLE and self._node.params() is self

    def _become_variable(self, value: Node) -> None:
        self._set_gradient_to(Gradient.OWN, self._as_variable(value))

    def _set_gradient_to(self, gradient: Gradient, node: Node) -> None:
        if self._view:
            self._view = self._view._replace(gradient=gradient)
        self._as_array()._point_at(node)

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
        if wanted and not self.requires_grad:
            self._become_variable(self._node)
        elif self.requires_grad and not wanted:
            self._set_gradient_to(Gradient.NONE, build.detach(self._node))

    def realize(self) -> Self:
        """Computes the tensor and waits for it."""
        realize([self._node])
        wait_for([self._node])
        return self


def stamped(node: Node, own_frames: int = 1) -> Node:
    """Gives a new node the user's line, device and budget.

    `own_frames` is how many calls, this one included, are surely inside the package.
    """
    if node.op not in ELEMENTWISE:
        require_possible(node.shape)
    stamp(node, user_line(own_frames), pinned_device())
    node.budget = active_budget()
    return node


def pinned_to(source: Node, pin: str | None) -> Node:
    data = source.buffer
    is_there = pin is None or (data and memory_of(data.location) == memory_of(pin))
    node = build.mark(Op.IDENTITY, source) if is_there else build.copy(source)
    stamp(node, user_line(), None).device = pin
    node.shed_history()
    return node
