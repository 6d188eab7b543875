"""Decides whether the batches of a request are interpreted or planned, and interprets them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import cast

from lazy.devices.host import SURELY_AVAILABLE_BYTES, HostDevice, PooledBuffer
from lazy.devices.host_pool import main_pool
from lazy.devices.registry import HOST, pools_within
from lazy.graph.node import Node
from lazy.graph.ops import WRITES
from lazy.graph.traversal import needed
from lazy.scheduler.capture.program import will_repeat
from lazy.scheduler.interpreter.buffers import LEAST_WRITTEN_BYTES
from lazy.scheduler.interpreter.costs import saving_of
from lazy.scheduler.interpreter.evaluation import evaluated
from lazy.scheduler.interpreter.repayment import Case
from lazy.scheduler.interpreter.survey import Survey, surveyed
from lazy.scheduler.observers import is_logged, log_interpreted
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.reading import is_large_file
from lazy.scheduler.requests.backward_passes import may_be_pending
from lazy.scheduler.requests.batches import Batch
from lazy.scheduler.requests.donation import unreachable
from lazy.scheduler.requests.references import other_references
from lazy.scheduler.requests.results import is_nested, shed_deferred, store_batch
from lazy.scheduler.schedule import Ceilings

_SHARE_OF_ROOM = 1 / 2  # NumPy's allocator is not ours, so its part is only roughly known.
# A graph of so many nodes takes a millisecond to survey. One like a served one goes to its plan.
_LEAST_SKETCHED_NODES, _MOST_SKETCHES = 1000, 256
_served: set[Hashable] = set()


class Decision:
    """It lets go of the graph whenever it asks for a plan, since donation counts references."""

    def __init__(
        self, batches: Sequence[Batch], ceilings: Ceilings | None, *, counts: bool
    ) -> None:
        """Unless it `counts`, the request is only explained, and changes no later decision."""
        self.batches, self._counts = batches, counts
        self._budget = ceilings.limits.get(HOST, ceilings.limits.get(None)) if ceilings else None
        self._survey: Survey | None = None
        self._case: Case | None = None
        self._sketch = _sketch_of(batches)
        self._expects_plan = batches[0].expects_plan or self._sketch in _served
        if not self._expects_plan:
            self._open_case()

    def _open_case(self) -> None:
        batches = self.batches
        self._survey = survey = _survey_of(batches)
        if survey and len(batches) == 1 and not batches[0].graph:
            self.batches = [batches[0]._replace(graph=survey.graph)]
        is_turn = batches[0].repeats > 1 or batches[0].expects_plan
        if survey and (saving := saving_of(survey.seconds, len(survey.work), is_turn=is_turn)) > 0:
            is_training = may_be_pending() or any(b.transactions or b.saved for b in batches)
            self._case = Case(survey.work, saving, batches[0].repeats, bool(is_training))

    def seeks_plan(self) -> bool:
        """Whether to capture the batches and look for their plans."""
        case, survey = self._case, self._survey
        if not (case and survey and case.is_worth_a_look(survey.work)) and self._can_interpret():
            if case and self._counts:
                case.note_interpreted(has_looked=False)
            return False
        self._survey = None
        return True

    def runs_plan(self, *, is_cached: bool) -> bool:
        """Whether to go on with the plans, which must be made first unless they are cached."""
        if is_cached:
            self.note_served()
            return True
        _served.discard(self._sketch)
        if self._case or self._expects_plan:
            self._open_case()
        case, survey = self._case, self._survey
        if not (case and survey and case.is_worth_a_plan(survey.work)) and self._can_interpret():
            if case and self._counts:
                case.note_interpreted(has_looked=True)
            return False
        if case and self._counts:
            case.note_planned()
        self._survey = None
        return True

    def note_served(self) -> None:
        if self._sketch and self._counts:
            if len(_served) >= _MOST_SKETCHES:
                _served.clear()
            _served.add(self._sketch)
        if self._case and self._counts:
            self._case.note_served()

    def _can_interpret(self) -> bool:
        if not (survey := self._survey):
            return False
        if self._budget is not None:
            # NumPy would not pause, and even one column maps the pages of every row.
            if any(map(is_large_file, survey.inputs)):
                return False
            return survey.peak_bytes() <= self._share_of_budget()
        if survey.most_new_bytes <= SURELY_AVAILABLE_BYTES:
            return True
        if (obtainable := HostDevice.memory.obtainable_bytes()) is None:
            return True
        room = _SHARE_OF_ROOM * obtainable
        return survey.most_new_bytes <= room or survey.peak_bytes() <= room

    def _share_of_budget(self) -> int:
        assert self._budget is not None
        return int(_SHARE_OF_ROOM * (self._budget - main_pool.held_bytes()))

    def reason(self) -> str:
        """Why the batches are interpreted."""
        why = self._case.reason() if self._case else "no plan would be faster"
        return f"it is interpreted: {why}"

    def forget_graph(self) -> None:
        self._survey = None

    def interpret(self) -> None:
        """Computes and stores the batches."""
        if is_logged():
            log_interpreted(self.batches[-1].outputs[-1].origin)
        if len(self.batches) > 1:
            self.forget_graph()
        # The pool leaves a share to NumPy's own allocator.
        ceilings = {} if self._budget is None else {HOST: self._budget - self._share_of_budget()}
        with pools_within(ceilings):
            for batch in self.batches:
                survey = self._survey or _survey_of([batch._replace(graph=None)])
                _interpret(batch, cast(Survey, survey))
        shed_deferred()


def _sketch_of(batches: Sequence[Batch]) -> Hashable:
    graph, outputs = batches[0].graph or (), batches[-1].outputs
    if batches[-1].transactions:  # A training step, whose graph has not been listed.
        return len(batches), len(outputs), outputs[-1].origin
    is_large = len(batches) == 1 and len(graph) >= _LEAST_SKETCHED_NODES
    return (len(graph), len(outputs), outputs[0].origin) if is_large else None


def _survey_of(batches: Sequence[Batch]) -> Survey | None:
    """That of all the batches together. None if only plans can compute them."""
    first = batches[0]
    if first.captured or will_repeat.get() or ambient_device():
        return None
    if len(batches) == 1:
        return surveyed(first.graph or needed(first.outputs), first.outputs, first.given)
    outputs = [node for batch in batches for node in batch.outputs]
    return surveyed(needed(outputs), outputs)


def _interpret(batch: Batch, survey: Survey) -> None:
    buffers = evaluated(survey, () if is_nested.get() else _donated(batch, survey))
    store_batch(batch, buffers, survey.graph, survey.inputs)


def _donated(batch: Batch, survey: Survey) -> set[Node]:
    """The inputs that may be written in place."""
    if batch.saved:
        return set()
    inputs = [
        node
        for node in survey.inputs
        if type(node.buffer) is PooledBuffer and node.buffer.nbytes >= LEAST_WRITTEN_BYTES
        if not node.handles and other_references([node.buffer]) == [1]
    ]
    if not inputs or WRITES.isdisjoint([node.op for node in survey.work]):
        return set()
    holders = [inputs, batch.outputs, survey.graph, survey.inputs, survey.work]
    if batch.graph and batch.graph is not survey.graph:
        holders.append(batch.graph)
    return unreachable(inputs, survey.graph, batch.outputs, holders)
