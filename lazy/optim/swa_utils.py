"""Running averages of a model's weights."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from lazy.functions.creation import zeros
from lazy.functions.elementwise import where
from lazy.graph import dtypes
from lazy.handle.writes import assign_together
from lazy.modes import no_grad
from lazy.nn.assignments import assign_after_step
from lazy.nn.gradients import building_step
from lazy.nn.module import Module
from lazy.nn.normalization import BatchNorm
from lazy.scheduler.realize import realize
from lazy.tensor import Tensor
from lazy.tracing import live

__all__ = ["AveragedModel", "update_bn"]


class AveragedModel(Module):
    """A copy of a model, in `module`, whose weights are the mean of those that it was shown.

    With a `decay` the mean is exponential. Buffers are copied, or averaged with `use_buffers`.
    The copy of a float16 or bfloat16 model is float32, or small changes would round away.
    """

    n_averaged: Tensor
    _live_attributes = ("decay",)

    def __init__(
        self, model: Module, *, decay: float | None = None, use_buffers: bool = False
    ) -> None:
        if decay is not None and not 0 <= decay <= 1:
            raise ValueError(f"decay must be between 0 and 1, not {decay}")
        self.module, self.decay, self.use_buffers = copy.deepcopy(model), decay, use_buffers
        means = _tensors(self.module.requires_grad_(False))
        assign_together((each, each.astype(dtypes.accumulator(each.dtype))._node) for each in means)
        self.register_buffer("n_averaged", zeros((), dtypes.int32))

    def _running_means(self) -> list[Tensor]:
        return _tensors(self.module)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @building_step
    def update_parameters(self, model: Module) -> None:
        """After a step that is still pending, this is computed with it, or undone with it."""
        means, latest = _tensors(self.module), _tensors(model)
        if [each.shape for each in means] != [each.shape for each in latest]:
            raise ValueError("this model's tensors are not those of the model being averaged")
        averaged = set(means if self.use_buffers else self.module.parameters())
        decay = None if self.decay is None else live(lambda: self.decay or 0.0)
        is_first, count = self.n_averaged == 0, self.n_averaged + 1
        values = {self.n_averaged: count}
        for mean, value in zip(means, latest, strict=True):
            if mean in averaged and mean.dtype in dtypes.INEXACT:
                gap = value - mean
                change = gap / count if decay is None else gap * (1 - decay)
                value = where(is_first, value, mean + change)
            values[mean] = value
        assign_after_step(latest, values)


def _tensors(model: Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


@no_grad()
def update_bn(loader: Iterable[Any], model: Module) -> None:
    """Sets batch norms' statistics to their means over the batches, as averaged weights need.

    A batch is the model's input, or a list or tuple that begins with it.
    """
    momenta = {each: each.momentum for each in model.modules() if isinstance(each, BatchNorm)}
    modes = {each: each.training for each in model.modules()}
    try:
        model.train()
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader if momenta else ():
            model(batch[0] if isinstance(batch, list | tuple) else batch)
            realize([each._node for norm in momenta for each in norm.buffers()])
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        for module, mode in modes.items():
            module.training = mode
