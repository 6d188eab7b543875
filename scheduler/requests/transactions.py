"""Changes of state that happen whole or not at all, and can be undone until they are computed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lazy.graph.node import Node
from lazy.graph.traversal import needed
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.requests.frontier import Holder

if TYPE_CHECKING:
    from lazy.scheduler.capture.program import Captured

# Weak, because the tensors that a transaction wrote own it. Oldest first.
_pending: dict[int, Callable[[], Transaction | None]] = {}


class Write(NamedTuple):
    """A change to Python state that belongs to a transaction, such as a count of steps."""

    target: dict[Any, Any]
    key: object
    old: Any
    new: Any


class Writable(Holder):
    _transaction: Transaction | None = None  # The latest that wrote it.
    _grad: Any = None


class Transaction:
    """The (tensor, old, new) writes of an optimizer's step, a forward pass or a jitted call.

    Committing points the tensors at their new nodes, which are computed later, by one plan.
    Its containers are replaced and never changed, because a signal's handler may finish it.
    """

    def __init__(self, *, is_step: bool = True, captured: Captured | None = None) -> None:
        self.is_step = is_step  # Else it has what forward passes did to buffers.
        self.captured = captured  # The program of the outputs, if a replay of `jit` has it.
        self.budget = budget_for(())  # Only a refusal by this one undoes it.
        self.changes: dict[Node, Node] = {}  # The old node of each new one.
        self.tensors: dict[Node, weakref.ref[Writable]] = {}  # By new node.
        self.writes: list[Write] = []
        self.outputs: list[Node] = []  # The new nodes, and what is computed with them.
        self._graph: dict[Node, None] | None = None

    def commit(
        self,
        values: Mapping[Any, Node],
        writes: Sequence[Write] = (),
        outputs: Sequence[Node] = (),
        absorbed: Transaction | None = None,
    ) -> None:
        """Makes these writes, adds them to its own, and takes over those of another."""
        changes, tensors = self.changes.copy(), self.tensors.copy()
        actions: list[Action] = [(each.target.__setitem__, each.key, each.new) for each in writes]
        if absorbed:
            changes, tensors = absorbed.changes | changes, absorbed.tensors | tensors
            actions += absorbed._actions_to_finish()
        others = [node for node in self.outputs if node not in changes]
        for tensor, new in values.items():
            old = tensor._node
            # A tensor that is written twice keeps its first value and its last.
            if old in tensors and tensors[old]() is tensor:
                del tensors[old]
                old = changes.pop(old)
            changes[new], tensors[new] = old, weakref.ref(tensor)
            actions += tensor._actions_to_hold(new)
        owners = (
            filter(_is_alive, (each() for each in absorbed.tensors.values())) if absorbed else ()
        )
        if not self.captured:
            actions += [(setattr, tensor, "_transaction", self) for tensor in (*values, *owners)]
        results = outputs if self.captured else [*changes, *others, *outputs]
        state = {"changes": changes, "tensors": tensors, "writes": [*self.writes, *writes]}
        state |= {"outputs": [*dict.fromkeys(results)], "_graph": None}
        actions += [(vars(self).update, state), (_pending.pop, id(self), None)]
        # The outputs of a replay have no inputs, so nothing else could compute them.
        reference = (lambda: self) if self.captured else weakref.ref(self)
        at_once([*actions, (_pending.__setitem__, id(self), reference)])

    @property
    def is_pending(self) -> bool:
        return any(
            node.buffer is None for node in (self.outputs if self.captured else self.changes)
        )

    @property
    def graph(self) -> dict[Node, None]:
        """The pending work behind the outputs, in order."""
        if self._graph is None:
            self._graph = {node: None for node in needed(self.outputs) if node.buffer is None}
        return self._graph

    def containers(self) -> list[Iterable[Node]]:
        """The collections of nodes that this transaction keeps, for the donation analysis."""
        own: list[Iterable[Node]] = [self.changes, self.changes.values(), self.tensors]
        return [*own, self.outputs, self._graph or ()]

    def finish(self) -> None:
        """Lets go of the old values, once the new ones are computed."""
        at_once(self._actions_to_finish())

    def _actions_to_finish(self) -> list[Action]:
        state: dict[str, Any] = {"changes": {}, "tensors": {}, "writes": [], "outputs": []}
        state |= {"_graph": None, "captured": None}
        return [(vars(self).update, state), (_pending.pop, id(self), None)]

    def actions_to_undo(self) -> list[Action]:
        """Those for its Python state. The caller points the tensors back."""
        actions: list[Action] = [
            (each.target.__setitem__, each.key, each.old) for each in reversed(self.writes)
        ]
        return [*actions, *self._actions_to_finish()]


def _is_alive(tensor: object) -> bool:
    return tensor is not None


may_be_pending = _pending.__len__  # Quick, and zero only if none is.


def pending_transactions() -> list[Transaction]:
    """Oldest first."""
    found = []
    for key, reference in _pending.copy().items() if _pending else ():
        if (transaction := reference()) is None:
            if _pending.get(key) is reference:
                _pending.pop(key, None)
        elif transaction.is_pending:
            found.append(transaction)
        else:
            transaction.finish()
    return found


def promised_nodes() -> set[Node]:
    """What the pending transactions will store, which a later one can take as given."""
    return {node for each in pending_transactions() for node in each.outputs}
