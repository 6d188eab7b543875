"""Data-parallel training: each rank has the whole model, and a part of each batch."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from lazy.distributed.buckets import in_buckets
from lazy.distributed.collectives import all_reduce
from lazy.distributed.sharding import RankShare
from lazy.distributed.transfers import Collective
from lazy.distributed.world import world
from lazy.graph import build, dtypes
from lazy.graph.node import Node, Origin, literal
from lazy.graph.traversal import stamp
from lazy.nn import Module, loading
from lazy.optim import Optimizer
from lazy.scheduler.autodiff.hooks import Hooks
from lazy.scheduler.memory.budget import parse_size
from lazy.scheduler.realize import realize
from lazy.source import user_line
from lazy.tensor import Tensor, TensorLike, node_of
from lazy.tracing import keyed

SomeOptimizer = TypeVar("SomeOptimizer", bound=Optimizer)
_BROADCAST = Collective("broadcast")


def data_parallel(
    optimizer: SomeOptimizer,
    model: Module | None = None,
    *,
    samples: TensorLike | Callable[[], TensorLike] = None,
    shard_state: bool = False,
    bucket_size: int | str = "4MB",
) -> SomeOptimizer:
    """Makes the ranks train one model together, and gives the same optimizer back.

    Every rank takes rank 0's weights, with the frozen ones and buffers of `model` if it is given.
    From then on, `backward()` averages the gradients over the ranks. Where their batches differ in
    size, `samples` is the count that this rank's loss is a mean over, or a function that gives it.
    With `shard_state`, each rank keeps and steps only its share of the optimizer's state.
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"data_parallel takes an optimizer, not a {type(optimizer).__name__}")
    bucket_bytes, parameters = parse_size(bucket_size), optimizer._parameters()
    if world.size == 1:
        return optimizer

    others = [*model.parameters(), *model.buffers()] if model else []
    for tensor in dict.fromkeys([*parameters, *others]):  # One at a time, to need little memory.
        (value,) = in_buckets(_BROADCAST, [tensor._node], lambda: "weights", user_line(), 0)
        realize([value])
        loading.overwrite({tensor: Tensor._of(value)})
    averaging = _Averaging(optimizer, parameters, samples, bucket_bytes)
    for parameter in parameters:
        parameter._hooks = parameter._hooks or Hooks()
        parameter._hooks.shared = averaging
    if shard_state:
        saved = optimizer.state_dict()
        optimizer.state.clear()
        optimizer._share = RankShare(bucket_bytes)
        optimizer.load_state_dict(saved)
    return optimizer


@dataclass(frozen=True, eq=False)
class _Averaging:
    """The hook that all of an optimizer's parameters share."""

    optimizer: Optimizer
    parameters: list[Tensor]
    samples: Any
    bucket_bytes: int

    def __call__(self, gradients: dict[Tensor, Node]) -> dict[Tensor, Node]:
        if len(self.optimizer._parameters()) != len(self.parameters):
            raise RuntimeError("the optimizer has new parameters; call data_parallel on it again")
        # Gradients are ready in about the reverse of the order in which parameters are listed.
        leaves = [each for each in reversed(self.parameters) if each in gradients]
        parts = [build.cast(gradients[each], dtypes.accumulator(each.dtype)) for each in leaves]
        origin, count = Origin(*user_line()[:3], True), self._count()
        if count is None:
            total = literal(world.size, (), dtypes.float32)
        else:
            total = all_reduce(count)._node
            # The mean over no samples is NaN.
            weights = (_like(count._node, part) for part in parts)
            parts = [build.where(n > 0, g * n, 0) for n, g in zip(weights, parts, strict=True)]
        which = zlib.crc32(bytes(each in gradients for each in self.parameters))
        what = functools.partial(self._description, len(leaves), which)
        sums = in_buckets(Collective("all_reduce"), parts, what, origin, self.bucket_bytes)
        return {
            leaf: stamp(build.cast(each / _like(total, each), leaf.dtype), origin, None)
            for leaf, each in zip(leaves, sums, strict=True)
        }

    def _count(self) -> Tensor | None:
        if self.samples is None:
            return None
        count = self.samples
        if callable(count) and (count := keyed(self._sampled_number)) is None:
            count = self.samples()
        node = node_of(count)
        if node.shape or not (isinstance(count, Tensor) or count >= 0):
            raise ValueError(f"samples must be one number that is not negative, not {count!r}")
        return Tensor._of(build.detach(build.cast(node, dtypes.float32)))

    def _sampled_number(self) -> Any:
        """None for a tensor, which is an input of a trace and must not key it."""
        count = self.samples()
        return None if isinstance(count, Tensor) else count

    def _description(self, count: int, which: int) -> str:
        """Ranks must agree on it: one that has undone a step, or used other layers, is astray."""
        steps = (state.get("step") for state in self.optimizer.state.values())
        taken = max((count for count in steps if isinstance(count, int)), default=0)
        return f"gradients after {taken} steps, for {count} parameters (set {which:08x})"


def _like(number: Node, model: Node) -> Node:
    return build.broadcast(build.cast(number, model.dtype), model.shape)
