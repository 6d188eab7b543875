"""The schedule that watches a metric."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsFloat

from lazy.optim.optimizer import Optimizer
from lazy.optim.schedules import Schedule
from lazy.tracing import forbid_replay


class ReduceLROnPlateau(Schedule):
    """Lowers the rates once the metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        if mode not in ("min", "max"):
            raise ValueError(f'mode must be "min" or "max", not {mode!r}')
        if threshold_mode not in ("rel", "abs"):
            raise ValueError(f'threshold_mode must be "rel" or "abs", not {threshold_mode!r}')
        if not 0 <= factor < 1:
            raise ValueError(f"factor must be in [0, 1), not {factor}")
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = self._for_each_group("min_lr", min_lr)
        self.best = float("inf" if mode == "min" else "-inf")
        self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: SupportsFloat) -> None:
        forbid_replay("it steps a ReduceLROnPlateau")
        value = float(metrics)
        self._at_once(lambda ahead: ahead._observe(value))

    def _observe(self, value: float) -> None:
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        self.last_epoch += 1
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            self._set_rates(map(self._lowered, self.get_last_lr(), self.min_lrs))

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def _lowered(self, rate: float, least: float) -> float:
        lower = max(rate * self.factor, least)
        return lower if rate - lower > self.eps else rate
