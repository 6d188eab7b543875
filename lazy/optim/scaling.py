"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from lazy.functions.creation import asarray, full, ones
from lazy.functions.elementwise import isfinite, where
from lazy.functions.manipulation import stack
from lazy.graph import dtypes
from lazy.nn import assignments, gradients, loading
from lazy.optim.optimizer import Optimizer
from lazy.tensor import Tensor
from lazy.tracing import live
from lazy.trees import map_leaves


class _Unscaled(NamedTuple):
    are_finite: Tensor
    gradients: list[weakref.ref[Tensor]]  # A later backward pass makes others.


class GradScaler:
    """Skips each step whose gradients overflow and lowers the scale, or else slowly raises it.

    The decision is part of the step's graph, so nothing is read back and the plan never changes.
    """

    _live_attributes = ("_growth_factor", "_backoff_factor")

    def __init__(
        self,
        *,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled
        self._scale, self._good_steps = full((), 1.0), full((), 0, dtypes.int32)
        self._unscaled: dict[Optimizer, _Unscaled] = {}
        self._stepped: dict[Optimizer, Tensor] = {}
        self._restore(init_scale, growth_factor, backoff_factor, growth_interval, 0)

    def scale(self, outputs: Any) -> Any:
        """Multiplies a loss, or each of several, by the scale."""
        return map_leaves(lambda loss: loss * self._scale, outputs) if self._enabled else outputs

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the gradients by the scale, in float32. Needed only to clip or read them."""
        if not self._enabled:
            return
        if self._is_unscaled(optimizer):
            raise RuntimeError("unscale_() was already called on these gradients")
        with gradients.building_step():
            scaled, inverse = gradients.gradients_of(optimizer._parameters()), 1 / self._scale
            checks = [ones((), bool)]
            for parameter, gradient in scaled.items():
                checks.append(isfinite(gradient).all())
                gradients.replace_gradient(parameter, gradient * inverse)
            handles = [weakref.ref(each.grad) for each in scaled if each.grad is not None]
            self._unscaled[optimizer] = _Unscaled(stack(checks).all(), handles)
        for parameter in scaled:
            gradients.compute_with_step(parameter, self._unscaled[optimizer].are_finite)

    def _is_unscaled(self, optimizer: Optimizer) -> bool:
        known = self._unscaled.get(optimizer)
        earlier = {id(handle()) for handle in known.gradients} - {id(None)} if known else set()
        return any(id(each.grad) in earlier for each in optimizer._parameters())

    def step(self, optimizer: Optimizer) -> None:
        """Takes the optimizer's step, unless a gradient turns out infinite or NaN."""
        if not self._enabled:
            optimizer.step()
            return
        if type(optimizer).step is not Optimizer.step:
            raise TypeError(
                f"{type(optimizer).__name__} has its own step(), which cannot be skipped"
            )
        if not self._is_unscaled(optimizer):
            self.unscale_(optimizer)
        are_finite = self._unscaled.pop(optimizer).are_finite
        optimizer._step(are_finite)
        self._stepped[optimizer] = are_finite
        for each in optimizer._parameters():  # A later backward pass may add to the gradients.
            if each.grad is not None and each.grad.dtype != each.dtype:
                gradients.replace_gradient(each, each.grad.astype(each.dtype))

    def update(self) -> None:
        """Sets the scale for the next iteration, after every optimizer has stepped."""
        if not self._enabled:
            return
        if not self._stepped:
            raise RuntimeError("update() must follow step()")
        stepped = self._stepped.copy()
        self._stepped.clear()  # To `jit`, a new dict would be a change of state.
        with gradients.building_step():
            is_good = stack(stepped.values()).all()
            good_steps = where(is_good, self._good_steps + 1, 0)
            is_due = good_steps >= self._growth_interval
            grown = self._scale * live(lambda: self._growth_factor)
            scale = where(is_due & isfinite(grown), grown, self._scale)
            values = {
                self._scale: where(is_good, scale, scale * live(lambda: self._backoff_factor)),
                self._good_steps: where(is_due, 0, good_steps),
            }
        parameters = [each for optimizer in stepped for each in optimizer._parameters()]
        assignments.assign_after_step(parameters, values)

    def get_scale(self) -> float:
        """Computes a pending step."""
        return float(self._scale) if self._enabled else 1.0

    def state_dict(self) -> dict[str, Any]:
        if not self._enabled:
            return {}
        settings = (self._growth_factor, self._backoff_factor, self._growth_interval)
        return dict(zip(_KEYS, (self.get_scale(), *settings, int(self._good_steps)), strict=True))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self._enabled:
            loading.compare_keys(type(self).__name__, state_dict, _KEYS)
            self._restore(*(state_dict[key] for key in _KEYS))

    def _restore(self, *values: Any) -> None:
        scale, growth, backoff = map(loading.number_from, _KEYS[:3], values)
        interval = loading.count_from("growth_interval", values[3], least=1)
        good_steps = loading.count_from("_growth_tracker", values[4])
        if not (scale > 0 and growth > 1 and 0 < backoff < 1):
            raise ValueError(
                "a scaler needs a positive scale, a growth_factor above 1 and a backoff_factor "
                f"in (0, 1), not {scale}, {growth} and {backoff}"
            )
        self._growth_factor, self._backoff_factor, self._growth_interval = growth, backoff, interval
        loading.overwrite(self._scale, asarray(scale, dtypes.float32))
        loading.overwrite(self._good_steps, asarray(good_steps, dtypes.int32))


_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")
