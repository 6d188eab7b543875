"""The gradients that one `backward()` has left on leaves, until they are computed."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lazy.graph.node import Clock, Node
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.requests.frontier import GRADIENT as GRADIENT
from lazy.scheduler.requests.frontier import Holder, kept_as
from lazy.scheduler.requests.transactions import Writable

_pending: dict[int, weakref.ref[BackwardPass]] = {}  # Weak, because its leaves own a pass.


class Accumulation(NamedTuple):
    """What a pending pass has done to one leaf."""

    by: BackwardPass
    earlier: tuple[Node, ...]  # The gradient before it, if there was one.


class Leaf(Writable):
    _accumulation: Accumulation | None = None
    _differentiated_at: float = math.inf  # The clock at its latest backward pass.

    def _actions_to_set_gradient(self, gradient: Holder | None) -> list[Action]:
        return [(setattr, self, "_grad", gradient), (setattr, self, "_accumulation", None)]


class BackwardPass:
    """It keeps no graph alive: a gradient that has been cleared is never computed for its sake."""

    def __init__(self, loss: Node, forward: Iterable[Node], *, is_retained: bool) -> None:
        self.is_retained = is_retained  # Whether a later pass may share its forward work.
        self.is_stepped = False  # Whether an optimizer has used it.
        self._loss = weakref.ref(loss) if loss.size == 1 else None
        self._serials = {node.serial for node in forward if node.buffer is None}  # Of its work.
        self._leaves: list[weakref.ref[Leaf]] = []

    def commit(self, gradients: Mapping[Leaf, Holder]) -> None:
        """Gives every leaf its new `.grad`, or none of them."""
        self._leaves = list(map(weakref.ref, gradients))
        self._serials.update(gradient._node.serial for gradient in gradients.values())
        actions: list[Action] = [(_pending.__setitem__, id(self), weakref.ref(self))]
        for leaf, gradient in gradients.items():
            record = Accumulation(self, () if leaf._grad is None else (leaf._grad._node,))
            state = {"_grad": gradient, "_accumulation": record, "_differentiated_at": Clock.ticks}
            actions.append((vars(leaf).update, state))
        at_once(actions)

    def leaves(self) -> Iterator[Leaf]:
        """Those whose `.grad` is still the one from this pass."""
        for each in self._leaves:
            if (
                (leaf := each()) is not None
                and leaf._accumulation
                and leaf._accumulation.by is self
            ):
                yield leaf

    def losses(self) -> list[Node]:
        """The single value that was differentiated, if anything still has it."""
        return [loss] if self._loss and (loss := self._loss()) else []

    def outputs(self) -> list[Node]:
        gradients = [node for leaf in self.leaves() for node in kept_as(leaf._grad._node)]
        return [node for node in (*gradients, *self.losses()) if node.buffer is None]

    def rows(self) -> list[Node]:
        """What is pending of the gradients that are kept as rows. Until it is computed, they
        keep the weights from before a step alive.
        """
        gradients = [leaf._grad._node for leaf in self.leaves()]
        parts = [node for each in gradients for node in kept_as(each) if node is not each]
        return [node for node in parts if node.buffer is None]

    def shares(self, work: Iterable[Node]) -> bool:
        """Whether some pending work includes part of its forward pass, or one of its gradients."""
        return not self._serials.isdisjoint([node.serial for node in work])

    def containers(self) -> list[Iterable[Node]]:
        """The collections of nodes that this pass keeps, for the donation analysis."""
        return [leaf._accumulation.earlier for leaf in self.leaves() if leaf._accumulation]


may_be_pending = _pending.__len__  # Quick, and zero only if none is.


def pending_passes() -> list[BackwardPass]:
    """A pass ends once it is on no leaf, even if a traceback still has it."""
    found = []
    for key, reference in _pending.copy().items() if _pending else ():
        if (each := reference()) and next(each.leaves(), None) is not None:
            found.append(each)
        elif _pending.get(key) is reference:
            _pending.pop(key, None)
    return found


def forget_computed_gradients(graph: Sequence[Node]) -> None:
    """Follows a plan, whose graph is empty if it was replayed."""
    for each in pending_passes():
        for leaf in each.leaves() if not graph or each.shares(graph) else ():
            if all(node.buffer is not None for node in kept_as(leaf._grad._node)):
                leaf._accumulation = None
