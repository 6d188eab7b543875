"""One checkpoint for all ranks. Any number of ranks can resume from it."""

from __future__ import annotations

from typing import Any

from lazy import files
from lazy.distributed.collectives import barrier, rank
from lazy.files.checkpoints import state_of
from lazy.files.tensors import PathLike


def save_checkpoint(path: PathLike, /, **parts: Any) -> None:
    """Every rank calls this. Sharded state is gathered, rank 0 writes, and the others wait."""
    if rank() == 0:
        files.save_checkpoint(path, **parts)
    else:
        for part in parts.values():
            state_of(part)  # For the collectives that it builds.
    barrier()
