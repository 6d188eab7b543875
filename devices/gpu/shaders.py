"""A generated GPU function, the buffers that it binds, and its launches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from lazy.fusion.ir.kernels import Argument, Array
from lazy.graph.dtypes import DType

# Half of what an int32 holds, so that a counter may step past its end.
MOST_32_BIT = 1 << 30


@dataclass(frozen=True)
class Binding:
    array: Array
    written: bool
    widths: frozenset[int]  # How many elements its loads and stores move at once.
    reach: tuple[range, ...]  # No element outside these is touched.


@dataclass(frozen=True)
class Shader:
    """A function's body, which uses these names without declaring them.

    - `group` and `thread`: the workgroup's number, and the thread's within it, of dtype `index`.
    - `phase`: the dispatch's `phase`, of dtype `index`.
    - `arg0`, `arg1`, ...: the arguments, by slot, each of its dtype's `type_name`.
    - The `shared` arrays, and whatever the dialect's loads and stores call the `bindings`.
    """

    body: str
    bindings: tuple[Binding, ...]
    arguments: tuple[Argument, ...]
    shared: Mapping[str, tuple[DType, int]]
    threads: int
    index: DType


@dataclass(frozen=True)
class Dispatch:
    """One launch of a shader. Workgroups beyond `groups` would do no harm."""

    source: str
    shader: Shader
    arrays: tuple[Array, ...]  # What to pass for each of the shader's bindings.
    groups: int
    phase: int = 0  # Tells apart the dispatches that share a source.
