"""Work that a library does better than a generated kernel: sorting, FFT, factorisations."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.graph.dtypes import COMPLEX, INEXACT, DType
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op


class Routine(ABC):
    """What a CALL runs. Subclasses are frozen dataclasses, because they key the plan cache.

    A routine with one result is built by `call`, and may define `run_into` and `gradient`. One with
    several is built by `call_with_results`, returns a sequence, and may define `gradients`.
    """

    # Whether a run matters beyond its result. Such a call is never repeated to save memory.
    has_effects: ClassVar[bool] = False
    # Whether some values make it raise. No donated input is overwritten before such a call.
    may_raise: ClassVar[bool] = True
    # Whether its result only picks values from its first input, so that a NaN stays one.
    picks: ClassVar[bool] = False
    # Whether its first input is a stack of matrices, each of which affects only its own results.
    takes_stacks: ClassVar[bool] = False
    # Whether it gives the x for which `a @ x` is its second input, or the identity if it has none,
    # and all NaN for a singular `a`. A device may then do that in its own way.
    solves: ClassVar[bool] = False
    # Whether a run may take any time, beside which keeping its results costs nothing.
    is_long: ClassVar[bool] = False
    # For `scratch_bytes`: at most how many times its inputs and results it allocates.
    copies: ClassVar[float] = 2
    # Whether it computes narrower numbers in 64 bits, as NumPy's linear algebra does.
    widens: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def array_count(self, inputs: int) -> int:
        """How many of its inputs are arrays. The rest are scalars, which are passed at launch."""
        return inputs

    @property
    def turns(self) -> int | None:
        """For a scan, its length. Programs that differ only in that can share a plan."""
        return None

    def with_turns(self, turns: int, results: Sequence[ArrayType]) -> Signature:
        raise NotImplementedError

    @abstractmethod
    def run(self, xp: Any, *arrays: Any) -> Any:
        """The result, by NumPy or its like. The arrays are read-only, and have any strides."""

    def run_into(self, result: NDArray[Any], *arrays: NDArray[Any]) -> None:
        """Writes the result into a host array that the plan has counted."""
        np.copyto(result, np.asarray(self.run(np, *arrays)).reshape(result.shape), "unsafe")

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        """The most that `run_into` allocates, the library's own work arrays included.

        A budget counts it. `run` may take the bytes of its results more.
        """
        sizes = (each.wide_bytes if self.widens else each.nbytes for each in (*inputs, *results))
        return int(self.copies * sum(sizes))

    def streaming(self, rows: Sequence[ArrayType]) -> Streaming | None:
        """What `stream_into` needs for one row of each input, if the routine has that method."""
        return None

    def stream_into(self, result: NDArray[Any], work: NDArray[Any], *rows: NDArray[Any]) -> None:
        """`run_into` for vectors that may be larger than memory. `work` is an array of bytes."""
        raise NotImplementedError

    def unrolled(self, *matrices: NDArray[Any]) -> Sequence[NDArray[Any]] | None:
        """If it `takes_stacks`, it may give one real matrix's results element by element.

        The arrays hold nodes that have no axes. A loop then makes no call for a tiny matrix.
        """
        return None

    def block_needs(self, axis: int, inputs: Sequence[Shape]) -> tuple[int | None, ...] | None:
        """For a block of its results along an axis, the axis to cut of each input, if it can be."""
        return None

    def partial_needs(self, axis: int) -> tuple[int | None, ...] | None:
        """The same, if its result is a sum along that axis of its inputs."""
        return None

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        """The gradient of one input, from `g`, that of the result `y`."""
        raise NotImplementedError(f"{self.name} has no gradient")

    def gradients(
        self, gs: Sequence[Node], ys: Sequence[Node], inputs: Sequence[Node]
    ) -> dict[int, Node]:
        """The inputs' gradients by position, from `gs`, those of all the results `ys`."""
        raise NotImplementedError(f"{self.name} has no gradient")


class Valueless(Routine):
    """The routine of a stand-in, which raises if anyone asks for its value."""

    has_effects: ClassVar[bool] = True  # So that it is never run unasked.


class ArrayType(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def wide_bytes(self) -> int:
        """Its bytes with 64 bits for each real number."""
        return math.prod(self.shape) * (16 if self.dtype in COMPLEX else 8)


class Streaming(NamedTuple):
    scratch_bytes: int
    work_bytes: int = 0  # Of an array that is read and written in long runs, and so may be a file.


class Signature(NamedTuple):
    """The `params` of a CALL with several results.

    Such a node is not an array: it is never stored, and only RESULT nodes read it. Its size is
    that of all its results together, and its dtype is inexact if a gradient can reach any.
    """

    routine: Routine
    results: tuple[ArrayType, ...]


def turns_of(params: object) -> int | None:
    """The length, if these are the `params` of a scan."""
    return params.routine.turns if type(params) is Signature else None


def with_turns(scan: Signature, turns: int) -> Signature:
    return scan.routine.with_turns(turns, scan.results)


def call(routine: Routine, inputs: Sequence[Node], shape: Shape, dtype: DType) -> Node:
    return Node(Op.CALL, tuple(inputs), shape, dtype, routine)


def call_with_results(
    routine: Routine, inputs: Sequence[Node], types: Sequence[ArrayType]
) -> list[Node]:
    """The results of one call. A plan runs it once, and stores only the results that it needs."""
    size = sum(math.prod(each.shape) for each in types)
    dtype = next((each.dtype for each in types if each.dtype in INEXACT), types[0].dtype)
    signature = Signature(routine, tuple(types))
    return results_of(Node(Op.CALL, tuple(inputs), (size,), dtype, signature))


def results_of(node: Node) -> list[Node]:
    """A RESULT for each result of a CALL that has several."""
    types = enumerate(node.params.results)
    return [Node(Op.RESULT, (node,), shape, dtype, n) for n, (shape, dtype) in types]


def routine_of(params: Routine | Signature) -> Routine:
    """The routine in a CALL's `params`."""
    return params.routine if isinstance(params, Signature) else params
