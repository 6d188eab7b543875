"""Derives the backward DAG from the forward one, and releases history that it has used."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lazy.graph import build
from lazy.graph.node import Node, Origin, Tracking
from lazy.graph.ops import Op
from lazy.graph.traversal import stamp, topological
from lazy.scheduler import gradients


class _Cotangent(NamedTuple):
    """A gradient that counts only where `mask` holds, and may be anything elsewhere.

    Zeroing it at once would let a branch that was not taken add `0 * inf`, which is NaN.
    """

    value: Node
    mask: Node | None = None

    def masked(self) -> Node:
        return self.value if self.mask is None else build.where(self.mask, self.value, 0)


@dataclass(frozen=True)
class Tape:
    """The nodes between some variables and some outputs.

    It keeps each node's inputs, so it stays usable after the nodes are realized or released.
    """

    variables: Sequence[Node]
    steps: dict[Node, tuple[Node, ...]]

    def pull_back(self, seeds: Iterable[tuple[Node, Node]]) -> list[Node]:
        """The gradient of each variable, given pairs of an output and its gradient."""
        arriving: dict[Node, list[_Cotangent]] = {
            node: [] for node in (*self.variables, *self.steps)
        }
        for output, seed in seeds:
            if output in arriving:
                arriving[output].append(_Cotangent(seed))
        for node, inputs in reversed(self.steps.items()):
            if parts := arriving.pop(node):
                total = _total(parts)
                origin = node.origin and Origin(*node.origin[:3], True)
                for which, source in enumerate(inputs):
                    if source in arriving and (part := _propagate(total, node, inputs, which)):
                        assert (part.value.shape, part.value.dtype) == (source.shape, source.dtype)
                        stamp(part.value, origin, node.device)
                        arriving[source].append(part)
        return [
            _total(arriving[variable]).masked()
            if arriving[variable]
            else build.zeros_like(variable)
            for variable in self.variables
        ]


def _total(parts: list[_Cotangent]) -> _Cotangent:
    masks = list(dict.fromkeys(part.mask for part in parts))
    if len(masks) == 1:
        return _Cotangent(functools.reduce(operator.add, (part.value for part in parts)), masks[0])
    value = functools.reduce(operator.add, (part.masked() for part in parts))
    return _Cotangent(value, None if None in masks else functools.reduce(operator.or_, masks))


def _propagate(
    total: _Cotangent, node: Node, inputs: tuple[Node, ...], which: int
) -> _Cotangent | None:
    if node.op is Op.WHERE:
        taken = inputs[0] if which == 1 else ~inputs[0]
        return _Cotangent(total.value, taken if total.mask is None else total.mask & taken)
    if node.op in gradients.ELEMENTWISE:
        rule = gradients.ELEMENTWISE[node.op][which]
        return _Cotangent(rule(total.value, node, *inputs), total.mask) if rule else None
    move = gradients.STRUCTURAL[node.op]
    if total.mask is not None and node.op in (Op.RESHAPE, Op.PERMUTE):
        return _Cotangent(*(move(each, node, inputs, 0) for each in (total.value, total.mask)))
    mask = None
    if total.mask is not None and node.op is Op.BROADCAST and _is_formula(inputs[0]):
        axes = build.broadcast_axes(inputs[0].shape, node.shape)
        mask = build.reduce(Op.MAXIMUM, total.mask, axes) if node.size else None
    return _Cotangent(move(total.masked(), node, inputs, which), mask)


def _is_formula(node: Node) -> bool:
    """Whether a mask could still matter behind the node. For a bias it would be wasted work."""
    while node.op is Op.RESHAPE and node.inputs:
        node = node.inputs[0]
    return node.op not in (Op.VARIABLE, Op.MATMUL)


def _history(outputs: Iterable[Node]) -> list[Node]:
    """The tracked nodes behind the outputs, up to where variables or released nodes end them."""

    def tracked_inputs(node: Node) -> list[Node]:
        ends_here = node.op is Op.VARIABLE or node.tracking is not Tracking.LIVE
        return [] if ends_here else [source for source in node.inputs if source.tracking]

    return topological((output for output in outputs if output.tracking), tracked_inputs)


def _tape(history: list[Node], variables: Sequence[Node]) -> Tape:
    reached = set(variables)
    steps = {}
    for node in history:
        if node.op is not Op.VARIABLE and not reached.isdisjoint(node.inputs):
            reached.add(node)
            steps[node] = node.inputs
    return Tape(variables, steps)


def trace_to_leaves(output: Node, *, release: bool) -> Tape:
    """The tape for `backward()`, from every VARIABLE behind the output."""
    history = _history([output])
    for node in history:
        if node.tracking is Tracking.RELEASED:
            raise RuntimeError(
                f"the history of the tensor built at {node.origin} was released by an earlier "
                "backward(); pass retain_graph=True to that call, or detach() the tensor"
            )
    tape = _tape(history, [node for node in history if node.op is Op.VARIABLE])
    for node in tape.steps if release else ():
        node.tracking = Tracking.RELEASED
        node.shed_history()
    return tape


def watch(x: Node) -> Node:
    """A stand-in for x whose uses are tracked until `trace_watched`."""
    watched = build.mark(Op.IDENTITY, x)
    watched.tracking = Tracking.LIVE
    return watched


def trace_watched(outputs: Iterable[Node], watched: Sequence[Node]) -> Tape:
    """The tape from watched nodes. Afterwards only enclosing derivatives keep them tracked."""
    tape = _tape(_history(outputs), watched)
    for node in (*watched, *tape.steps):
        _inherit_tracking(node)
    return tape


def shed_released_history(node: Node) -> None:
    """Releases the part of a node's history from which no gradient can reach a variable."""
    for ancestor in _history([node]):
        if ancestor.tracking is Tracking.LIVE and ancestor.op not in (Op.VARIABLE, Op.IDENTITY):
            _inherit_tracking(ancestor)


def _inherit_tracking(node: Node) -> None:
    node.tracking = max((source.tracking for source in node.inputs), default=node.tracking)
    node.shed_history()
