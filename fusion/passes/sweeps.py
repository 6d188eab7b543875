"""Rewrites the sweeps of a stencil as the stages of one kernel, each computing a box of a tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazy.fusion.grouping.anchors import cost_of
from lazy.fusion.ir.index import Index, as_index, unwrapped, within
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Array,
    Clamped,
    Kernel,
    Load,
    Position,
    Role,
    Stage,
    Store,
    trips,
)
from lazy.fusion.ir.terms import Loop, Term, walk
from lazy.fusion.lowering import views
from lazy.fusion.lowering.units import Unit
from lazy.fusion.passes.halos import Box, Reach, Tiles
from lazy.fusion.passes.split import substituted
from lazy.graph import dtypes
from lazy.graph.node import Node, Shape

_ROW_ALIGNMENT = 16  # Of the rows of a box, in elements.


class Sweep:
    """A unit that computes each element of its outputs by itself, with a loop for each axis."""

    def __init__(self, unit: Unit) -> None:
        kernel = unit.work
        assert isinstance(kernel, Kernel)
        self.unit, self.shape = unit, unit.outputs[0].shape
        self.axes = [Loop((0, 1, axis), length) for axis, length in enumerate(self.shape)]
        flat, extents = _flat(self.axes, self.shape), tuple(loop.extent for loop in kernel.domain)
        by_axis: dict[Term, Any] = {
            loop: views.coordinate(flat, extents, n) for n, loop in enumerate(kernel.domain)
        }
        self.stage = substituted(kernel.stages[0], by_axis)
        terms = walk(self.stage.stores)
        self.loads = [term for term in terms if isinstance(term, Load)]
        self.cost = sum(
            (cost_of(term.op) if isinstance(term, Apply) else 1) * trips(term.loops - {*self.axes})
            for term in terms
            if isinstance(term, Apply | Load | Store)
        )

    def reaches(self, source: Node) -> list[Reach]:
        found = []
        for load in self.loads:
            if self.unit.inputs[load.array.slot] is source:
                places = _coordinates(load.offset, source.shape)
                pairs = zip(places, self.axes, strict=True)
                distances = [unwrapped(place) - as_index(axis) for place, axis in pairs]
                found.append(tuple((each.low, each.high) for each in distances))
        return found


def tiled_unit(sweeps: Sequence[Sweep], tiles: Tiles) -> Unit:
    domain = [Loop((0, 0, axis), count) for axis, count in enumerate(tiles.counts)]
    corner = [
        as_index(loop) * side for loop, side in zip(domain, tiles.boxes[0].shape, strict=True)
    ]
    row, last = _flat(domain, tiles.counts), sweeps[0].unit
    inputs: dict[Node, Array] = {}
    arguments: dict[Node, Argument] = {}
    scratch: dict[Node, tuple[Array, list[Index], Shape]] = {}

    def in_scratch(node: Node, offset: Index) -> tuple[Array, Index]:
        array, origin, room = scratch[node]
        axes = zip(_coordinates(offset, node.shape), origin, room, strict=True)
        # The boxes were chosen to hold every read, which the bounds of the terms do not show.
        inside = [within(at - start, side) for at, start, side in axes]
        return array, row * math.prod(room) + _flat(inside, room)

    def stage_of(sweep: Sweep, box: Box) -> Stage:
        unit, origin = sweep.unit, _origin(corner, box, sweep.shape)
        room = (*box.shape[:-1], box.shape[-1] + -box.shape[-1] % _ROW_ALIGNMENT)
        for node in unit.outputs if unit is not last else ():
            size = math.prod(tiles.counts) * math.prod(room)
            scratch[node] = Array(Role.SCRATCH, len(scratch), node.dtype, size), origin, room

        def renamed(term: Term) -> Term:
            if isinstance(term, Argument):
                new = Argument(len(arguments), term.dtype)
                return arguments.setdefault(unit.arguments[term.slot], new)
            if isinstance(term, Store) and unit is not last:
                return Store(
                    *in_scratch(unit.outputs[term.array.slot], term.offset), term.value, False
                )
            if not isinstance(term, Load):
                return term
            if (node := unit.inputs[term.array.slot]) in scratch:
                return Load(*in_scratch(node, term.offset), term.guard)
            array = inputs.setdefault(node, Array(Role.INPUT, len(inputs), node.dtype, node.size))
            return Load(array, term.offset, term.guard)

        # Renamed first, while the bounds of the sweep's own loops still simplify its coordinates.
        inside = [Loop((0, 2, axis), side) for axis, side in enumerate(box.shape)]
        moved: dict[Term, Any] = {
            axis: start + as_index(loop)
            for axis, start, loop in zip(sweep.axes, origin, inside, strict=True)
        }
        stores = substituted(substituted(sweep.stage, {}, renamed), moved).stores
        return Stage((), tuple(loop for loop in inside if loop.extent > 1), stores)

    stages = tuple(map(stage_of, reversed(sweeps), reversed(tiles.boxes)))
    assert isinstance(last.work, Kernel)
    kernel = Kernel(
        tuple(loop for loop in domain if loop.extent > 1),
        stages,
        tuple(inputs.values()),
        last.work.outputs,
        tuple(array for array, _, _ in scratch.values()),
        tuple(arguments.values()),
    )
    computed = dict.fromkeys(node for sweep in reversed(sweeps) for node in sweep.unit.computed)
    return Unit(kernel, tuple(inputs), last.outputs, tuple(arguments), tuple(computed))


def _origin(corner: Sequence[Index], box: Box, shape: Shape) -> list[Index]:
    origin = []
    for start, before, side, length in zip(corner, box.before, box.shape, shape, strict=True):
        wanted = start - before
        is_inside = wanted.low >= 0 and wanted.high <= length - side
        clamped = Clamped(Position(wanted, dtypes.int64), 0, length - side)
        origin.append(wanted if is_inside else as_index(clamped))
    return origin


def _coordinates(offset: Index, shape: Shape) -> list[Index]:
    return [views.coordinate(offset, shape, axis) for axis in range(len(shape))]


def _flat(coordinates: Sequence[Index | Loop], shape: Shape) -> Index:
    pairs = zip(coordinates, views.strides_of(shape), strict=True)
    return sum((as_index(each) * stride for each, stride in pairs), as_index(0))
