"""Gives every temporary of a plan a fixed place in one arena."""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from lazy.graph.sizes import typical
from lazy.scheduler.plan.records import Layout, Plan

ALIGNMENT = 64
# First fit packs best, but is quadratic: this many buffers take it about 0.2 s.
_MOST_FIRST_FITTED = 3000


class _Span(NamedTuple):
    nbytes: int
    first: int
    last: int


def layout_of(plan: Plan) -> Layout:
    """Its inputs, its results and the values that it checks are left out."""
    spans, origins = spans_of(plan)
    filled = {key: span for key, span in spans.items() if span.nbytes}
    place = _first_fit if len(filled) <= _MOST_FIRST_FITTED else _from_free_lists
    offsets = dict.fromkeys(spans, 0) | place(filled)
    return Layout(
        max(offsets[key] + span.nbytes for key, span in spans.items()) if spans else 0,
        {slot: offsets[origin] for slot, origin in origins.items() if origin in spans},
        tuple(offsets[~number] for number in range(len(plan.steps))),
    )


def spans_of(plan: Plan) -> tuple[dict[int, _Span], dict[int, int]]:
    """The life of each buffer in the arena, and the first buffer in the memory of each output."""
    steps = plan.steps
    apart = {plan.origin_of(slot) for slot in plan.kept}.union(range(plan.lent))
    origins: dict[int, int] = {}
    spans: dict[int, _Span] = {}  # A step's workspace is under the complement of its number.
    for number, step in enumerate(steps):
        spans[~number] = _Span(step.workspace_bytes, number, number)
        for slot in step.outputs:
            origins[slot] = origins.get(old := plan.reuses.get(slot, slot), old)
        for slot in step.outputs + step.inputs:
            if (origin := origins.get(slot, slot)) not in apart:
                first = spans[origin].first if origin in spans else number
                spans[origin] = _Span(typical(plan.slots[slot].nbytes), first, number)
    return spans, origins


def _first_fit(spans: dict[int, _Span]) -> dict[int, int]:
    """Places buffers, largest first, each at the lowest offset free for its lifetime."""
    offsets = {}
    filled = sorted(spans.items(), key=lambda each: (-each[1].nbytes, each[1].first - each[1].last))
    firsts, lasts, starts, ends = np.zeros((4, len(filled)), np.int64)
    for count, (key, (nbytes, first, last)) in enumerate(filled):
        (clashing,) = np.nonzero((firsts[:count] <= last) & (lasts[:count] >= first))
        clashing = clashing[np.argsort(starts[clashing], kind="stable")]
        candidates = np.concatenate([[0], np.maximum.accumulate(ends[clashing])])
        fits = np.append(candidates[:-1] + nbytes <= starts[clashing], True)
        offsets[key] = start = int(candidates[fits.argmax()])
        firsts[count], lasts[count], starts[count] = first, last, start
        ends[count] = start + aligned(nbytes)
    return offsets


def _from_free_lists(spans: dict[int, _Span]) -> dict[int, int]:
    """In order of time, each in the place of a dead buffer of its size, or else at the end."""
    offsets, end = {}, 0
    places: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # Heaps, by last use.
    for key, (nbytes, first, last) in sorted(spans.items(), key=lambda each: each[1].first):
        alike = places[size := aligned(nbytes)]
        if alike and alike[0][0] < first:
            offsets[key] = heapq.heappop(alike)[1]
        else:
            offsets[key], end = end, end + size
        heapq.heappush(alike, (last, offsets[key]))
    return offsets


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT
