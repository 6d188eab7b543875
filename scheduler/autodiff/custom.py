"""Values whose gradient comes from a rule of their own, and not from how they were computed.

Such a value is an IDENTITY whose `params` is a RESULT of the rule's *joint*: a CALL whose inputs
are what the rule reads and then the values. Gradients and `vmap` follow these side edges. A plan
follows only `inputs`, so the rule costs nothing until it is used.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from lazy.graph import build, dtypes
from lazy.graph.node import Node, Tracking
from lazy.graph.ops import Op

# From the saved nodes and the values' gradients to the gradients of saved nodes, by position.
Rule: TypeAlias = Callable[[Sequence[Node], Sequence[Node]], dict[int, Node]]

_LIVE, _VARIABLE = Tracking.LIVE, Op.VARIABLE  # Looking a member up is slow.


class Derivatives(ABC):
    """The rules of a loop or a branch. The saved nodes are its inputs, and all go by position."""

    @abstractmethod
    def pull_back(
        self,
        inputs: Sequence[Node],
        values: Sequence[Node],
        gradients: Mapping[int, Node],
        wanted: Collection[int],
    ) -> dict[int, Node]:
        """The gradients of the wanted inputs, from those of some values. Zeros may be left out."""

    @abstractmethod
    def push_forward(self, inputs: Sequence[Node], tangents: Mapping[int, Node]) -> dict[int, Node]:
        """The tangents of the values, from those of some inputs. Zeros may be left out."""

    def worth_saving(self, joint: Node, used: Collection[int]) -> list[Node]:
        """What to compute with a joint's values, if the used ones will have gradients later."""
        return []

    def transposable(
        self, inputs: Sequence[Node], gradients: Mapping[int, Node], wanted: Collection[int]
    ) -> dict[int, Node]:
        """Stand-ins for what `pull_back` gives, whose own gradient rule is `push_forward`."""
        positions = list(gradients)

        def forward(_: Sequence[Node], tangents: Sequence[Node]) -> dict[int, Node]:
            found = self.push_forward(inputs, dict(zip(wanted, tangents, strict=True)))
            return {place: found[n] for place, n in enumerate(positions) if n in found}

        zeros = [build.zeros_like(inputs[n]) for n in wanted]
        return dict(zip(wanted, with_rule(zeros, [*gradients.values()], forward), strict=True))


class Joint(NamedTuple):
    rule: Rule | Derivatives
    saved_count: int


def with_rule(
    values: Sequence[Node], saved: Sequence[Node], rule: Rule | Derivatives
) -> list[Node]:
    """Wraps values so that their gradients flow only through the rule, into the saved nodes."""
    values = list(map(build.detach, values))
    joint = Node(Op.CALL, (*saved, *values), (), dtypes.float32, Joint(rule, len(saved)))
    return [value_at(joint, position) for position in range(len(values))]


def straight_through(value: Node, source: Node) -> Node:
    """The value, with its gradient passed on to the source as it is."""
    if has_rule(source) and not source.hooks and source.params.inputs[0].params.rule is _passed_on:
        source = source.params.inputs[0].inputs[0]  # Or a loop would keep each of its values.
    return with_rule([value], [build.cast(source, value.dtype)], _passed_on)[0]


def _passed_on(saved: Sequence[Node], gradients: Sequence[Node]) -> dict[int, Node]:
    return {0: gradients[0]}


def value_at(joint: Node, position: int) -> Node:
    value: Node = joint.inputs[joint.params.saved_count + position]
    return marked_by(Node(Op.RESULT, (joint,), value.shape, value.dtype, position))


def marked_by(result: Node) -> Node:
    """The value for a joint's RESULT, with a side edge to that if a gradient can flow."""
    (joint,) = result.inputs
    value: Node = joint.inputs[joint.params.saved_count + result.params]
    if not result.tracking:
        return value
    marker = build.mark(Op.IDENTITY, value, result)
    marker.tracking = result.tracking
    return marker


def has_rule(node: Node) -> bool:
    return type(node.params) is Node


def sources(node: Node) -> tuple[Node, ...]:
    """The nodes to which a node's gradient flows: its inputs, or its custom rule's RESULT."""
    return (node.params,) if type(node.params) is Node else node.inputs


def live_sources(node: Node) -> tuple[Node, ...]:
    """The node's `sources`, or none if it is a variable or no gradient can flow through it."""
    if node.tracking is not _LIVE or node.op is _VARIABLE:
        return ()
    return (node.params,) if type(node.params) is Node else node.inputs  # Inlined: it is hot.


def set_tracking(node: Node, tracking: Tracking) -> None:
    """Sets a node's tracking and, if no gradient can flow now, drops what only one needed."""
    node.tracking = tracking
    if type(node.params) is Node and tracking is not _LIVE:
        node.params = None
    if node.buffer is not None:
        node.shed_history()
