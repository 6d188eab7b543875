"""A collective as two nodes: one starts it, and one waits for it. Other work may run between."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.distributed.exchange import Exchange, Intent
from lazy.distributed.world import world
from lazy.graph import build
from lazy.graph.calls import Routine, call
from lazy.graph.node import Node, Origin
from lazy.graph.traversal import stamp
from lazy.scheduler import effects
from lazy.scheduler.backward import mapping
from lazy.tracing import untraceable


def _exchange() -> Exchange:
    if os.getpid() != world.process:
        raise RuntimeError("a process that a rank has forked cannot take part in collectives")
    assert world.exchange
    return world.exchange


@dataclass(frozen=True)
class Collective(Routine):
    """Copies its inputs, end to end, into its result, on which MPI then works in place."""

    has_effects: ClassVar[bool] = True
    kind: str
    root: int = 0

    @property
    def name(self) -> str:
        return self.kind

    def lengths(self, given: int) -> tuple[int, int]:
        """Of the array that MPI works on, and of the part at its start that is the answer."""
        whole = given * world.size if self.kind == "all_gather" else given
        return whole, whole // world.size if self.kind == "reduce_scatter" else whole

    def run(self, xp: Any, *arrays: Any) -> Any:
        raise TypeError("a collective needs a buffer that outlasts the call")

    def run_into(self, result: Any, *arrays: Any) -> None:
        number, *pieces = arrays
        given = sum(piece.size for piece in pieces)
        data = result[: self.lengths(given)[0]]
        start = given * world.rank if self.kind == "all_gather" else 0
        for piece in pieces:
            data[start : (start := start + piece.size)].reshape(piece.shape)[...] = piece
        _exchange().start(int(number), lambda communicator: self._begin(communicator, data))

    def _begin(self, communicator: Any, data: NDArray[Any]) -> Any:
        in_place = world.mpi.IN_PLACE
        match self.kind:
            case "all_reduce":
                return communicator.Iallreduce(in_place, data)
            case "reduce_scatter":
                return communicator.Ireduce_scatter_block(in_place, data)
            case "all_gather":
                return communicator.Iallgather(in_place, data.view(np.uint8))
            case "broadcast":
                return communicator.Ibcast(data.view(np.uint8), self.root)
        return communicator.Ibarrier()


@dataclass(frozen=True)
class Wait(Routine):
    """Copies the answer out once it is there. Doing so again does no harm."""

    kind: str

    @property
    def name(self) -> str:
        return f"wait for {self.kind}"

    def run(self, xp: Any, *arrays: Any) -> Any:
        data, receipt, _later_receipt = arrays
        _exchange().wait(int(receipt) - 1)
        return data

    def run_into(self, result: Any, *arrays: Any) -> None:
        result[...] = self.run(np, *arrays)[: result.size]


class Transfer(NamedTuple):
    """A collective that has its place in the order."""

    effect: effects.Effect
    length: int

    def answer(self, after: Transfer | None = None) -> Node:
        """Flat. It is not waited for until the transfer `after` has started."""
        started, receipt = self.effect
        # A plan drops empty arrays, and with them the check that the ranks agree.
        shape, wait = (max(1, self.length),), Wait(started.params.kind)
        arrived = call(
            wait, [started, receipt, (after or self).effect.receipt], shape, started.dtype
        )
        return stamp(build.piece(arrived, 0, range(self.length)), started.origin, None)


def transfer(
    collective: Collective,
    pieces: Sequence[Node],
    description: str,
    origin: Origin,
    *,
    is_droppable: bool = False,
) -> Transfer:
    """Sends pieces of one dtype. Every rank must give the same description."""
    if mapping.get():
        raise TypeError(f"{collective.kind} cannot run inside vmap or a Jacobian; call it outside")
    untraceable()
    whole, length = collective.lengths(sum(math.prod(piece.shape) for piece in pieces))
    _exchange().announce(Intent(description, origin))
    inputs, shape, dtype = list(map(build.detach, pieces)), (max(1, whole),), pieces[0].dtype
    effect = effects.in_turn(collective, inputs, shape, dtype, origin, is_droppable=is_droppable)
    return Transfer(effect, length)
