"""Schedules that follow a cosine, or rise and fall."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from lazy.nn.loading import count_from
from lazy.optim.optimizer import Optimizer
from lazy.optim.schedules import LRScheduler


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


def _linear(start: float, end: float, done: float) -> float:
    return start + (end - start) * done


class CosineAnnealingLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = count_from("T_max", T_max, 1), eta_min
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        if not self.last_epoch:
            return self.get_last_lr()
        before, now = (_cosine(1, 0, (self.last_epoch - ago) / self.T_max) for ago in (1, 0))
        # Scaling the current rates keeps what another schedule did to them, except at the bottom.
        rates, share = (self.get_last_lr(), now / before) if before else (self.base_lrs, now)
        return [_linear(self.eta_min, rate, share) for rate in rates]


class CosineAnnealingWarmRestarts(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0
    ) -> None:
        self.T_0, self.T_mult = count_from("T_0", T_0, 1), count_from("T_mult", T_mult, 1)
        self.eta_min = eta_min
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        epoch, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and epoch >= period:
            epoch, period = epoch - period, period * self.T_mult
        return [_cosine(base, self.eta_min, epoch % period / period) for base in self.base_lrs]


class _WithMomentum(LRScheduler):
    """A schedule that may also set each group's momentum, which for Adam is its first beta."""

    momenta: list[list[float]]  # For each group, the values that it moves between. Or empty.

    def _along(self, values: Sequence[float]) -> float:
        raise NotImplementedError

    def _momentum_ranges(self, cycles: bool, base: Any, top: Any) -> list[tuple[float, float]]:
        if cycles and not {"momentum", "betas"} & self.optimizer.defaults.keys():
            raise ValueError(f"{type(self.optimizer).__name__} has no momentum to cycle")
        lows = self._for_each_group("base_momentum", base)
        highs = self._for_each_group("max_momentum", top)
        return list(zip(lows, highs, strict=True)) if cycles else []

    def _driven_settings(self) -> list[str]:
        momentum = "betas" if "betas" in self.optimizer.defaults else "momentum"
        return ["lr", momentum] if self.momenta else ["lr"]

    def _enter(self, epoch: int) -> None:
        super()._enter(epoch)
        for group, momenta in zip(self.optimizer.param_groups, self.momenta, strict=False):
            if "betas" in group:
                group["betas"] = (self._along(momenta), group["betas"][1])
            else:
                group["momentum"] = self._along(momenta)


class CyclicLR(_WithMomentum):
    """The rate goes from `base_lr` to `max_lr` and back, over and over. Momentum does the opposite.

    The peaks stay, halve, or shrink by `gamma` a step, as the mode is "triangular", "triangular2"
    or "exp_range". A `scale_fn` of the cycle's or the step's number replaces that. It is not saved.
    """

    _unsaved = ("optimizer", "scale_fn")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"mode must be triangular, triangular2 or exp_range, not {mode!r}")
        if scale_mode not in ("cycle", "iterations"):
            raise ValueError(f'scale_mode must be "cycle" or "iterations", not {scale_mode!r}')
        down = step_size_up if step_size_down is None else step_size_down
        if not (step_size_up > 0 and down >= 0):
            raise ValueError(f"cannot cycle in {step_size_up} steps up and {down} down")
        self.optimizer, self.step_size_up, self.step_size_down = optimizer, step_size_up, down
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.max_lrs = self._for_each_group("max_lr", max_lr)
        ranges = self._momentum_ranges(cycle_momentum, base_momentum, max_momentum)
        self.momenta = [[high, low] for low, high in ranges]
        bases = self._for_each_group("base_lr", base_lr)
        for group, base in zip(optimizer.param_groups, bases, strict=True):
            group["initial_lr"] = base
        super().__init__(optimizer)

    def _along(self, values: Sequence[float]) -> float:
        up, down = self.step_size_up, self.step_size_down
        cycles, step = divmod(self.last_epoch, up + down)
        height = step / up if step <= up else 1 - (step - up) / down
        if self.scale_fn:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        return _linear(values[0], values[1], height)

    def get_lr(self) -> list[float]:
        return list(map(self._along, zip(self.base_lrs, self.max_lrs, strict=True)))


class OneCycleLR(_WithMomentum):
    """The rate rises to `max_lr` and falls far below its start. Momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        if total_steps is None and epochs is not None and steps_per_epoch is not None:
            total_steps = epochs * steps_per_epoch
        self.optimizer, self.total_steps = optimizer, count_from("total_steps", total_steps, 1)
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be between 0 and 1, not {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f'anneal_strategy must be "cos" or "linear", not {anneal_strategy!r}')
        self.anneal_strategy = anneal_strategy

        # The steps at which the curves turn, and each group's rate and momentum at those steps.
        rise, back = pct_start * self.total_steps - 1, int(three_phase)
        self.turns = [0, rise, *[2 * rise] * back, self.total_steps - 1]
        self.rates = [
            [top / div_factor, top, *[top / div_factor] * back, top / div_factor / final_div_factor]
            for top in self._for_each_group("max_lr", max_lr)
        ]
        ranges = self._momentum_ranges(cycle_momentum, base_momentum, max_momentum)
        self.momenta = [[high, low, *[high] * back, high] for low, high in ranges]
        for group, rates in zip(optimizer.param_groups, self.rates, strict=True):
            group["initial_lr"] = rates[0]
        super().__init__(optimizer)

    def _along(self, values: Sequence[float]) -> float:
        phase = sum(self.last_epoch > turn for turn in self.turns[1:-1])
        start, end = self.turns[phase : phase + 2]
        done = (self.last_epoch - start) / (end - start) if end != start else 1
        curve = _cosine if self.anneal_strategy == "cos" else _linear
        return curve(values[phase], values[phase + 1], done)

    def get_lr(self) -> list[float]:
        return list(map(self._along, self.rates))

    def _enter(self, epoch: int) -> None:
        if epoch > self.total_steps:
            raise ValueError(f"this is step {epoch} of a cycle of {self.total_steps}")
        super()._enter(epoch)
