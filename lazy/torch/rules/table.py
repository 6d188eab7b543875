"""The table of rules, and what they share.

A rule takes the shape and dtype that PyTorch wants of its first result, and then the op's arguments
with the engine's tensors in them. Its results are cast and reshaped to what PyTorch wants. It
declines by returning NotImplemented, or by any error with which the engine refuses arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape
from lazy.modes import recording
from lazy.scheduler.atomic import setting
from lazy.scheduler.autodiff import backward
from lazy.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}  # By an overload's name, or an op's for all of them.
EMPTY = object()  # A result that the CPU leaves with no elements, whatever the meta device says.


class Wanted(NamedTuple):
    shape: Shape
    dtype: DType


def registrar(table: dict[str, Callable[..., Any]]) -> Callable[..., Callable[[F], F]]:
    def named(*names: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            table.update(dict.fromkeys(names, function))
            return function

        return register

    return named


rule = registrar(RULES)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """As in PyTorch, a cast to a real dtype drops an imaginary part."""
    return x if x.dtype is dtype else Tensor._of(build.cast(x._node, dtype))


def wide(x: Tensor) -> Tensor:
    """PyTorch computes with halves in float32."""
    return cast(x, dtypes.accumulator(x.dtype))


def filled(value: Any, shape: Shape, dtype: DType) -> Tensor:
    if isinstance(value, Tensor):
        return Tensor._of(build.broadcast(build.cast(value._node, dtype), shape))
    return Tensor._of(build.number(value, shape, dtype))


def require_one_dtype(*tensors: Tensor | None) -> None:
    """The meta device lets some mixtures through that the CPU refuses."""
    if len({each.dtype for each in tensors if each is not None}) > 1:
        raise TypeError("the dtypes differ")


def require_floats(x: Tensor) -> None:
    if x.dtype not in dtypes.FLOATS:
        raise TypeError(f"{x.dtype} is no float")


def gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> list[Tensor]:
    """A backward op by the engine's own rules. A plan merges its forward work with the model's."""
    with setting(recording, True):
        watched = [backward.watch(each._node) for each in inputs]
        output = function(*map(Tensor._of, watched))._node
        seed = build.reshape(build.cast(gradient._node, output.dtype), output.shape)
        tape = backward.trace_watched([output], watched)
        return list(map(Tensor._of, tape.pull_back([(output, seed)])))
