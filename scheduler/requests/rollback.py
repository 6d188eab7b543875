"""Undoes the transactions that cannot be computed, and repairs what was built on them.

No node changes. Tensors are pointed back at their old nodes, or at copies of their graphs in which
the old values stand for the new.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from typing import Any

from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.traversal import downstream, needed, topological
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.autodiff import custom
from lazy.scheduler.requests import frontier
from lazy.scheduler.requests.backward_passes import GRADIENT, Leaf, pending_passes
from lazy.scheduler.requests.donation import Donated
from lazy.scheduler.requests.transactions import Transaction, pending_transactions

# `lazy.torch` has writes of its own to undo, given the held graph and the nodes that are spoiled.
other_undoings: list[Callable[[Sequence[Node], Set[Node]], list[Action]]] = []


def roll_back(failed: Sequence[Transaction], fault: Node | None = None) -> None:
    """Undoes these transactions, and all that needs them or the node that raised an error."""
    undone = _with_dependents(failed, fault)
    old_values: dict[Node, Node] = {}
    for transaction in undone:
        for new, old in transaction.changes.items():
            old_values[new] = old_values.get(old, old)
    written = [(new, each()) for t in undone for new, each in t.tensors.items()]
    tensors: list[Any] = [*frontier.holders(), *(each for _, each in written if each is not None)]
    graph = topological(
        [each._node for each in tensors],
        lambda node: () if node.buffer or node in old_values else _sources(node),
    )
    faults = _equal_checks(graph, fault) if fault else set()
    spoiled = downstream(graph, {*faults, *old_values})

    actions = _gradients_undone(spoiled.__contains__)
    replayed = {new for each in undone if each.captured for new in each.changes}
    for new, tensor in written:
        # A step's gradients go with it, or every later step would add to them.
        if isinstance(tensor, Leaf) and new.op is Op.VARIABLE and new not in replayed:
            actions += tensor._actions_to_set_gradient(None)
    repaired = _repaired(graph, old_values, fault, faults)
    for tensor in tensors:
        if tensor._node in repaired:
            actions += tensor._actions_to_hold(repaired[tensor._node])
    for undoing in other_undoings if faults else ():
        actions += undoing(graph, spoiled)
    at_once([*actions, *(action for each in reversed(undone) for action in each.actions_to_undo())])


def _sources(node: Node) -> Sequence[Node]:
    """What its value is computed from, and what a custom rule for its gradient reads."""
    return (*node.inputs, node.params) if custom.has_rule(node) else node.inputs


def _equal_checks(graph: Sequence[Node], fault: Node) -> set[Node]:
    """The node that raised, and those that check the same values, as PyTorch's backward ops do."""
    if fault.op is not Op.CHECKED:
        return {fault}
    checks = [node for node in graph if node.op is Op.CHECKED and node.params == fault.params]
    numbers: dict[object, int] = {}
    value: dict[Node, int] = {}
    for node in needed([fault, *checks]):
        if node.buffer or node.op is Op.CALL:
            key: object = node.serial, id(node.buffer)
        else:
            key = node.op, node.shape, node.dtype, node.params, *map(value.get, node.inputs)
        value[node] = numbers.setdefault(key, len(numbers))
    return {node for node in (fault, *checks) if value[node] == value[fault]}


def _with_dependents(failed: Sequence[Transaction], fault: Node | None) -> list[Transaction]:
    undone, lost = [], {fault}
    for transaction in pending_transactions():
        if transaction in failed or not transaction.graph.keys().isdisjoint(lost):
            undone.append(transaction)
            lost.update(transaction.changes)
    return undone


def _gradients_undone(is_spoiled: Callable[[Node], bool]) -> list[Action]:
    """Leaves go back to their gradients before a spoiled pass, so earlier batches still count."""
    actions: list[Action] = []
    for backward_pass in pending_passes():
        if not any(map(is_spoiled, backward_pass.outputs())):
            continue
        for leaf in backward_pass.leaves():
            assert leaf._accumulation
            gradient = None
            for node in leaf._accumulation.earlier:
                if not (is_spoiled(node) or isinstance(node.buffer, Donated)):
                    gradient = leaf._grad.__new__(type(leaf._grad))
                    gradient._hold(build.mark(Op.DETACH, node, GRADIENT))
            actions += leaf._actions_to_set_gradient(gradient)
    return actions


def _repaired(
    graph: Sequence[Node], old_values: dict[Node, Node], fault: Node | None, faults: Set[Node]
) -> dict[Node, Node]:
    """What stands for each node that was built on an undone value.

    A parameter that was updated by hand from the fault gets its last good value, and an array that
    was assigned to at a bad index is as if that line had raised.
    """
    repaired, broken = old_values.copy(), set(faults)
    good: dict[int, Node] = {}  # By the id of the parameter.
    for node in graph:
        owner = id(node.params()) if node.op is Op.VARIABLE else None
        if node in repaired or node in faults:
            continue
        if node.buffer is None and not broken.isdisjoint(node.inputs):
            if owner in good:
                repaired[node] = good[owner]
            elif _is_bad_assignment(node, fault) and node.inputs[0] not in broken:
                repaired[node] = repaired.get(node.inputs[0], node.inputs[0])
            else:
                broken.add(node)
            continue
        if node.buffer is None and not repaired.keys().isdisjoint(_sources(node)):
            repaired[node] = node.with_inputs([repaired.get(each, each) for each in node.inputs])
            if custom.has_rule(node):
                repaired[node].params = repaired.get(node.params, node.params)
        if owner is not None:
            good[owner] = repaired.get(node, node)
    return repaired


def _is_bad_assignment(node: Node, fault: Node | None) -> bool:
    if node.op is not Op.SCATTER or fault is None or fault.op is not Op.CHECKED:
        return False
    is_assignment = node.params is None or any(
        each.params is build.ADDED_AT for each in fault.inputs
    )
    return is_assignment and not (node.origin and node.origin.is_backward)
