"""Looks over a pending graph: whether it can be interpreted, in what order, and at what cost."""

from __future__ import annotations

import operator
from collections.abc import Container, Sequence
from dataclasses import dataclass
from math import inf, prod

from lazy.devices.numpy.scratch import scratch_bytes
from lazy.devices.registry import HOST_DEVICES
from lazy.graph.calls import ArrayType
from lazy.graph.node import Node
from lazy.graph.ops import WRITES, Op
from lazy.graph.primitives.writes import behind_rearranging
from lazy.scheduler.interpreter.costs import RATES, SECONDS_PER_BYTE, UNEVEN, WEIGHTLESS, WIDTHS

_serial_of = operator.attrgetter("serial")

LastReaders = dict[Node, Node | None]


@dataclass(slots=True)
class Survey:
    """The work of one batch, all of which is unpinned, pure and in main memory."""

    graph: Sequence[Node]
    outputs: Sequence[Node]
    inputs: list[Node]
    work: list[Node]
    seconds: float  # NumPy's own.

    @property
    def most_new_bytes(self) -> float:
        """All that it has time to write."""
        return self.seconds / SECONDS_PER_BYTE

    def schedule(self) -> tuple[list[Node], LastReaders]:
        """The work in order, and the last reader of each value that is not an output.

        The order is that of the user's program if possible, in which an array's readers come before
        its next write.
        """
        order = sorted(self.work, key=_serial_of)
        if (last := self._last_readers(order)) is None:
            last = self._last_readers(order := self.work)
        assert last is not None
        last.update(dict.fromkeys(self.outputs))
        return order, last

    def _last_readers(self, order: Sequence[Node]) -> LastReaders | None:
        last: LastReaders = dict.fromkeys(self.inputs)
        for node in order:
            for source in node.inputs:
                if source not in last:
                    return None
                last[source] = node
            last[node] = None
        return last

    def peak_bytes(self) -> int:
        """The most that it can hold beyond its inputs, even if nothing is written in place."""
        order, last = self.schedule()
        live = peak = sum([node.nbytes for node in self.outputs])
        sizes: dict[Node, int] = {}  # A view keeps all that is behind it alive, and so counts it.
        for node in order:
            if node.op in WEIGHTLESS:
                sizes[node] = nbytes = sizes.get(node.inputs[0], 0) if node.inputs else 0
            else:
                sizes[node] = nbytes = node.nbytes
                if node.op is Op.RESHAPE:
                    sizes[node] = nbytes = max(nbytes, sizes.get(node.inputs[0], 0))
                peak = max(peak, live + nbytes + _scratch_bytes(node))
            live += nbytes
            for source in node.inputs:
                if last[source] is node:
                    live -= sizes.pop(source, 0)
        return peak


def _scratch_bytes(node: Node) -> int:
    result, *inputs = (ArrayType(each.shape, each.dtype) for each in (node, *node.inputs))
    return scratch_bytes(node.op, node.params, inputs, result)


def surveyed(
    graph: Sequence[Node], outputs: Sequence[Node], given: Container[Node] = ()
) -> Survey | None:
    """None if only a plan can compute the graph, which `needed` has listed."""
    inputs, work = [], []
    seconds = SECONDS_PER_BYTE * sum([_stored_bytes(node) for node in outputs])
    for node in graph:
        if (buffer := node.buffer) is not None:
            if buffer.location not in HOST_DEVICES:
                return None
            inputs.append(node)
            continue
        if node.device:
            return None
        if node in given:
            inputs.append(node)
            continue
        work.append(node)
        if rate := RATES.get(node.op):
            seconds += prod(node.shape) * WIDTHS[node.dtype.char] * rate
        elif rate is None:
            seconds += UNEVEN[node.op](node)
    return None if seconds == inf else Survey(graph, outputs, inputs, work, seconds)


def _stored_bytes(output: Node) -> int:
    """What must be copied into an output's buffer. A write usually keeps its base's."""
    return 0 if behind_rearranging(output).op in WRITES else output.nbytes
