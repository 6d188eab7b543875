"""Assignments to a tensor, which reach its base and all of the views of that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from lazy.graph import build
from lazy.graph.node import Node, Tracking
from lazy.graph.ops import Op
from lazy.handle.aliases import Gradient, View
from lazy.handle.state import TensorState, pinned_to, stamped
from lazy.modes import recording
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.autodiff import custom
from lazy.scheduler.lock import lock
from lazy.semantics import indexing
from lazy.semantics.arithmetic import Operand
from lazy.semantics.views import Path, Select, Step
from lazy.tracing import note_assignment, note_rebinding

_ONLY_UNDER_NO_GRAD = (
    "change a tensor that collects gradients, or a view of one, only under no_grad()"
)


class Handle(TensorState):
    """Assigning to a tensor points its handle at a new node, so pending work never sees it."""

    def _assign(
        self, value: Operand, key: Select | Sequence[Any] | None = None, adds: bool = False
    ) -> None:
        """`self[key] = value`, which reaches every alias. With no key, it is for every element."""
        view, combine = self._view, Op.ADD if adds else None

        def written(x: Node) -> Node:
            if key is None:
                return indexing.fitted(value, x.shape, x.dtype)
            if type(key) is Select:
                return key.write(x, indexing.fitted(value, key.shape, x.dtype))
            return indexing.put(x, key, value, combine)

        with lock:
            if view is None or not self._shares_base:
                self._change(written)
                return
            self._require_writable()
            if (is_recording := recording.get()) and self._is_variable:
                raise RuntimeError(_ONLY_UNDER_NO_GRAD)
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

    def _change(self, new_node: Callable[[Node], Node]) -> None:
        """Assigns to a tensor that shares no base, by a function of its node."""
        self._require_writable()
        with lock:  # Threads may be writing to other parts of the array.
            self._take(new_node(self._node), recording.get())

    def _require_writable(self) -> None:
        if self._read_only:
            raise ValueError(f"assignment destination is read-only: {self._read_only}")

    def _take(self, node: Node, records: bool) -> None:
        """Gives the tensor a whole new value, and with `records` its history too."""
        old = self._node
        if records and old.tracking and self._is_variable:
            raise RuntimeError(_ONLY_UNDER_NO_GRAD)
        if self._view and self._shares_base:
            base = self._base()
            base._take(self._view.path.write_all(base._node, node), records=False)
            return
        if (pin := old.device) and not node.device:
            node = node if node.origin else stamped(node)
            node = node if node.device else pinned_to(node, pin)
        if not old.shape:
            self._as_array()
        self._point_at(node if records else self._unrecorded(node))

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
                self._join(View(*source._as_source(Gradient.NONE)[:2], gradient), node)

    def _is_all_of(self, other: Handle, *steps: Step) -> bool:
        """Whether it is the view of these very elements, as in the second half of `x[i] += 1`."""
        if self is other or self._view is None:
            return self is other and not steps
        storage, path, _ = other._as_source(self._view.gradient)
        return self._view.storage is storage and self._view.path == reduce(Path.then, steps, path)

    def _next_node(self, value: Node) -> Node:
        """A new node for a value that this tensor is about to take, with no gradient through it."""
        is_variable = self._is_variable
        return stamped(self._as_variable(value) if is_variable else build.mark(Op.DETACH, value))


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
