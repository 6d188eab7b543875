"""Which loops of a kernel run across vector lanes, and how its rows become tasks."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from lazy.devices.cpu.schedule.scratch import scratch_layout
from lazy.devices.cpu.schedule.streams import Streams, plan_streams
from lazy.fusion.ir.kernels import Array, Kernel, Reduce, Stage, trips
from lazy.fusion.ir.terms import Loop
from lazy.graph.sizes import Lengths, typical


class Vector(NamedTuple):
    loop: Loop
    lanes: int  # May be several registers wide, which unrolls the loop.
    register_lanes: int

    def narrowed(self) -> Vector:
        return self._replace(lanes=min(self.lanes, self.register_lanes))


Nest: TypeAlias = Stage | Reduce


@dataclass(frozen=True)
class KernelSchedule:
    """How a kernel's loops are vectorised and shared among tasks.

    A task is a range of positions. Those count through the outer loops and the vector loop.
    """

    kernel: Kernel  # With any stages that the schedule adds.
    leading: frozenset[Loop]
    stage_costs: list[float]
    inner: dict[Nest, Vector]  # Empty if the rows are in lanes.
    across_rows: Vector | None = None
    partner: Loop | None = None  # A loop of the domain that runs inside the one in lanes.
    held: Array | None = None  # By the matmul that calls it, which passes it in place of scratch.
    is_link: bool = False  # Of a chain.
    narrowed: Loop | None = None  # A loop whose start and stop are the last words at launch.

    @property
    def starts_anywhere(self) -> bool:
        """Whether positions are rows, and a range may start at any of them."""
        return self.held is not None or self.is_link

    @property
    def cost(self) -> float:
        return sum(self.stage_costs)

    def cost_at(self, lengths: Lengths) -> float:
        """The cost at other lengths than the typical ones, in proportion to the accesses."""
        return self.cost * lengths[self._accesses] / typical(self._accesses)

    @functools.cached_property
    def _accesses(self) -> int:
        found = self.kernel.accesses.values()
        return sum(trips(term.loops) for accesses in found for _, term in accesses)

    @property
    def outer(self) -> tuple[Loop, ...]:
        inside = (self.across_rows and self.across_rows.loop, self.partner)
        return tuple(loop for loop in self.kernel.domain if loop not in inside)

    @property
    def grain(self) -> int:
        """The number of positions of which every task's start is a multiple."""
        return self.across_rows.lanes if self.across_rows else 1

    @property
    def pitch(self) -> int:
        """The positions for each turn of the outer loops."""
        extent = self.across_rows.loop.extent if self.across_rows else 1
        return extent + -extent % self.grain if self.outer and not self.starts_anywhere else extent

    @property
    def positions(self) -> int:
        return trips(self.outer) * self.pitch

    @functools.cached_property
    def scratch(self) -> tuple[dict[Array, int], int]:
        """Where each scratch array begins in one thread's scratch, and the size of it all."""
        return scratch_layout(self.kernel, self.grain)

    @functools.cached_property
    def streams(self) -> Streams:
        if self.held:  # The matmul fetches for it, and its ranges are not aligned.
            return Streams({stage: {} for stage in self.kernel.stages}, frozenset())
        streams = plan_streams(self.kernel, self.stage_costs)
        return streams._replace(bypassing=frozenset()) if self.is_link else streams
