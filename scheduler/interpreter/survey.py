"""Looks over a pending graph: whether it can be interpreted, in what order, and at what cost."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod

from lazy.devices.registry import HOST_DEVICES
from lazy.graph.calls import routine_of
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, MARKERS, TRANSCENDENTAL, VIEWS, WRITES, Op

# NumPy's seconds for each byte of a result, measured on Zen 3 with 10⁴ to 10⁶ floats.
_PLAIN_SECONDS = 0.05e-9
_SECONDS = {
    **dict.fromkeys(TRANSCENDENTAL, 0.5e-9),
    **dict.fromkeys([Op.WHERE, Op.CUMSUM, Op.GATHER], 0.3e-9),
    **dict.fromkeys([Op.FLOOR_DIVIDE, Op.REMAINDER, Op.SIGMOID, Op.SCATTER], 1.5e-9),
    Op.THREEFRY: 10e-9,
    Op.ERF: 15e-9,
    Op.REDUCE: 0.1e-9,
}
_SECONDS_PER_PRODUCT = 0.03e-9
_FREE = CONSTANTS | MARKERS | VIEWS | {Op.COPY, Op.RESULT, Op.CHECKED}
_UNEVEN = WRITES | {Op.REDUCE, Op.MATMUL, Op.CALL}  # Their cost is not that of their result.
_serial_of = operator.attrgetter("serial")


class Survey:
    """The work of one batch, all of which is unpinned, pure and in main memory."""

    def __init__(self, graph: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.graph, self.outputs = graph, outputs
        self.inputs: list[Node] = []
        self.work: list[Node] = []
        self.seconds = 0.0  # NumPy's own, apart from the cost of each call.
        self.has_writes = False

    def schedule(self) -> tuple[list[Node], dict[Node, Node | None]]:
        """The work in order, and the last reader of each value that is not an output.

        The order is that of the user's program if possible, in which an array's readers come before
        its next write.
        """
        order = sorted(self.work, key=_serial_of)
        if (last := self._last_readers(order)) is None:
            last = self._last_readers(order := self.work)
        assert last
        last.update(dict.fromkeys(self.outputs))
        return order, last

    def _last_readers(self, order: Sequence[Node]) -> dict[Node, Node | None] | None:
        last: dict[Node, Node | None] = dict.fromkeys(self.inputs)
        for node in order:
            for source in node.inputs:
                if source not in last:
                    return None
                last[source] = node
            last[node] = None
        return last

    def fits(self, room: float) -> bool:
        """Whether the values that are alive at once surely take no more than so many bytes."""
        results = sum([node.nbytes for node in self.outputs])
        # No array that is written is larger than the output or the input that it comes from.
        if results + _SCRATCH * sum([_most_bytes(node) for node in self.work]) <= room:
            return True
        order, last = self.schedule()
        live = results
        owners: dict[Node, list[int]] = {}  # The bytes of each value's memory, and its users.
        for node in order:
            nbytes = _most_bytes(node)
            if live + _SCRATCH * nbytes > room:
                return False
            shared = owners.get(node.inputs[0]) if node.inputs and not nbytes else None
            owners[node] = memory = shared or [0 if node.op in _WEIGHTLESS else node.nbytes, 0]
            memory[1] += 1
            live += 0 if shared else memory[0]
            for source in node.inputs:
                if last[source] is node and (memory := owners.pop(source, [])):
                    memory[1] -= 1
                    live -= 0 if memory[1] else memory[0]
        return True


_WEIGHTLESS = _FREE - {Op.RESHAPE, Op.RESULT}
_SCRATCH = 4  # Times its largest array, an op may need while it runs, as halves and scatters do.


def _most_bytes(node: Node) -> int:
    if node.op in _WEIGHTLESS:
        return 0
    if node.op in _UNEVEN and node.op is not Op.REDUCE:
        return max([each.nbytes for each in (node, *node.inputs)])
    return node.nbytes


def surveyed(graph: Sequence[Node], outputs: Sequence[Node]) -> Survey | None:
    """None if only a plan can compute the graph, which `needed` has listed."""
    survey, seconds = Survey(graph, outputs), 0.0
    inputs, work = survey.inputs, survey.work
    for node in graph:
        if (buffer := node.buffer) is not None:
            if buffer.location not in HOST_DEVICES:
                return None
            inputs.append(node)
            continue
        if node.device:
            return None
        work.append(node)
        if (op := node.op) in _FREE:
            continue
        if op not in _UNEVEN:
            seconds += prod(node.shape) * node.dtype.itemsize * _SECONDS.get(op, _PLAIN_SECONDS)
        elif op is Op.CALL and not isinstance(routine_of(node.params), ArrayRoutine):
            return None
        else:
            seconds += _uneven_seconds(node)
            survey.has_writes |= op in WRITES
    stored = sum([node.nbytes for node in outputs if node.op not in WRITES])
    survey.seconds = seconds + stored * _PLAIN_SECONDS
    return survey


def _uneven_seconds(node: Node) -> float:
    op, inputs = node.op, node.inputs
    read = inputs[1].nbytes if op in WRITES else sum([each.nbytes for each in inputs])
    products = node.size * inputs[0].shape[-1] if op is Op.MATMUL else 0
    return read * _SECONDS.get(op, _PLAIN_SECONDS) + products * _SECONDS_PER_PRODUCT
