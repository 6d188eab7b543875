"""Turns a formula of nodes into a function of tensors, which promotes and broadcasts."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from lazy.functions.elementwise import named
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.semantics import arithmetic
from lazy.semantics.promotion import floating
from lazy.semantics.special import special
from lazy.tensor import Tensor, TensorLike, operands_of

# SciPy computes these for complex arguments too.
_TAKE_COMPLEX = frozenset({
    "airy", "dawsn", "digamma", "erf", "erfc", "erfcx", "erfi", "exp1", "expi", "fresnel", "gamma",
    "log_ndtr", "loggamma", "ndtr", "rgamma", "sici", "spence",
})  # fmt: skip


def applied(formula: Callable[..., Node], name: str, *objects: TensorLike) -> Tensor:
    """16-bit floats are computed in float32, and rounded once."""
    operands = operands_of(*objects)
    if (dtype := floating(*operands)) in dtypes.COMPLEX and name not in _TAKE_COMPLEX:
        raise TypeError(f"{name} needs real numbers, not {dtype}")
    wide = arithmetic.matched(operands, dtypes.accumulator(dtype))
    return Tensor._of(build.cast(formula(*wide), dtype))._ordered_like(*objects)


def of_tensors(formula: Callable[..., Node]) -> Callable[..., Tensor]:
    """The public form of a formula, whose arguments go by position."""
    names = [*inspect.signature(formula).parameters]
    return _public(formula.__name__, names, str(formula.__doc__), [formula])


def by_name(name: str, arguments: str, summary: str, results: int = 1) -> Callable[..., Any]:
    """The function that SciPy knows by that name."""
    positions: Sequence[int | None] = [None] if results == 1 else range(results)
    formulas = [functools.partial(special, name, result=each) for each in positions]
    return _public(name, arguments.split(), summary, formulas)


def _public(
    name: str, arguments: list[str], summary: str, formulas: Sequence[Callable[..., Node]]
) -> Callable[..., Any]:
    def function(*objects: TensorLike) -> Any:
        if len(objects) != len(arguments):
            raise TypeError(f"{name}({', '.join(arguments)}) was given {len(objects)} argument(s)")
        found = tuple(applied(formula, name, *objects) for formula in formulas)
        return found if len(found) > 1 else found[0]

    parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in arguments]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__module__ = "lazy.special"  # Where pickle finds it.
    return named(function, name, summary)
