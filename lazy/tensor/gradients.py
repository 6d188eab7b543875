"""The gradient that a tensor collects, and the backward pass that leaves it there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from lazy.graph import build
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.interop import Readable
from lazy.interop.operands import TensorLike, as_gradient_for
from lazy.modes import setting
from lazy.scheduler.autodiff import backward
from lazy.scheduler.autodiff.hooks import Hooks, RemovableHandle
from lazy.scheduler.realize import building_together, realize_if_overgrown
from lazy.scheduler.requests.updates import BackwardPass, Update
from lazy.tracing import note_assignment

T = TypeVar("T", bound="Differentiable[Any]")

# A loop that never clears its gradients must not keep every loss's graph alive.
_MOST_REMEMBERED_LOSSES = 64


class Differentiable(Readable, Generic[T]):
    _plain: type[T]  # `Tensor`: the class of every result, even of a subclass's operands.
    _hooks: Hooks | None = None
    _grad: T | None = None
    # What `grad` is the gradient of. An optimizer computes these along with its step.
    _losses: tuple[Node, ...] = ()
    _update: Update | None = None  # Kept here too, so that it can be undone without its optimizer.

    @property
    def grad(self) -> T | None:
        """The sum of the gradients that `backward` has left here."""
        return self._grad

    @grad.setter
    def grad(self, gradient: TensorLike) -> None:
        note_assignment(self)
        if gradient is None:
            self._grad, self._losses = None, ()
        else:
            self._grad = self._plain._of(build.detach(as_gradient_for(self._node, gradient)))

    def backward(self, grad: TensorLike = None, retain_graph: bool = False) -> None:
        """Adds this tensor's gradient to the `.grad` of every leaf behind it. Nothing runs."""
        output = self._node
        if not self.requires_grad:
            raise RuntimeError("this tensor depends on none that has requires_grad=True")
        if grad is None and self.size != 1:
            raise ValueError(f"backward() of a tensor of shape {self.shape} needs its gradient")
        seed = literal(1, self.shape, self.dtype) if grad is None else as_gradient_for(output, grad)
        tape = backward.trace_to_leaves(output, release=not retain_graph)
        owners = [variable.params for variable in tape.variables]

        def drop() -> None:
            for owner in owners:
                if (leaf := owner()) is not None:
                    leaf.grad = None

        together, sums = BackwardPass(drop), []
        with setting(building_together, True):
            for owner, part in zip(owners, tape.pull_back([(output, seed)]), strict=True):
                if (leaf := owner()) is None:
                    continue
                note_assignment(leaf)
                earlier = leaf._grad
                total = part if earlier is None else earlier._node + build.detach(part)
                leaf._grad = self._plain._of(build.mark(Op.DETACH, total, together))
                pending = [loss for loss in leaf._losses if loss.buffer is None]
                leaf._losses = (*pending[-_MOST_REMEMBERED_LOSSES:], output)
                sums += [] if earlier is None else [leaf._grad._node]
        realize_if_overgrown(*sums)  # Only sums grow from one call to the next.

    def register_hook(self, hook: Callable[[T], TensorLike]) -> RemovableHandle:
        """Calls the hook with the gradient of this tensor, which any result but None replaces."""
        if not self.requires_grad:
            raise RuntimeError("a tensor that needs no gradient cannot have a gradient hook")

        def on_node(gradient: Node) -> Node:
            replacement = hook(self._plain._of(gradient))
            return gradient if replacement is None else as_gradient_for(gradient, replacement)

        if self._is_variable:
            hooks = self._hooks = self._hooks or Hooks()
        else:
            known = self._node.hooks
            hooks = self._node.hooks = known if isinstance(known, Hooks) else Hooks()
        return hooks.add(on_node)
