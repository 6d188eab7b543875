"""Tells whether a graph is just like an earlier one, several times faster than outlining it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import chain, repeat
from operator import attrgetter, is_

from lazy.graph.dtypes import weak_float64
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, Op
from lazy.graph.traversal import picker
from lazy.scheduler.capture.program import identity_of_array

_fields, _shape = attrgetter("op", "dtype", "device"), attrgetter("shape")
_params, _inputs, _buffer, _dtype = map(attrgetter, ["params", "inputs", "buffer", "dtype"])


class Likeness:
    """All that a graph's outline holds, laid out so that no Python runs for each node."""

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
        self._fixed = pick([n for n in pending if n.op is not Op.SCALAR and n.op not in MARKERS])
        self._shapes, self._traits = list(map(_shape, graph)), self._traits_of(graph)

    def _traits_of(self, graph: Sequence[Node]) -> tuple[object, ...]:
        return (
            list(map(_fields, graph)),
            list(map(is_, map(_buffer, graph), repeat(None))),
            list(map(is_, map(_dtype, graph), repeat(weak_float64))),
            list(map(len, map(_inputs, self._work(graph)))),
            list(map(_params, self._fixed(graph))),
            list(map(type, map(_params, self._markers(graph)))),
            _which_are_equal(list(map(_params, self._scalars(graph)))),
            _which_are_equal(list(map(identity_of_array, self._arrays(graph)))),
        )

    def holds_for(self, graph: Sequence[Node], outputs: Sequence[Node]) -> bool:
        """The graph must be as long as the first. One at other lengths is told apart soonest."""
        return (
            list(map(_shape, graph)) == self._shapes
            and [*self._outputs(graph)] == [*outputs]
            and [*self._operands(graph)] == [*chain.from_iterable(map(_inputs, self._work(graph)))]
            and self._traits_of(graph) == self._traits
        )


def _which_are_equal(values: Sequence[Hashable]) -> list[int]:
    """The place at which each value is first met."""
    return list(map({}.setdefault, values, range(len(values))))  # type: ignore[arg-type]
