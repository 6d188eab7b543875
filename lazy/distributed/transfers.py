"""A collective as two nodes: one starts it, and one waits for it. Other work may run between."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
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
from lazy.scheduler.atomic import setting
from lazy.scheduler.autodiff.backward import in_body, mapping
from lazy.scheduler.realize import building_together
from lazy.scheduler.requests import effects
from lazy.tensor import Tensor
from lazy.tracing import note_use, replayed

# Before version 4, MPI counts in C ints, and so fails from 2 GiB on.
MOST_MESSAGE_BYTES = 1 << 30

# Being a tensor, it is state that `jit` reads and assigns like any other.
last_token = Tensor(0)
last_token._node.device = None  # The import may happen under use_device.


def _exchange() -> Exchange:
    if os.getpid() != world.process:
        raise RuntimeError("a process that a rank has forked cannot take part in collectives")
    assert world.exchange
    return world.exchange


@dataclass(frozen=True)
class Collective(Routine):
    """Copies its inputs, end to end, into its result, on which MPI then works in place."""

    has_effects: ClassVar[bool] = True
    copies = 0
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
        layout = f"{self} {data.dtype} {data.size}"
        _exchange().start(int(number), layout, functools.partial(self._requests, data))

    def _requests(self, data: NDArray[Any], communicator: Any) -> Iterator[Any]:
        """Each is made once the one before it is complete."""
        in_place, is_short = world.mpi.IN_PLACE, data.nbytes <= MOST_MESSAGE_BYTES
        match self.kind:
            case "all_reduce":
                for message in _messages(data):
                    yield communicator.Iallreduce(in_place, message)
            case "broadcast":
                for message in _messages(data.view(np.uint8)):
                    yield communicator.Ibcast(message, self.root)
            case "all_gather" if is_short:
                yield communicator.Iallgather(in_place, data.view(np.uint8))
            case "all_gather":
                for owner, part in enumerate(np.split(data, world.size)):
                    yield from Collective("broadcast", owner)._requests(part, communicator)
            case "reduce_scatter" if is_short:
                yield communicator.Ireduce_scatter_block(in_place, data)
            case "reduce_scatter":
                # A reduction to each owner would send half as much, but stalled in Open MPI 4.
                yield from Collective("all_reduce")._requests(data, communicator)
                parts = np.split(data, world.size)
                parts[0][...] = parts[world.rank]
            case _:
                yield communicator.Ibarrier()


def _messages(data: NDArray[Any]) -> list[NDArray[Any]]:
    length = MOST_MESSAGE_BYTES // data.itemsize
    return [data[start : start + length] for start in range(0, data.size, length)]


@dataclass(frozen=True)
class Wait(Routine):
    """Copies the answer out once it is there. Doing so again does no harm."""

    # No step is undone after a failed wait, so a plan need not keep its inputs for that.
    has_effects: ClassVar[bool] = True
    copies = 0
    kind: str

    @property
    def name(self) -> str:
        return f"wait for {self.kind}"

    def run(self, xp: Any, *arrays: Any) -> Any:
        data, token, _later_token = arrays
        _exchange().wait(int(token) - 1)
        return data

    def run_into(self, result: Any, *arrays: Any) -> None:
        result[...] = self.run(np, *arrays)[: result.size]


class Transfer(NamedTuple):
    """A collective that has its place in the order."""

    effect: effects.Effect
    length: int

    def answer(self, after: Transfer | None = None) -> Node:
        """Flat. It is not waited for until the transfer `after` has started."""
        started, token = self.effect
        # A plan drops empty arrays, and with them the check that the ranks agree.
        shape, wait = (max(1, self.length),), Wait(started.params.kind)
        arrived = call(wait, [started, token, (after or self).effect.token], shape, started.dtype)
        return stamp(build.piece(arrived, 0, range(self.length)), started.origin, None)


def transfer(
    collective: Collective,
    pieces: Sequence[Node],
    describe: Callable[[], str],
    origin: Origin,
    *,
    is_droppable: bool = False,
) -> Transfer:
    """Sends pieces of one dtype. Every rank must describe them in the same words."""
    if mapping.get():
        raise TypeError(f"{collective.kind} cannot run inside vmap or a Jacobian; call it outside")
    if in_body.get():
        raise TypeError(
            f"{collective.kind} cannot run in a loop's or a branch's body; call it outside"
        )
    replayed(lambda: _exchange().announce(Intent(describe(), origin)))
    note_use(last_token, "the effect token")
    whole, length = collective.lengths(sum(piece.size for piece in pieces))
    inputs, shape, dtype = list(map(build.detach, pieces)), (max(1, whole),), pieces[0].dtype
    effect = effects.after(
        last_token._node, collective, inputs, shape, dtype, is_droppable=is_droppable
    )
    stamp(effect.token, origin, None).device = None  # A pin must not spread along the chain.
    with setting(building_together, True):
        last_token._point_at(effect.token)
    return Transfer(effect, length)
