"""What all optimizers share: parameter groups, state, and the deferred step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from lazy.functions.creation import zeros_like
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.modes import no_grad, setting
from lazy.scheduler.realize import building_together, finish
from lazy.scheduler.updates import Update
from lazy.tensor import Tensor

Group: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]


class Optimizer:
    """Settings in `param_groups` may change between steps, and nothing is compiled again."""

    def __init__(self, params: Iterable[Tensor] | Iterable[Group], defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors, not one tensor")
        given: list[Any] = list(params)
        if not given:
            raise ValueError("the optimizer was given no parameters")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, State] = {}
        self._pending: Update | None = None
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else list(given)
        for each in params:
            if not isinstance(each, Tensor):
                raise TypeError(f"only tensors can be optimized, not {type(each).__name__}")
            if each.requires_grad and not each._is_variable:
                raise ValueError(f"{each!r} is computed from other tensors; optimize those")
        everything = [*self._parameters(), *params]
        if len(set(map(id, everything))) < len(everything):
            raise ValueError("a parameter was given to the optimizer twice")
        group = self.defaults | param_group | {"params": params}
        self._check(group)
        self.param_groups.append(group)

    def zero_grad(self) -> None:
        for parameter in self._parameters():
            parameter.grad = None

    def step(self) -> None:
        """Takes a step, which is computed with the next request that shares its graph.

        The step before it, if it is still pending, is computed first.
        """
        if self._pending:
            finish(self._pending)
        state, earlier = self.state, dict(self.state)
        with no_grad(), setting(building_together, True):
            stepped = {
                parameter: self._stepped(parameter, parameter.grad, group)
                for group in self.param_groups
                for parameter in group["params"]
                if parameter.grad is not None and parameter.requires_grad
            }
            changes: dict[Node, Node] = {}
            for parameter, (value, before, after) in stepped.items():
                old = parameter._node
                parameter._become_variable(value._node)
                changes[parameter._node] = old
                state[parameter] = after
                changes.update({after[name]._node: before[name]._node for name in before})

        parameters = list(stepped)

        def undo() -> None:
            state.clear()
            state.update(earlier)
            for parameter in parameters:
                parameter.grad = None

        losses = dict.fromkeys(loss for parameter in stepped for loss in parameter._losses)
        wanted = [loss for loss in losses if loss.size == 1 or loss.handles]
        self._pending = Update(changes, wanted, undo) if changes else None
        for parameter in parameters:
            parameter._update = self._pending

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pending": None}

    def _stepped(
        self, parameter: Tensor, gradient: Tensor, group: Group
    ) -> tuple[Tensor, dict[str, Tensor], State]:
        """The parameter's next value, its moments now, and its next state."""
        wide = dtypes.accumulator(parameter.dtype)
        state = self.state.get(parameter, {})
        step = state.get("step", 0) + 1
        before = {
            name: state[name] if name in state else zeros_like(parameter, wide)
            for name in self._moments(group)
        }
        value, moments = self._rule(
            parameter.astype(wide), gradient.astype(wide), before, step, group
        )
        marked = {
            name: Tensor._of(build.mark(Op.DETACH, each._node)) for name, each in moments.items()
        }
        return value.astype(parameter.dtype), before, {"step": step, **marked}

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _check(self, group: Group) -> None:
        for name, value in group.items():
            if name in self.defaults and isinstance(value, int | float) and not value >= 0:
                raise ValueError(f"{name} must not be negative, but is {value}")

    def _moments(self, group: Group) -> list[str]:
        """The names of the tensors, at first zero, that are kept beside each parameter."""
        return []

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: dict[str, Tensor], step: int, group: Group
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The next value and moments. Steps count from one."""
        raise NotImplementedError
