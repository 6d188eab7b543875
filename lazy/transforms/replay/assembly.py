"""Works out, from what a call built and changed, the trace that does the same again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from lazy import trees
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, Op
from lazy.scheduler.cache import record_of
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.capture.program import Captured, identity_of_array
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests.transactions import Transaction, pending_transactions
from lazy.tensor import Tensor
from lazy.transforms.replay import sharing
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
    rebinds: bool = False
    guards: Guards = field(default_factory=Guards)
    changes: dict[Place, Node | None] = field(default_factory=dict)
    assigned: dict[int, Node] = field(default_factory=dict)  # The new values of arguments.

    @property
    def before(self) -> list[tuple[Place, Node | None]]:
        return self.places.before

    @property
    def new_tensors(self) -> list[Tensor]:
        """Those in the output, each once, apart from arguments and the tensors in places."""
        others = {*map(id, self.arguments), *(id(place.tensor()) for place, _ in self.before)}
        tensors = (leaf for leaf in trees.leaves(self.output) if isinstance(leaf, Tensor))
        return list({id(each): each for each in tensors if id(each) not in others}.values())

    @property
    def returned(self) -> list[Node]:
        return [each._node for each in self.new_tensors]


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

    writes: list[Any] = [(p, number_of[node] if node else None) for p, node in call.changes.items()]
    trace = Trace(
        script=call.script,
        conditions=_conditions(call, reads),
        record=record_of(captured.program),
        stand_ins=Captured(
            captured.program, data, captured.scalars, list(map(stand_in, captured.nodes)), data
        ),
        live_scalars=_live_scalars(call, captured),
        arguments=arguments,
        reads=reads,
        results=list(map(stand_in, results)),
        writes=[each for each in writes if not call.places.is_replaced(each[0])],
        new_gradients=[each for each in writes if call.places.is_replaced(each[0])],
        assigned_arguments=[(n, number_of[node]) for n, node in call.assigned.items()],
        replaced=frozenset(replaced),
        rebinds=call.rebinds,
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


def _live_scalars(call: TracedCall, captured: Captured) -> dict[tuple[int, DType], list[int]]:
    slots: dict[tuple[int, DType], list[int]] = {}
    for slot, bits in enumerate(captured.scalars):
        if isinstance(bits, LiveBits) and bits.log() is call.script:
            slots.setdefault((bits.number, bits.dtype), []).append(slot)
    return slots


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
    survey = call.places
    passing = [*call.arguments, *survey.gradients.values()]
    outliving = survey.reached.union(map(id, call.arguments))
    discarded = [
        place
        for place, node in call.before
        if (old := survey.gradients.get(place)) is not None and survey.is_replaced(place)
        if old._node is not node and id(old) not in outliving
    ]
    return Conditions(
        call.guards,
        [(place, signature(node)) for place, node in unread if node],
        [tensor for tensor in bare if tensor is not None],
        list(survey.gradients),
        discarded,
        aliases(passing) if call.arguments and len(passing) > 1 else None,
        [(n, tensor) for n, tensor in enumerate(passing) if id(tensor) in survey.reached],
        frozenset(survey.reached.difference(map(id, passing))),
    )


def _builder(
    call: TracedCall, number_of: dict[Node, int]
) -> Callable[[list[Node], list[Any]], Any]:
    """What makes the function's output from a replay's results, numbers and arguments."""
    tensor_of = Tensor._of  # Binding a class method costs as much as a few guards.
    numbers = [number_of[node] for node in call.returned]
    link = sharing.linker(call.new_tensors)
    if numbers and isinstance(call.output, Tensor) and link is None:
        return lambda results, _: tensor_of(results[numbers[0]])
    # The new tensors go after the arguments, so that one that is returned twice is made once.
    last = [*call.arguments, *call.new_tensors]
    from_end = {id(each): n - len(last) for n, each in enumerate(last)}
    places = {id(place.tensor()): place for place, _ in call.before}

    def part(leaf: Any) -> Callable[[list[Any]], Any]:
        if id(leaf) in from_end:
            return itemgetter(from_end[id(leaf)])
        if type(leaf) is Live and leaf.log is call.script:
            return itemgetter(leaf.number)
        place = places.get(id(leaf))
        return (lambda _: place.tensor()) if place else (lambda _: leaf)

    parts = trees.map_leaves(part, call.output)

    def output(results: list[Node], values: list[Any]) -> Any:
        values += (tensors := [tensor_of(results[number]) for number in numbers])
        if link:
            link(tensors)
        return trees.map_leaves(lambda each: each(values), parts)

    return output
