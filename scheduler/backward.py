"""Derives the backward DAG from the forward one, and releases history that it has used."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from lazy.graph import build
from lazy.graph.node import Clock, Node, Origin, Tracking
from lazy.graph.ops import Op
from lazy.graph.traversal import stamp, topological
from lazy.scheduler import custom, gradients
from lazy.scheduler.hooks import after_leaves_hooks

# Set while vmap builds the graph of one example, which must not get into any lasting state.
mapping = ContextVar("mapping", default=False)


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

    def pull_back(
        self, seeds: Iterable[tuple[Node, Node]], *, with_hooks: bool = True
    ) -> list[Node]:
        """The gradient of each variable, given pairs of an output and its gradient."""
        arriving: dict[Node, list[_Cotangent]] = {
            node: [] for node in (*self.variables, *self.steps)
        }
        at_ports: dict[Node, dict[int, Node]] = {}  # By joint.

        def total_for(node: Node, parts: list[_Cotangent]) -> _Cotangent:
            total = _total(parts)
            return _Cotangent(node.hooks(total.masked())) if node.hooks and with_hooks else total

        for output, seed in seeds:
            if output in arriving:
                arriving[output].append(_Cotangent(seed))
        for node, inputs in reversed(self.steps.items()):
            if node in at_ports:
                for which, gradient in _by_custom_rule(node, inputs, at_ports.pop(node)).items():
                    arriving.get(inputs[which], []).append(_Cotangent(gradient))
            elif parts := arriving.pop(node):
                total = total_for(node, parts)
                if type(node.params) is custom.Port:
                    at_ports.setdefault(inputs[0], {})[node.params.position] = total.masked()
                    continue
                origin = _backward(node.origin)
                for which, source in enumerate(inputs):
                    if source in arriving and (part := _propagate(total, node, inputs, which)):
                        assert (part.value.shape, part.value.dtype) == (source.shape, source.dtype)
                        stamp(part.value, origin, node.device)
                        arriving[source].append(part)

        results = []
        for variable in self.variables:
            parts = arriving[variable] or [_Cotangent(build.zeros_like(variable))]
            origin = _backward(parts[-1].value.origin)
            results.append(stamp(total_for(variable, parts).masked(), origin, None))
        return after_leaves_hooks(self.variables, results) if with_hooks else results


@functools.lru_cache(maxsize=4096)
def _backward(origin: Origin | None) -> Origin | None:
    return origin and Origin(*origin[:3], True)


def _by_custom_rule(joint: Node, inputs: Sequence[Node], known: dict[int, Node]) -> dict[int, Node]:
    (rule, count), start = joint.params, Clock.ticks
    gradients = [known.get(n) or build.zeros_like(value) for n, value in enumerate(inputs[count:])]
    found: dict[int, Node] = rule(inputs[:count], gradients)
    for node in topological(
        found.values(), lambda node: node.inputs if node.serial > start else ()
    ):
        if node.serial > start:
            node.origin = _backward(node.origin)
    return found


def _total(parts: list[_Cotangent]) -> _Cotangent:
    if len(parts) == 1:
        return parts[0]
    masks = list(dict.fromkeys(part.mask for part in parts))
    if len(masks) == 1:
        return _Cotangent(functools.reduce(operator.add, (part.value for part in parts)), masks[0])
    value = functools.reduce(operator.add, (part.masked() for part in parts))
    return _Cotangent(value, None if None in masks else functools.reduce(operator.or_, masks))


def _propagate(
    total: _Cotangent, node: Node, inputs: tuple[Node, ...], which: int
) -> _Cotangent | None:
    if rules := gradients.ELEMENTWISE.get(node.op):
        rule = rules[which]
        return _Cotangent(rule(total.value, node, *inputs), total.mask) if rule else None
    if node.op is Op.WHERE:
        taken = inputs[0] if which == 1 else ~inputs[0]
        return _Cotangent(total.value, taken if total.mask is None else total.mask & taken)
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
        return [] if ends_here else [each for each in custom.sources(node) if each.tracking]

    return topological((output for output in outputs if output.tracking), tracked_inputs)


def _tape(history: list[Node], variables: Sequence[Node]) -> Tape:
    reached = set(variables)
    steps = {}
    for node in history:
        if node.op is not Op.VARIABLE and not reached.isdisjoint(inputs := custom.sources(node)):
            reached.add(node)
            steps[node] = inputs
    return Tape(variables, steps)


def trace_to_leaves(output: Node, *, release: bool) -> Tape:
    """The tape for `backward()`, from every VARIABLE behind the output."""
    if mapping.get():
        raise TypeError("backward() cannot run inside vmap; use vmap(grad(function))")
    history = _history([output])
    for node in history:
        if node.tracking is Tracking.RELEASED:
            raise RuntimeError(
                f"the history of the tensor built at {node.origin} was released by an earlier "
                "backward(); pass retain_graph=True to that call, or detach() the tensor"
            )
    tape = _tape(history, [node for node in history if node.op is Op.VARIABLE])
    for node in tape.steps if release else ():
        custom.set_tracking(node, Tracking.RELEASED)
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
        is_start = ancestor.op in (Op.VARIABLE, Op.IDENTITY) and not custom.has_rule(ancestor)
        if ancestor.tracking is Tracking.LIVE and not is_start:
            _inherit_tracking(ancestor)


def _inherit_tracking(node: Node) -> None:
    inherited = max((source.tracking for source in custom.sources(node)), default=node.tracking)
    custom.set_tracking(node, inherited)
