"""Assigns to training state so that the new values are computed, or undone, with the step."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from lazy.graph import build
from lazy.graph.node import Clock, Node
from lazy.graph.ops import Op
from lazy.modes import setting
from lazy.scheduler.autodiff.backward import mapping
from lazy.scheduler.realize import building_together, finish
from lazy.scheduler.requests.updates import Update
from lazy.tensor import Tensor

# The marker of each new value, and the value before it.
Changes: TypeAlias = dict[Node, Node]


def assign(values: Mapping[Tensor, Tensor]) -> Changes:
    """Points each tensor at its new value, behind a marker that an `Update` can roll back."""
    changes = {}
    with setting(building_together, True):
        for tensor, value in values.items():
            before, node = tensor._node, build.cast(value._node, tensor.dtype)
            if tensor._is_variable:
                tensor._become_variable(node)
            else:
                tensor._point_at(build.mark(Op.DETACH, node))
            changes[tensor._node] = before
    return changes


def _extend(update: Update, changes: Changes) -> None:
    """A tensor that changes twice keeps only its first value and its last."""
    for marker, before in changes.items():
        if before in update.changes:
            update.outputs.remove(before)
        update.changes[marker] = update.changes.pop(before, before)
        update.outputs.append(marker)
    update._graph = None


def assign_after_step(stepped: Iterable[Tensor], values: Mapping[Tensor, Tensor]) -> None:
    """Assigns values that follow from an optimizer's step: with it, or now if it is computed."""
    steps = [each._update for each in stepped if each._update and each._update.changes]
    if steps:
        _extend(max(steps, key=lambda each: each.taken_at), assign(values))
        return
    finish(Update(assign(values), [], lambda: None))


class _ForwardUpdate(Update):
    """Changes to buffers that no step has taken over yet."""

    is_step = False

    def __init__(self) -> None:
        super().__init__({}, [], lambda: None)
        Clock.reads = self.taken_at  # No step was taken, so no activation has outlived one.

    def is_spoiled_by(self, failed: Node) -> bool:
        """A bad label is not behind the buffers, but it does spoil the pass that changed them."""
        return True


class _Forward(threading.local):
    """What this thread's forward passes have changed since its last step."""

    update: weakref.ref[Update] | None = None

    def pending(self) -> Update | None:
        update = self.update and self.update()
        return update if update and update.changes else None


_forward = _Forward()


def assign_in_forward(values: Mapping[Tensor, Tensor]) -> None:
    """Assigns to buffers. The next step computes them, or a request that shares their graph."""
    if mapping.get():
        raise TypeError(
            "a buffer cannot change inside vmap; call eval() first, or use a norm without "
            "running statistics"
        )
    changes = assign(values)
    if (update := _forward.pending()) is None:
        update = _ForwardUpdate()
        _forward.update = weakref.ref(update)
    _extend(update, changes)
    for buffer in values:
        buffer._update = update


def can_join_step(buffer: Tensor, before: Node) -> bool:
    """Whether a plain assignment has left work pending that no gradient flows through."""
    node, update = buffer._node, _forward.pending()
    is_pending = node is not before and node.buffer is None and not node.tracking
    is_known = update is not None and node in update.changes
    return is_pending and not is_known and (node.shape, node.dtype) == (before.shape, before.dtype)


def adopt_in_forward(buffer: Tensor, before: Node) -> None:
    """Treats a plain assignment to a buffer as if `assign_in_forward` had made it."""
    value = buffer.copy()
    buffer._point_at(before)
    assign_in_forward({buffer: value})


def take_forward_changes() -> Changes:
    """Hands the buffers' changes to the caller, who must put them in an `Update`."""
    if (update := _forward.pending()) is None:
        return {}
    changes = update.changes
    update.finish()
    return changes
