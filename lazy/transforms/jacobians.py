"""Whole Jacobians and Hessians: one derivative for each basis vector, all in one batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lazy import trees
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.scheduler.autodiff.backward import Tape, transposed
from lazy.transforms.examples import batch_of
from lazy.transforms.reverse import Traced, result_of, trace_arguments


def jacobian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the Jacobian, or `(jacobian, aux)`, in reverse mode.

    Each leaf of the output becomes a tree like the argument, whose leaves have the output's axes
    and then the argument's. The work grows with the size of the output.
    """
    return _assembled(_by_outputs, function, argnums, has_aux)


def jacfwd(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The same as `jacobian`, in forward mode: the work grows with the size of the argument."""
    return _assembled(_by_arguments, function, argnums, has_aux)


def hessian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the Jacobian of the Jacobian, or `(hessian, aux)`."""
    return jacfwd(jacobian(function, argnums, has_aux), argnums, has_aux)


def _assembled(
    blocks_of: Callable[[Traced], list[list[Node]]],
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
) -> Callable[..., Any]:
    @functools.wraps(function)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        traced = trace_arguments(function, argnums, has_aux, args, kwargs)
        for node in (*traced.tape.variables, *traced.outputs):
            if node.dtype not in dtypes.FLOATS:
                raise TypeError(f"a Jacobian needs real floats, in and out, not {node.dtype}")
        rows = (trees.with_leaves(traced.primals, map(result_of, row)) for row in blocks_of(traced))
        whole = trees.with_leaves(traced.output, rows)
        return (whole, traced.aux) if has_aux else whole

    return evaluate


def _by_outputs(traced: Traced) -> list[list[Node]]:
    return [list(_derivatives(traced.tape, output)) for output in traced.outputs]


def _by_arguments(traced: Traced) -> list[list[Node]]:
    tape, entries = transposed(traced.tape, traced.outputs)
    rows: list[list[Node]] = [[] for _ in traced.outputs]
    for entry in entries:
        rank = len(entry.shape)
        for row, block in zip(rows, _derivatives(tape, entry), strict=True):
            row.append(build.permute(block, [*range(rank, len(block.shape)), *range(rank)]))
    return rows


def _derivatives(tape: Tape, end: Node) -> Iterable[Node]:
    """Of each element of a node, by each of the tape's variables. The node's axes come first."""
    square, index = (end.size, end.size), build.index_dtype(end.size)
    diagonal = build.positions(square, 0, index).equals(build.positions(square, 1, index))
    basis = build.reshape(build.cast(diagonal, end.dtype), (end.size, *end.shape))
    with batch_of(end.size) as batch:
        gradients = tape.pull_back([(end, batch.example_of(basis))])
    return (build.reshape(each, end.shape + each.shape[1:]) for each in batch.stacked(gradients))
