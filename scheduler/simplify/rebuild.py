"""Rebuilds a program as a graph of its own, rewritten until no rule applies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from lazy.devices.registry import memory_of
from lazy.fusion.limits import DeviceLimits
from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Program
from lazy.scheduler.simplify.complex_parts import in_parts
from lazy.scheduler.simplify.concats import absorbed_concats, pieces_of
from lazy.scheduler.simplify.convolutions import as_products
from lazy.scheduler.simplify.decompose import decomposed
from lazy.scheduler.simplify.layouts import in_stored_order
from lazy.scheduler.simplify.rewrites import rewritten


class IndexRange(NamedTuple):
    """The least and greatest of some indices, which must be within bounds."""

    least: Node
    greatest: Node
    bounds: build.Bounds
    position: int


@dataclass(frozen=True)
class Simplified:
    outputs: list[Node]
    index_ranges: list[IndexRange]
    positions: dict[Node, int]  # The instruction that each node came from.


def reachable(node: Node, device: str) -> bool:
    return memory_of(str(node.device)) == memory_of(device)


def fetched(node: Node) -> Node:
    """The same value for another device: made there if it has no inputs, else copied."""
    if node.op is not Op.DATA and not node.inputs:
        return Node(node.op, (), node.shape, node.dtype, node.params)
    return Node(Op.COPY, (node,), node.shape, node.dtype)


def simplify(program: Program, limits: DeviceLimits) -> Simplified:
    positions: dict[Node, int] = {}
    existing: dict[Any, Node] = {}

    def normal(node: Node, position: int, device: str) -> Node:
        """The node fully simplified, on a device.

        It recurses only through nodes that a rule just made.
        """
        if node in positions:
            return node if reachable(node, device) else normal(fetched(node), position, device)
        inputs = node.inputs
        if node.op is not Op.COPY:
            inputs = tuple(normal(source, position, device) for source in inputs)
        key = (node.op, inputs, node.shape, node.dtype, node.params, device)
        if key not in existing:
            node = Node(node.op, inputs, node.shape, node.dtype, node.params)
            node.device, fusion = device, limits[device]
            better = as_products(node) or in_parts(node, fuses=bool(fusion))
            better = better or rewritten(node) or in_stored_order(node)
            better = better or (decomposed(node, fusion) if fusion else None)
            if better is None:
                positions[node] = position
            existing[key] = node if better is None else normal(better, position, device)
        return existing[key]

    nodes: dict[int, Node] = {}
    index_ranges = []
    absorbed = absorbed_concats(program)
    for position, (op, sources, shape, dtype, params, pin) in enumerate(program.instructions):
        device = str(pin)
        if op is Op.CONCAT:
            if position not in absorbed:
                pieces = [nodes[source] for source in pieces_of(program, position, absorbed)]
                nodes[position] = normal(build.concat(pieces, params), position, device)
            continue
        inputs = tuple(nodes[source] for source in sources)
        if op is Op.COPY:
            nodes[position] = normal(inputs[0], position, device)
            continue
        if op is not Op.CHECKED:
            nodes[position] = normal(Node(op, inputs, shape, dtype, params), position, device)
            continue
        nodes[position] = indices = normal(inputs[0], position, device)
        if indices.size:
            least, greatest = (
                normal(build.reduce(combine, indices, range(len(shape))), position, device)
                for combine in (Op.MINIMUM, Op.MAXIMUM)
            )
            index_ranges.append(IndexRange(least, greatest, params, position))
    return Simplified([nodes[position] for position in program.outputs], index_ranges, positions)
