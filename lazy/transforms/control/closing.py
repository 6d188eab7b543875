"""Cuts a body out of the graph that it was traced in."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence, Set
from enum import Enum, auto
from typing import NamedTuple

from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, MARKERS, Op
from lazy.graph.traversal import topological
from lazy.scheduler.autodiff import custom
from lazy.scheduler.capture.program import Checkpoint
from lazy.transforms.control.bodies import TracedBody, stand_in

_WITH_EARLIER_SERIAL = MARKERS | {Op.CHECKED}
_FREE_VIEWS = frozenset({Op.RESHAPE, Op.PERMUTE, Op.WINDOW})
# Their slopes can be infinite or NaN at finite values.
_STEEP = frozenset(
    {Op.SQRT, Op.RECIPROCAL, Op.DIVIDE, Op.POWER, Op.ATAN2, Op.EXP, Op.EXPM1}
    | {Op.LOG, Op.LOG1P, Op.LOG2}
)
_REMEMBERED_BODIES = 64

# A training step traces the same body each time, and what was derived from it serves again.
_known: dict[Hashable, TracedBody] = {}


class Turns(Enum):
    """How often a body runs, which decides what of its constant work may be done beforehand."""

    AT_LEAST_ONE = auto()  # All of it.
    ANY_NUMBER = auto()  # What can neither raise, nor make NaN of a gradient of zero.
    AT_MOST_ONE = auto()  # None.

    def keeps_inside(self, node: Node) -> bool:
        if self is Turns.ANY_NUMBER:
            return node.op in (Op.CHECKED, Op.CALL) or (node.op in _STEEP and bool(node.tracking))
        return self is Turns.AT_MOST_ONE and node.op not in MARKERS


class Closure(NamedTuple):
    body: TracedBody
    inputs: list[Node]  # The constants, and then the value of each argument.
    constants: int


def closed(
    start: int,
    turns: Turns,
    arguments: Mapping[Node, Node],
    optional: Mapping[Node, Node],
    outputs: Sequence[Node],
) -> Closure:
    """The body between some stand-ins and outputs that were built after the clock read `start`.

    Each stand-in comes with its value. An `optional` one is left out if nothing reads it.
    """
    given = {**arguments, **optional}
    inside = _inside(start, turns, given.keys(), outputs)
    nodes = topological(outputs, lambda node: custom.sources(node) if node in inside else ())
    constants = [node for node in nodes if node not in inside and node not in given]
    read = set(nodes)
    ends = [*constants, *arguments, *(each for each in optional if each in read)]
    inputs = [given.get(node, node) for node in ends]

    key = _structure(ends, [node for node in nodes if node in inside], outputs)
    if (body := _known.get((key, turns))) is None:
        stand_ins = list(map(stand_in, ends))
        is_loop = turns is not Turns.AT_MOST_ONE
        copies = TracedBody(ends, outputs).copied(stand_ins, fixes_starts=is_loop)
        body = TracedBody(stand_ins, [copies[node] for node in outputs], key is not None)
        if key is not None:
            if len(_known) >= _REMEMBERED_BODIES:
                _known.clear()
            _known[key, turns] = body
    return Closure(body, inputs, len(constants))


def _inside(start: int, turns: Turns, given: Set[Node], outputs: Sequence[Node]) -> set[Node]:
    """The nodes that depend on an argument, must stay, or are cheaper to make than to store."""

    followed: dict[Node, Sequence[Node]] = {}

    def new_sources(node: Node) -> Sequence[Node]:
        is_new = node.serial > start or node.op in _WITH_EARLIER_SERIAL
        is_open = is_new and node.buffer is None and node not in given
        followed[node] = sources = custom.sources(node) if is_open else ()
        return sources

    varying, free, repeating = set(given), set[Node](), set[Node]()
    for node in topological(outputs, new_sources):
        sources = followed[node]
        if sources and (not varying.isdisjoint(sources) or turns.keeps_inside(node)):
            varying.add(node)
        elif node.buffer is None and not node.hooks:
            is_formula = sources and node.op in ELEMENTWISE and repeating.issuperset(sources)
            if is_formula or node.op in CONSTANTS or (sources and node.op is Op.BROADCAST):
                repeating.add(node)
            elif _is_count(node) or (sources and node.op in _FREE_VIEWS):
                free.add(node)
    return (varying | free | repeating).difference(given)


def _is_count(node: Node) -> bool:
    source = node.inputs[0] if node.op is Op.CAST else node
    return source.op is Op.IOTA and source.buffer is None


def _structure(ends: Sequence[Node], graph: Sequence[Node], outputs: Sequence[Node]) -> Hashable:
    """All that a body is made from, or None if that includes something of one call's own."""
    places = {node: place for place, node in enumerate([*ends, *graph])}
    # A weak dtype equals the ordinary one, and only its identity tells them apart.
    parts: list[Hashable] = [(x.shape, x.dtype, id(x.dtype), x.device) for x in ends]
    for node in graph:
        op, params = node.op, node.params
        is_followed = op is Op.SCALAR and type(params) is not bytes  # By a trace of `jit`.
        if node.hooks or is_followed or op is Op.VARIABLE or type(params) in (Node, Checkpoint):
            return None
        kind = op, params, node.shape, node.dtype, id(node.dtype), node.device, node.origin
        parts.append((kind, not node.tracking, *map(places.get, node.inputs)))
    return (*parts, *map(places.get, outputs))
