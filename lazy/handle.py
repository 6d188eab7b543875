"""The state of a tensor: which node it points at, and what follows from that."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeVar

from lazy.aliases import Aliased, Gradient, View
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.limits import require_possible
from lazy.graph.node import Clock, Node, Shape, Tracking
from lazy.graph.ops import ELEMENTWISE, Op
from lazy.graph.traversal import stamp
from lazy.modes import recording
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.autodiff import custom
from lazy.scheduler.memory.budget import active_budget
from lazy.scheduler.placement.pins import pinned_device
from lazy.scheduler.realize import keep_within_limits, lock, realize, wait_for
from lazy.scheduler.requests.frontier import Holder
from lazy.scheduler.requests.limits import next_check
from lazy.semantics import indexing
from lazy.semantics.arithmetic import Operand
from lazy.semantics.views import Step
from lazy.source import user_line
from lazy.tracing import forbid_replay, note_assignment, note_rebinding

H = TypeVar("H", bound="Handle")

_hold_alone = Holder._hold  # A new tensor has no aliases to look for.
_ONLY_UNDER_NO_GRAD = (
    "change a tensor that collects gradients, or a view of one, only under no_grad()"
)


class Handle(Aliased):
    """Assigning to a tensor points its handle at a new node, so pending work never sees it."""

    _read_only = ""  # Why it cannot be written.
    _is_array = False  # Whether, with no axes, it is still an array and not a scalar.

    @classmethod
    def _of(cls, node: Node) -> Self:
        """A handle for a node that the user's current line has just built."""
        handle = object.__new__(cls)
        if node.tracking and not recording.get():
            node = build.detach(node)
        if node.origin is None:
            _stamp(node, 3)
        _hold_alone(handle, node)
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
        if not (whole.shape or self._is_array or self._view) or 0 in node.shape:
            return kind._of(node)  # A scalar has no aliases, and nothing can be written to nothing.
        if node.origin is None:
            _stamp(node, 3)
        storage, path, inherited = self._as_source()
        handle = object.__new__(kind)
        handle._view = View(storage, path.then(step) if step else path, gradient or inherited)
        handle._remember(storage, node)
        if self._read_only:
            handle._read_only = self._read_only
        if self._node is not whole and storage.base() is not None:  # Another thread has written.
            at_once(storage.actions_to_outdate(storage.base()))
        if Clock.ticks >= next_check.tick:
            keep_within_limits()
        return handle

    def _assign(self, value: Operand, key: Sequence[Any] | None = None, adds: bool = False) -> None:
        """`self[key] = value`, which reaches every alias. With no key, it is for every element."""
        self._require_writable()
        is_recording, view, combine = recording.get(), self._view, Op.ADD if adds else None
        if is_recording and self._is_variable:
            raise RuntimeError(_ONLY_UNDER_NO_GRAD)

        def written(x: Node) -> Node:
            if key is None:
                return indexing.fitted(value, x.shape, x.dtype)
            return indexing.put(x, key, value, combine)

        with lock:  # Threads may be writing to other parts of the array.
            if view is None or not self._shares_base:
                self._take(written(self._node), is_recording)
                return
            if is_recording and view.gradient is Gradient.UNRECORDED:
                raise RuntimeError("change a view that was taken under no_grad() only under it")
            records, base = is_recording and view.gradient is Gradient.TO_BASE, self._base()
            # As in PyTorch, `.data` that takes in a gradient has it, although its base does not.
            is_apart = is_recording and not records and getattr(value, "tracking", False)
            own = written(self._node) if is_apart else None
            if key is None:
                base._take(view.path.write_all(base._node, value), records)
            else:
                base._take(view.path.write(base._node, key, value, combine), records)
            if own:
                self._point_at(own)

    def _require_writable(self) -> None:
        if self._read_only:
            raise ValueError(f"assignment destination is read-only: {self._read_only}")

    def _take(self, node: Node, records: bool) -> None:
        """Gives the tensor a whole new value, and with `records` its history too."""
        if self._is_variable and records:
            raise RuntimeError(_ONLY_UNDER_NO_GRAD)
        if self._shares_base:
            assert self._view
            base = self._base()
            base._take(self._view.path.write_all(base._node, node), records=False)
        else:
            self._as_array()._point_at(node if records else self._unrecorded(node))

    def _unrecorded(self, value: Node) -> Node:
        """The node for a value that gradients do not see arrive. They flow as they did before."""
        old = self._node
        if self._is_variable:
            return self._as_variable(value)
        if old.tracking is Tracking.LIVE and old.shape == value.shape:
            return custom.straight_through(value, old)
        return build.detach(value)

    def _rebind(self, source: Handle) -> None:
        """PyTorch's `self.data = source`: it leaves its aliases, and joins those of the source."""
        self._require_writable()
        if source._is_all_of(self):
            return
        with lock:
            node = self._unrecorded(build.detach(source._node))
            note_rebinding(self)
            if node.shape != self.shape:
                at_once(self._actions_to_set_gradient(None))
            is_variable = self._is_variable
            self._leave()
            self._as_array()._point_at(node)
            has_history = node.tracking and not is_variable  # The source could not give it that.
            if node.size and not (has_history or source._read_only or source._is_scalar):
                gradient = Gradient.OWN if is_variable else Gradient.NONE
                self._join(View(*source._as_source()[:2], gradient), node)

    def _is_all_of(self, other: Handle, step: Step | None = None) -> bool:
        """Whether it is the view of these very elements, as in the second half of `x[i] += 1`."""
        if self is other or self._view is None:
            return self is other and step is None
        storage, path, _ = other._as_source()
        return storage is self._view.storage and self._view.path == (
            path.then(step) if step else path
        )

    def _next_node(self, value: Node) -> Node:
        """A new node for a value that this tensor is about to take, with no gradient through it."""
        is_variable = self._is_variable
        return _stamp(self._as_variable(value) if is_variable else build.mark(Op.DETACH, value))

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


def _stamp(node: Node, own_frames: int = 1) -> Node:
    """Gives a new node the user's line, device and budget.

    `own_frames` is how many calls, this one included, are surely inside the package.
    """
    if node.op not in ELEMENTWISE:
        require_possible(node.shape)
    stamp(node, user_line(own_frames), pinned_device())
    node.budget = active_budget()
    return node


def stage(pending: dict[Handle, Node], tensor: Handle, value: Node) -> None:
    """Adds an assignment to some that are not made yet. One to a view is one to its base."""
    if tensor._shares_base:
        assert tensor._view
        base = tensor._base()
        stage(pending, base, tensor._view.path.write_all(staged(pending, base), value))
    else:
        pending[tensor._as_array()] = value


def staged(pending: dict[Handle, Node], tensor: Handle) -> Node:
    """The value that a tensor will have once these assignments are made."""
    if tensor._shares_base:
        assert tensor._view
        return tensor._view.path.read(staged(pending, tensor._base()))
    return pending.get(tensor._as_array(), tensor._node)


def next_nodes(values: Iterable[tuple[Handle, Node]]) -> dict[Handle, Node]:
    """What the tensors, or their bases, will point at once a change of them all is committed."""
    pending: dict[Handle, Node] = {}
    for tensor, value in values:
        tensor._require_writable()
        if value.dtype != tensor.dtype:
            tensor._leave()
        stage(pending, tensor, value)
    nodes = {tensor: tensor._next_node(value) for tensor, value in pending.items()}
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
