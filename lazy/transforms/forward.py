"""Forward-mode derivatives, from the gradient rules alone.

A pullback is linear in its seed, so its own pullback pushes tangents forward. The result does not
read the first seed or anything built from it, which therefore never reaches a plan.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazy import trees
from lazy.scheduler.autodiff import backward
from lazy.tensor import as_gradient_for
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
    seeds = [as_gradient_for(*pair, "tangent") for pair in zip(entries, given, strict=True)]
    pushed = tape.pull_back(zip(entries, seeds, strict=True))
    results = (traced.output, trees.with_leaves(traced.output, map(result_of, pushed)))
    return (*results, traced.aux) if has_aux else results
