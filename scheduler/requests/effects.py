"""Makes the calls that have effects run once each, in the order in which they were built.

Each reads the *token* of the one before it. So no plan can swap two of them, and a request that
needs one runs all the earlier ones too, whether or not anyone still wants their results.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from lazy.graph.calls import Routine, call
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape
from lazy.graph.traversal import topological
from lazy.scheduler.requests import frontier


@dataclass(frozen=True)
class EffectToken(Routine):
    """How many calls have run, given the token before a call, and that call's result."""

    has_effects: ClassVar[bool] = True  # So that it runs at once, and lets the next call start.
    # Whether the call's result is dropped if no tensor can reach it. That is safe only for a
    # result that no gradient's history or tape refers to.
    is_droppable: bool
    copies = 0

    def run(self, xp: Any, *arrays: Any) -> Any:
        return arrays[0] + 1


class Effect(NamedTuple):
    result: Node
    token: Node


class _Effects:
    exist = False  # Until they do, no request pays for looking.


def are_any() -> bool:
    return _Effects.exist


def after(
    token: Node,
    routine: Routine,
    inputs: Sequence[Node],
    shape: Shape,
    dtype: DType,
    *,
    is_droppable: bool,
) -> Effect:
    """A call whose routine gets the number of calls before it, and then the inputs."""
    _Effects.exist = True
    result = call(routine, [token, *inputs], shape, dtype)
    return Effect(result, call(EffectToken(is_droppable), [token, result], (), token.dtype))


def with_effects(batches: Sequence[list[Node]]) -> Sequence[list[Node]]:
    """The outputs of some plans, and what they must store so that no effect is needed again."""
    if not _Effects.exist:
        return batches
    stored: set[Node] = set()

    def work_behind(roots: Sequence[Node]) -> list[Node]:
        graph = topological(
            roots, lambda node: () if node.buffer or node in stored else node.inputs
        )
        return [node for node in graph if node.buffer is None and node not in stored]

    extended = []
    for number, outputs in enumerate(batches):
        tokens = [node for node in work_behind(outputs) if isinstance(node.params, EffectToken)]
        stored.update(outputs, tokens)
        later = [node for each in batches[number + 1 :] for node in each]
        wanted = set(work_behind([*later, *frontier.held_and_pending()]) if tokens else ())
        wanted.update(each.inputs[1] for each in tokens if not each.params.is_droppable)
        results = [each.inputs[1] for each in tokens if each.inputs[1] in wanted]
        stored.update(results)
        extended.append([*outputs, *tokens, *results])
    return extended
