"""The grouped products of a mixture of experts, as library calls that a budget can tile.

Offsets say where each group's rows end. Here each row carries its group's number instead, so that
any block of rows can be computed alone.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lazy import functions as xp
from lazy.graph import dtypes
from lazy.graph.calls import ArrayType, Routine, call
from lazy.graph.node import Shape
from lazy.graph.ops import Op
from lazy.tensor import Tensor
from lazy.torch.rules.table import Wanted, require_floats, require_one_dtype, rule, wide


def _runs(groups: NDArray[Any], count: int) -> Iterator[tuple[int, slice]]:
    ends = np.searchsorted(groups, np.arange(count + 1)).tolist()
    return enumerate(itertools.starmap(slice, itertools.pairwise(ends)))


def _multiply(left: NDArray[Any], right: NDArray[Any], result: NDArray[Any]) -> None:
    """By PyTorch, whose threads are there already."""
    torch.mm(*map(torch.from_dlpack, (left, right)), out=torch.from_dlpack(result))


@dataclass(frozen=True)
class GroupedMatmul(Routine):
    """Each row times its group's matrix. A row that is in no group gives zeros."""

    is_transposed: bool  # Whether the matrices are stored so, which spares copying them.
    may_raise = False

    def run(self, xp: Any, *arrays: Any) -> Any:
        rows, matrices, groups = map(np.ascontiguousarray, arrays)
        matrices = matrices.mT if self.is_transposed else matrices
        result = np.zeros((len(rows), matrices.shape[2]), rows.dtype)
        for group, run in _runs(groups, len(matrices)):
            if run.stop > run.start:
                _multiply(rows[run], matrices[group], result[run])
        return result

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        """PyTorch may pack one matrix. The others are read where they lie."""
        rows, matrices, _ = inputs
        return rows.nbytes + results[0].nbytes + matrices.nbytes // max(1, matrices.shape[0])

    def block_needs(self, axis: int, inputs: Sequence[Shape]) -> tuple[int | None, ...] | None:
        return (0, None, 0) if axis == 0 else None


@dataclass(frozen=True)
class GroupedOuterSum(Routine):
    """For each group, the sum of the outer products of its rows in two arrays."""

    count: int
    may_raise = False

    def run(self, xp: Any, *arrays: Any) -> Any:
        left, right, groups = map(np.ascontiguousarray, arrays)
        result = np.zeros((self.count, left.shape[1], right.shape[1]), left.dtype)
        for group, run in _runs(groups, self.count):
            if run.stop > run.start:
                _multiply(left[run].T, right[run], result[group])
        return result

    def partial_needs(self, axis: int) -> tuple[int | None, ...] | None:
        return (0, 0, 0) if axis == 0 else None


@rule("_grouped_mm")
def _grouped_product(
    out: Wanted, left: Tensor, right: Tensor, offs: Any = None, bias: Any = None, *_: Any
) -> Any:
    require_one_dtype(left, right)
    require_floats(left)
    if offs is None or bias is not None or not (left.size and right.size):
        return NotImplemented
    if right.ndim == 3 and len(right) != len(offs):
        return NotImplemented
    left, right = wide(left), wide(right)
    rows = xp.arange(len(left if right.ndim == 3 else right), dtype=dtypes.int32)
    groups = (rows[:, None] >= offs).sum(1, dtypes.int32)._node
    if right.ndim == 2:
        inputs = left.T._node, right._node, groups
        return call(GroupedOuterSum(len(offs)), inputs, out.shape, left.dtype)
    is_transposed = right._node.op is Op.PERMUTE
    inputs = left._node, (right.mT if is_transposed else right)._node, groups
    return call(GroupedMatmul(is_transposed), inputs, out.shape, left.dtype)
