"""Takes the turns of a loop through the pipeline, one after another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from lazy.graph.node import Node
from lazy.graph.traversal import needed
from lazy.scheduler.memory.budget import BudgetError, budget_for
from lazy.scheduler.pipeline import Outcome, compute
from lazy.scheduler.requests import frontier
from lazy.scheduler.requests.batches import Batch
from lazy.scheduler.requests.companions import companions
from lazy.scheduler.requests.results import note_computed
from lazy.scheduler.rolling.pieces import Turn
from lazy.scheduler.runs import run_plans
from lazy.scheduler.schedule import Scheduled

# If the lengths vary, the third plan serves them all. More show that the turns only look alike.
_MOST_PLANS_ON_TRUST = 3


def run_turns(turns: list[Turn]) -> None:
    """Empties the list as it goes, so that a finished turn does not keep its inputs alive."""
    served: dict[int, bool] = {}  # Whether a plan ran the latest turn of each kind.
    plans: Counter[int] = Counter()
    turns.reverse()
    while turns:
        (outputs, graph, kind, repeats, donates) = turns.pop()
        repeats = repeats if plans[kind] < _MOST_PLANS_ON_TRUST else 1
        batch = Batch(
            outputs,
            graph=graph,
            repeats=repeats,
            expects_plan=served.get(kind, False),
            donated=None if donates else {},
        )
        outcome = compute([batch], budget_for(outputs), run_plans)
        served[kind] = outcome is not Outcome.INTERPRETED
        plans[kind] += outcome is Outcome.PLANNED


def bytes_kept_by(turns: Sequence[Turn], targets: Sequence[Node]) -> int:
    """About the most that the turns leave stored, whether they all run or one is refused."""
    if not turns:
        return 0
    stored = {node for turn in turns for node in turn.outputs}
    lasting = stored.intersection(needed([*targets, *frontier.held_and_pending()], stored))
    return max(sum(node.nbytes for node in each) for each in [lasting, *(t.outputs for t in turns)])


def plans_of_turns(turns: Sequence[Turn], targets: Sequence[Node]) -> list[Scheduled]:
    """The plan of the largest turn of each kind, and then that of what is left. Nothing runs."""
    stored = {node for turn in turns for node in turn.outputs}
    by_kind: dict[int, list[Turn]] = {}
    for turn in turns:
        by_kind.setdefault(turn.kind, []).append(turn)

    def nbytes(turn: Turn) -> int:
        """Turns of one kind may differ in their lengths, and in which inputs are the same array."""
        sources = [source for node in turn.outputs for source in node.inputs]
        return sum(node.nbytes for node in {*turn.outputs, *needed(sources, stored)})

    batches = []
    for alike in by_kind.values():
        outputs = max(alike, key=nbytes).outputs
        given, repeats = stored.difference(outputs), alike[0].repeats
        batches.append(Batch(outputs, (), needed(outputs, given), repeats=repeats, given=given))
    plans: list[Scheduled] = []

    def plan(batch: Batch) -> None:
        compute([batch._replace(donated={})], budget_for(batch.outputs), plans.extend)

    def plan_the_rest(outputs: list[Node]) -> None:
        plan(Batch(outputs, (), needed(outputs, stored), given=stored))

    for batch in batches:
        plan(batch)
    if rest := [node for node in targets if node.buffer is None and node not in stored]:
        try:
            plan_the_rest(rest + _companions_after(stored, rest))
        except BudgetError:
            plan_the_rest(rest)
    return plans


def _companions_after(stored: set[Node], rest: list[Node]) -> list[Node]:
    """The held tensors that the last plan would store too, once the turns had done their work."""
    work = [node for node in needed(stored) if node.buffer is None and not node.was_computed]
    try:
        note_computed(work)
        found = companions(needed(rest, stored), [*rest, *stored])
    finally:
        for node in work:
            node.was_computed = False
    return [node for node in dict.fromkeys(found) if node not in stored and node not in rest]
