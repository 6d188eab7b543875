"""Runs one script as several processes under `mpiexec`, or as one without it."""

from lazy.distributed.checkpoints import save_checkpoint
from lazy.distributed.collectives import (
    all_gather,
    all_reduce,
    barrier,
    broadcast,
    rank,
    reduce_scatter,
    shard,
    size,
)
from lazy.distributed.parallel import data_parallel

__all__ = [
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "data_parallel",
    "rank",
    "reduce_scatter",
    "save_checkpoint",
    "shard",
    "size",
]
