"""Lists pending work in the order in which it was built, where a Python loop shows as a period.

A timeline has tens of thousands of nodes, so it is read with `map` and NumPy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count, repeat
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, VIEWS, Op
from lazy.graph.traversal import needed

Integers: TypeAlias = NDArray[np.int64]

# A slice may be far smaller than its input, and a DETACH lets go of history once it is stored.
_REARRANGING = (VIEWS | MARKERS) - {Op.SLICE, Op.DETACH}
_serial, _inputs = attrgetter("serial"), attrgetter("inputs")
_signature = attrgetter("op", "shape", "dtype", "params", "tracking")
_loose_signature = attrgetter("op", "origin", "dtype", "params", "tracking")


def integers(values: Iterable[int]) -> Integers:
    return np.fromiter(values, np.int64)


def work_behind(roots: Iterable[Node], seen: set[Node]) -> list[Node]:
    """The pending operations behind the roots that are not `seen` yet, in any order."""
    work = [node for node in roots if node.inputs and node.buffer is None and node not in seen]
    seen.update(work)
    for node in work:
        for source in node.inputs:
            if source.inputs and source not in seen and source.buffer is None:
                seen.add(source)
                work.append(source)
    return work


class Timeline:
    """Pending operations by their place in time. Constants and arrays have no place."""

    def __init__(
        self, work: Sequence[Node], roots: Sequence[Node], *, by_shape: bool = True
    ) -> None:
        """Unless it goes `by_shape`, turns are alike whatever their lengths."""
        self.nodes = nodes = _in_build_order(work, roots)
        places = dict(zip(nodes, count()))
        inputs = list(map(_inputs, nodes))
        counts = integers(map(len, inputs))
        self.operands = list(chain.from_iterable(inputs))  # The inputs of every node, in a row.
        self.first_operands = np.concatenate([[0], np.cumsum(counts)])
        # For each operand, its own place or -1, and that of the node that reads it.
        self.sources = integers(map(places.get, self.operands, repeat(-1)))
        self.readers = np.repeat(np.arange(len(nodes)), counts)

        numbers: defaultdict[Any, int] = defaultdict(count().__next__)
        # Nodes with the same op, shape, dtype and params have one number. Each has an example.
        signatures = map(_signature if by_shape else _loose_signature, nodes)
        self.signatures = integers(map(numbers.__getitem__, signatures))
        self.examples = [nodes[n] for n in np.unique(self.signatures, return_index=True)[1]]

        # The place of the node whose memory each one reads, which is its own unless it only
        # rearranges another. A last entry maps -1 to itself.
        self.owners = owners = np.append(np.arange(len(nodes)), -1)
        views = np.flatnonzero(self.each(node.op in _REARRANGING for node in self.examples))
        owners[views] = self.sources[self.first_operands[views]]
        while (owners[views] != (behind := owners[owners[views]])).any():
            owners[views] = behind

        # The place at which each node's memory is last read. A root's is read after the end.
        last_reads = np.arange(len(nodes) + 1)
        np.maximum.at(last_reads, owners[self.sources], self.readers)
        last_reads[owners[integers(map(places.get, roots, repeat(-1)))]] = len(nodes)
        self.last_reads = last_reads[:-1]

    @property
    def is_ordered(self) -> bool:
        """Whether every node follows its inputs. One that was rebuilt on others may not."""
        return bool((self.sources < self.readers).all())

    def each(self, values: Iterable[float]) -> NDArray[np.float64]:
        """A value for every node, given one for each example."""
        return np.fromiter(values, np.float64)[self.signatures]

    def alive(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each place, the total weight of the earlier nodes that are read there or later."""
        ended = np.bincount(self.last_reads, weights, len(weights) + 1)[:-1]
        return np.concatenate([[0], np.cumsum(weights - ended)])


def _in_build_order(work: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    if len(set(map(_serial, work))) < len(work):  # A marker has the serial of its input.
        work = [node for node in needed(roots) if node.inputs and node.buffer is None]
    return sorted(work, key=_serial)
