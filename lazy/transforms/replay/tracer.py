"""Calls a function once, and works out from what it built and changed how to replay it."""

from __future__ import annotations

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeGuard

from lazy import trees
from lazy.graph.node import Node, Tracking
from lazy.graph.ops import Op
from lazy.modes import setting
from lazy.scheduler import lifetime
from lazy.scheduler.cache import record_of
from lazy.scheduler.capture import capture
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.program import Captured, identity_of_array, will_repeat
from lazy.scheduler.realize import building_together, finish, realize, traced_updates
from lazy.scheduler.updates import Update, pending_updates
from lazy.tensor import Tensor
from lazy.tracing import recorder
from lazy.transforms.replay.numbers import Live, LiveBits, plain
from lazy.transforms.replay.places import Place, survey
from lazy.transforms.replay.script import Script
from lazy.transforms.replay.trace import Read, Trace, signature, stand_in


class Outcome(NamedTuple):
    output: Any
    trace: Trace | None  # None if no call of this kind can be replayed.
    is_complete: bool = False  # Whether the trace does all that the call did.


class Tracer:
    def __init__(self, arguments: Sequence[Tensor], numbers: Sequence[float], past: list[Any]):
        for update in pending_updates():
            finish(update)
        realize([each._node for each in arguments])
        self._given, self._script = arguments, Script(numbers, past)
        with setting(building_together, True):
            self._before = survey()
        # Each argument gets a node of its own, which tells it from a tensor that is closed over.
        self._inputs = [_own_node(each._node) for each in arguments]
        self._arguments = [Tensor._of(node) for node in self._inputs]
        self._updates: list[Update] = []

    def call(self, function: Callable[[Iterable[Tensor], Iterable[Any]], Any]) -> Outcome:
        """The function takes the stand-ins for the tensors and for the numbers."""
        try:
            with (
                setting(recorder, self._script),
                setting(traced_updates, self._updates),
                setting(building_together, True),
            ):
                output = function(self._arguments, self._script.arguments)
        finally:
            self._script.is_open = False
        alive = ((place, node) for place, node in self._before if place.owner() is not None)
        changes = [(place, place.node()) for place, node in alive if place.node() is not node]
        returned = [leaf._node for leaf in trees.leaves(output) if isinstance(leaf, Tensor)]
        assigned = list(self._assigned().values())
        written = [node for _, node in changes if node]
        keeps_history = any(node.tracking is Tracking.LIVE for node in returned + assigned) or any(
            node.tracking is Tracking.LIVE and node.op is not Op.VARIABLE for node in written
        )
        if keeps_history:
            self._hand_back()
            return Outcome(trees.map_leaves(plain, output), None)

        # In the order in which a request lists them, so that replays share this call's plan.
        wanted = dict.fromkeys([*written, *assigned, *returned])
        updates = [n for n in pending_updates() if not wanted.keys().isdisjoint(n.outputs)]
        results = list(dict.fromkeys([*(n for each in updates for n in each.outputs), *wanted]))
        is_complete = not self._has_escapes(output, changes)
        with setting(will_repeat, True):
            trace = self._trace(output, changes, results, updates, is_complete)
            self._hand_back()
            realize(results)
        return Outcome(trees.map_leaves(plain, output), trace, is_complete)

    def _assigned(self) -> dict[int, Node]:
        """The new values of the arguments that the function changed in place."""
        own = enumerate(self._arguments)
        return {n: tensor._node for n, tensor in own if tensor._node is not self._inputs[n]}

    def _hand_back(self) -> None:
        for number, node in self._assigned().items():
            self._given[number]._point_at(node)
        self._before, self._inputs, self._arguments = [], [], []  # They hold the old values.

    def _starting_values(self, updates: list[Update]) -> set[Node]:
        """Those from before the call, and those with which an optimizer starts its state."""
        values = {node for _, node in self._before if node}
        values.update(node for update in updates for node in update.changes.values())
        return values.difference(*(update.changes for update in (*updates, *self._updates)))

    def _has_escapes(self, output: Any, changes: list[tuple[Place, Node | None]]) -> bool:
        """Whether the call left a new tensor somewhere that a replay would not."""
        tensors = [*trees.leaves(output), *self._arguments, *(n.tensor() for n, _ in changes)]
        known = Counter(
            n._node for n in {id(n): n for n in tensors}.values() if isinstance(n, Tensor)
        )
        olds = {node for _, node in self._before}

        def are_any() -> bool:
            held = (node for node in lifetime.held_and_pending() if node not in olds)
            return any(node.handles > known[node] for node in held)

        return are_any() and (gc.collect() == 0 or are_any())

    def _trace(
        self,
        output: Any,
        changes: list[tuple[Place, Node | None]],
        results: list[Node],
        updates: list[Update],
        is_complete: bool,
    ) -> Trace:
        captured = capture(results, ambient_device(), self._starting_values(updates))
        slots = {identity_of_array(node): slot for slot, node in enumerate(captured.data)}
        places: defaultdict[int, list[tuple[Place, Node]]] = defaultdict(list)
        for place, node in self._before:
            if node and (slot := slots.get(identity_of_array(node))) is not None:
                places[slot].append((place, node))
        reads = [
            Read(slot, [(n, signature(node)) for n, node in each]) for slot, each in places.items()
        ]
        given = [(slots.get(identity_of_array(node)), n) for n, node in enumerate(self._inputs)]
        arguments = [(slot, number) for slot, number in given if slot is not None]
        varying = {*places, *(slot for slot, _ in arguments)}
        data = [
            node if is_complete and slot not in varying else stand_in(node)
            for slot, node in enumerate(captured.data)
        ]

        number_of = {node: number for number, node in enumerate(results)}
        changed = {id(place) for place, _ in changes}
        involved = {id(place.owner()) for place, _ in chain(changes, *places.values())}
        assigned = [(n, number_of[node]) for n, node in self._assigned().items()]
        replaced = {s for s, each in places.items() if len(each) == 1 and id(each[0][0]) in changed}
        replaced |= {slot for slot, n in arguments if n in dict(assigned)}
        starting = {node.serial for update in updates for node in update.changes.values()}
        replaced |= {
            s
            for s, node in enumerate(captured.data)
            if s not in varying and node.serial in starting
        }
        scalars = enumerate(captured.scalars)
        return Trace(
            self._script,
            record_of(captured.program),
            Captured(captured.program, data, captured.scalars, list(map(stand_in, captured.nodes))),
            [(slot, bits.number, bits.dtype) for slot, bits in scalars if self._is_ours(bits)],
            arguments,
            reads,
            [
                (n, node is not None)
                for n, node in self._before
                if n.is_gradient and id(n.owner()) in involved
            ],
            list(map(stand_in, results)),
            [(place, number_of[node] if node else None) for place, node in changes],
            assigned,
            frozenset(replaced),
            _builder(output, number_of, self._script),
            [update.undo for update in dict.fromkeys([*self._updates, *updates])],
        )

    def _is_ours(self, bits: bytes) -> TypeGuard[LiveBits]:
        return isinstance(bits, LiveBits) and bits.log is self._script


def _own_node(node: Node) -> Node:
    own = Node(Op.DATA, (), node.shape, node.dtype)
    own.buffer, own.origin, own.device = node.buffer, node.origin, node.device
    return own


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
