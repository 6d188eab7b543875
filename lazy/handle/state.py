"""The state of a tensor: which node it points at, and what follows from that."""

from __future__ import annotations

from functools import partial
from math import prod
from operator import attrgetter
from typing import Self, TypeVar
from weakref import ref

from lazy.devices.registry import memory_of
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.limits import require_possible
from lazy.graph.node import Claim, Clock, Node, Shape
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, MARKERS, MOVES, WRITES, Op
from lazy.graph.traversal import stamp
from lazy.handle.aliases import Gradient, View, apart_from
from lazy.handle.heat import (
    ELEMENTS_PER_DEGREE,
    GRADIENT,
    HOT,
    MOST_GAIN,
    SMALL_ELEMENTS,
    WARM,
    count_request,
    floor,
)
from lazy.handle.immediate import Immediate
from lazy.modes import recording
from lazy.scheduler.atomic import at_once, is_deferring
from lazy.scheduler.memory.budget import active_budget
from lazy.scheduler.placement.pins import pinned_device
from lazy.scheduler.realize import keep_within_limits, realize, wait_for
from lazy.scheduler.requests.frontier import listed
from lazy.scheduler.requests.limits import next_check
from lazy.semantics.views import Restride, Select, Step, reorders
from lazy.source import user_line
from lazy.tracing import forbid_replay, note_assignment

H = TypeVar("H", bound="TensorState")

_new = object.__new__
_NO_LARGER = ELEMENTWISE | WRITES | MARKERS | {Op.SLICE, Op.PERMUTE}  # Than one of their inputs.
_NO_WORK, _size_of = CONSTANTS | MARKERS | MOVES, attrgetter("size")


class TensorState(Immediate):
    _read_only = ""  # Why it cannot be written.

    @classmethod
    def _of(cls, node: Node) -> Self:
        """A handle for a node that the user's current line has just built."""
        handle = _new(cls)
        handle._kind = handle._value = handle._view = None
        if node.tracking:
            floor.level += GRADIENT
            node = node if recording.get() else build.detach(node)
        if node.origin is None:
            stamped(node, 3)
        handle._claim, handle._node = Claim(node), node  # `_hold`, inlined: every op comes here.
        if node.inputs:
            listed[id(handle)] = ref(handle)
        if Clock.ticks >= next_check.tick or node.heat > floor.level + WARM:
            handle._look_around()
        return handle

    def _look_around(self) -> None:
        """Computes what is due, now that this tensor has been built."""
        if Clock.ticks >= next_check.tick:
            keep_within_limits()
        if (node := self._node).heat > floor.level + WARM and node.size <= SMALL_ELEMENTS:
            self._heat_up(is_hot=node.heat > floor.level + HOT)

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
        if kind := self._kind:
            return kind is kind.scalar
        return not (self._is_array or self._view or self._node.shape)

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
        handle = _new(kind)
        handle._kind = handle._value = None
        handle._view = view = _new(View)
        view.storage, view.gradient = storage, gradient or inherited
        view.path = path.then(step) if step else path
        # `_remember`, inlined: a stencil is mostly views.
        key, built = id(handle), storage.built
        storage.latest = reference = ref(handle, partial(built.pop, key))
        built[key] = node, Claim(node), reference
        if node.inputs:
            listed[key] = reference
        is_moved = type(step) is Select and step.order and reorders(whole.shape, step.order)
        if self._is_permuted or is_moved or type(step) is Restride:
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
            self._view = View(self._view.storage, self._view.path, gradient)
        self._as_array()._point_at(node)

    def _as_variable(self, value: Node) -> Node:
        if value.dtype not in dtypes.INEXACT:
            raise TypeError(f"only float tensors can need gradients, not {value.dtype}")
        return build.variable(value, self)

    @property
    def shape(self) -> Shape:
        if (value := self._value) is None and (
            self._kind is None or (value := self._values()) is None
        ):
            return self._node.shape
        return value.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return (self._kind or self._node).dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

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

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets `requires_grad`, and gives the tensor itself."""
        self.requires_grad = requires_grad
        return self

    def _realized_node(self) -> Node:
        if (node := self._node).buffer is None and not is_deferring():
            count_request(node)
        realize([node])
        return node

    def realize(self) -> Self:
        """Computes the tensor and waits for it."""
        if self._value is None or is_deferring():
            wait_for([self._realized_node()])
        return self


def stamped(node: Node, own_frames: int = 1) -> Node:
    """Gives a new node the user's line, device and budget.

    `own_frames` is how many calls, this one included, are surely inside the package.
    """
    node.origin = origin = user_line(own_frames)
    node.budget, device = active_budget(), pinned_device()
    if node.op not in _NO_LARGER:
        require_possible(node.shape)
    fresh, heat, since = [node], floor.level, 0
    for each in fresh:  # `stamp`, which here also follows the heat.
        if device:
            each.device = device
        if (op := each.op) not in _NO_WORK:
            size = prod(each.shape) if op in ELEMENTWISE else sum(map(_size_of, each.inputs))
            if size > SMALL_ELEMENTS:
                floor.level += size // ELEMENTS_PER_DEGREE
        for source in each.inputs:
            if source.origin is None:
                source.origin = origin
                if device or source.inputs:
                    fresh.append(source)
            elif source.heat > heat:
                heat, since = source.heat, source.serial
    built = node.serial - since if since > 0 else 1
    node.heat = heat + (built if built < MOST_GAIN else MOST_GAIN)
    return node


def pinned_to(source: Node, pin: str | None) -> Node:
    data = source.buffer
    is_there = pin is None or (data and memory_of(data.location) == memory_of(pin))
    node = build.mark(Op.IDENTITY, source) if is_there else build.copy(source)
    stamp(node, user_line(), None).device = pin
    node.shed_history()
    return node
