"""Finds the inputs that can be donated to a plan: those that nothing else can reach.

Like Python's own collector, it subtracts the references that it knows of from each node's count.
One that it does not know of, wherever it is, only ever keeps a buffer from being reused.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import NoReturn, TypeAlias, cast

from lazy.devices.contract import GpuBuffer
from lazy.devices.disk import LEAST_FILE_BYTES, DiskBuffer
from lazy.devices.host import PooledBuffer
from lazy.devices.registry import HOST_DEVICES
from lazy.graph.node import Buffer, Node, Shape, Tracking
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Captured, identity_of_array
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.requests.limits import LEAST_DONATED_BYTES
from lazy.scheduler.requests.references import other_references

Donations: TypeAlias = Mapping[int, Sequence[Node]]  # The aliases of each donated input, by slot.

# Counting a node's references is taken to cost as much as copying so many bytes. So a large graph
# is not searched for less, such as a language model's short cache.
_LARGE_GRAPH_NODES, _BYTES_PER_NODE = 1000, 16 << 10

_inputs_of, _serial_of = operator.attrgetter("inputs"), operator.attrgetter("serial")


class Donated:
    """Stands in for the buffer of an input that a plan has freed or overwritten.

    Only that plan's results can still reach it, and only while the plan is unfinished.
    """

    location, nbytes = "cpu", 0

    def __init__(self, run: object) -> None:
        self.run = run  # Whatever can finish the plan, which this keeps alive.

    def view(self, shape: Shape) -> NoReturn:
        raise RuntimeError("this value's memory was reused by the plan that last read it")


def donated_inputs(
    captured: Captured,
    outputs: Sequence[Node],
    given: Set[Node],
    holders: Iterable[Iterable[Node]],
    replaced: Collection[int],
) -> Donations:
    """The aliases of each input that only the way to the outputs can reach, by slot.

    `holders` are the containers, each once, that let go of their nodes when the plan has run.
    `replaced` has the serials of the values that a transaction replaces.
    """
    slots = [
        slot
        for slot, node in enumerate(captured.data)
        if not node.handles and _is_worth_donating(node, node.serial in replaced)
    ]
    if not replaced and len(captured.graph) >= _LARGE_GRAPH_NODES:
        nbytes = sum([captured.data[slot].nbytes for slot in slots])
        if nbytes < _BYTES_PER_NODE * len(captured.graph) and not budget_for(outputs):
            return {}
    candidates = {
        slot: nodes
        for slot, nodes in _aliases(captured, slots).items()
        if len(nodes) == 1 or not any(node.handles for node in nodes)
        if nodes[0].serial in replaced or is_exclusive(nodes)
    }
    if not candidates:
        return {}
    reached = _reached_from_outside(
        captured.graph, outputs, given, [*holders, *candidates.values()]
    )
    return {slot: nodes for slot, nodes in candidates.items() if reached.isdisjoint(nodes)}


def unreachable(
    inputs: Iterable[Node],
    graph: Sequence[Node],
    outputs: Sequence[Node],
    holders: Iterable[Iterable[Node]],
) -> set[Node]:
    """Those of a graph's inputs that only the way to the outputs can reach."""
    reached = _reached_from_outside(graph, outputs, frozenset(), holders)
    return {node for node in inputs if node not in reached}


def movable_inputs(captured: Captured, nbytes: int, on_disk: Set[Node]) -> list[list[Node]]:
    """The nodes of the largest inputs whose moving elsewhere would free so many bytes."""
    slots = range(len(captured.data))
    movable = []
    for nodes in sorted(_aliases(captured, slots).values(), key=lambda each: -each[0].nbytes):
        is_pooled = type(nodes[0].buffer) is PooledBuffer
        is_ours = (
            is_pooled and is_exclusive(nodes) if nodes[0].buffer else on_disk.isdisjoint(nodes)
        )
        if nbytes > 0 and is_ours and nodes[0].nbytes >= LEAST_FILE_BYTES:
            movable.append(nodes)
            nbytes -= nodes[0].nbytes
    return movable


def _aliases(captured: Captured, slots: Sequence[int]) -> dict[int, list[Node]]:
    """All the nodes of some inputs, by slot. An array that fills two slots is left out."""
    data, graph = captured.data, captured.graph
    if not slots:
        return {}
    nodes = Counter(map(_serial_of, graph))
    aliases = {slot: [data[slot]] for slot in slots if nodes[data[slot].serial] == 1}
    if len(aliases) == len(slots):
        return aliases
    shared: dict[object, list[Node]] = {identity_of_array(data[n]): [] for n in slots}
    for node in graph:
        if nodes[node.serial] > 1:
            shared.get(identity_of_array(node), []).append(node)
    uses = Counter(map(identity_of_array, data))  # A replay may be given one array twice.
    for slot in slots:
        if slot not in aliases and uses[identity := identity_of_array(data[slot])] == 1:
            aliases[slot] = shared[identity]
    return aliases


def is_exclusive(aliases: Sequence[Node]) -> bool:
    """Whether these nodes alone have the buffer, which is the engine's own."""
    return are_exclusive([aliases])


def are_exclusive(inputs: Sequence[Sequence[Node]]) -> bool:
    buffers = [aliases[0].buffer for aliases in inputs]
    is_ours = set(map(type, buffers)) <= {PooledBuffer} or all(map(_is_ours, buffers))
    return is_ours and other_references(buffers) == list(map(len, inputs))


def _is_ours(buffer: Buffer | None) -> bool:
    if buffer is None or buffer.location in HOST_DEVICES:
        return type(buffer) is PooledBuffer
    return not cast(GpuBuffer, buffer).is_shared


def shared_bytes(aliases: Sequence[Node]) -> int:
    """What a plan that counts on an input's room in main memory will not get back."""
    if aliases[0].buffer is None or is_exclusive(aliases):
        return 0
    return aliases[0].nbytes if aliases[0].buffer.location in HOST_DEVICES else 0


def _is_worth_donating(node: Node, is_replaced: bool) -> bool:
    if is_replaced:
        return node.size > 0 and not isinstance(node.buffer, DiskBuffer)
    return node.buffer is not None and node.buffer.nbytes >= LEAST_DONATED_BYTES


def _reached_from_outside(
    graph: Sequence[Node],
    outputs: Sequence[Node],
    given: Set[Node],
    holders: Iterable[Iterable[Node]],
) -> set[Node]:
    """The nodes that could still be reached once the outputs have let go of their history."""
    pending = [node for node in graph if node.buffer is None and node not in given]
    known = Counter(chain(*holders, pending, chain.from_iterable(map(_inputs_of, pending))))
    counts = zip(known.items(), other_references(known), strict=True)
    reached = {node for (node, expected), count in counts if count > expected}
    # A tape keeps a node's tuple of inputs, which adds to no input's own count.
    tuples = other_references(list(map(_inputs_of, pending)))
    ends = {n for n in outputs if n.tracking is not Tracking.LIVE or n.op is Op.VARIABLE}
    reached.update(node for node in outputs if node not in ends)
    for node, count in zip(reversed(pending), reversed(tuples), strict=True):
        if count > 1 or (node in reached and node not in ends):
            reached.update(node.inputs)
    return reached
