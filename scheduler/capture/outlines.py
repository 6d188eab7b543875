"""Captures a pending graph. One that looks like an earlier one skips the merging pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence, Set
from itertools import repeat
from operator import attrgetter, is_
from typing import Any, NamedTuple

from lazy.graph import limits
from lazy.graph.dtypes import weak_float64
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, Op
from lazy.graph.traversal import needed, picker
from lazy.scheduler.capture.program import (
    Captured,
    Checkpoint,
    Program,
    identity_of_array,
    merged,
    will_repeat,
)

_MOST_REMEMBERED_NODES = 200_000

_Pick = Callable[[Sequence[Any]], Sequence[Any]]
_fields, _params = attrgetter("op", "shape", "dtype", "device"), attrgetter("params")
_dtype = attrgetter("dtype")
_SCALAR, _WITHOUT_STRUCTURE = Op.SCALAR, MARKERS | {Op.SCALAR}


class _Known(NamedTuple):
    """A cached program, with pickers that find its data, scalars and nodes in an equal graph."""

    program: Program
    data: _Pick
    scalars: _Pick
    nodes: _Pick


class _Memo:
    known: dict[Hashable, _Known] = {}  # noqa: RUF012
    nodes = 0


def capture(
    outputs: Sequence[Node],
    ambient_device: str | None,
    given: Set[Node] = frozenset(),
    graph: Sequence[Node] | None = None,
) -> Captured:
    """The program of a pending graph, with the data and scalars for its slots.

    Takes `given` nodes as realized. `graph` is what `needed` lists, if the caller has that.
    """
    graph = graph or needed(outputs, given)
    if len(graph) > limits.MOST_PLANNED_NODES:
        raise limits.GraphTooLarge(
            f"this request has {len(graph):,} nodes, and one plan can have "
            f"{limits.MOST_PLANNED_NODES:,}; realize or detach() part of the graph sooner"
        )
    places = dict(zip(graph, range(len(graph)), strict=True))
    key = (
        _outline(graph, places, given),
        *map(places.get, outputs),
        ambient_device,
        will_repeat.get(),
    )
    if known := _Memo.known.get(key):
        scalars = list(map(_params, known.scalars(graph)))
        return Captured(known.program, list(known.data(graph)), scalars, known.nodes(graph), graph)

    captured = merged(graph, outputs, ambient_device, given)
    # Checkpoints take more than the outline to find, and a signal's handler can realize nodes.
    if not captured.program.checkpointed and _outline(graph, places, given) == key[0]:
        if _Memo.nodes > _MOST_REMEMBERED_NODES:
            _Memo.known, _Memo.nodes = {}, 0
        pairs = zip(captured.nodes, captured.program.instructions, strict=True)
        sources = [_unmarked(node) for node, instruction in pairs if instruction.op is _SCALAR]
        picks = (
            picker([places[n] for n in each]) for each in (captured.data, sources, captured.nodes)
        )
        _Memo.known[key] = _Known(captured.program, *picks)
        _Memo.nodes += len(graph)
    return captured


def _unmarked(node: Node) -> Node:
    while node.op in MARKERS:
        node = node.inputs[0]
    return node


def _outline(graph: Sequence[Node], places: dict[Node, int], given: Set[Node]) -> Hashable:
    """A graph's structure as a cache key. Of arrays and scalars it has only which are equal."""
    details: list[Hashable] = []
    edges: list[Node] = []
    firsts: dict[Hashable, int] = {}
    for node in graph:
        if node.buffer is not None or node in given:
            details.append((None, firsts.setdefault(identity_of_array(node), len(firsts))))
            continue
        edges += node.inputs
        if node.op not in _WITHOUT_STRUCTURE:
            details += len(node.inputs), node.params
        elif node.op is _SCALAR:
            details.append(firsts.setdefault(node.params, len(firsts)))
        else:
            details += len(node.inputs), type(node.params) is Checkpoint
    # A weak dtype equals the ordinary one, but its work may be placed elsewhere.
    details += map(is_, map(_dtype, graph), repeat(weak_float64))
    return tuple(map(_fields, graph)), tuple(details), tuple(map(places.get, edges))
