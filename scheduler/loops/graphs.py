"""Programs and scans as graphs that can be rewritten, and the way back.

In these graphs a SCALAR's `params` is a slot of the program that is being rewritten, even inside a
scan's body.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lazy.graph.calls import ArrayType, Signature, call_with_results
from lazy.graph.node import Node, Origin, Shape
from lazy.graph.ops import Op
from lazy.graph.traversal import ancestry
from lazy.scheduler.capture.program import Instruction, Program
from lazy.scheduler.control.routines import Scan


def nodes_of(
    program: Program, origins: Sequence[Origin | None], slots: Sequence[int] | None = None
) -> list[Node]:
    """A node for each instruction. `slots` renumbers the scalars."""
    nodes: list[Node] = []
    for op, sources, shape, dtype, params, device in program.instructions:
        params = slots[params] if op is Op.SCALAR and slots else params
        node = Node(op, tuple(nodes[n] for n in sources), shape, dtype, params)
        node.device, node.origin = device, origins[len(nodes)] if origins else None
        nodes.append(node)
    return nodes


def instructions_of(nodes: Sequence[Node], params: Mapping[Node, int]) -> tuple[Instruction, ...]:
    """An instruction for each node of an ordered graph. `params` gives some other slots."""
    places = {node: place for place, node in enumerate(nodes)}
    return tuple(
        Instruction(
            node.op,
            tuple(places[source] for source in node.inputs),
            node.shape,
            node.dtype,
            params.get(node, node.params),
            node.device,
        )
        for node in nodes
    )


def argument(model: Node, shape: Shape | None = None) -> Node:
    return Node(Op.DATA, (), model.shape if shape is None else shape, model.dtype)


def scan_in(node: Node) -> Scan | None:
    routine = node.params.routine if type(node.params) is Signature else None
    return routine if isinstance(routine, Scan) else None


class ScanCall(NamedTuple):
    """A scan with its inputs, of which the body stays a program."""

    routine: Scan
    constants: Sequence[Node]
    firsts: Sequence[Node]
    sequences: Sequence[Node]
    scalars: Sequence[Node]

    @classmethod
    def of(cls, routine: Scan, inputs: Sequence[Node]) -> ScanCall:
        split, end = routine.constants + routine.carries, routine.array_count(len(inputs))
        parts = inputs[: routine.constants], inputs[routine.constants : split], inputs[split:end]
        return cls(routine, *parts, inputs[end:])

    def output_bytes(self, number: int) -> int:
        """The bytes of one carry or entry that the body gives."""
        each = self.routine.body.instructions[self.routine.body.outputs[number]]
        return math.prod(each.shape) * each.dtype.itemsize

    def results(self, length: int | None = None) -> list[Node]:
        scan = replace(self.routine, length=length or self.routine.length)
        outputs = (scan.body.instructions[n] for n in scan.body.outputs)
        types = [
            ArrayType(each.shape if n < scan.carries else (scan.length, *each.shape), each.dtype)
            for n, each in enumerate(outputs)
        ]
        inputs = [*self.constants, *self.firsts, *self.sequences, *self.scalars]
        return call_with_results(scan, inputs, types)

    def opened(self) -> OpenScan:
        scan, slots = self.routine, [each.params for each in self.scalars]
        nodes = nodes_of(scan.body, scan.origins[0] if scan.origins else (), slots)
        arguments = (node for node in nodes if node.op is Op.DATA)
        constants, carries, entries = (
            {next(arguments): x for x in part}
            for part in (self.constants, self.firsts, self.sequences)
        )
        outputs = [nodes[n] for n in scan.body.outputs]
        return OpenScan(constants, carries, entries, outputs, scan.length, scan.is_reversed)


@dataclass
class OpenScan:
    """A scan whose body is a graph. Each of its arguments maps to the input that it comes from."""

    constants: dict[Node, Node]
    carries: dict[Node, Node]
    entries: dict[Node, Node]
    outputs: list[Node]
    length: int
    is_reversed: bool

    def results(self) -> list[Node]:
        arguments = [*self.constants, *self.carries, *self.entries]
        nodes = ancestry([*arguments, *self.outputs])
        scalars = [node for node in nodes if node.op is Op.SCALAR]
        slots = {node: n for part in (arguments, scalars) for n, node in enumerate(part)}
        body = Program(instructions_of(nodes, slots), tuple(map(nodes.index, self.outputs)), None)
        counts, lines = (len(self.constants), len(self.carries)), tuple(n.origin for n in nodes)
        scan = Scan(body, self.length, *counts, self.is_reversed, origins=(lines,))
        inputs = [*self.constants.values(), *self.carries.values(), *self.entries.values()]
        passed = [Node(Op.SCALAR, (), (), node.dtype, node.params) for node in scalars]
        return ScanCall.of(scan, [*inputs, *passed]).results()


def substituted(roots: Sequence[Node], new: Callable[[Node], Node | None]) -> list[Node]:
    """Copies of the roots, in which some nodes are replaced."""
    copies: dict[Node, Node] = {}
    for node in ancestry(roots):
        copies[node] = new(node) or node.with_inputs([copies[each] for each in node.inputs])
    return [copies[root] for root in roots]
