"""Reverse-mode derivatives of functions over nested lists, tuples and dicts of tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lazy import trees
from lazy.graph import build, dtypes
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.modes import recording, running_rule
from lazy.scheduler.atomic import setting
from lazy.scheduler.autodiff import backward
from lazy.scheduler.realize import building_together
from lazy.tensor import Tensor, as_gradient_for, node_of
from lazy.transforms.nesting import derivatives, transforming
from lazy.transforms.stand_ins import ArgumentWrite, stand_in_for, write_back


class Traced(NamedTuple):
    """One call of a function."""

    primals: Sequence[Any]
    output: Any
    aux: Any
    outputs: list[Node]  # The leaves of the output.
    tape: backward.Tape

    def pull_back(self, seeds: Sequence[Node]) -> Any:
        gradients = self.tape.pull_back(zip(self.outputs, seeds, strict=True))
        return trees.with_leaves(self.primals, map(result_of, gradients))


def result_of(node: Node) -> Tensor:
    """A tensor for a node that a transform derived. The marker takes on the active budget."""
    with setting(building_together, True):
        return Tensor._of(node if node.origin is None else build.mark(Op.IDENTITY, node))


def trace(function: Callable[..., Any], primals: Sequence[Any], has_aux: bool) -> Traced:
    given = trees.leaves(primals)
    firsts = list(map(node_of, given))
    watched = list(map(backward.watch, firsts))
    for node in watched:
        if node.dtype not in dtypes.INEXACT:
            raise TypeError(f"only float tensors have gradients, not {node.dtype}")
    with (
        setting(recording, True),
        setting(transforming, True),
        setting(derivatives, derivatives.get() + 1),
        setting(running_rule, None),
    ):
        stand_ins = list(map(stand_in_for, given, watched))
        result = function(*trees.with_leaves(primals, stand_ins))
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux=True, the function must return a pair (output, aux)")
    output, aux = result if has_aux else (result, None)

    outputs = [node_of(leaf) for leaf in trees.leaves(output)]
    extras = [leaf._node for leaf in trees.leaves(aux) if isinstance(leaf, Tensor)]
    written = {n: each._node for n, each in enumerate(stand_ins) if each._node is not watched[n]}
    tape = backward.trace_watched([*outputs, *extras, *written.values()], watched)
    write_back(ArgumentWrite(given[n], firsts[n], node) for n, node in written.items())
    aux = trees.map_leaves(lambda leaf: leaf.copy() if isinstance(leaf, Tensor) else leaf, aux)
    return Traced(primals, trees.with_leaves(output, map(Tensor._of, outputs)), aux, outputs, tape)


def trace_arguments(
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Traced:
    """Its primals are the argument that `argnums` names, or a tuple of those that it lists."""
    positions = argument_positions(argnums, len(args), "argnums")

    def of_chosen(*primals: Any) -> Any:
        replaced = dict(enumerate(args)) | dict(zip(positions, primals, strict=True))
        return function(*replaced.values(), **kwargs)

    traced = trace(of_chosen, tuple(args[n] for n in positions), has_aux)
    return traced._replace(primals=traced.primals[0]) if isinstance(argnums, int) else traced


def argument_positions(argnums: int | Sequence[int], count: int, name: str) -> list[int]:
    chosen = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-count <= position < count for position in chosen):
        raise TypeError(f"{name}={argnums} needs more than {count} positional argument(s)")
    positions = [position % count for position in chosen]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{name}={argnums} names an argument twice")
    return positions


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(output, pullback)`, and then the aux if there is one.

    The pullback takes a gradient for the output, and gives a tuple with one for each primal.
    """
    traced = trace(function, primals, has_aux)

    def pullback(cotangent: Any) -> Any:
        given = trees.leaves_like(traced.output, cotangent)
        return traced.pull_back(list(map(as_gradient_for, traced.outputs, given)))

    output = trees.map_leaves(Tensor.copy, traced.output)
    return (output, pullback, traced.aux) if has_aux else (output, pullback)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives `(value, gradient)`, or `((value, aux), gradient)`."""

    @functools.wraps(function)
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        traced = trace_arguments(function, argnums, has_aux, args, kwargs)
        value = traced.output
        if not isinstance(value, Tensor) or value.shape or value.dtype not in dtypes.FLOATS:
            raise TypeError(f"a gradient needs a function that gives one float, not {value!r}")
        gradients = traced.pull_back([literal(1, (), value.dtype)])
        return (value, traced.aux) if has_aux else value, gradients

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
