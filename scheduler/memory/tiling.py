"""Cuts a program around a region into three: before the loop, one block of it, and after it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence, Set
from typing import NamedTuple

from lazy.devices.registry import HOST_DEVICES
from lazy.graph import build, dtypes
from lazy.graph.calls import Routine, Signature
from lazy.graph.extremes import sums_behind, way_to_own_extreme
from lazy.graph.node import Node, encode
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, VIEWS, Op, identity_of
from lazy.graph.primitives.calls import block_of_results
from lazy.graph.primitives.record import Needs
from lazy.graph.traversal import ancestry, topological
from lazy.scheduler.capture.program import Instruction, Program
from lazy.scheduler.memory.region import Region, readers_in
from lazy.scheduler.plan.records import Filled, Start


class Contest(NamedTuple):
    """A comparison of an array with its own extreme, and the sums that the array is made of."""

    comparison: Node
    extreme: Node
    sums: list[Node]


class Graph:
    """A placed program as nodes."""

    def __init__(self, program: Program, donated: Iterable[int] = ()) -> None:
        self.at: list[Node] = []  # By position.
        self.positions: dict[Node, int] = {}
        self.contests: list[Contest] = []
        for position, (op, sources, shape, dtype, params, device) in enumerate(
            program.instructions
        ):
            node = Node(op, tuple(self.at[n] for n in sources), shape, dtype, params)
            node.device = device
            if way := way_to_own_extreme(node):
                node = self._with_own_extreme(node, way)
            self.at.append(node)
            self.positions[node] = position
        self.nodes = list(self.positions)
        self.data = sorted((n for n in self.nodes if n.op is Op.DATA), key=lambda n: n.params)
        self.readers = readers_in(self.nodes)
        self.donated = {self.data[slot] for slot in donated}
        self.outputs = [self.at[position] for position in program.outputs]

    def _with_own_extreme(self, comparison: Node, way: Sequence[Node]) -> Node:
        """Nothing else reads its copy of the extreme, which can so go wherever it goes."""
        copies: dict[Node, Node] = {}
        for node in (*reversed(way), comparison):
            copies[node] = node.with_inputs(tuple(copies.get(each, each) for each in node.inputs))
        self.positions |= {copies[node]: self.positions[node] for node in reversed(way)}
        self.contests.append(Contest(copies[comparison], copies[way[-1]], sums_behind(way[-1])))
        return copies[comparison]


class Part(NamedTuple):
    """A program cut from a graph, with the graph's nodes for its inputs and outputs."""

    program: Program
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    positions: Sequence[int]  # Each instruction's position in the whole program.


class Tiling:
    """A program cut around a region into the parts before, inside and after a loop.

    `stored` nodes pass from part to part. Each part computes any others for itself, and the last
    part computes the sums that are `put_off`.
    """

    def __init__(
        self, graph: Graph, region: Region, stored: Set[Node], put_off: Set[Node] = frozenset()
    ) -> None:
        self.graph, self.region, self.stored = graph, region, stored
        passed = {node for node in graph.nodes if node.op is Op.CHECKED or _has_effects(node)}
        passed |= {node for node in stored if node.inputs and node.op not in VIEWS}
        self.repeats_compared_sums = False  # If so, it must not be used.
        for comparison, extreme, sums in graph.contests:
            if extreme not in region.axes and (
                extreme in region.needs or comparison in region.axes
            ):
                # The loop comes between the two, so both must read one copy of the sums.
                passed.update(sums, [extreme])
                self.repeats_compared_sums |= not region.repeated.isdisjoint(sums)
            else:  # Each part that compares finds the extreme for itself.
                passed.discard(extreme)
        # No step writes an empty node or a call of several results. Data passes even if empty.
        passed = {node for node in passed if node.size and not isinstance(node.params, Signature)}
        passed = passed.union(graph.data)
        leaving = {n for n in region.needs if n not in region.axes or n in passed}
        leaving = leaving.union(region.axes.keys() & graph.outputs)
        leaving -= region.repeated | put_off

        # What the loop hands on: sums over its axis, and arrays that it fills block by block.
        self.carried = _frontier(graph.outputs, leaving.__contains__)
        self.members = topological(
            self.carried, lambda n: filter(region.axes.__contains__, n.inputs)
        )
        outside = (each for node in self.members for each in node.inputs if each not in region.axes)
        self.invariants = _frontier(outside, passed.__contains__)
        behind = set(ancestry(self.invariants))
        # A call that runs before the loop hands on all its results, so that it need not run again.
        behind.update(n for n in passed if n.op is Op.RESULT and n.inputs[0] in behind)
        earlier = (passed & behind).union(graph.data, self._early_outputs(passed & behind))

        self._reads = _frontier(graph.outputs, (earlier | leaving).__contains__)
        handed = dict.fromkeys([*self.invariants, *self._reads])
        self.first = [node for node in handed if node in earlier and node.op is not Op.DATA]
        self.freed = graph.donated.difference(handed)  # By the first part.

        free_slot = 1 + max(
            (node.params for node in graph.nodes if node.op is Op.SCALAR), default=-1
        )
        lengths = {
            each.shape[axis]
            for node in self.members
            for each, axis in zip(
                (node, *node.inputs), (region.axes.get(node), *region.needs[node]), strict=True
            )
            if axis is not None
        }
        self.starts = {
            length: Start(slot, length // region.units, build.index_dtype(length))
            for slot, length in enumerate(sorted(lengths), free_slot)
        }

        # Only main memory can be written a part at a time. Elsewhere each block updates a slice.
        self.filled = {
            node: Filled(axis, node.shape[axis] // region.units)
            for node in self.carried
            if (axis := region.axes.get(node)) is not None and node.device in HOST_DEVICES
        }

    def _early_outputs(self, stored: Set[Node]) -> set[Node]:
        """Those that need not wait for the loop, and that would keep other arrays alive."""
        graph, waiting, sharing = (
            self.graph,
            self.region.needs.keys() - self.region.repeated,
            set[Node](),
        )
        for node in graph.nodes:
            if not waiting.isdisjoint(node.inputs):
                waiting.add(node)
            elif not sharing.isdisjoint(node.inputs) or (
                node.inputs and node.size > 1 and node in stored
            ):
                sharing.add(node)
        found = (sharing - waiting).intersection(graph.outputs)
        if graph.donated:
            found |= updates_of(graph, graph.donated.difference(ancestry(self.region.needs)))
        return {node for node in found if node.size}

    @functools.cached_property
    def before(self) -> Part:
        return _part(self.graph.data, self.first, self.graph.positions)

    @functools.cached_property
    def after(self) -> Part:
        return _part(self._reads, self.graph.outputs, self.graph.positions)

    @functools.cached_property
    def held(self) -> set[Node]:
        """The new arrays that the loop reads or carries, or that are finished before it."""
        finished = set(self.first).intersection(self.graph.outputs)
        return {n for n in (*self.invariants, *self.carried, *finished) if n.op is not Op.DATA}

    @property
    def held_bytes(self) -> int:
        return sum(node.nbytes for node in self.held) - sum(node.nbytes for node in self.freed)

    @property
    def passing_bytes(self) -> int:
        """Of what only waits for the last part, and so could be dropped and computed again."""
        return sum(node.nbytes for node in self.first if node not in self.held)

    @property
    def outputs(self) -> tuple[bytes | Filled, ...]:
        def first(node: Node) -> bytes:
            reduces = node.op is Op.REDUCE and node not in self.region.axes
            return encode(identity_of(node.params[0], node.dtype) if reduces else 0, node.dtype)

        return tuple(self.filled.get(node) or first(node) for node in self.carried)

    def body(self, units: int) -> Part:
        """The loop's body for a block of so many units. Its last inputs are the accumulators."""
        blocks: dict[Node, Node] = {}
        positions = dict(self.graph.positions)

        def adopted(new: Node, model: Node) -> Node:
            for fresh in topological([new], lambda node: () if node in positions else node.inputs):
                if fresh not in positions:
                    positions[fresh], fresh.device = positions[model], model.device
            return new

        def window(whole: Node, axis: int) -> tuple[tuple[int, ...], Node]:
            start = self.starts[whole.shape[axis]]
            shape = build.with_length(whole.shape, axis, units * start.scale)
            return shape, Node(Op.SCALAR, (), (), start.dtype, start.slot)

        def block_of(source: Node, axis: int | None) -> Node:
            if axis is None or source in blocks:
                return blocks.get(source, source)
            shape, start = window(source, axis)
            return Node(Op.SLICE, (source, start), shape, source.dtype, ((axis, 1),))

        so_far = {
            node: adopted(Node(Op.DATA, (), node.shape, node.dtype), node)
            for node in self.carried
            if node not in self.filled
        }
        results = {}
        for node in self.members:
            inputs = list(map(block_of, node.inputs, self.region.needs[node]))
            if (axis := self.region.axes.get(node)) is None:
                start = window(node.inputs[-1], self.region.needs[node][-1] or 0)[1]
                results[node] = adopted(_accumulated(node, inputs, so_far[node], start), node)
                continue
            shape, start = window(node, axis)
            inputs = _counting_from_zero(node, inputs, self.region.needs[node])
            results[node] = blocks[node] = adopted(_rebuilt(node, inputs, shape), node)
            if node in so_far:
                placed = (so_far[node], blocks[node], start)
                results[node] = adopted(
                    Node(Op.UPDATE_SLICE, placed, node.shape, node.dtype, ((axis, 1),)), node
                )
        inputs = [*self.invariants, *so_far.values()]
        return _part(inputs, [results[node] for node in self.carried], positions)


def _has_effects(node: Node) -> bool:
    """A collective that two parts each computed would be one more than the other ranks expect."""
    return isinstance(node.params, Routine) and node.params.has_effects


def updates_of(graph: Graph, arrays: Set[Node]) -> set[Node]:
    """The outputs that are elementwise work on these arrays alone, and so can take their places."""
    found, single = set(arrays), set[Node]()  # The second has scalars, and the work on them.
    for node in graph.nodes if arrays else ():
        is_simple = node.op in ELEMENTWISE or node.op in (Op.RESHAPE, Op.BROADCAST, Op.PERMUTE)
        is_given = node.op in CONSTANTS or (node.op is Op.DATA and node.size == 1)
        if is_given or (is_simple and single.issuperset(node.inputs)):
            single.add(node)
        elif is_simple and all(each in found or each in single for each in node.inputs):
            found.add(node)
    return {node for node in graph.outputs if node in found and node.op in ELEMENTWISE}


def _rebuilt(node: Node, inputs: Sequence[Node], shape: tuple[int, ...]) -> Node:
    """A node of the same primitive on a block's inputs.

    In a block of one element, a broadcast or a reduction may have nothing left to do.
    """
    if node.op is Op.BROADCAST:
        return build.broadcast(inputs[0], shape)
    if node.op is Op.REDUCE:
        return build.reduce(node.params[0], inputs[0], node.params[1])
    if isinstance(node.params, Signature):
        return block_of_results(node, inputs, *shape)
    return Node(node.op, tuple(inputs), shape, node.dtype, node.params)


def _counting_from_zero(node: Node, inputs: list[Node], needs: Needs) -> list[Node]:
    """A block's inputs. A gather or a scatter that takes a block of its array indexes that."""
    if node.op in (Op.GATHER, Op.SCATTER) and needs[0] is not None and needs[-1] is not None:
        index = inputs[which := needs[0] + (1 if node.op is Op.GATHER else 2)]
        inputs[which] = build.positions(index.shape, needs[-1], index.dtype)
    return inputs


def _accumulated(node: Node, inputs: Sequence[Node], so_far: Node, start: Node) -> Node:
    """The result so far, combined with that of the block which begins at `start`."""
    if node.op is Op.SCATTER:
        base = inputs[0]
        if base.op is not Op.LITERAL or any(base.params):
            so_far = build.where(build.broadcast(start.equals(0), node.shape), base, so_far)
        return _rebuilt(node, [so_far, *inputs[1:]], node.shape)
    combine = node.params[0] if node.op is Op.REDUCE else Op.ADD
    if node.dtype == dtypes.bool_ and combine is Op.ADD:
        combine = Op.OR
    return Node(combine, (so_far, _rebuilt(node, inputs, node.shape)), node.shape, node.dtype)


def _frontier(roots: Iterable[Node], stops: Callable[[Node], bool]) -> list[Node]:
    return list(filter(stops, topological(roots, lambda node: () if stops(node) else node.inputs)))


def _part(inputs: Sequence[Node], outputs: Sequence[Node], positions: dict[Node, int]) -> Part:
    slots = {node: slot for slot, node in enumerate(inputs)}
    nodes = topological([*inputs, *outputs], lambda node: () if node in slots else node.inputs)
    place = {node: number for number, node in enumerate(nodes)}
    instructions = tuple(
        Instruction(Op.DATA, (), node.shape, node.dtype, slots[node], node.device)
        if node in slots
        else Instruction(
            node.op,
            tuple(map(place.__getitem__, node.inputs)),
            node.shape,
            node.dtype,
            node.params,
            node.device,
        )
        for node in nodes
    )
    program = Program(instructions, tuple(place[node] for node in outputs), None)
    return Part(program, inputs, outputs, [positions[node] for node in nodes])
