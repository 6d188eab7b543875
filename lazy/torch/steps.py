"""Makes the `step` of any PyTorch optimizer one transaction, by PyTorch's global hooks."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.handle.state import stamped
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.diagnostics.describe import UPDATE
from lazy.scheduler.realize import finish
from lazy.scheduler.requests.transactions import Transaction, Write, promised_nodes
from lazy.torch import origins, passes
from lazy.torch.storage import Contents


class OptimizerStep:
    """A step that is being built. Its writes are made at once, and noted so they can be undone."""

    def __init__(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
        self.optimizer, self.frame = optimizer, frame
        self.origin = origins.here()._replace(scope=UPDATE)
        # Each storage that it has made or written, with its node before the first write.
        self.touched: weakref.WeakKeyDictionary[Contents, Node | None] = weakref.WeakKeyDictionary()
        self.old_state = {
            parameter: _copied(optimizer.state.get(parameter, {}))
            for group in optimizer.param_groups
            for parameter in group["params"]
            if type(parameter) not in _PLAIN
        }

    def note(self, contents: Contents, old: Node | None) -> None:
        if self.touched.get(contents) is None:
            self.touched[contents] = old

    def commit(self) -> None:
        values: dict[Contents, Node] = {}
        promised = promised_nodes()
        outputs = [*passes.pending_losses(), *passes.take_state()]
        for contents in self.touched:
            contents.catch_up()
        for contents, old in self.touched.items():
            # A gradient that the step has changed is about to be cleared.
            if old and (old.buffer or not old.inputs or contents.is_parameter or old in promised):
                values[contents] = build.mark(Op.DETACH, contents._node)
                stamped(values[contents]).origin = self.origin
            elif contents.as_gradient is None and contents._node.buffer is None:
                outputs.append(contents._node)
        state = self.optimizer.state
        writes = [
            Write(state, parameter, old, state[parameter])
            for parameter, old in self.old_state.items()
            if parameter in state
        ]
        at_once([a for each in values for a in each._actions_to_hold(self.touched[each])])  # type: ignore[arg-type]
        Transaction().commit(values, writes, outputs)
        _running.step = None
        passes.postpone_limits()
        shared = [each for each in self.touched if each.plain]
        self.touched.clear()  # It holds the old weights, and so does each plain memory.
        for each in shared:
            each.plain.equal = None  # type: ignore[union-attr]
        for each in shared:
            each.publish()

    def abandon(self) -> None:
        state = self.optimizer.state
        actions: list[Action] = [(setattr, _running, "step", None)]
        actions += [(state.__setitem__, p, old) for p, old in self.old_state.items() if p in state]
        for contents, old in self.touched.items():
            actions += contents._actions_to_hold(old) if old else ()
        at_once(actions)


class _RunningStep(threading.local):
    step: OptimizerStep | None = None


_running = _RunningStep()
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def running() -> OptimizerStep | None:
    """No hook tells of a step that has raised, so one whose frame has ended is undone here."""
    if (step := _running.step) is None:
        return None
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not step.frame:
        frame = frame.f_back
    if frame is None:
        step.abandon()
    return _running.step


def finish_step_of(contents: Contents) -> None:
    """A step waits until its results are used. By then its gradients have often been cleared."""
    if contents._transaction:
        finish([contents._transaction])
        contents._transaction = None


def begin(optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
    if _undo_if_abandoned not in optimizer._optimizer_state_dict_pre_hooks.values():
        optimizer.register_state_dict_pre_hook(_undo_if_abandoned)
        optimizer.register_load_state_dict_pre_hook(_undo_if_abandoned)
    _running.step = OptimizerStep(optimizer, frame)


def _undo_if_abandoned(*_: Any) -> None:
    running()


def end(frame: FrameType) -> None:
    if (step := running()) and step.frame is frame:
        step.commit()


def outside_step(closure: Callable[[], Any]) -> Callable[[], Any]:
    """A closure runs the model, so a step that calls one is a transaction between calls."""

    def evaluate() -> Any:
        if (step := running()) is None:
            return closure()
        optimizer, frame = step.optimizer, step.frame
        step.commit()
        del step  # It holds the old weights.
        loss = closure()
        begin(optimizer, frame)
        return loss

    return evaluate


def _copied(state: Any) -> Any:
    """Counts of steps are plain tensors, which the optimizer changes in place."""
    if isinstance(state, dict):
        return {key: _copied(each) for key, each in state.items()}
    return state.clone() if type(state) in _PLAIN else state
