"""A schedule that is made of others."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from lazy.optim.optimizer import Optimizer
from lazy.optim.schedules import LRScheduler


class SequentialLR(LRScheduler):
    """Runs schedules one after another, each from the first rates: a warm-up, then a decay."""

    _unsaved = ("optimizer", "_schedulers")

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError(f"{milestones} are not the epochs between {len(schedulers)} schedules")
        if not all(isinstance(s, LRScheduler) and s.optimizer is optimizer for s in schedulers):
            raise ValueError("each schedule must be of this optimizer, and need no metric")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def _enter(self, epoch: int) -> None:
        self.last_epoch, turn = epoch, bisect.bisect_right(self._milestones, epoch)
        start = [0, *self._milestones][turn]
        if epoch == start:
            self._set_rates(self._schedulers[turn].base_lrs)
        self._schedulers[turn]._enter(epoch - start)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def _check(self, saved: Mapping[str, Any]) -> None:
        super()._check(saved)
        if len(saved["_schedulers"]) != len(self._schedulers):
            raise ValueError(f"'_schedulers' must hold {len(self._schedulers)} states")
        for schedule, state in zip(self._schedulers, saved["_schedulers"], strict=True):
            schedule._check(state)

    def _take(self, saved: Mapping[str, Any]) -> None:
        super()._take({key: value for key, value in saved.items() if key != "_schedulers"})
        for schedule, state in zip(self._schedulers, saved["_schedulers"], strict=True):
            schedule._take(state)
