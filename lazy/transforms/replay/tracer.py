"""Calls a function once, notes what it built and changed, and judges whether a replay could."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from lazy import trees
from lazy.graph import build
from lazy.graph.collector import with_collector_paused
from lazy.graph.node import Node, Tracking
from lazy.graph.ops import Op
from lazy.graph.traversal import needed, topological
from lazy.scheduler import attempts
from lazy.scheduler.atomic import setting
from lazy.scheduler.capture.program import identity_of_array, will_repeat
from lazy.scheduler.memory.budget import BudgetError
from lazy.scheduler.realize import (
    before_read,
    building_together,
    finish,
    in_turn,
    realize,
    traced_transactions,
)
from lazy.scheduler.requests.rollback import roll_back
from lazy.scheduler.requests.transactions import Transaction, pending_transactions
from lazy.tensor import Tensor
from lazy.tracing import recorder
from lazy.transforms.replay import sharing
from lazy.transforms.replay.arguments import CallArguments, Substitution, aliases
from lazy.transforms.replay.assembly import TracedCall, assemble
from lazy.transforms.replay.numbers import Live, plain
from lazy.transforms.replay.observer import CallObserver
from lazy.transforms.replay.places import PlaceSurvey
from lazy.transforms.replay.reach import Reach
from lazy.transforms.replay.script import Script
from lazy.transforms.replay.trace import Trace
from lazy.transforms.replay.unwrapping import Unwrapping

# What a replay can return. Any other object may hide a number, or be changed by the caller.
_DATA = (Tensor, Number, str, bytes, Enum, np.generic, np.dtype)


class TraceOutcome(NamedTuple):
    output: Any
    trace: Trace | None  # With an obstacle, it serves only `explain`.
    obstacle: str | None  # Why the call cannot be replayed.


def trace_call(function: Callable[..., Any], given: CallArguments, past: list[Any]) -> TraceOutcome:
    in_turn(attempts.settle)
    realize([each._node for each in given.tensors])
    # Each argument gets a node of its own, which tells it from a tensor that has the same value.
    own = [_own_node(each._node) for each in given.tensors]
    inputs = [own[first] for first in aliases(given.tensors)]
    places = PlaceSurvey(given.tensors)
    call = TracedCall(given.tensors, inputs, Script(given.numbers, past), places)
    observer = CallObserver(call.script, Reach(places.add))
    del own, inputs, places

    _observe(function, given, call, observer)
    if obstacle := observer.obstacle or _unfit_results(call, observer.reach):
        return TraceOutcome(Unwrapping(observer.reach.has).of(call.output), None, obstacle)
    call.rebinds = observer.has_rebound
    output = trees.map_leaves(plain, call.output) if _has_stand_ins(call.output) else call.output
    _part_shared_values(call)
    obstacle = _unrepeatable_changes(call, observer) or _unknown_input(call, observer.began)
    is_complete = obstacle is None
    del observer
    with setting(will_repeat, True):
        trace: Trace | None
        trace, results = assemble(call, is_complete)
        if is_complete and any(node.was_computed for node in trace.stand_ins.data):
            # A value that another thread or a signal's handler has computed would be a constant.
            trace, obstacle = None, "its results were computed while it was being traced"
        earlier, steps = _earlier_values(call), _transactions_behind(results)
        del call  # It holds the old values, which the plan may now write over.
        try:
            realize(results)
        except (IndexError, BudgetError):
            # As after a replay. A running total that kept a bad label would fail every later call.
            in_turn(roll_back, steps)
            for node in needed(results):
                for tensor in earlier.get((id(node), node.serial), ()):
                    tensor._point_at(node)
            raise
    return TraceOutcome(output, trace, obstacle)


def _transactions_behind(results: list[Node]) -> list[Transaction]:
    return [each for each in pending_transactions() if not set(results).isdisjoint(each.changes)]


def _earlier_values(call: TracedCall) -> dict[tuple[int, int], list[Tensor]]:
    """The tensors that no transaction rolls back, by the id and serial of the node each had."""
    stepped = {node for each in pending_transactions() for node in each.changes}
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


@with_collector_paused  # Else other objects' finalizers would pass for the function's own code.
def _observe(
    function: Callable[..., Any], given: CallArguments, call: TracedCall, observer: CallObserver
) -> None:
    """Makes the call, with the caller's own tensors, and fills in what it left."""
    substitution = Substitution(given, call.script.arguments)
    deferred: list[Transaction] = []
    observer.note_use(function, getattr(function, "__name__", type(function).__name__))
    for each in given.others:
        observer.note_use(each, f"<{type(each).__name__} argument>")
    arguments = [
        (each, each._node, own) for each, own in zip(given.tensors, call.inputs, strict=True)
    ]
    # Pointing a base elsewhere takes the nodes from its views.
    bases_first = sorted(arguments, key=lambda each: each[0]._view is not None)
    try:
        for tensor, _, own in bases_first:
            tensor._point_at(own)
        with (
            setting(recorder, observer),
            setting(traced_transactions, deferred),
            setting(before_read, partial(_stop_deferring, observer, deferred)),
            setting(building_together, True),
        ):
            call.output = observer.observe(partial(substitution.call, function))
    finally:
        for number, (tensor, _, own) in enumerate(arguments):
            if tensor._node is not own:
                call.assigned[number] = tensor._node
        for tensor, original, _ in [each for each in bases_first if each[0]._node is each[2]]:
            tensor._point_at(original)
        if substitution.has_changed_containers:
            observer.obstacle = observer.obstacle or "it changes a list or dict that is an argument"
            Unwrapping(observer.reach.has).of((given.args, given.kwargs))
        # With the script open: a number that was stored may only happen to equal the old one.
        observer.reach.unwrap_numbers()
        call.script.is_open = False


def _stop_deferring(observer: CallObserver, deferred: list[Transaction]) -> None:
    """The function wants a tensor's value, so the rest of the call computes as a plain one does."""
    observer.refuse("it reads the value of a tensor")
    traced_transactions.set(None)
    while deferred:
        finish([deferred.pop(0)])


def _has_stand_ins(output: Any) -> bool:
    return any(type(leaf) is Live for leaf in trees.leaves(output))


def _unfit_results(call: TracedCall, reach: Reach) -> str | None:
    """Why a replay could not give what the call returned, or the history that it left."""
    waiting = [call.output]
    for value in waiting:
        if type(value) in (list, dict) and reach.has(value):
            return f"it returns a {type(value).__name__} that outlives the call"
        if type(value) in (list, dict) or isinstance(value, tuple):
            waiting += value.values() if type(value) is dict else value
        elif value is not None and not isinstance(value, _DATA):
            return f"it returns an object of type {type(value).__name__}"
    left = [
        *(node for place, old in call.before if (node := place.node()) and node is not old),
        *call.assigned.values(),
    ]
    written = [
        node for node in left if node.op is not Op.VARIABLE or node in call.assigned.values()
    ]
    outliving = [*call.arguments, *(place.tensor() for place, _ in call.before)]
    if sharing.views_any(call.new_tensors, outliving):
        return "it returns a view of a tensor that outlives the call"
    if sharing.share_a_picked_base(call.new_tensors):
        return "it returns views of one tensor, one of them at a computed position"
    changed = [place.tensor() for place, old in call.before if place.node() is not old]
    changed += [call.arguments[number] for number in call.assigned]
    if not sharing.are_apart([each for each in changed if each is not None], outliving):
        return "it writes to a view that outlives the call, or to the base of one that it uses"
    if any(type(each) is not Tensor for each in call.new_tensors):
        return "it returns a new instance of a subclass of Tensor"
    if any(node.tracking is Tracking.LIVE for node in (*written, *call.returned)):
        return "it leaves a tensor with history for a later backward()"
    return None


def _part_shared_values(call: TracedCall) -> None:
    """Gives each tensor that was assigned to a node of its own, by which a write is undone."""
    changed = [place.tensor() for place, node in call.before if place.node() is not node]
    seen: set[Node] = set()
    for tensor in dict.fromkeys([*changed, *(call.arguments[n] for n in call.assigned)]):
        if tensor is not None:
            if tensor._node in seen:
                with setting(building_together, True):
                    tensor._point_at(build.mark(Op.DETACH, tensor._node))
            seen.add(tensor._node)
    call.assigned = {number: call.arguments[number]._node for number in call.assigned}


def _unrepeatable_changes(call: TracedCall, observer: CallObserver) -> str | None:
    """Fills in the call's changes and guards, and says which change a replay would not make."""
    is_disturbed = False
    for place, node in call.before:
        if place.owner() is None or (place.node() is node and not call.places.is_replaced(place)):
            continue
        if observer.assigned.isdisjoint([id(place.owner()), id(place.tensor())]):
            is_disturbed = True  # Had the function read the new value, it would seem a constant.
        else:
            call.changes[place] = place.node()

    call.guards = observer.reach.guards()
    if changed := call.guards.first_change():
        return f"it changes {changed}"
    if is_disturbed:
        return "another thread assigned to one of its tensors"
    fresh = [each for each in trees.leaves(call.output) if isinstance(each, Tensor)]
    unwatched = (each for each in (*call.arguments, *fresh) if not observer.reach.has(each))
    if any(map(sharing.has_own_state, unwatched)):
        return "it sets an attribute of a tensor that is an argument or a result"
    known = {*map(id, [*call.arguments, *fresh, *call.places.gradients.values()])}
    known.update(id(each.tensor()) for each, _ in call.before)
    if any(each() is not None and id(each()) not in known for each in observer.overwritten):
        return "it assigns to a tensor that it does not reach by a name"
    return observer.blind_spot()


def _unknown_input(call: TracedCall, began: int) -> str | None:
    """An older node that no argument or place accounts for would pass for a constant."""
    known = {*call.inputs, *(node for _, node in call.before if node)}
    arrays = set(map(identity_of_array, known))

    def sources(node: Node) -> tuple[Node, ...]:
        # A marker or a check of indices has the serial of its input.
        is_new = node.serial > began or any(each.serial == node.serial for each in node.inputs)
        return node.inputs if is_new and node.buffer is None and node not in known else ()

    results = [*filter(None, call.changes.values()), *call.assigned.values(), *call.returned]
    for node in topological(results, sources):
        if node.serial <= began and not sources(node) and identity_of_array(node) not in arrays:
            return f"it reads a tensor, made at {node.origin}, that it does not reach by a name"
    return None
