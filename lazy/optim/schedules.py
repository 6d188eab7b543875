"""What schedules share, and those that multiply the rate by a factor."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from lazy.nn import loading
from lazy.optim.optimizer import Optimizer
from lazy.scheduler.atomic import Action, at_once
from lazy.tracing import forbid_replay, live, replayed

_LINKS = ("optimizer", "_schedulers")


class Schedule:
    """Sets an optimizer's rates. Its attributes are its state, apart from those in `_unsaved`."""

    _unsaved: tuple[str, ...] = ("optimizer",)
    _schedulers: Sequence[Any] = ()  # Those that it is made of.

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a schedule needs an optimizer, not {type(optimizer).__name__}")
        forbid_replay("it makes a schedule")
        self.optimizer, self.last_epoch = optimizer, 0

    def get_last_lr(self) -> list[float]:
        return [live(partial(group.__getitem__, "lr")) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        # A group that was added later keeps its own rate.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate

    def _at_once(self, change: Callable[[Self], None]) -> None:
        """Makes a change to copies of this schedule and its optimizer, and then takes all of it."""
        optimizer = object.__new__(type(self.optimizer))
        groups = [group.copy() for group in self.optimizer.param_groups]
        vars(optimizer).update(vars(self.optimizer), param_groups=groups)
        copies: list[tuple[Schedule, Schedule]] = []
        change(self._copy_for(optimizer, copies))
        actions: list[Action] = [
            (own.update, new) for own, new in zip(self.optimizer.param_groups, groups, strict=True)
        ]
        for own, new in copies:
            state = {key: each for key, each in vars(new).items() if key not in _LINKS}
            actions.append((vars(own).update, state))
        at_once(actions)

    def _copy_for(self, optimizer: Optimizer, copies: list[tuple[Schedule, Schedule]]) -> Self:
        copies.append((self, new := object.__new__(type(self))))
        vars(new).update(vars(self), optimizer=optimizer)
        new._schedulers = [each._copy_for(optimizer, copies) for each in self._schedulers]
        return new

    def _for_each_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        if len(values) != count:
            raise ValueError(f"{name} has {len(values)} values for {count} parameter groups")
        return values

    def _driven_settings(self) -> list[str]:
        """The keys of the parameter groups that this schedule sets."""
        return ["lr"]

    def state_dict(self) -> dict[str, Any]:
        """Includes the current rates, since making a schedule overwrites a loaded optimizer's."""
        forbid_replay("it saves or loads a schedule")
        state = {name: each for name, each in vars(self).items() if name not in self._unsaved}
        names, groups = self._driven_settings(), self.optimizer.param_groups
        state["param_groups"] = [{name: group[name] for name in names} for group in groups]
        return copy.deepcopy(state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._check(state_dict)
        self._take(state_dict)

    def _check(self, saved: Mapping[str, Any]) -> None:
        own = self.state_dict()
        if isinstance(saved, Mapping) and "param_groups" not in saved:
            del own["param_groups"]  # A checkpoint of release 0.1.0 has them in the optimizer only.
        loading.compare_keys(type(self).__name__, saved, own)
        for key, value in own.items():
            if isinstance(value, int | float):
                loading.number_from(key, saved[key])
            elif not isinstance(
                saved[key], list | tuple if isinstance(value, list) else type(value)
            ):
                raise ValueError(f"{key!r} must be a {type(value).__name__}, not {saved[key]!r}")
        if "param_groups" in saved:
            self._check_groups(saved["param_groups"])

    def _check_groups(self, saved: Sequence[Any]) -> None:
        groups = self.optimizer.param_groups
        if len(saved) != len(groups):
            raise ValueError(f"'param_groups' has {len(saved)} groups, not {len(groups)}")
        for position, (group, settings) in enumerate(zip(groups, saved, strict=True)):
            owner = f"{type(self).__name__}'s param_groups.{position}"
            loading.compare_keys(owner, settings, self._driven_settings())
            self.optimizer._check(group | dict(settings))

    def _take(self, saved: Mapping[str, Any]) -> None:
        state = copy.deepcopy(dict(saved))
        pairs = zip(self.optimizer.param_groups, state.pop("param_groups", ()), strict=False)
        at_once([*((group.update, each) for group, each in pairs), (vars(self).update, state)])


class LRScheduler(Schedule):
    """A subclass defines `get_lr`, which gives each group's rate for the epoch `last_epoch`."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer)
        for group in optimizer.param_groups:
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self._enter(0)

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def step(self) -> None:
        replayed(
            lambda: self._at_once(lambda ahead: ahead._enter(ahead.last_epoch + 1)),
            [self, *self.optimizer.param_groups],
        )

    def _enter(self, epoch: int) -> None:
        self.last_epoch = epoch
        self._set_rates(self.get_lr())


class _Scaling(LRScheduler):
    """Scales the current rates, so that several such schedules can drive one optimizer."""

    def get_lr(self) -> list[float]:
        return [rate * self._factor(self.last_epoch) for rate in self.get_last_lr()]

    def _factor(self, epoch: int) -> float:
        """This epoch's rate over the last one's."""
        raise NotImplementedError


class StepLR(_Scaling):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = loading.count_from("step_size", step_size, 1), gamma
        super().__init__(optimizer)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1


class ExponentialLR(StepLR):
    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(_Scaling):
    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** self.milestones.count(epoch)


class LinearLR(_Scaling):
    """A warm-up, or with `end_factor` below `start_factor` a linear decay."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"cannot go from a factor of {start_factor} to one of {end_factor}")
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = loading.count_from("total_iters", total_iters)
        super().__init__(optimizer)

    def _factor(self, epoch: int) -> float:
        if not 0 < epoch <= self.total_iters:
            return 1 if epoch else self.start_factor
        slope = (self.end_factor - self.start_factor) / self.total_iters
        return max(0, self.start_factor + slope * epoch) / (self.start_factor + slope * (epoch - 1))


class PolynomialLR(_Scaling):
    """The rate falls to zero over `total_iters` epochs, as a power of the share that is left."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0) -> None:
        self.total_iters, self.power = loading.count_from("total_iters", total_iters), power
        super().__init__(optimizer)

    def _factor(self, epoch: int) -> float:
        left = self.total_iters - epoch
        return float((left / (left + 1)) ** self.power) if epoch and left >= 0 else 1


class ConstantLR(_Scaling):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        if not 0 < factor <= 1:
            raise ValueError(f"factor must be in (0, 1], not {factor}")
        self.factor, self.total_iters = factor, loading.count_from("total_iters", total_iters)
        super().__init__(optimizer)

    def _factor(self, epoch: int) -> float:
        return self.factor ** ((epoch == 0) - (epoch == self.total_iters))


class LambdaLR(LRScheduler):
    """The first rate times a function of the epoch. The function is not part of the state."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ) -> None:
        self.optimizer = optimizer
        self.lr_lambdas = self._for_each_group("lr_lambda", lr_lambda)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]
