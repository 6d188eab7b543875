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

    _growth_factor: float
    _backoff_factor: float
    _growth_interval: int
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
        self._scale, self._good_steps = full((), 1.0, dtypes.float32), full((), 0, dtypes.int32)
        self._unscaled: dict[Optimizer, _Unscaled] = {}
        self._stepped: dict[Optimizer, Tensor] = {}
        self._restore(init_scale, growth_factor, backoff_factor, growth_interval, 0)

    def scale(self, outputs: Any) -> Any:
        """Multiplies a loss, or each of several, by the scale."""
        return map_leaves(lambda loss: loss * self._scale, outputs) if self._enabled else outputs

    @gradients.building_step
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the gradients by the scale, in float32. Needed only to clip or read them."""
        if not self._enabled:
            return
        if self._is_unscaled(optimizer):
            raise RuntimeError("unscale_() was already called on these gradients")
        scaled, inverse = gradients.gradients_of(optimizer._parameters()), 1 / self._scale
        checks = [ones((), bool), *(isfinite(each).all() for each in scaled.values())]
        handles = [weakref.ref(each.grad) for each in scaled if each.grad is not None]
        unscaled = _Unscaled(stack(checks).all(), handles)
        values = {parameter: each * inverse for parameter, each in scaled.items()}
        gradients.replace_gradients(values, [(self._unscaled.__setitem__, optimizer, unscaled)])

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
        are_finite = self._unscaled[optimizer].are_finite
        optimizer._step(are_finite)
        self._stepped[optimizer] = are_finite
        del self._unscaled[optimizer]

    def update(self) -> None:
        """Sets the scale for the next iteration, after every optimizer has stepped."""
        if not self._enabled:
            return
        if not self._stepped:
            raise RuntimeError("update() must follow step()")
        stepped = self._stepped.copy()
        self._stepped.clear()  # To `jit`, a new dict would be a change of state.
        parameters = [each for optimizer in stepped for each in optimizer._parameters()]
        assignments.assign_after_step(parameters, self._updated(list(stepped.values())))

    @gradients.building_step
    def _updated(self, are_finite: list[Tensor]) -> dict[Tensor, Tensor]:
        is_good = stack(are_finite).all()
        good_steps = where(is_good, self._good_steps + 1, 0)
        is_due = good_steps >= self._growth_interval
        grown = self._scale * live(lambda: self._growth_factor)
        scale = where(is_due & isfinite(grown), grown, self._scale)
        return {
            self._scale: where(is_good, scale, scale * live(lambda: self._backoff_factor)),
            self._good_steps: where(is_due, 0, good_steps),
        }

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
        tensors = {
            self._scale: asarray(scale, dtypes.float32),
            self._good_steps: asarray(good_steps, dtypes.int32),
        }
        settings = {
            "_growth_factor": growth,
            "_backoff_factor": backoff,
            "_growth_interval": interval,
        }
        loading.overwrite(tensors, [(vars(self).update, settings)])


_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")
