"""Lays out an arena for new sizes, by stacking its buffers in the order of an earlier layout."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lazy.graph.traversal import picker
from lazy.scheduler.plan.layout import aligned, spans_of
from lazy.scheduler.plan.records import Layout, Plan

# Room is rounded up to so many significant bits, so that nearby lengths share a layout.
_ROOM_BITS = 5


class Stacking:
    """Which buffers lie on which. One starts where the highest of those under it ends."""

    def __init__(self, plan: Plan, varying: Sequence[Collection[int]]) -> None:
        """`varying` has groups of buffers with one size. `~n` is the workspace of step n."""
        assert plan.layout
        spans, origins = spans_of(plan)
        offsets = plan.layout.offsets | {~n: at for n, at in enumerate(plan.layout.workspaces)}
        group_of = {key: number for number, keys in enumerate(varying) for key in keys}
        filled = [key for key, span in spans.items() if span.nbytes or key in group_of]
        filled.sort(key=lambda key: (offsets[key], spans[key].nbytes))
        place = dict.fromkeys(spans, 0) | {key: n for n, key in enumerate(filled, 1)}
        tops = [0] * len(
            plan.steps
        )  # The place of the highest buffer at each step. 0 is the floor.
        self._under = []
        for key in filled:
            _, first, last = spans[key]
            self._under.append(picker(sorted({*tops[first : last + 1]})))
            tops[first : last + 1] = [place[key]] * (last + 1 - first)
        self._fixed = [aligned(spans[key].nbytes) for key in filled]
        self._rooms = picker([group_of.get(key, n) for n, key in enumerate(filled, len(varying))])
        self._slots = list(plan.layout.offsets)
        self._slot_places = picker([place[origins[slot]] for slot in self._slots])
        self._workspace_places = picker([place[~n] for n in range(len(plan.steps))])
        self._used = sorted({group_of[key] for key in filled if key in group_of})
        self._latest: tuple[list[int], Layout] | None = None

    def layout(self, sizes: Sequence[int]) -> Layout:
        """For the bytes of each group."""
        rooms = [0] * len(sizes)
        for number in self._used:
            rooms[number] = _room_for(sizes[number])
        if (latest := self._latest) and latest[0] == rooms:
            return latest[1]
        starts, ends = [0], [0]
        for under, room in zip(self._under, self._rooms(rooms + self._fixed), strict=True):
            starts.append(start := max(under(ends)))
            ends.append(start + room)
        offsets = dict(zip(self._slots, self._slot_places(starts), strict=True))
        layout = Layout(max(ends), offsets, tuple(self._workspace_places(starts)))
        self._latest = rooms, layout
        return layout


def _room_for(nbytes: int) -> int:
    grain = 1 << max(0, nbytes.bit_length() - _ROOM_BITS)
    return aligned(nbytes + -nbytes % grain)
