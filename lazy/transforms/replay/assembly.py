"""Works out, from what a call built and changed, the trace that does the same again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lazy import trees
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, Op
from lazy.scheduler.cache import record_of
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.capture.program import Captured, identity_of_array
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests.transactions import Transaction, pending_transactions
from lazy.tensor import Tensor
from lazy.transforms.replay.arguments import aliases
from lazy.transforms.replay.guards import Guards
from lazy.transforms.replay.numbers import Live, LiveBits
from lazy.transforms.replay.places import Place, PlaceSurvey
from lazy.transforms.replay.script import Script
from lazy.transforms.replay.trace import Conditions, SlotSource, Trace, signature, stand_in


@dataclass
class TracedCall:
    """What a traced call found, and then what it left."""

    arguments: Sequence[Tensor]
    inputs: list[Node]  # The node that stood for each argument.
    script: Script
    places: PlaceSurvey

    output: Any = None
    guards: Guards = field(default_factory=Guards)
    changes: dict[Place, Node | None] = field(default_factory=dict)
    assigned: dict[int, Node] = field(default_factory=dict)  # The new values of arguments.

    @property
    def before(self) -> list[tuple[Place, Node | None]]:
        return self.places.before

    @property
    def returned(self) -> list[Node]:
        """Of the new tensors. A replay gives back an older tensor itself."""
        older = self.places.reached.union(map(id, self.arguments))
        tensors = (leaf for leaf in trees.leaves(self.output) if isinstance(leaf, Tensor))
        return [each._node for each in tensors if id(each) not in older]


def assemble(call: TracedCall, is_complete: bool) -> tuple[Trace, list[Node]]:
    """The trace, and the nodes of this call's results. An incomplete one is only for `explain`."""
    # In the order in which a request lists them, so that replays share this call's plan.
    written = filter(None, call.changes.values())
    wanted = dict.fromkeys([*written, *call.assigned.values(), *call.returned])
    transactions = [
        each for each in pending_transactions() if not wanted.keys().isdisjoint(each.outputs)
    ]
    results = list(
        dict.fromkeys([*(node for each in transactions for node in each.outputs), *wanted])
    )
    number_of = {node: number for number, node in enumerate(results)}

    captured = capture(results, ambient_device(), _starting_values(call, transactions))
    arguments, reads = _sources(call, captured)
    varying = {slot for slot, _ in [*arguments, *reads]}
    data = [
        node if is_complete and slot not in varying else stand_in(node)
        for slot, node in enumerate(captured.data)
    ]
    only_places = {slot: places[0][0] for slot, places in reads if len(places) == 1}
    overwritten = {slot: place for slot, place in only_places.items() if place in call.changes}
    replaced = {*overwritten, *(slot for slot, number in arguments if number in call.assigned)}
    # The state that an optimizer starts with has no place yet.
    stepped = {node.serial for each in transactions for node in each.changes.values()}
    replaced |= {n for n, node in enumerate(captured.data) if node.serial in stepped} - varying

    trace = Trace(
        script=call.script,
        conditions=_conditions(call, reads),
        record=record_of(captured.program),
        stand_ins=Captured(
            captured.program, data, captured.scalars, list(map(stand_in, captured.nodes)), data
        ),
        live_scalars=[
            (slot, bits.number, bits.dtype)
            for slot, bits in enumerate(captured.scalars)
            if isinstance(bits, LiveBits) and bits.log is call.script
        ],
        arguments=arguments,
        reads=reads,
        results=list(map(stand_in, results)),
        writes=[(place, number_of[node] if node else None) for place, node in call.changes.items()],
        assigned_arguments=[(n, number_of[node]) for n, node in call.assigned.items()],
        replaced=frozenset(replaced),
        output=_builder(call, number_of),
    )
    return trace, results


def _starting_values(call: TracedCall, transactions: list[Transaction]) -> set[Node]:
    """Those from before the call, and the constants with which an optimizer starts its state."""
    values = {node for _, node in call.before if node}

    def is_constant(node: Node) -> bool:
        while node.op in MARKERS and node.inputs and node not in values:
            node = node.inputs[0]
        is_filled = node.op in (Op.LITERAL, Op.SCALAR) and not isinstance(node.params, LiveBits)
        return is_filled and node not in values

    replaced = (node for each in transactions for node in each.changes.values())
    return values.union(filter(is_constant, replaced))


def _sources(
    call: TracedCall, captured: Captured
) -> tuple[list[tuple[int, int]], list[SlotSource]]:
    """The slots that arguments fill, and those that places do. The rest are constants."""
    slots = {identity_of_array(node): slot for slot, node in enumerate(captured.data)}
    given = ((slots.get(identity_of_array(node)), n) for n, node in enumerate(call.inputs))
    places: defaultdict[int, list[tuple[Place, object]]] = defaultdict(list)
    for place, node in call.before:
        if node and (slot := slots.get(identity_of_array(node))) is not None:
            places[slot].append((place, signature(node)))
    return [(slot, n) for slot, n in given if slot is not None], [
        *map(SlotSource._make, places.items())
    ]


def _conditions(call: TracedCall, reads: list[SlotSource]) -> Conditions:
    read = {place for _, places in reads for place, _ in places}
    # The function may have looked at the shape of a tensor, or passed it over for its gradient.
    unread = [(place, node) for place, node in call.before if place not in read]
    bare = (place.owner() for place, node in unread if node is None)
    named = call.places.reached | call.places.gradients
    return Conditions(
        call.guards,
        [(place, signature(node)) for place, node in unread if node],
        [tensor for tensor in bare if tensor is not None],
        aliases(call.arguments) if len(call.arguments) > 1 else None,
        [(n, tensor) for n, tensor in enumerate(call.arguments) if id(tensor) in named],
        frozenset(call.places.reached.difference(map(id, call.arguments))),
    )


def _builder(
    call: TracedCall, number_of: dict[Node, int]
) -> Callable[[list[Node], list[Any]], Any]:
    """What makes the function's output from a replay's results, numbers and arguments."""
    tensor_of = Tensor._of  # Binding a class method costs as much as a few guards.
    from_end = {id(each): n - len(call.arguments) for n, each in enumerate(call.arguments)}

    def part(leaf: Any) -> Callable[[list[Node], list[Any]], Any]:
        if (position := from_end.get(id(leaf))) is not None:
            return lambda _, values: values[position]
        if isinstance(leaf, Tensor) and id(leaf) not in call.places.reached:
            result = number_of[leaf._node]
            return lambda results, _: tensor_of(results[result])
        if type(leaf) is Live and leaf.log is call.script:
            return lambda _, values: values[leaf.number]
        return lambda *_: leaf

    parts = trees.map_leaves(part, call.output)
    if callable(parts):
        return parts  # type: ignore[no-any-return]
    return lambda results, values: trees.map_leaves(lambda each: each(results, values), parts)
