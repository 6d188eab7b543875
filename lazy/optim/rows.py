"""Steps only the rows of a table that have a gradient, where the others would not change."""

from __future__ import annotations

from lazy.graph import build, dtypes
from lazy.graph.grouping import coalesced, joined
from lazy.graph.node import literal
from lazy.graph.row_sums import AddedRows, with_rows_added
from lazy.tensor import Tensor


class TouchedRows:
    """An index may come several times. Its gradient is at the last, whose write is what stays."""

    def __init__(self, parts: list[AddedRows]) -> None:
        wide = dtypes.accumulator(parts[-1].values.dtype)
        parts = [AddedRows(where, build.cast(rows, wide)) for where, rows in parts]
        self._indices, totals = coalesced(joined(parts))
        self.gradient = Tensor._of(totals)

    def of(self, table: Tensor) -> Tensor:
        return Tensor._of(build.gather(table._node, [self._indices]))

    def put_back(self, table: Tensor, rows: Tensor) -> Tensor:
        new = build.cast(rows._node, table.dtype)
        return Tensor._of(build.scatter(table._node, new, [self._indices], None))


class AddedSteps(TouchedRows):
    """For a rule that only adds a multiple of the gradient, which need not be summed first."""

    def __init__(self, parts: list[AddedRows]) -> None:
        self._indices, rows = joined(parts)
        self.gradient = Tensor._of(rows)

    def of(self, table: Tensor) -> Tensor:
        return Tensor._of(literal(0, self.gradient.shape, table.dtype))

    def put_back(self, table: Tensor, rows: Tensor) -> Tensor:
        return Tensor._of(with_rows_added(table._node, [AddedRows(self._indices, rows._node)]))
