"""Captures a pending graph. One like an earlier one, at any lengths, skips the merging pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from itertools import repeat
from operator import attrgetter, is_, ne
from typing import Any, NamedTuple, cast

from lazy.graph import limits
from lazy.graph.calls import turns_of, with_turns
from lazy.graph.dtypes import weak_float64
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, Op
from lazy.graph.traversal import needed, picker
from lazy.scheduler.capture.instructions import MEASURED, Instructions, kept_of_one_skeleton
from lazy.scheduler.capture.likeness import WITHOUT_STRUCTURE, Likeness
from lazy.scheduler.capture.program import (
    Captured,
    Checkpoint,
    Program,
    identity_of_array,
    merged,
    will_repeat,
)

_MOST_REMEMBERED_NODES = 200_000
_NODES_PER_ENTRY = 16  # An entry's own pickers and tuples take as much memory as so many nodes.
_MOST_AT_A_GLANCE = 4

_Pick = Callable[[Sequence[Any]], Sequence[Any]]
_fields, _params = attrgetter("op", "dtype", "device"), attrgetter("params")
_dtype, _shape = attrgetter("dtype"), attrgetter("shape")
_inputs, _CALL = attrgetter("inputs"), Op.CALL
_SCALAR = Op.SCALAR


class _Known(NamedTuple):
    """A cached program, with pickers that find its data, scalars and nodes in an equal graph."""

    program: Program
    data: _Pick
    scalars: _Pick
    nodes: _Pick
    # What merging took to be equal: the shapes of some nodes, and the params of some.
    same_shapes: tuple[_Pick, _Pick]
    same_params: tuple[_Pick, _Pick]

    def captured(self, graph: Sequence[Node]) -> Captured:
        scalars = list(map(_params, self.scalars(graph)))
        return Captured(self.program, list(self.data(graph)), scalars, self.nodes(graph), graph)

    def resized(self, graph: Sequence[Node]) -> _Known | None:
        """The same for a graph with other measures, unless those tell merged nodes apart."""
        for read, (first, second) in ((_shape, self.same_shapes), (_params, self.same_params)):
            if any(map(ne, map(read, first(graph)), map(read, second(graph)))):
                return None
        instructions = cast(Instructions, self.program.instructions).like(self.nodes(graph))
        if instructions is None:
            return None
        return self._replace(program=self.program._replace(instructions=instructions))


_Alike = dict[Hashable, _Known]  # Programs with one structure, by their measures.


class _Memo:
    known: dict[Hashable, _Alike] = {}  # By structure.  # noqa: RUF012
    # Those that have come again, by a glance at their graphs.
    repeated: dict[Hashable, list[tuple[Likeness, Hashable, _Alike]]] = {}  # noqa: RUF012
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
    glance = len(graph), graph[-1].origin if graph else None, ambient_device, will_repeat.get()
    for likeness, key, alike in () if given else _Memo.repeated.get(glance, ()):
        if likeness.holds_for(graph, outputs):
            if known := _at_measures(key, alike, likeness.measures_of(graph), graph):
                return known.captured(graph)
            break
    places = dict(zip(graph, range(len(graph)), strict=True))
    outline = _outline(graph, places, given)
    key = outline[0], *map(places.get, outputs), ambient_device, will_repeat.get()
    alike = _Memo.known.get(key, {})
    if not (known := _at_measures(key, alike, outline[1], graph)):
        merges: list[tuple[Node, Node]] = []
        captured = merged(graph, outputs, ambient_device, given, merges)
        # Checkpoints take more than the outline to find, and a handler can realize nodes.
        if not captured.program.checkpointed and _outline(graph, places, given) == outline:
            _remember(key, alike, outline[1], _known(captured, merges, places), len(graph))
        return captured
    if not given and len(_Memo.repeated.get(glance, ())) < _MOST_AT_A_GLANCE:
        likeness = Likeness(graph, outputs)
        if _outline(graph, places, given) == outline:
            _make_room(len(graph))
            _Memo.repeated.setdefault(glance, []).append((likeness, key, alike))
    return known.captured(graph)


def _at_measures(
    key: Hashable, alike: _Alike, measures: Hashable, graph: Sequence[Node]
) -> _Known | None:
    """The program for these measures, which may be made from the latest with this structure."""
    if not (known := alike.get(measures)):
        known = next((each.resized(graph) for each in reversed([*alike.values()])), None)
        if known:
            _remember(key, alike, measures, known, len(graph))
    return known


def _known(captured: Captured, merges: list[tuple[Node, Node]], places: dict[Node, int]) -> _Known:
    def pick(nodes: Iterable[Node]) -> _Pick:
        return picker([places[node] for node in nodes])

    def both(pairs: Sequence[tuple[Node, Node]]) -> tuple[_Pick, _Pick]:
        return pick(first for first, _ in pairs), pick(second for _, second in pairs)

    pairs = zip(captured.nodes, captured.program.instructions, strict=True)
    scalars = pick(_unmarked(node) for node, instruction in pairs if instruction.op is _SCALAR)
    # Scalars are merged as parts of their readers.
    inputs = (pair for each in merges for pair in zip(*map(_inputs, each), strict=False))
    shapes = both([*merges, *(pair for pair in inputs if pair[0] is not pair[1])])
    params = both([pair for pair in merges if pair[0].op in MEASURED or pair[0].op is _CALL])
    return _Known(
        captured.program, pick(captured.data), scalars, pick(captured.nodes), shapes, params
    )


def _remember(key: Hashable, alike: _Alike, measures: Hashable, known: _Known, nodes: int) -> None:
    if len(alike) >= kept_of_one_skeleton(nodes):
        alike.pop(next(iter(alike)), None)
    else:
        _make_room(nodes)
        _Memo.known[key] = alike
    alike[measures] = known


def _make_room(nodes: int) -> None:
    if _Memo.nodes > _MOST_REMEMBERED_NODES:
        _Memo.known, _Memo.repeated, _Memo.nodes = {}, {}, 0
    _Memo.nodes += nodes + _NODES_PER_ENTRY


def _unmarked(node: Node) -> Node:
    while node.op in MARKERS:
        node = node.inputs[0]
    return node


def _outline(
    graph: Sequence[Node], places: dict[Node, int], given: Set[Node]
) -> tuple[Hashable, Hashable]:
    """A graph's structure and its measures. Of arrays and scalars it has only which are equal."""
    constants: list[Hashable] = []
    details: list[Hashable] = []
    edges: list[Node] = []
    firsts: dict[Hashable, int] = {}
    for node in graph:
        if node.buffer is not None or node in given:
            details.append((None, firsts.setdefault(identity_of_array(node), len(firsts))))
            continue
        edges += node.inputs
        if node.op is _CALL and (turns := turns_of(node.params)):
            details += len(node.inputs), with_turns(node.params, 0)
            constants.append(turns)
        elif node.op not in WITHOUT_STRUCTURE:
            details += len(node.inputs), node.params
        elif node.op is _SCALAR:
            details.append(firsts.setdefault(node.params, len(firsts)))
        elif node.op in MEASURED:
            details.append(len(node.inputs))
            constants.append(node.params)
        else:
            details += len(node.inputs), type(node.params) is Checkpoint
    # A weak dtype equals the ordinary one, but its work may be placed elsewhere.
    details += map(is_, map(_dtype, graph), repeat(weak_float64))
    structure = tuple(map(_fields, graph)), tuple(details), tuple(map(places.get, edges))
    return structure, (tuple(map(_shape, graph)), tuple(constants))
