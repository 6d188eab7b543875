"""Joins sweeps that read each other's neighbouring elements into one kernel whose rows are tiles.

Such sweeps share no rows, so they cannot be grouped. Instead each tile computes for itself, in
scratch, the slightly larger box of every earlier sweep that it depends on.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

from lazy.fusion.halos import Footprint, choose_tiles
from lazy.fusion.ir import Kernel
from lazy.fusion.limits import DeviceLimits, Limits
from lazy.fusion.sweeps import Sweep, tiled_unit
from lazy.fusion.units import Fused, Unit
from lazy.graph.node import Node


def in_tiles(fused: Fused, limits: DeviceLimits) -> Fused:
    units: dict[int, Unit] = dict(enumerate(fused.units))
    writer = {node: number for number, unit in units.items() for node in unit.outputs}
    readers: defaultdict[Node, set[int]] = defaultdict(set)
    for number, unit in units.items():
        for node in unit.inputs:
            readers[node].add(number)
    for node in fused.results:
        readers[node].add(len(units))
    sweep = functools.cache(lambda number: Sweep(fused.units[number]))

    def join_to(last: int, fitting: Limits) -> None:
        """Takes in earlier sweeps for as long as the traffic saved outweighs the work repeated."""
        members, footprints, tried = [last], list[Footprint](), set[int]()
        best, least = None, 0
        while sources := {writer.get(n, last) for m in members for n in units[m].inputs} - tried:
            tried.add(number := max(sources))
            if number == last or not _may_join(units[number], [units[m] for m in members], fitting):
                continue
            outputs = units[number].outputs
            if not all(readers[node] <= {*members} for node in outputs):
                continue
            footprints = footprints or [Footprint(sweep(last).shape, sweep(last).cost, 0, [])]
            reads = [
                (order, reach)
                for order, member in enumerate(members)
                for node in outputs
                for reach in sweep(member).reaches(node)
            ]
            itemsize = sum(node.dtype.itemsize for node in outputs)
            footprint = Footprint(sweep(number).shape, sweep(number).cost, itemsize, reads)
            alone = footprint.cost_of(footprint.shape)
            alone += 2 * outputs[0].size * itemsize * fitting.byte_cost
            least = least or footprints[0].cost_of(footprints[0].shape)
            tiles = choose_tiles([*footprints, footprint], fitting.tile_bytes)
            if tiles and tiles.cost < least + alone:
                members.append(number)
                footprints.append(footprint)
                best, least = tiles, tiles.cost
        if best:
            for member in members:
                del units[member]
            units[last] = tiled_unit([sweep(member) for member in members], best)

    for number in reversed(range(len(fused.units))):
        fitting = limits[fused.units[number].outputs[0].device]
        if number in units and fitting and fitting.tile_bytes and _is_sweep(units[number]):
            join_to(number, fitting)
    return Fused([units[number] for number in sorted(units)], fused.results, fused.refusals)


def _is_sweep(unit: Unit) -> bool:
    kernel, shapes = unit.work, {node.shape for node in unit.outputs}
    return isinstance(kernel, Kernel) and kernel.has_a_row_per_element and len(shapes) == 1


def _may_join(unit: Unit, members: Sequence[Unit], limits: Limits) -> bool:
    made, last, together = unit.outputs[0], members[0].outputs[0], [unit, *members]
    inner = {node for each in together for node in each.outputs}
    outer = {node for each in together for node in each.inputs} - inner
    return (
        (made.device, len(made.shape)) == (last.device, len(last.shape))
        and made.nbytes > 2 * limits.cache_bytes
        and sum(len(each.computed) for each in together) <= limits.kernel_length
        and limits.bindings_for([*outer, *members[0].outputs]) <= limits.bindings
        and _is_sweep(unit)
    )
