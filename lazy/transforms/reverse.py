"""Derivatives of functions over nested lists, tuples and dicts of tensors. They compose."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lazy import trees
from lazy.graph import dtypes
from lazy.graph.node import Node, literal
from lazy.modes import recording, setting
from lazy.scheduler import backward
from lazy.scheduler.realize import building_together
from lazy.tensor import Tensor, as_gradient_for, node_of
from lazy.transforms.nesting import transforming


def _trace(
    function: Callable[..., Any], primals: Sequence[Any], has_aux: bool
) -> tuple[Any, Any, Callable[[Sequence[Node]], Any]]:
    """Calls the function. Gives its output, its aux, and the pullback of the output's leaves."""
    watched = [backward.watch(node_of(leaf)) for leaf in trees.leaves(primals)]
    for node in watched:
        if node.dtype not in dtypes.FLOATS:
            raise TypeError(f"only float tensors have gradients, not {node.dtype}")
    with setting(recording, True), setting(transforming, True):
        result = function(*trees.with_leaves(primals, map(Tensor._of, watched)))
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux=True, the function must return a pair (output, aux)")
    output, aux = result if has_aux else (result, None)

    outputs = [node_of(leaf) for leaf in trees.leaves(output)]
    extras = [leaf._node for leaf in trees.leaves(aux) if isinstance(leaf, Tensor)]
    tape = backward.trace_watched([*outputs, *extras], watched)

    def pull_back(seeds: Sequence[Node]) -> Any:
        gradients = tape.pull_back(zip(outputs, seeds, strict=True))
        with setting(building_together, True):
            return trees.with_leaves(primals, map(Tensor._of, gradients))

    aux = trees.map_leaves(lambda leaf: leaf.copy() if isinstance(leaf, Tensor) else leaf, aux)
    return trees.with_leaves(output, map(Tensor._of, outputs)), aux, pull_back


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(output, pullback)`, and then the aux if there is one.

    The pullback takes a gradient for the output, and gives a tuple with one for each primal.
    """
    output, aux, pull_back = _trace(function, primals, has_aux)
    outputs = [leaf._node for leaf in trees.leaves(output)]

    def pullback(cotangent: Any) -> Any:
        return pull_back(list(map(as_gradient_for, outputs, trees.leaves_like(output, cotangent))))

    return (output, pullback, aux) if has_aux else (output, pullback)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives `(value, gradient)`, or `((value, aux), gradient)`."""
    chosen = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(function)
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= position < len(args) for position in chosen):
            raise TypeError(f"argnums={argnums} needs more than {len(args)} positional argument(s)")
        positions = [position % len(args) for position in chosen]
        if len(set(positions)) < len(positions):
            raise ValueError(f"argnums={argnums} names an argument twice")

        def of_chosen(*primals: Any) -> Any:
            replaced = dict(enumerate(args)) | dict(zip(positions, primals, strict=True))
            return function(*replaced.values(), **kwargs)

        value, aux, pull_back = _trace(of_chosen, tuple(args[n] for n in positions), has_aux)
        if not isinstance(value, Tensor) or value.shape or value.dtype not in dtypes.FLOATS:
            raise TypeError(f"a gradient needs a function that gives one float, not {value!r}")
        gradients = pull_back([literal(1, (), value.dtype)])
        return (value, aux) if has_aux else value, gradients[0] if isinstance(
            argnums, int
        ) else gradients

    return evaluate


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient, or `(gradient, aux)`."""
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return evaluate
