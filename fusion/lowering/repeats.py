"""Lowers equal parts of a graph once, so that the layers of a stack share their kernels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from lazy.fusion.ir.kernels import Copy
from lazy.fusion.ir.work import Work
from lazy.fusion.lowering.units import Unit
from lazy.graph.node import Node
from lazy.graph.ops import Op


class _Template(NamedTuple):
    """A unit whose nodes are places in the listing of its part."""

    work: Work | Copy
    places: list[list[int]]


class Repeats:
    """The parts of one graph that have been lowered.

    It lasts for one plan only, since lowering records what it assumes of lengths that vary.
    """

    def __init__(self) -> None:
        self._templates: dict[Hashable, _Template] = {}

    def unit(
        self,
        roots: Sequence[Node],
        is_inside: Callable[[Node], bool],
        choices: Hashable,
        lower: Callable[[], Unit],
        base: Node | None = None,
    ) -> Unit:
        """What `lower` gives for the roots and the nodes behind them that are inside.

        Of any other node, it may use only the shape, dtype and constant value. `choices` is
        whatever else it depends on, and `base` an array that it writes in place.
        """
        nodes, structure = _listed(roots, is_inside, base)
        if template := self._templates.get(key := (choices, *structure)):
            return Unit(template.work, *(tuple([nodes[n] for n in p]) for p in template.places))
        unit = lower()
        parts = unit.inputs, unit.outputs, unit.arguments, unit.computed
        places = {node: place for place, node in enumerate(nodes)}
        self._templates[key] = _Template(unit.work, [[places[n] for n in p] for p in parts])
        return unit


def _listed(
    roots: Sequence[Node], is_inside: Callable[[Node], bool], base: Node | None
) -> tuple[list[Node], list[Hashable]]:
    nodes = [*roots, base] if base else [*roots]
    structure: list[Hashable] = [len(roots), len(nodes)]
    places = {node: place for place, node in enumerate(nodes)}
    for place, node in enumerate(nodes):
        structure += node.shape, node.dtype, node.device
        if place >= len(roots) and not is_inside(node):
            structure += None, node.op is Op.LITERAL and node.params
            continue
        structure += node.op, node.op is not Op.SCALAR and node.params, len(node.inputs)
        for source in node.inputs:
            if source not in places:
                places[source] = len(nodes)
                nodes.append(source)
            structure.append(places[source])
    return nodes, structure
