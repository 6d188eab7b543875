"""Maps a kernel to the dispatches that compute it on a GPU."""

from __future__ import annotations

from dataclasses import dataclass

from lazy.devices.gpu.dialect import Dialect
from lazy.devices.gpu.rows import row_dispatches
from lazy.devices.gpu.scatter import is_scatter, scatter_dispatches
from lazy.devices.gpu.shaders import Dispatch
from lazy.fusion.ir.kernels import Array, Kernel


@dataclass(frozen=True)
class Mapped:
    """A kernel's dispatches, in order. Each binds at most one array more than the kernel has."""

    dispatches: tuple[Dispatch, ...]
    # Uninitialised arrays that last for one launch, numbered as further outputs.
    workspace: tuple[Array, ...] = ()


def map_kernel(kernel: Kernel, dialect: Dialect) -> Mapped:
    if is_scatter(kernel):
        dispatches, workspace = scatter_dispatches(kernel, dialect)
        return Mapped(tuple(dispatches), tuple(workspace))
    return Mapped(tuple(row_dispatches(kernel, dialect)))
