"""Works out, from what a call built and changed, the trace that does the same again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lazy import trees
from lazy.graph.node import Node
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.capture.program import Captured, identity_of_array
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests.transactions import Transaction, pending_transactions
from lazy.tensor import Tensor
from lazy.transforms.replay.arguments import aliases
from lazy.transforms.replay.bindings import Reach
from lazy.transforms.replay.numbers import Live, LiveBits, plain
from lazy.transforms.replay.places import Place
from lazy.transforms.replay.script import Script
from lazy.transforms.replay.trace import Conditions, Read, Trace, signature, stand_in


@dataclass
class Call:
    """What a traced call found, and then what it left."""

    arguments: Sequence[Tensor]
    inputs: list[Node]  # The node that stood for each argument.
    script: Script
    reach: Reach
    before: list[tuple[Place, Node | None]]

    output: Any = None
    changes: dict[Place, Node | None] = field(default_factory=dict)
    assigned: dict[int, Node] = field(default_factory=dict)  # The new values of arguments.
    updates: list[Transaction] = field(
        default_factory=list
    )  # Those that it asked to have computed.
    has_changed_containers: bool = False
    is_disturbed: bool = False  # Whether another thread changed a tensor within its reach.

    @property
    def returned(self) -> list[Node]:
        return [leaf._node for leaf in trees.leaves(self.output) if isinstance(leaf, Tensor)]


def assemble(call: Call, is_complete: bool) -> tuple[Trace, list[Node]]:
    """The trace, and the nodes of this call's results. An incomplete one is only for `explain`."""
    # In the order in which a request lists them, so that replays share this call's plan.
    written = filter(None, call.changes.values())
    wanted = dict.fromkeys([*written, *call.assigned.values(), *call.returned])
    updates = [
        each for each in pending_transactions() if not wanted.keys().isdisjoint(each.outputs)
    ]
    results = list(dict.fromkeys([*(node for each in updates for node in each.outputs), *wanted]))
    number_of = {node: number for number, node in enumerate(results)}

    captured = capture(results, ambient_device(), _starting_values(call, updates))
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
    stepped = {node.serial for update in updates for node in update.changes.values()}
    replaced |= {n for n, node in enumerate(captured.data) if node.serial in stepped} - varying

    trace = Trace(
        script=call.script,
        conditions=_conditions(call, arguments, reads, is_complete),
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
        output=_builder(call.output, number_of, call.script),
        counts=_counts(dict.fromkeys([*call.updates, *updates])),
    )
    return trace, results


def _counts(transactions: Iterable[Transaction]) -> list[tuple[dict[Any, Any], object, int]]:
    """The last write to each count of steps. From now on these hold plain numbers."""
    last = {}
    for transaction in transactions:
        for target, key, _, new in transaction.writes:
            last[id(target), key], target[key] = (target, key, new.number), plain(new)
        transaction.writes = [each._replace(old=plain(each.old)) for each in transaction.writes]
    return list(last.values())


def _starting_values(call: Call, updates: list[Transaction]) -> set[Node]:
    """Those from before the call, and those with which an optimizer starts its state."""
    values = {node for _, node in call.before if node}
    values.update(node for update in updates for node in update.changes.values())
    return values.difference(*(update.changes for update in (*updates, *call.updates)))


def _sources(call: Call, captured: Captured) -> tuple[list[tuple[int, int]], list[Read]]:
    """The slots that arguments fill, and those that places do. The rest are constants."""
    slots = {identity_of_array(node): slot for slot, node in enumerate(captured.data)}
    given = ((slots.get(identity_of_array(node)), n) for n, node in enumerate(call.inputs))
    places: defaultdict[int, list[tuple[Place, object]]] = defaultdict(list)
    for place, node in call.before:
        if node and (slot := slots.get(identity_of_array(node))) is not None:
            places[slot].append((place, signature(node)))
    return [(slot, n) for slot, n in given if slot is not None], [*map(Read._make, places.items())]


def _conditions(
    call: Call, arguments: list[tuple[int, int]], reads: list[Read], is_complete: bool
) -> Conditions:
    read = {place for _, places in reads for place, _ in places}
    used = [place.owner() for place in (*read, *call.changes)]
    # A function that passed over a tensor for having no gradient has not used it, but might.
    near = set(map(id, [*used, *call.reach.tensors]))
    unread = [
        (place, signature(node))
        for place, node in call.before
        if place not in read
        and (id(place.owner()) in near if place.is_gradient else place in call.changes)
    ]

    written = {id(place.tensor()) for place in call.changes}
    closed_over = written | {id(place.tensor()) for place in read if call.assigned}
    for number in {*call.assigned, *(number for _, number in arguments)}:
        if id(call.arguments[number]) in (closed_over if number in call.assigned else written):
            raise ValueError(
                "a jitted function changed a tensor that it has both as an argument and by "
                "another name; pass a copy() of it, or use only one of the two"
            )
    has_aliases = len(set(call.inputs)) < len(call.inputs)
    bindings = call.reach.bindings_to(used if is_complete else ())
    return Conditions(
        bindings if bindings.reads else None,
        unread,
        aliases(call.arguments) if call.assigned or has_aliases else None,
        frozenset(closed_over),
    )


def _builder(
    output: Any, number_of: dict[Node, int], script: Script
) -> Callable[[list[Node], list[Any]], Any]:
    """What makes the function's output from a replay's results and numbers."""

    def part(leaf: Any) -> Callable[[list[Node], list[Any]], Any]:
        if isinstance(leaf, Tensor):
            result = number_of[leaf._node]
            return lambda results, _: Tensor._of(results[result])
        if type(leaf) is Live and leaf.log is script:
            return lambda _, values: values[leaf.number]
        return lambda *_: leaf

    parts = trees.map_leaves(part, output)
    if callable(parts):
        return parts  # type: ignore[no-any-return]
    return lambda results, values: trees.map_leaves(lambda each: each(results, values), parts)
