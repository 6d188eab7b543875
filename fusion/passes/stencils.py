"""Joins sweeps that read each other's neighbouring elements into one kernel whose rows are tiles.

Such sweeps share no rows, so they cannot be grouped. Instead each tile computes for itself, in
scratch, the slightly larger box of every earlier sweep that it depends on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from lazy.fusion.ir.kernels import Kernel, Role
from lazy.fusion.limits import DeviceLimits, Limits
from lazy.fusion.lowering.units import Fused, Unit
from lazy.fusion.passes.halos import Footprint, Tiles, choose_tiles
from lazy.fusion.passes.sweeps import Sweep, tiled_unit
from lazy.graph.node import Node
from lazy.graph.sizes import Varies, typical, varies

# A sweep that reads so many neighbours gains more from tiles than from a plan for all lengths.
_LEAST_STENCIL_POINTS = 3


def in_tiles(fused: Fused, limits: DeviceLimits) -> Fused:
    units: dict[int, Unit] = dict(enumerate(fused.units))
    writer = {node: number for number, unit in units.items() for node in unit.outputs}
    readers: defaultdict[Node, set[int]] = defaultdict(set)
    for number, unit in units.items():
        for node in unit.inputs:
            readers[node].add(number)
    for node in fused.results:
        readers[node].add(len(units))

    for last, unit in reversed(list(units.items())):
        fitting = limits[unit.outputs[0].device]
        if last not in units or not fitting or not fitting.tile_bytes or not _is_sweep(unit):
            continue
        stencil, members, tried = _Stencil(unit, fitting), {last}, {last}
        # The latest source goes first, so that by its turn all its readers have had theirs.
        while sources := {writer.get(n, last) for m in members for n in units[m].inputs} - tried:
            tried.add(number := max(sources))
            is_private = all(readers[node] <= members for node in units[number].outputs)
            if is_private and stencil.take_in(units[number]):
                members.add(number)
        if stencil.tiles:
            for member in members:
                del units[member]
            units[last] = tiled_unit(stencil.sweeps, stencil.tiles)
    return Fused([units[number] for number in sorted(units)], fused.results, fused.refusals)


class _Stencil:
    """A chain of sweeps that will share a tiled kernel. It grows backwards from its last sweep."""

    def __init__(self, last: Unit, limits: Limits) -> None:
        self._units, self._limits = [last], limits
        self.sweeps: list[Sweep] = []  # Not worked out until there is another to join.
        self._footprints: list[Footprint] = []
        self.tiles: Tiles | None = None

    def take_in(self, unit: Unit) -> bool:
        """Adds an earlier sweep, if the traffic saved outweighs the work repeated."""
        if not _may_join(unit, self._units, self._limits):
            return False
        if any(
            varies(node.size)
            for each in (unit, *self._units)
            for node in each.inputs + each.outputs
        ):
            if any(
                _places_read(each, unit.outputs) >= _LEAST_STENCIL_POINTS for each in self._units
            ):
                raise Varies("tiles are chosen for one shape")
            return False
        if not self.sweeps:
            self.sweeps = [last := Sweep(self._units[0])]
            self._footprints = [Footprint(last.shape, last.cost, 0, [])]
        reads = [
            (order, reach)
            for order, reader in enumerate(self.sweeps)
            for node in unit.outputs
            for reach in reader.reaches(node)
        ]
        sweep, itemsize = Sweep(unit), sum(node.dtype.itemsize for node in unit.outputs)
        first, added = self._footprints[0], Footprint(sweep.shape, sweep.cost, itemsize, reads)
        traffic = 2 * sum(node.nbytes for node in unit.outputs) * self._limits.byte_cost
        so_far = self.tiles.cost if self.tiles else first.cost_of(first.shape)
        tiles = choose_tiles([*self._footprints, added], self._limits.tile_bytes)
        if not tiles or tiles.cost >= so_far + added.cost_of(added.shape) + traffic:
            return False
        self._units.append(unit)
        self.sweeps.append(sweep)
        self._footprints.append(added)
        self.tiles = tiles
        return True


def _places_read(reader: Unit, arrays: Sequence[Node]) -> int:
    """At how many offsets a sweep reads any of some arrays."""
    assert isinstance(reader.work, Kernel)
    slots = (slot for slot, node in enumerate(reader.inputs) if node in arrays)
    return max((len(reader.work.accesses[Role.INPUT, slot]) for slot in slots), default=0)


def _is_sweep(unit: Unit) -> bool:
    kernel, shapes = unit.work, {node.shape for node in unit.outputs}
    return isinstance(kernel, Kernel) and kernel.has_a_row_per_element and len(shapes) == 1


def _may_join(unit: Unit, members: Sequence[Unit], limits: Limits) -> bool:
    made, last, together = unit.outputs[0], members[0].outputs[0], [unit, *members]
    inner = {node for each in together for node in each.outputs}
    outer = {node for each in together for node in each.inputs} - inner
    return (
        (made.device, len(made.shape)) == (last.device, len(last.shape))
        and typical(made.nbytes) > 2 * limits.cache_bytes
        and sum(len(each.computed) for each in together) <= limits.kernel_length
        and limits.bindings_for([*outer, *members[0].outputs]) <= limits.bindings
        and _is_sweep(unit)
    )
