"""Derives the backward DAG from the forward one, and releases history that it has used."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias

from lazy.graph import build
from lazy.graph.collector import with_collector_paused
from lazy.graph.node import Clock, Node, Origin, Tracking
from lazy.graph.ops import Op
from lazy.graph.traversal import stamp, topological
from lazy.scheduler.autodiff import custom, rules
from lazy.scheduler.autodiff.hooks import after_leaves_hooks

# Set while vmap builds the graph of one example, which must not get into any lasting state.
mapping = ContextVar("mapping", default=False)

_LIVE, _VARIABLE, _WHERE = Tracking.LIVE, Op.VARIABLE, Op.WHERE  # Looking a member up is slow.

# A gradient, and perhaps a mask: it then counts only where that holds, and may be anything
# elsewhere. Zeroing it at once would let a branch that was not taken add `0 * inf`, which is NaN.
_Cotangent: TypeAlias = tuple[Node, Node | None]


def _masked(value: Node, mask: Node | None) -> Node:
    return value if mask is None else build.where(mask, value, 0)


@dataclass(frozen=True)
class Tape:
    """The nodes between some variables and some outputs.

    It keeps each node's inputs, so it stays usable after the nodes are realized or released.
    """

    variables: Sequence[Node]
    steps: dict[Node, tuple[Node, ...]]

    @with_collector_paused
    def pull_back(
        self, seeds: Iterable[tuple[Node, Node]], *, with_hooks: bool = True
    ) -> list[Node]:
        """The gradient of each variable, given pairs of an output and its gradient."""
        arriving: dict[Node, list[_Cotangent]] = {
            node: [] for node in (*self.variables, *self.steps)
        }
        at_ports: dict[Node, dict[int, Node]] = {}  # By joint.

        def total_for(node: Node, parts: list[_Cotangent]) -> _Cotangent:
            total = parts[0] if len(parts) == 1 else _total(parts)
            return (node.hooks(_masked(*total)), None) if node.hooks and with_hooks else total

        for output, seed in seeds:
            if output in arriving:
                arriving[output].append((seed, None))
        for node, inputs in reversed(self.steps.items()):
            if node in at_ports:
                for which, gradient in _by_custom_rule(node, inputs, at_ports.pop(node)).items():
                    arriving.get(inputs[which], []).append((gradient, None))
            elif parts := arriving.pop(node):
                value, mask = total_for(node, parts)
                if type(node.params) is custom.Port:
                    at_ports.setdefault(inputs[0], {})[node.params.position] = _masked(value, mask)
                    continue
                origin = _backward(node.origin)
                for which, source in enumerate(inputs):
                    if source in arriving and (
                        part := _propagate(value, mask, node, inputs, which)
                    ):
                        gradient = stamp(part[0], origin, node.device)
                        assert gradient.shape == source.shape and gradient.dtype == source.dtype
                        arriving[source].append(part)

        results = []
        for variable in self.variables:
            parts = arriving[variable] or [(build.zeros_like(variable), None)]
            origin = _backward(parts[-1][0].origin)
            results.append(stamp(_masked(*total_for(variable, parts)), origin, None))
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
    values, masks = zip(*parts, strict=True)
    distinct = dict.fromkeys(masks)
    if len(distinct) == 1:
        return functools.reduce(operator.add, values), masks[0]
    total = functools.reduce(operator.add, map(_masked, values, masks))
    return total, None if None in distinct else functools.reduce(operator.or_, distinct)


def _propagate(
    value: Node, mask: Node | None, node: Node, inputs: tuple[Node, ...], which: int
) -> _Cotangent | None:
    if by_input := rules.ELEMENTWISE.get(node.op):
        rule = by_input[which]
        return (rule(value, node, *inputs), mask) if rule else None
    if node.op is _WHERE:
        taken = inputs[0] if which == 1 else ~inputs[0]
        return value, taken if mask is None else mask & taken
    move = rules.STRUCTURAL[node.op]
    if mask is None:
        return move(value, node, inputs, which), None
    if node.op in (Op.RESHAPE, Op.PERMUTE):
        return move(value, node, inputs, 0), move(mask, node, inputs, 0)
    behind = None
    if node.op is Op.BROADCAST and node.size and _is_formula(inputs[0]):
        behind = build.reduce(Op.MAXIMUM, mask, build.broadcast_axes(inputs[0].shape, node.shape))
    return move(_masked(value, mask), node, inputs, which), behind


def _is_formula(node: Node) -> bool:
    """Whether a mask could still matter behind the node. For a bias it would be wasted work."""
    while node.op is Op.RESHAPE and node.inputs:
        node = node.inputs[0]
    return node.op not in (Op.VARIABLE, Op.MATMUL)


def _history(outputs: Iterable[Node]) -> dict[Node, tuple[Node, ...]]:
    """The tracked nodes behind the outputs, each after the sources that it is listed with.

    Variables and released nodes end it. It is `topological` written out, as every step needs it.
    """
    history: dict[Node, tuple[Node, ...]] = {}
    path: list[tuple[Node, tuple[Node, ...], Iterator[Node]]] = []
    unvisited = iter(outputs)
    while True:
        for node in unvisited:
            if node.tracking and node not in history:
                sources = () if node.op is _VARIABLE else custom.sources(node)
                if sources and node.tracking is _LIVE:
                    path.append((node, sources, unvisited))
                    unvisited = iter(sources)
                    break
                history[node] = sources
        else:
            if not path:
                return history
            node, history[node], unvisited = path.pop()


def _tape(history: dict[Node, tuple[Node, ...]], variables: Sequence[Node]) -> Tape:
    reached = set(variables)
    steps = {}
    for node, sources in history.items():
        if not reached.isdisjoint(sources):
            reached.add(node)
            steps[node] = sources
    return Tape(variables, steps)


def trace_to_leaves(output: Node, *, release: bool) -> Tape:
    """The tape for `backward()`, from every VARIABLE behind the output."""
    if mapping.get():
        raise TypeError("backward() cannot run inside vmap; use vmap(grad(function))")
    history = _history([output])
    for node in history:
        if node.tracking is not _LIVE:
            raise RuntimeError(
                f"the history of the tensor built at {node.origin} was released by an earlier "
                "backward(); pass retain_graph=True to that call, or detach() the tensor"
            )
    tape = _tape(history, [node for node in history if node.op is _VARIABLE])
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
    sources = custom.sources(node)
    inherited = sources[0].tracking if sources else node.tracking
    for source in sources:
        if source.tracking > inherited:
            inherited = source.tracking
    custom.set_tracking(node, inherited)
