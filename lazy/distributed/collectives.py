"""The collectives that users call, and their gradients.

A gradient is that of the sum of all the ranks' losses, so each rule is the collective's transpose.
"""

from __future__ import annotations

import atexit
import operator
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from lazy.distributed.transfers import Collective, transfer
from lazy.distributed.world import world
from lazy.graph import build, dtypes
from lazy.graph.node import Node, Shape, literal, scalar
from lazy.scheduler.autodiff.custom import with_rule
from lazy.scheduler.realize import realize
from lazy.semantics.promotion import floating
from lazy.semantics.shapes import as_axis, move_axes
from lazy.source import user_line
from lazy.tensor import Tensor, TensorLike, node_of

Reduction = Literal["sum", "mean", "max", "min", "prod"]
_OVER_GATHERED = {"max": Tensor.max, "min": Tensor.min, "prod": Tensor.prod}


def rank() -> int:
    """The number of this process, from zero."""
    return world.rank


def size() -> int:
    """How many processes there are: one, unless `mpiexec` started more."""
    return world.size


def shard(batch: Any) -> Any:
    """This rank's slice of an array or list. The first ranks get one more if it does not divide."""
    each, left = divmod(len(batch), world.size)
    start, stop = (n * each + min(n, left) for n in (world.rank, world.rank + 1))
    return batch[start:stop]


def barrier() -> None:
    """Runs the collectives built so far, and returns when every rank has done so."""
    _meet("barrier")


def all_reduce(x: TensorLike, op: Reduction = "sum") -> Tensor:
    """The ranks' tensors, combined element by element."""
    node = node_of(x)
    if op in _OVER_GATHERED:  # MPI's own would lose NaNs, and give no gradient.
        stack = _stacked(node, f"all_reduce ({op}) of {_type(node)}")
        return _OVER_GATHERED[op](Tensor._of(stack), 0)
    return _summed(_all_reduce, node, op, ("sum", "mean", *_OVER_GATHERED))


def reduce_scatter(x: TensorLike, op: Literal["sum", "mean"] = "sum", axis: int = 0) -> Tensor:
    """This rank's equal part, along an axis, of the sum or mean of the ranks' tensors."""
    node = node_of(x)
    axis = as_axis(axis, len(node.shape))
    length, left = divmod(node.shape[axis], world.size)
    if left:
        raise ValueError(f"axis {axis} of shape {node.shape} does not divide among {size()} ranks")
    parts = build.reshape(node, build.with_length(node.shape, axis, world.size, length))
    return _summed(_reduce_scatter, move_axes(parts, [axis], [0]), op, ("sum", "mean"))


def all_gather(x: TensorLike, axis: int = 0) -> Tensor:
    """The ranks' tensors, joined along an axis in order of rank. Single values give a vector."""
    node = node_of(x)
    shape = node.shape or (1,)
    axis = as_axis(axis, len(shape))
    stack = move_axes(_stacked(node, f"all_gather of {_type(node)}"), [0], [axis])
    return Tensor._of(build.reshape(stack, build.with_length(shape, axis, size() * shape[axis])))


def broadcast(x: TensorLike, root: int = 0) -> Tensor:
    """The root's tensor. Every rank gives one of the same shape and dtype."""
    node, root = node_of(x), operator.index(root)
    if not 0 <= root < world.size:
        raise ValueError(f"there is no rank {root} among {world.size}")

    def gradient(g: Node) -> Node:
        # A run-time condition, so that the graphs of all ranks stay alike.
        is_root = scalar(root == world.rank, g.shape, dtypes.bool_)
        return build.where(is_root, _all_reduce(g, "gradient"), 0)

    collective = Collective("broadcast", root)
    description = f"broadcast from rank {root} of {_type(node)}"
    return Tensor._of(_moved(collective, node, node.shape, description, gradient))


def _summed(
    collective: Callable[[Node, str], Node], x: Node, op: str, known: tuple[str, ...]
) -> Tensor:
    if op not in known:
        raise ValueError(f"op must be one of {', '.join(known)}, not {op!r}")
    if op == "sum":
        counted = build.cast(x, dtypes.int64) if x.dtype == dtypes.bool_ else x
        return Tensor._of(collective(counted, op))
    result = floating(x)
    total = Tensor._of(collective(build.cast(x, dtypes.accumulator(result)), op))
    return (total / world.size).astype(result)


def _all_reduce(x: Node, op: str) -> Node:
    wide = build.cast(x, dtypes.accumulator(x.dtype))
    description, gradient = f"all_reduce ({op}) of {_type(x)}", partial(_all_reduce, op="gradient")
    total = _moved(Collective("all_reduce"), wide, x.shape, description, gradient)
    return build.cast(total, x.dtype)


def _reduce_scatter(parts: Node, op: str) -> Node:
    """The first axis has a part for each rank."""
    wide = build.cast(parts, dtypes.accumulator(parts.dtype))
    description = f"reduce_scatter ({op}) of the parts {_type(parts)}"

    def gradient(g: Node) -> Node:
        return _stacked(g, f"all_gather (gradient) of {_type(g)}")

    total = _moved(Collective("reduce_scatter"), wide, parts.shape[1:], description, gradient)
    return build.cast(total, parts.dtype)


def _stacked(x: Node, description: str) -> Node:
    shape, gradient = (world.size, *x.shape), partial(_reduce_scatter, op="gradient")
    return _moved(Collective("all_gather"), x, shape, description, gradient)


def _moved(
    collective: Collective,
    x: Node,
    shape: Shape,
    description: str,
    gradient: Callable[[Node], Node],
) -> Node:
    if world.size == 1:
        return build.reshape(x, shape)
    sent = transfer(collective, [x], lambda: description, user_line())
    value = build.reshape(sent.answer(), shape)
    return with_rule([value], [x], lambda saved, gradients: {0: gradient(*gradients)})[0]


def _type(x: Node) -> str:
    return f"{x.dtype}{list(x.shape)}"


def _meet(description: str) -> None:
    if world.size > 1:
        nothing = literal(0, (), dtypes.bool_)
        sent = transfer(Collective("barrier"), [nothing], lambda: description, user_line())
        realize([sent.answer()])


@atexit.register
def _leave() -> None:
    """Another rank may be waiting for a collective whose result this one never asked for."""
    if world.exchange and not world.exchange.has_raised and os.getpid() == world.process:
        try:
            _meet("the end of the program")
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            world.abort()
