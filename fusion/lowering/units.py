"""What fusion makes of a graph: units of work, and the nodes that each stands for."""

from __future__ import annotations

from dataclasses import dataclass, field

from lazy.fusion.ir.kernels import Copy
from lazy.fusion.ir.work import Work
from lazy.fusion.refusals import Refusal
from lazy.graph.node import Node


@dataclass(frozen=True)
class Unit:
    """One launch, with the nodes that stand for its inputs, outputs and arguments."""

    work: Work | Copy
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    arguments: tuple[Node, ...]
    computed: tuple[Node, ...]


@dataclass(frozen=True)
class Fused:
    units: list[Unit]
    results: list[Node]  # For each output, the stored node that has the same elements.
    refusals: dict[tuple[Node, Node], Refusal]  # Why an anchor is not in the unit of what it reads.
    # Pairs of floats whose buffers have the shape and dtype of these complex nodes.
    stored_like: dict[Node, Node] = field(default_factory=dict)
    # For each node that fusion has built, the node of the graph that has its value.
    originals: dict[Node, Node] = field(default_factory=dict)
