"""Decides which plans a request takes, and what each computes besides the request's own tensors."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.traversal import needed
from lazy.scheduler.capture.program import Captured
from lazy.scheduler.requests import activations, effects, frontier
from lazy.scheduler.requests.backward_passes import pending_passes
from lazy.scheduler.requests.companions import companions
from lazy.scheduler.requests.donation import Donations
from lazy.scheduler.requests.solves import results_worth_keeping
from lazy.scheduler.requests.transactions import Transaction, pending_transactions


class Batch(NamedTuple):
    """The outputs of one plan, and the transactions that are among them."""

    outputs: list[Node]
    transactions: Sequence[Transaction] = ()
    graph: Sequence[Node] | None = None  # What `needed` lists for the outputs, if that is known.
    saved: Set[Node] = frozenset()  # The outputs that are activations, kept for a backward pass.
    captured: Captured | None = None  # Their program, if a replay of `jit` has it already.
    repeats: int = 1  # How many like it are about to run, as the turns of a loop. It counts itself.
    expects_plan: bool = False  # Whether a plan has just run one like it.
    given: Set[Node] = frozenset()  # For `explain`, what earlier turns would have stored.
    donated: Donations | None = None  # Unless it is given, the inputs that nothing else can reach.


def batches_for(targets: Sequence[Node], *, extras: bool = True) -> list[Batch]:
    """The plans that a request takes, chosen so that every training step is the same plan.

    `extras` are values that nobody has asked for yet, but that would be costly to leave pending.
    """
    graph = needed(targets)
    if not (shared := _sharing_work(graph)):
        batches = _with_extras(targets, graph) if extras else [Batch([*targets], (), graph)]
        return _distinct(batches)

    # A forward pass on the weights of a pending step belongs with the request, not with that step.
    steps = [each for each in shared if each.is_step] or shared
    forward = [each for each in shared if each not in steps]
    new_values = {node for each in steps for node in each.changes}
    old_values = [
        node for each in steps for node in each.changes.values() if node not in new_values
    ]
    outputs = [node for each in steps for node in each.outputs]
    later = [*(node for each in forward for node in each.outputs), *targets]
    if not forward and new_values.isdisjoint(set(graph).difference(targets)):
        outputs, later = [*outputs, *targets], []
    is_step = steps[0].is_step or later
    if extras and not (is_step and frontier.has_only(outputs)):
        graph = needed(outputs, given=set(old_values))
        # The rest of the request is busy too: a plan of its own keeps the step's plan the same.
        rest = {node for node in needed(later, given=set(graph)) if node.buffer is None}
        if not is_step:
            return _distinct([Batch(old_values), *_with_extras(outputs, graph, steps, targets)])
        outputs += companions(graph, [*old_values, *outputs], _busy(graph, steps) | rest)
    first = [Batch(old_values), Batch(outputs, steps)]
    if not (extras and later):
        return _distinct([*first, Batch(later, forward)])
    given = {*old_values, *outputs}
    rest_of_it = _with_extras(later, needed(later, given), forward, targets, given)
    return _distinct([*first, *rest_of_it])


def _sharing_work(graph: Sequence[Node]) -> list[Transaction]:
    candidates = pending_transactions()
    if not candidates:
        return []
    work = {node for node in graph if node.buffer is None}
    if len(candidates) == 1 and not work.isdisjoint(candidates[0].outputs):
        return candidates  # The loss of the one step, which spares listing its graph.
    shared: list[Transaction] = []
    for number, transaction in reversed(list(enumerate(candidates))):
        common = transaction.graph.keys() & work
        # Starting from another's new values is not sharing the work behind them.
        for earlier in candidates[:number] if common else ():
            if not transaction.graph.keys().isdisjoint(earlier.changes):
                common = common.difference(earlier.graph)
        if common:
            shared.insert(0, transaction)
            work.update(transaction.graph)
    return shared


def _with_extras(
    outputs: Sequence[Node],
    graph: Sequence[Node],
    transactions: Sequence[Transaction] = (),
    targets: Sequence[Node] = (),
    given: Set[Node] = frozenset(),
) -> list[Batch]:
    """For a plan with no optimizer's step in it. Earlier plans store the nodes that are `given`."""
    more: list[Node] = []
    if passes := pending_passes():
        work = {node for node in graph if node.buffer is None and node not in given}
        # Gradients that share the request's work are as good as asked for.
        more = [node for each in passes if each.shares(work) for node in each.outputs()]
        graph = needed([*outputs, *more], given) if more else graph
    saved = activations.worth_saving(targets or outputs, graph)
    stored = [*outputs, *more, *saved]
    stored += results_worth_keeping(graph, [*stored, *given] if given else stored)
    busy = _busy(graph, transactions) if more else None
    stored += companions(graph, [*stored, *given] if given else stored, busy)
    if len(stored) == len(outputs):
        return [Batch(stored, transactions, graph)]
    # Weights and the user's own tensors are stored for good.
    droppable = {node for node in saved if node.op is not Op.VARIABLE and not node.handles}
    is_inside = not (more or given) and set(stored).issubset(graph)  # Then it is the same graph.
    batch = Batch(stored, transactions, graph if is_inside else None, droppable)
    if not saved or more:
        return [batch]
    # An earlier batch's gradients come first, which frees its activations.
    earlier = [node for each in passes if not each.is_stepped for node in each.outputs()]
    return [*batches_for(earlier), batch] if earlier else [batch]


def _busy(graph: Sequence[Node], own: Sequence[Transaction]) -> Set[Node]:
    """The work of the transactions and backward passes that come after a plan."""
    work = {node for node in graph if node.buffer is None}
    roots = [node for each in pending_passes() if not each.shares(work) for node in each.outputs()]
    roots += [node for each in pending_transactions() if each not in own for node in each.outputs]
    return {node for node in needed(roots, given=work) if node.buffer is None and node.inputs}


def _distinct(batches: Sequence[Batch]) -> list[Batch]:
    """Leaves out what is realized, or will be by an earlier batch. Adds what effects need."""
    if len(batches) == 1 and len(outputs := batches[0].outputs) == 1 and not effects.are_any():
        return [] if outputs[0].buffer else list(batches)
    seen: set[Node] = set()
    remaining = []
    for batch, outputs in zip(
        batches, effects.with_effects([b.outputs for b in batches]), strict=True
    ):
        new = [node for node in dict.fromkeys(outputs) if node.buffer is None and node not in seen]
        if new:
            is_same = not seen and new == batch.outputs
            remaining.append(batch if is_same else batch._replace(outputs=new, graph=None))
        seen.update(new)
    return remaining
