"""Joins the ranks that a launcher started, and ends them all if one of them fails."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from lazy import random
from lazy.distributed.exchange import Exchange

# Set by MPICH's, Intel's and Slurm's launchers, and by Open MPI's.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK")
# A rank's own subprocesses inherit those, but are not ranks.
_JOINED_VARIABLE = "LAZY_MPI_JOINED"
_SECONDS_TO_FORWARD_OUTPUT = 0.2  # An abort drops what the launcher has not yet printed.


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    mpi: Any = None
    exchange: Exchange | None = None  # There is none for a single rank.
    process: int = os.getpid()

    def abort(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
        self.mpi.COMM_WORLD.Abort(1)


def _join() -> World:
    is_launched = any(name in os.environ for name in (*_SIZE_VARIABLES, *_RANK_VARIABLES))
    expected = next((int(os.environ[name]) for name in _SIZE_VARIABLES if name in os.environ), None)
    if not is_launched or expected == 1 or _JOINED_VARIABLE in os.environ:
        return World()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"several ranks were started, but cannot talk to each other: {error}; "
            "install lazy-dataflow[mpi], and an MPI such as the mpich package"
        ) from error
    os.environ[_JOINED_VARIABLE] = "1"
    rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    if expected not in (None, size):
        raise ImportError(
            f"{expected} ranks were started, but MPI sees {size}; "
            "mpiexec and mpi4py must come from the same MPI"
        )
    if size == 1:
        return World()
    joined = World(rank, size, MPI, Exchange(MPI.COMM_WORLD.Dup()))
    random.split_by_rank(rank)
    _abort_on_exceptions(joined)
    return joined


def _abort_on_exceptions(joined: World) -> None:
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if os.getpid() != joined.process:
            report(kind, error, trace)
            return
        try:
            error.add_note(f"Raised on rank {joined.rank} of {joined.size}, which ends the job.")
            report(kind, error, trace)
        finally:
            joined.abort()

    sys.excepthook = hook


# On import: were a rank to fail before it joined, the launcher would leave the others waiting.
world = _join()
