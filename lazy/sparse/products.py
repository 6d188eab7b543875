"""The products of a sparse matrix with a dense array and with another, and their gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.calls import Routine, call
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.interop.dlpack import is_exported
from lazy.scheduler.autodiff import custom
from lazy.scheduler.placement.pins import pinned_device
from lazy.semantics.arithmetic import converted, elementwise
from lazy.semantics.promotion import common_dtype
from lazy.sparse.entries import Entries, combined, in_order, picked
from lazy.sparse.patterns import Side, Sparsity, scipy_rows
from lazy.tensor import Tensor
from lazy.tracing import recorder


def _bilinear(
    function: Callable[[Node, Node], Node],
    left: Node,
    right: Node,
    by_left: Callable[[Node, Node], Node],
    by_right: Callable[[Node, Node], Node],
) -> Node:
    """The function of two nodes, in one dtype. A rule takes the gradient and the other node.

    The rules use what patterns have cached. Those of the primitives would derive it in each run.
    """
    dtype = common_dtype([left, right])
    factors = [converted(each, dtypes.accumulator(dtype)) for each in (left, right)]
    wanted = {n: rule for n, rule in enumerate((by_left, by_right)) if factors[n].tracking}

    def gradients(saved: Sequence[Node], given: Sequence[Node]) -> dict[int, Node]:
        return {
            n: build.cast(rule(given[0], saved[1 - n]), saved[n].dtype)
            for n, rule in wanted.items()
        }

    value = function(*map(build.detach, factors))
    return build.cast(custom.with_rule([value], factors, gradients)[0] if wanted else value, dtype)


def times_dense(matrix: Entries, x: Node) -> Node:
    """Sums over the first axis of x. It is one kernel, whatever the format."""
    pattern, is_trained = matrix.pattern, bool(matrix.data.tracking)

    def product(data: Node, x: Node) -> Node:
        runs, rows = pattern.sides[0].runs, picked(x, pattern.partners(0))
        ordered = in_order(data, runs) if is_trained else _by_rows(data, pattern.sides[0])
        weights = build.reshape(ordered, data.shape + (1,) * (len(x.shape) - 1))
        return combined(Op.ADD, elementwise(Op.MULTIPLY, weights, rows), runs)

    def by_data(g: Node, x: Node) -> Node:
        rows, columns = (side.coords for side in pattern.sides)
        terms = elementwise(Op.MULTIPLY, picked(g, rows), build.conj(picked(x, columns)))
        return build.reshape(build.reduce(Op.ADD, terms, range(1, len(x.shape))), rows.shape)

    def by_x(g: Node, data: Node) -> Node:
        return times_dense(Entries(pattern, data).H, g)

    return _bilinear(product, matrix.data, x, by_data, by_x)


def _by_rows(data: Node, side: Side) -> Node:
    """The data in the order of the rows. Reading it so takes longer than the rest of a product.

    So a tensor holds the result, which the planner stores once the work has been repeated.
    """
    is_fixed = data.buffer is not None and not (recorder.get() or is_exported(data))
    if side.runs.order is None or not is_fixed:
        return in_order(data, side.runs)
    known, pin = side.reordered, pinned_device()
    if known is None or known[0].buffer is not data.buffer or known[1] != pin:
        side.reordered = known = data, pin, Tensor._of(in_order(data, side.runs))
    return build.cast(known[2]._node, data.dtype)


def times_sparse(left: Entries, right: Entries) -> Entries:
    """It has an entry wherever two entries meet, even if their values cancel."""
    left, right = left.along(0), right.along(0)
    first, second = (x.pattern.in_scipy(np.ones(x.data.size, bool)) for x in (left, right))
    reached = first @ second
    pattern = Sparsity.compressed(0, right.shape[1], reached.indices, reached.indptr)
    return Entries(pattern, _sampled(left, right, pattern))


def _sampled(left: Entries, right: Entries, places: Sparsity) -> Node:
    """The elements of a product at some places."""

    def product(first: Node, second: Node) -> Node:
        inputs = [side.coords._node for side in places.sides]
        if not (first.size and second.size and inputs[0].size):
            return literal(0, inputs[0].shape, first.dtype)
        for pattern, data in (left.pattern, first), (right.pattern, second):
            rows = Entries(pattern, data).along(0)
            inputs += [rows.data, *(each._node for each in _structure(rows.pattern))]
        return call(SampledProduct(right.shape[1]), inputs, inputs[0].shape, first.dtype)

    patterns = left.pattern, right.pattern

    def by_left(g: Node, data: Node) -> Node:
        return _sampled(Entries(places, g), Entries(patterns[1], data).H, patterns[0])

    def by_right(g: Node, data: Node) -> Node:
        return _sampled(Entries(patterns[0], data).H, Entries(places, g), patterns[1])

    return _bilinear(product, left.data, right.data, by_left, by_right)


def _structure(rows: Sparsity) -> tuple[Any, Any]:
    return rows.sides[1].coords, rows.sides[0].runs.pointers


@dataclass(frozen=True)
class SampledProduct(Routine):
    """Takes the rows and columns of the places, and then the arrays of two CSR matrices."""

    columns: int
    copies = 4

    def run(self, xp: Any, *arrays: Any) -> Any:
        rows, columns, *parts = arrays
        right = scipy_rows(self.columns, *parts[3:])
        product = scipy_rows(right.shape[0], *parts[:3]) @ right
        listed = product.tocoo(copy=False)
        if np.array_equal(listed.col, columns) and np.array_equal(listed.row, rows):
            return listed.data  # As is usual, unless this is a gradient or a sum has cancelled.
        product.sort_indices()
        return product[rows, columns]
