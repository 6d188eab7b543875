"""Tells the scheduler of autograd's forward and backward passes, as `Tensor.backward` does.

It then plans a loss with its gradients, and keeps at most one backward pass pending.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from lazy.graph import build
from lazy.graph.node import Clock, Node, Tracking
from lazy.graph.traversal import needed, topological
from lazy.scheduler.atomic import Action
from lazy.scheduler.memory.budget import BudgetError
from lazy.scheduler.realize import realize
from lazy.scheduler.requests import activations, frontier, limits
from lazy.scheduler.requests.backward_passes import BackwardPass, Leaf
from lazy.scheduler.requests.frontier import Holder, keeps_history
from lazy.torch.storage import Contents


class _Progress(threading.local):
    def __init__(self) -> None:
        self.task = -1  # Autograd's number for the latest backward pass.
        self.is_due = False  # Whether one has ended since the parameters were last used.
        self.losses: list[weakref.ref[Contents]] = []
        # What the running pass has made or written, each with its value before that.
        self.touched: weakref.WeakKeyDictionary[Contents, Node | None] = weakref.WeakKeyDictionary()
        self.gradients: weakref.WeakKeyDictionary[Contents, None] = weakref.WeakKeyDictionary()
        # Arrays that have been written in place, such as running statistics.
        self.state: weakref.WeakKeyDictionary[Contents, None] = weakref.WeakKeyDictionary()


_progress = _Progress()


class _AutogradPass(BackwardPass):
    """Autograd does not say what it differentiates, so every recorded single value is a loss."""

    def __init__(self, work: list[Node]) -> None:
        super().__init__(work[-1], work, is_retained=False)
        self._recorded = _progress.losses

    def losses(self) -> list[Node]:
        return _pending(each() for each in self._recorded)


class _WeakGradient(Holder):
    """Has a storage's present node, without keeping that storage alive."""

    def __init__(self, contents: Contents) -> None:
        self._source: Holder = weakref.proxy(contents)

    @property
    def _node(self) -> Node:  # type: ignore[override]
        return self._source._node

    def _hold(self, node: Node) -> None:
        """A rollback makes a new one for the gradient that it restores."""
        self._source = Holder()
        self._source._hold(node)


class _GradientSlot(Leaf):
    """Stands for the parameter whose `.grad` a storage is. It lives as long as that storage."""

    def __init__(self, gradient: Contents, earlier: Node | None) -> None:
        self._contents = weakref.ref(gradient)
        if earlier:
            self._grad = Holder()
            self._grad._hold(earlier)

    def _actions_to_set_gradient(self, gradient: Holder | None) -> list[Action]:
        """Undoes a pass that cannot be computed. PyTorch still has a `.grad`, so it is zeroed.

        Other results, which then raise when read, and a `.grad` that was cleared since, are left.
        """
        contents: Any = self._contents()
        actions: list[Action] = [(setattr, self, "_accumulation", None)]
        is_of_pass = self._accumulation and self._accumulation.by.shares(needed([contents._node]))
        if is_of_pass and (gradient or contents.is_accumulated):
            node = gradient._node if gradient else build.zeros_like(contents._node)
            actions += contents._actions_to_hold(node)
        return actions


def is_in_backward() -> bool:
    """Whether autograd is calling. The first op of each pass begins it."""
    if (task := torch._C._current_graph_task_id()) == -1:
        return False
    if task != _progress.task:
        _progress.task = task
        _release_history()
        torch.autograd.Variable._execution_engine.queue_callback(_end_backward)
    return True


def note_gradient(contents: Contents, earlier: Node | None) -> None:
    _progress.touched.setdefault(contents, earlier)
    note_accumulation(contents)


def note_accumulation(contents: Contents) -> None:
    """Marks a storage as a `.grad` if autograd is now making or adding to one."""
    if isinstance(torch._C._current_autograd_node(), torch._C._functions.AccumulateGrad):
        contents.is_accumulated = True


def note_state(contents: Contents) -> None:
    _progress.state[contents] = None


def use_parameter(contents: Contents) -> None:
    """A forward pass begins by computing what the last step has left pending."""
    if _progress.is_due:
        _progress.is_due = False
        gradients, _progress.gradients = _progress.gradients, weakref.WeakKeyDictionary()
        with contextlib.suppress(BudgetError):  # That is for the request that needs them.
            realize(take_state())
            realize(_pending(gradients))
    contents.is_parameter = True
    if contents._node.tracking is not Tracking.LIVE:
        contents.point_at(build.variable(contents._node, contents))


def take_state() -> list[Node]:
    """The pending values of the arrays that were written in place since the last call."""
    state, _progress.state = _progress.state, weakref.WeakKeyDictionary()
    return _pending(state)


def pending_losses() -> list[Node]:
    return _pending(each() for each in _progress.losses)


def postpone_limits() -> None:
    """What follows a backward pass, such as clipping, must stay in one graph with it."""
    limits.next_check.tick = Clock.ticks + 2 * limits.MOST_PENDING_NODES


def _pending(storages: Iterable[Contents | None]) -> list[Node]:
    return [each._node for each in storages if each and each._node.buffer is None]


def _release_history() -> None:
    """Autograd has its own history. Ours only says which values a backward pass may yet read."""
    held = [each for each in frontier.holders() if isinstance(each, Contents)]
    held = [each for each in held if keeps_history(each._node)]
    graph = topological(
        [each._node for each in held], lambda node: node.inputs if keeps_history(node) else ()
    )
    forward = list(filter(keeps_history, graph))
    for node in forward:
        node.tracking = Tracking.RELEASED
    activations.hand_over(forward)
    for node in forward:
        node.shed_history()
    if held:
        _progress.losses = [weakref.ref(each) for each in held if each._node.size == 1]


def _end_backward() -> None:
    touched, _progress.touched = _progress.touched, weakref.WeakKeyDictionary()
    gradients: dict[Leaf, Holder] = {}
    for contents, earlier in touched.items():
        if contents._node.buffer is None:
            contents.as_gradient = slot = _GradientSlot(contents, earlier)
            gradients[slot] = _WeakGradient(contents)
            _progress.gradients[contents] = None
    if gradients:
        _AutogradPass(needed(each._node for each in gradients.values())).commit(gradients)
    _progress.is_due = True
    postpone_limits()
