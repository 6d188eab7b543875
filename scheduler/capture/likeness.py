"""Tells whether a graph has an earlier one's structure, several times faster than outlining it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from lazy.graph.calls import turns_of
from lazy.graph.dtypes import weak_float64
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, Op
from lazy.graph.traversal import picker
from lazy.scheduler.capture.instructions import MEASURED
from lazy.scheduler.capture.program import identity_of_array

WITHOUT_STRUCTURE = MARKERS | MEASURED | {Op.SCALAR}  # In their params.
_CALL = Op.CALL


def turns_at(node: Node) -> int | None:
    """Those of a scan."""
    return turns_of(node.params) if node.op is _CALL else None


class Likeness:
    """The structure in a graph's outline, laid out so that little Python runs for each node."""

    def __init__(self, graph: Sequence[Node], outputs: Sequence[Node]) -> None:
        places = {node: place for place, node in enumerate(graph)}
        pending = [node for node in graph if node.buffer is None]
        work = [node for node in pending if node.inputs]

        def pick(nodes: Sequence[Node]) -> Callable[[Sequence[Node]], Sequence[Node]]:
            return picker([places[node] for node in nodes])

        self._work, self._outputs = pick(work), pick(outputs)
        self._operands = pick([source for node in work for source in node.inputs])
        self._arrays = pick([node for node in graph if node.buffer is not None])
        self._scalars = pick([node for node in pending if node.op is Op.SCALAR])
        self._markers = pick([node for node in pending if node.op in MARKERS])
        self._fixed = pick([node for node in pending if node.op not in WITHOUT_STRUCTURE])
        self._measured = pick([n for n in pending if n.op in MEASURED or turns_at(n)])
        self._traits = self._traits_of(graph)

    def _traits_of(self, graph: Sequence[Node]) -> tuple[object, ...]:
        return (
            [node.op for node in graph],
            [node.dtype for node in graph],
            [node.device for node in graph],
            [node.buffer is None for node in graph],
            [node.dtype is weak_float64 for node in graph],
            [len(node.inputs) for node in self._work(graph)],
            [node.params for node in self._fixed(graph)],
            [type(node.params) for node in self._markers(graph)],
            _which_are_equal([node.params for node in self._scalars(graph)]),
            _which_are_equal(list(map(identity_of_array, self._arrays(graph)))),
        )

    def measures_of(self, graph: Sequence[Node]) -> Hashable:
        """The rest of the outline of a graph for which it holds."""
        constants = [turns_at(node) or node.params for node in self._measured(graph)]
        return tuple([node.shape for node in graph]), tuple(constants)

    def holds_for(self, graph: Sequence[Node], outputs: Sequence[Node]) -> bool:
        """The graph must be as long as the first."""
        return (
            [*self._outputs(graph)] == [*outputs]
            and [*self._operands(graph)] == [each for n in self._work(graph) for each in n.inputs]
            and self._traits_of(graph) == self._traits
        )


def _which_are_equal(values: Sequence[Hashable]) -> list[int]:
    """The place at which each value is first met."""
    return list(map({}.setdefault, values, range(len(values))))  # type: ignore[arg-type]
