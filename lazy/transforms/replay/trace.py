"""A traced call, which can be made again on new values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from lazy.graph.dtypes import DType, is_weak
from lazy.graph.node import Node, Shape, Tracking, encode
from lazy.graph.ops import Op
from lazy.scheduler import attempts
from lazy.scheduler.capture.program import Captured, identity_of_array
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.pipeline import compute
from lazy.scheduler.realize import in_turn, realize
from lazy.scheduler.records import Record
from lazy.scheduler.requests.batches import Batch
from lazy.scheduler.requests.references import other_references
from lazy.scheduler.requests.transactions import Transaction, Write
from lazy.scheduler.runs import ran_directly
from lazy.scheduler.schedule import Scheduled
from lazy.tensor import Tensor
from lazy.transforms.replay import sharing
from lazy.transforms.replay.arguments import aliases
from lazy.transforms.replay.guards import Guards
from lazy.transforms.replay.places import Place
from lazy.transforms.replay.script import Script

_grad, _NONE = attrgetter("_grad"), {type(None)}


def signature(node: Node | None) -> tuple[Shape, DType, bool, str | None, bool] | None:
    """All that a graph built on a node depends on."""
    if node is None:
        return None
    return (
        node.shape,
        node.dtype,
        is_weak(node.dtype),
        node.device,
        node.tracking is Tracking.LIVE,
    )


class SlotSource(NamedTuple):
    slot: int
    # They all had this value, and the function may have used any of them. Each has its signature.
    places: list[tuple[Place, object]]


@dataclass(frozen=True, slots=True)
class Conditions:
    """What a trace took for granted, apart from its key, its script and the places it reads."""

    guards: Guards
    unread: Sequence[tuple[Place, object]]  # Each has its signature.
    without_gradient: Sequence[Tensor]
    gradients: Sequence[Place]  # Like arguments, these may be other tensors on each call.
    # Those that it changes in place and then drops. Nothing else may have them, and see that.
    discarded: Sequence[Place]
    aliases: list[int] | None  # Which of the arguments and gradients are the same tensor.
    shared: Sequence[tuple[int, Tensor]]  # Those that the function also has by a name.
    closed_over: frozenset[int]  # The ids of the other tensors, which must not be among them.

    def hold(self, arguments: Sequence[Tensor]) -> bool:
        if not self.guards.hold():
            return False
        for place, expected in self.unread:
            if signature(place.node()) != expected:
                return False
        if self.without_gradient and set(map(type, map(_grad, self.without_gradient))) != _NONE:
            return False
        if self.discarded and not all(map(_is_unshared, self.discarded)):
            return False
        passing = [*arguments, *map(Place.tensor, self.gradients)] if self.gradients else arguments
        if self.aliases and self.aliases != aliases(passing):
            return False
        if self.shared and any(passing[n] is not tensor for n, tensor in self.shared):
            return False
        return not self.closed_over or self.closed_over.isdisjoint(map(id, passing))


@dataclass(frozen=True, slots=True)
class Trace:
    script: Script
    conditions: Conditions
    record: Record
    stand_ins: Captured  # Its nodes have no history, and only constants have buffers.
    live_scalars: dict[tuple[int, DType], list[int]]  # The slots, by place in the script.
    arguments: list[tuple[int, int]]  # The slot of each that is read, and its number.
    reads: list[SlotSource]
    results: list[Node]  # Stand-ins.
    writes: list[tuple[Place, int]]  # The result that the tensor in each gets.
    new_gradients: list[tuple[Place, int | None]]  # The result that each gets in a new tensor.
    assigned_arguments: list[tuple[int, int]]  # The result that each gets.
    replaced: frozenset[int]  # The slots whose values the call replaces.
    rebinds: bool  # Whether it assigns to a `.data`, which would part a tensor from its aliases.
    output: Callable[[list[Node], list[Any]], Any]  # From results, and values then arguments.

    def inputs(self, arguments: Sequence[Tensor]) -> list[Node] | None:
        """By slot, or None if the trace does not hold for the tensors as they are now."""
        if not self.conditions.hold(arguments):
            return None
        for read, value in self.script.keys:
            if read() != value:
                return None
        if (self.writes or self.assigned_arguments) and not self._can_write(arguments):
            return None
        data = self.stand_ins.data.copy()
        for slot, number in self.arguments:
            data[slot] = arguments[number]._node
        for slot, places in self.reads:
            found = None
            for place, expected in places:
                if signature(node := place.node()) != expected:
                    if place.owner() is not None:
                        return None
                elif found and node and identity_of_array(found) != identity_of_array(node):
                    return None
                else:
                    found = node
            if found is None:
                return None
            data[slot] = found
        return data

    def _can_write(self, arguments: Sequence[Tensor]) -> bool:
        written = [place.tensor() for place, _ in self.writes]
        written += [arguments[number] for number, _ in self.assigned_arguments]
        aliased = [each for each in written if each is not None and each._has_aliases]
        if not aliased:
            return True
        places = [place for _, places in self.reads for place, _ in places]
        others = [*arguments, *written, *map(Place.tensor, places)]
        return not self.rebinds and sharing.are_apart(aliased, others)

    def replay(self, arguments: Sequence[Tensor], data: list[Node], values: list[Any]) -> Any:
        scalars = self.stand_ins.scalars
        if self.live_scalars:
            scalars = scalars.copy()
            for (number, dtype), slots in self.live_scalars.items():
                bits = encode(values[number], dtype)
                for slot in slots:
                    scalars[slot] = bits
        realize(data)
        results = [_like(each) for each in self.results]
        captured = Captured(self.stand_ins.program, data, scalars, self.stand_ins.nodes, [*data])
        transactions = []
        if self.writes or self.new_gradients or self.assigned_arguments or self.script.counts:
            transactions.append(transaction := Transaction(captured=captured))
            transaction.commit(*self._writes(arguments, results, values), results)
        for effect in self.script.last_effects:
            effect()
        if results and (
            transactions or budget_for(()) or not ran_directly(captured, self.record, results)
        ):
            in_turn(attempts.replay, Batch(results, transactions, captured=captured))
        return self.output(results, values)

    def _writes(
        self, arguments: Sequence[Tensor], results: list[Node], values: list[Any]
    ) -> tuple[dict[Tensor, Node], list[Write]]:
        nodes = {
            arguments[argument]._as_array(): results[n] for argument, n in self.assigned_arguments
        }
        counts = self.script.counts.items()
        writes = [
            Write(state, key, state[key], values[n.number]) for (_, key), (state, n) in counts
        ]
        for place, number in self.writes:
            if (tensor := place.tensor()) is not None:
                nodes[tensor._as_array()] = results[number]
                if place.is_gradient:
                    writes += _ending_accumulation(place)
        for place, result in self.new_gradients:
            if (owner := place.owner()) is None:
                continue
            gradient = None
            if result is not None:
                (gradient := Tensor.__new__(Tensor))._hold(results[result])
                # An old one that nothing else has gives up its value, whose memory can be reused.
                if owner._grad is not None and _is_unshared(place):
                    nodes[owner._grad._as_array()] = results[result]
            writes.append(Write(vars(owner), "_grad", owner._grad, gradient))
            writes += _ending_accumulation(place)
        return nodes, writes

    def scheduled(self) -> list[Scheduled]:
        """The plan that a replay would run, if nothing else has the values that it replaces."""
        donated = {slot: [self.stand_ins.data[slot]] for slot in self.replaced}
        plans: list[Scheduled] = []
        compute([Batch([], captured=self.stand_ins, donated=donated)], budget_for(()), plans.extend)
        return plans


def _is_unshared(gradient: Place) -> bool:
    """Whether nothing but its owner has the tensor, or a view of it."""
    found = [gradient.tensor()]
    return other_references(found) == [1] and found[0] is not None and not found[0]._has_aliases


def _ending_accumulation(place: Place) -> list[Write]:
    """A pending backward pass must not take the replay's gradient for its own."""
    if (owner := place.owner()) is None or owner._accumulation is None:
        return []
    return [Write(vars(owner), "_accumulation", owner._accumulation, None)]


def _like(model: Node) -> Node:
    node = Node(model.op, (), model.shape, model.dtype, model.params)
    node.origin, node.device, node.tracking = model.origin, model.device, model.tracking
    return node


def stand_in(node: Node) -> Node:
    """A node with no history or buffer. A leaf stays a leaf, and a check keeps its error."""
    is_leaf = node.op is Op.VARIABLE
    keeps = is_leaf or node.op is Op.CHECKED
    twin = Node(
        node.op if keeps else Op.DATA, (), node.shape, node.dtype, node.params if keeps else None
    )
    twin.origin, twin.device = node.origin, node.device
    twin.tracking = Tracking.LIVE if is_leaf else Tracking.NONE
    return twin
