"""Chooses a stencil's tile, and finds the box that each of its sweeps must compute for one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lazy.graph.node import Shape

# Starting a row of a box costs as much as this many elements, so long rows are worth a larger halo.
_ROW_START_ELEMENTS = 96

Reach = tuple[tuple[int, int], ...]  # On each axis, the least and greatest distance to a read.


class Footprint(NamedTuple):
    """What the choice of a tile needs to know about a sweep. The last sweep is number zero."""

    shape: Shape
    cost: int  # For each element.
    itemsize: int  # Of all its outputs together.
    readers: list[tuple[int, Reach]]

    def cost_of(self, box: Shape) -> int:
        return self.cost * math.prod(box[:-1]) * (box[-1] + _ROW_START_ELEMENTS)


class Box(NamedTuple):
    """The part of an array that one tile computes.

    It starts `before` a tile's own start, or as near to that as keeps it inside its array.
    """

    before: tuple[int, ...]
    shape: Shape


class Tiles(NamedTuple):
    counts: Shape
    boxes: list[Box]
    cost: int
    nbytes: int  # The most that is in scratch at once.


def choose_tiles(sweeps: Sequence[Footprint], most_bytes: int) -> Tiles | None:
    """Halves the tile along the axis where that repeats least work, until its boxes fit."""
    halos, shape = _halos(sweeps), sweeps[0].shape
    best = _tiles(sweeps, halos, (1,) * len(shape))
    while best.nbytes > most_bytes:
        finer = [
            _tiles(sweeps, halos, (*best.counts[:axis], 2 * count, *best.counts[axis + 1 :]))
            for axis, count in enumerate(best.counts)
            if count < shape[axis]
        ]
        if not (smaller := [each for each in finer if each.nbytes < best.nbytes]):
            return None
        best = min(smaller, key=lambda each: each.cost)
    return best if _boxes_hold_every_read(sweeps, best) else None


def _halos(sweeps: Sequence[Footprint]) -> list[Reach]:
    """How far from an element of the last sweep the elements that it depends on lie."""
    halos: list[Reach] = [((0, 0),) * len(sweeps[0].shape)]
    for sweep in sweeps[1:]:
        ends = np.array([np.add(halos[reader], reach) for reader, reach in sweep.readers])
        lows, highs = ends[..., 0].min(0).tolist(), ends[..., 1].max(0).tolist()
        halos.append(tuple(zip(lows, highs, strict=True)))
    return halos


def _tiles(sweeps: Sequence[Footprint], halos: Sequence[Reach], wanted: Shape) -> Tiles:
    shape = sweeps[0].shape
    tile = [-(-length // count) for length, count in zip(shape, wanted, strict=True)]
    counts = tuple(-(-length // side) for length, side in zip(shape, tile, strict=True))
    boxes, cost, live = [], 0, [0] * len(sweeps)
    for number, (sweep, halo) in enumerate(zip(sweeps, halos, strict=True)):
        axes = zip(sweep.shape, tile, halo, strict=True)
        sides = tuple(min(length, side + high - low) for length, side, (low, high) in axes)
        boxes.append(Box(tuple(-low for low, _ in halo), sides))
        cost += sweep.cost_of(sides)
        if sweep.readers:
            for stage in range(min(reader for reader, _ in sweep.readers), number + 1):
                live[stage] += sweep.itemsize * math.prod(sides)
    return Tiles(counts, boxes, cost * math.prod(counts), max(live))


def _boxes_hold_every_read(sweeps: Sequence[Footprint], tiles: Tiles) -> bool:
    """Whether every sweep reads only inside the boxes of its sources.

    A box that was moved to stay inside its array might read outside another's.
    """
    for axis, count in enumerate(tiles.counts):
        corners = np.arange(count) * tiles.boxes[0].shape[axis]
        sides = [box.shape[axis] for box in tiles.boxes]
        starts = [
            np.clip(corners - box.before[axis], 0, sweep.shape[axis] - box.shape[axis])
            for sweep, box in zip(sweeps, tiles.boxes, strict=True)
        ]
        for sweep, start, side in zip(sweeps, starts, sides, strict=True):
            for reader, reach in sweep.readers:
                low, high = reach[axis]
                first = np.maximum(starts[reader] + low, 0)
                stop = np.minimum(starts[reader] + sides[reader] + high, sweep.shape[axis])
                if ((first < start) | (stop > start + side)).any():
                    return False
    return True
