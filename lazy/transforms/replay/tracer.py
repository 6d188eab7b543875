"""Calls a function once, notes what it built and changed, and judges whether a replay could."""

from __future__ import annotations

import gc
import weakref
from collections import Counter
from collections.abc import Callable
from enum import Enum
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from lazy import trees
from lazy.graph.node import Node, Tracking
from lazy.graph.ops import Op
from lazy.graph.traversal import needed
from lazy.scheduler.atomic import setting
from lazy.scheduler.capture.program import will_repeat
from lazy.scheduler.memory.budget import BudgetError
from lazy.scheduler.realize import building_together, finish, realize, traced_updates
from lazy.scheduler.requests import frontier
from lazy.scheduler.requests.transactions import pending_transactions
from lazy.tensor import Tensor
from lazy.tracing import recorder
from lazy.transforms.replay.arguments import Arguments, Substitution, aliases
from lazy.transforms.replay.assembly import Call, assemble
from lazy.transforms.replay.bindings import Reach
from lazy.transforms.replay.numbers import plain
from lazy.transforms.replay.places import survey
from lazy.transforms.replay.script import Script
from lazy.transforms.replay.trace import Trace

# What a replay can return. Any other object may hide a number, or be changed by the caller.
_DATA = (Tensor, Number, str, bytes, Enum, np.generic, np.dtype)


class Outcome(NamedTuple):
    output: Any
    trace: Trace | None  # None if no call of this kind can be replayed.
    is_complete: bool = False  # Whether the trace does all that the call did.


def trace_call(function: Callable[..., Any], given: Arguments, past: list[Any]) -> Outcome:
    finish(pending_transactions())
    realize([each._node for each in given.tensors])
    # Each argument gets a node of its own, which tells it from a tensor that is closed over.
    own = [_own_node(each._node) for each in given.tensors]
    inputs = [own[first] for first in aliases(given.tensors)]
    reach = Reach([function, *given.others()])
    call = Call(given.tensors, inputs, Script(given.numbers, past), reach, survey())
    del own, inputs, reach

    handed_out = _observe(function, given, call)
    output = trees.map_leaves(plain, call.output)
    is_data = all(isinstance(leaf, _DATA) for leaf in trees.leaves(output))
    if call.has_changed_containers or not is_data or _keeps_history(call):
        return Outcome(output, None)
    is_complete = _is_complete(call, handed_out)
    with setting(will_repeat, True):
        trace, results = assemble(call, is_complete)
        earlier = _earlier_values(call)
        del call  # It holds the old values, which the plan may now write over.
        try:
            realize(results)
        except (IndexError, BudgetError):
            # As after a replay. A running total that kept a bad label would fail every later call.
            for node in needed(results):
                for tensor in earlier.get((id(node), node.serial), ()):
                    tensor._point_at(node)
            raise
    return Outcome(output, trace, is_complete)


def _earlier_values(call: Call) -> dict[tuple[int, int], list[Tensor]]:
    """The tensors that no update would roll back, by the id and serial of the node each had."""
    stepped = {node for update in pending_transactions() for node in update.changes}
    pairs = [(call.inputs[number], call.arguments[number]) for number in call.assigned]
    for place, node in call.before:
        is_changed = place in call.changes and call.changes[place] not in stepped
        if node and is_changed and not place.is_gradient and (tensor := place.tensor()) is not None:
            pairs.append((node, tensor))
    earlier: dict[tuple[int, int], list[Tensor]] = {}
    for node, tensor in pairs:
        earlier.setdefault((id(node), node.serial), []).append(tensor)
    return earlier


def _own_node(node: Node) -> Node:
    own = Node(Op.DATA, (), node.shape, node.dtype)
    own.buffer, own.origin, own.device = node.buffer, node.origin, node.device
    return own


def _observe(
    function: Callable[..., Any], given: Arguments, call: Call
) -> list[weakref.ref[Tensor]]:
    """Fills in the call. Gives the tensors that went in or came out, which nothing here keeps."""
    stand_ins = {node: Tensor._of(node) for node in call.inputs}
    arguments = [stand_ins[node] for node in call.inputs]
    substitution = Substitution(given, arguments, call.script.arguments)
    try:
        with (
            setting(recorder, call.script),
            setting(traced_updates, call.updates),
            setting(building_together, True),
        ):
            output = substitution.call(function)
    finally:
        call.script.is_open = False
        _note_changes(call)
        for number, stand_in in enumerate(arguments):
            if stand_in._node is not call.inputs[number]:
                call.assigned[number] = stand_in._node
                _take_over(given.tensors[number], stand_in)
    call.has_changed_containers = substitution.has_changed_containers
    call.output = trees.map_leaves(_copy_unless_live, output)
    existing = {id(place.tensor()) for place, _ in call.before}
    handed_out = [*arguments, *_tensors_in(output)]
    return [weakref.ref(each) for each in handed_out if id(each) not in existing]


def _note_changes(call: Call) -> None:
    for place, node in call.before:
        if place.owner() is None or place.node() is node:
            continue
        if call.script.assigned.isdisjoint([id(place.owner()), id(place.tensor())]):
            # Another thread's. Had the function read its new value, that would pass for a constant.
            call.is_disturbed |= id(place.owner()) in map(id, call.reach.tensors)
        else:
            call.changes[place] = place.node()


def _take_over(tensor: Tensor, stand_in: Tensor) -> None:
    if stand_in._is_variable:
        tensor._become_variable(stand_in._node)
        tensor._grad = stand_in._grad
    else:
        tensor._point_at(stand_in._node)


def _copy_unless_live(leaf: Any) -> Any:
    is_plain = isinstance(leaf, Tensor) and leaf._node.tracking is not Tracking.LIVE
    return leaf.copy() if is_plain else leaf


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, Tensor)]


def _keeps_history(call: Call) -> bool:
    """Whether a later backward pass may need the graph, which a replay does not build."""
    written = (node for node in call.changes.values() if node and node.op is not Op.VARIABLE)
    left = [*written, *call.assigned.values(), *call.returned]
    return any(node.tracking is Tracking.LIVE for node in left)


def _is_complete(call: Call, handed_out: list[weakref.ref[Tensor]]) -> bool:
    """Whether the call left no tensor where a replay would not put one."""
    known = Counter([*call.returned, *call.assigned.values(), *call.changes.values()])
    old = {node for _, node in call.before}

    def has_strays() -> bool:
        new = (node for node in frontier.held_and_pending() if node not in old)
        is_kept = any(tensor() is not None for tensor in handed_out)
        return is_kept or any(node.handles > known[node] for node in new)

    if call.is_disturbed or not call.reach.bindings_to(call.reach.tensors).hold():
        return False
    if not has_strays():
        return True
    gc.collect()  # They may be in dead cycles.
    return not has_strays()
