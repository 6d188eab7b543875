"""The gradient that a tensor collects, and the backward pass that leaves it there."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, TypeVar

from lazy.graph import build, dtypes
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.graph.row_sums import SPARSE, AddedRows, added_rows, few_added_rows, with_rows_added
from lazy.interop import Readable
from lazy.interop.operands import TensorLike, as_gradient_for
from lazy.scheduler.atomic import at_once, setting
from lazy.scheduler.autodiff import backward
from lazy.scheduler.autodiff.hooks import Hooks, RemovableHandle
from lazy.scheduler.realize import building_together, realize
from lazy.scheduler.requests import activations
from lazy.scheduler.requests.backward_passes import GRADIENT, BackwardPass, Leaf
from lazy.tracing import note_assignment

T = TypeVar("T", bound="Differentiable[Any]")
_GATHER = Op.GATHER  # Looking a member up is slow.


class Differentiable(Readable, Generic[T]):
    _plain: type[T]  # `Tensor`: the class of every result, even of a subclass's operands.
    _hooks: Hooks | None = None
    _grad: T | None = None
    _looked_up: tuple[Node, ...] = ()  # Of a gradient: the indices of its look-ups with `sparse`.

    @property
    def grad(self) -> T | None:
        """The sum of the gradients that `backward` has left here. Halves are summed in float32."""
        return None if self._grad is None else self._grad._as_array()

    @grad.setter
    def grad(self, gradient: TensorLike) -> None:
        note_assignment(self)
        node = None if gradient is None else build.detach(as_gradient_for(self._node, gradient))
        at_once(self._actions_to_set_gradient(self._plain._of(node) if node else None))

    def backward(self, grad: TensorLike = None, retain_graph: bool = False) -> None:
        """Adds this tensor's gradient to the `.grad` of every leaf behind it, pending."""
        output = self._node
        if not self.requires_grad:
            raise RuntimeError("this tensor depends on none that has requires_grad=True")
        if grad is None and self.size != 1:
            raise ValueError(f"backward() of a tensor of shape {self.shape} needs its gradient")
        seed = literal(1, self.shape, self.dtype) if grad is None else as_gradient_for(output, grad)
        tape = backward.trace_to_leaves(output)
        leaves: list[Differentiable[T] | None] = [variable.params() for variable in tape.variables]
        if not building_together.get():
            realize(_left_pending([leaf for leaf in leaves if leaf is not None], tape.steps))
        backward_pass = BackwardPass(output, tape.steps, is_retained=retain_graph)
        if not retain_graph:
            backward.release(tape)
        if output.buffer is not None:
            activations.hand_over(tape.steps)

        totals: dict[Leaf, Node] = {}
        lookups = _sparse_lookups(tape.steps)
        with setting(building_together, True):
            for leaf, part in zip(leaves, tape.pull_back([(output, seed)]), strict=True):
                if leaf is not None:
                    note_assignment(leaf)
                    earlier = totals.get(leaf, None if leaf._grad is None else leaf._grad._node)
                    totals[leaf] = _accumulated(earlier, part) if earlier else part
            marked = (build.mark(Op.DETACH, total, GRADIENT) for total in totals.values())
            gradients = dict(zip(totals, map(self._plain._of, marked), strict=True))
            for owner, gradient in gradients.items():
                before = () if owner._grad is None else owner._grad._looked_up
                if indices := (*before, *lookups.get(id(owner), ())):
                    gradient._looked_up = indices
            backward_pass.commit(gradients)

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


def _sparse_lookups(steps: Mapping[Node, Sequence[Node]]) -> dict[int, list[Node]]:
    """The indices of the look-ups with `sparse=True`, by the id of their table."""
    found: dict[int, list[Node]] = {}
    for node, inputs in steps.items():
        if node.op is _GATHER and inputs[1].params is SPARSE and inputs[0].op is Op.VARIABLE:
            found.setdefault(id(inputs[0].params()), []).append(inputs[1])
    return found


def _accumulated(earlier: Node, part: Node) -> Node:
    """A sum that stayed in bfloat16 would stop growing after 256 equal parts."""
    wide = dtypes.accumulator(part.dtype)
    if (rows := few_added_rows(part)) and added_rows(earlier) is not None:
        detached = [AddedRows(indices, build.detach(values)) for indices, values in rows]
        return with_rows_added(build.cast(earlier, wide), detached)
    return build.cast(earlier, wide) + build.cast(build.detach(part), wide)


def _left_pending(leaves: Sequence[Leaf], forward: Collection[Node]) -> list[Node]:
    """What the last backward pass over these leaves has left pending.

    Computing it before the next keeps a loop of any length to one pass's memory.
    """
    passes: dict[BackwardPass, None] = {}
    by_hand = []
    for leaf in leaves:
        if leaf._node.serial <= leaf._differentiated_at:
            # Once an update has used a gradient, it is more likely to be cleared than read.
            if leaf._accumulation:
                passes[leaf._accumulation.by] = None
        elif leaf._transaction is None or leaf._node not in leaf._transaction.changes:
            by_hand.append(leaf._node)
    # Passes through one forward pass stay together, so that it runs once.
    apart = [each for each in passes if not (each.is_retained and each.shares(forward))]
    return [*(node for each in apart for node in each.outputs()), *by_hand]
