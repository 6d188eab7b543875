"""Forward-mode derivatives, from the gradient rules alone.

A pullback is linear in its seed, so its own pullback pushes tangents forward. The result does not
read the first seed or anything built from it, which therefore never reaches a plan.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazy import trees
from lazy.graph import build
from lazy.graph.node import Node
from lazy.interop.operands import python_floats_for
from lazy.scheduler.autodiff import backward
from lazy.tensor import node_of
from lazy.transforms.reverse import result_of, trace


def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`(output, its tangent)`, and then the aux if there is one.

    `primals` are the function's arguments, and `tangents` the direction in which each one moves.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes a tuple of primals and a tuple of tangents: jvp(f, (x,), (v,))")
    given = trees.leaves_like(primals, tangents)
    traced = trace(function, primals, has_aux)
    tape, entries = backward.transposed(traced.tape, traced.outputs)
    pushed = tape.pull_back(zip(entries, map(_as_tangent_for, entries, given), strict=True))
    results = (traced.output, trees.with_leaves(traced.output, map(result_of, pushed)))
    return (*results, traced.aux) if has_aux else results


def _as_tangent_for(primal: Node, tangent: Any) -> Node:
    node = node_of(tangent, python_floats_for(primal.dtype))
    if node.shape != primal.shape:
        raise ValueError(f"expected a tangent of shape {primal.shape}, but got {node.shape}")
    return build.cast(node, primal.dtype)
