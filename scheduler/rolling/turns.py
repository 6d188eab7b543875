"""Splits the long Python loops behind a request into turns, of which equal ones share a plan.

Each turn stores what later work reads of it, as if the user had asked for that. What follows the
last turn stays pending.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from lazy.graph.calls import routine_of
from lazy.graph.node import Node
from lazy.graph.ops import PRODUCTS, WRITES, Op
from lazy.scheduler.placement.choice import TINY_ELEMENTS
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests import frontier, limits
from lazy.scheduler.requests.backward_passes import pending_passes
from lazy.scheduler.requests.donation import Donated
from lazy.scheduler.requests.transactions import pending_transactions
from lazy.scheduler.rolling.cuts import LEAST_SPARED
from lazy.scheduler.rolling.pieces import Turn, arrays_of, as_turns, has_room, pieces_of
from lazy.scheduler.rolling.timeline import Timeline, work_behind

# Matmuls with an array for every so many operations are a model's layers. After so many requests
# they are planned whole, since a layer's own request costs a third of a millisecond.
_OPS_PER_WEIGHT, _ROLLED_REQUESTS, _KNOWN_MODELS = 32, 3, 256
_model_requests: Counter[object] = Counter()  # By line and length.
# For such a model's line, the serial of its latest result and the nodes built since the one before.
_served_lines: dict[object, tuple[int, int]] = {}

_tracking, _buffer, _origin = map(attrgetter, ["tracking", "buffer", "origin"])


def turns_behind(targets: Sequence[Node]) -> list[Turn]:
    """The turns that take the loops behind a request nearly to their end. There may be none."""
    if not targets or any(map(_tracking, targets)):
        return []
    line, serial = targets[-1].origin, targets[-1].serial
    latest, built = _served_lines.pop(line, (0, 0))
    if serial - latest != built or not latest:  # Else it is the same model again, without a walk.
        work = work_behind(targets, seen := set[Node]())
        if len(work) <= LEAST_SPARED:
            return []
        if not _is_a_served_model(targets, work):
            return _turns(targets, work, seen, [node.nbytes for node in targets])[0]
    _served_lines[line] = serial, serial - latest
    return []


def running_loops() -> Iterator[list[Turn]]:
    """The turns so far of each loop that is well on its way to the limit on pending work."""
    tried: set[int] = set()
    for holder in reversed(frontier.holders()):
        if holder._node.serial not in tried:
            turns, roots = _running_loop(holder._node)
            tried.update(roots)
            yield turns


def _running_loop(newest: Node) -> tuple[list[Turn], list[int]]:
    work = work_behind([newest], seen := set[Node]())
    if len(work) < limits.LONG_LOOP_OPS or newest.tracking:
        return [], [node.serial for node in work]
    return _turns([newest], work, seen, [])


def _turns(
    targets: Sequence[Node], work: list[Node], seen: set[Node], asked: list[int]
) -> tuple[list[Turn], list[int]]:
    """Gives the serials of the held tensors that it has looked at too."""
    roots = [*targets, *_held_beside(work, seen)]
    serials = [node.serial for node in roots]
    if _is_training(work, seen):
        return [], serials
    timeline = Timeline(work, roots)
    if not (timeline.is_ordered and _is_plain(timeline)):
        return [], serials
    cuts, outputs, kinds = pieces_of(timeline)
    if not kinds and any(node.op in WRITES for node in timeline.examples):
        # A sweep through `a[k:, k:]` has other lengths in each turn, which one plan can serve too.
        cuts, outputs, kinds = pieces_of(timeline := Timeline(work, roots, by_shape=False))
    is_rolled = kinds and has_room(timeline, cuts, outputs, asked)
    return as_turns(timeline, cuts, outputs, kinds) if is_rolled else [], serials


def _is_a_served_model(targets: Sequence[Node], work: Sequence[Node]) -> bool:
    """Whether the same layers are asked for again and again. One plan for them all is then best."""
    if (key := (targets[-1].origin, len(work))) not in _model_requests:
        if not any(node.op in PRODUCTS for node in work):
            return False
        arrays = {source.buffer for node in work for source in node.inputs}
        if len(arrays) * _OPS_PER_WEIGHT < len(work):
            return False
        if len(_model_requests) >= _KNOWN_MODELS:
            _model_requests.clear()
            _served_lines.clear()
    _model_requests[key] += 1
    return _model_requests[key] > _ROLLED_REQUESTS


def _is_training(work: Sequence[Node], seen: set[Node]) -> bool:
    """Gradients and steps have rules of their own for what is stored, and when."""
    others = [node for each in pending_transactions() for node in each.outputs]
    others += [node for each in pending_passes() for node in each.outputs()]
    if not seen.isdisjoint(work_behind(others, set())):
        return True
    # Cuts store what one plan would make again in the backward pass, so only length is a reason.
    is_short = len(work) < limits.LONG_LOOP_OPS
    return is_short and any(origin and origin.is_backward for origin in set(map(_origin, work)))


def _held_beside(work: list[Node], seen: set[Node]) -> list[Node]:
    """The held tensors that share the work, which gains theirs.

    Left pending, a running total or a list of errors would keep every turn's state alive.
    """
    held: list[Node] = []
    apart: set[Node] = set()
    for node in frontier.held_and_pending():
        if node in seen or _reaches(node, seen, apart):
            work += work_behind([node], seen)
            held.append(node)
    return held


def _reaches(root: Node, seen: set[Node], apart: set[Node]) -> bool:
    """Whether a node needs any work that has been seen. If not, all its own is added to `apart`."""
    waiting, visited = [root], {root}
    for node in waiting:
        if not seen.isdisjoint(node.inputs):
            return True
        for source in node.inputs:
            if source.buffer is None and source not in visited and source not in apart:
                visited.add(source)
                waiting.append(source)
    apart |= visited
    return False


def _is_plain(timeline: Timeline) -> bool:
    """Whether the work has no effects, waits for no run, and is worth any plan."""
    examples = timeline.examples
    if any(node.op is Op.CALL and routine_of(node.params).has_effects for node in examples):
        return False
    is_pinned = ambient_device() or any(node.device for node in examples)
    if not is_pinned and all(node.size <= TINY_ELEMENTS for node in arrays_of(examples)):
        return False
    return Donated not in set(map(type, map(_buffer, timeline.operands)))
