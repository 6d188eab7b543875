"""Builds one turn of a scan's gradient."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.primitives.writes import is_small_write, is_sparse, with_added
from lazy.graph.traversal import stamp
from lazy.transforms.control.bodies import TracedBody, entry_of, stand_in
from lazy.transforms.control.constructs import through_carries
from lazy.transforms.control.residuals import residuals_for


class ReversedTurn(NamedTuple):
    """Its carries are the gradients of the scan's carries, and the sums of its constants'."""

    carries: dict[Node, Node]  # The first value of each stand-in.
    entries: dict[Node, Node]  # The sequence of each.
    saved: dict[Node, Node]  # For each node of the body that must be stacked, what stands for it.
    outputs: list[Node]
    inputs: list[int]  # The input whose gradient each output makes.


def reversed_turn(
    body: TracedBody,
    carried: range,
    arguments: Sequence[Node],
    inputs: Sequence[Node],
    gradients: Mapping[int, Node],
    active: Collection[int],
) -> ReversedTurn:
    """The turn for the gradients of some results, on stand-ins for the carries and the entries.

    The `active` arguments are those that depend on an input whose gradient is wanted.
    """
    first = carried.start
    useful = through_carries(body.behind, gradients, {n: n - first for n in carried})
    behind = [n for n in body.behind(useful) if n in active]
    passed = [n for n in carried if n in active and n - first in useful]
    summed = [n for n in behind if n < first]
    order = [*passed, *summed, *(n for n in behind if n >= carried.stop)]

    copies, outputs, tape = body.taped(arguments, order)
    carries = {
        stand_in(inputs[n]): gradients.get(n - first) or build.zeros_like(inputs[n]) for n in passed
    }
    stacked = [n for n in gradients if n >= len(carried)]
    entries = {entry_of(gradients[n]): gradients[n] for n in stacked}
    ends = [*(outputs[n - first] for n in passed), *(outputs[n] for n in stacked)]
    found = tape.pull_back(zip(ends, [*carries, *entries], strict=True))
    for place, n in enumerate(summed, len(passed)):
        total = stand_in(inputs[n], dtype=dtypes.accumulator(inputs[n].dtype))
        carries[total] = build.zeros_like(total)
        found[place] = stamp(_added(total, found[place]), found[place].origin, None)

    entries.update(zip(arguments[carried.stop :], inputs[carried.stop :], strict=True))
    states, items = body.arguments[first : carried.stop], body.arguments[carried.stop :]
    saved = {node: copies[node] for node in residuals_for(body, states, items, copies, found)}
    return ReversedTurn(carries, entries, saved, found, order)


def _added(total: Node, part: Node) -> Node:
    """Their sum, in which each term that is zero but for a small part costs only that part."""
    terms = [part]
    while terms:
        term = terms.pop()
        if term.op is Op.ADD and term.buffer is None:
            terms += term.inputs
        elif is_sparse(term):
            total = with_added(total, term)
        elif is_small_write(term) and (term.op is Op.ADD_SLICE or term.params is Op.ADD):
            total = with_added(total, term)
            terms.append(term.inputs[0])
        else:
            total += build.cast(term, total.dtype)
    return total
