"""What all optimizers share: parameter groups, state, master weights and the deferred step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from numbers import Real
from typing import Any, TypeAlias

from lazy.functions.creation import full, full_like
from lazy.functions.elementwise import where
from lazy.functions.manipulation import stack
from lazy.functions.views import unstack
from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType
from lazy.graph.node import Node
from lazy.graph.row_sums import few_added_rows
from lazy.handle import Handle, stage, staged
from lazy.nn import assignments, gradients
from lazy.optim import saving
from lazy.optim.rows import AddedSteps, TouchedRows
from lazy.optim.shares import Share
from lazy.scheduler.realize import finish
from lazy.scheduler.requests.transactions import Write
from lazy.tensor import Tensor
from lazy.tracing import forbid_replay, live, next_count

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[Group]
State: TypeAlias = dict[str, Any]
Moments: TypeAlias = dict[str, Tensor]
# A number or, once steps may be skipped, a tensor. Rules use only operators on it.
Count: TypeAlias = Any


class Optimizer:
    """Settings in `param_groups` may change between steps, and nothing is compiled again.

    A float16 or bfloat16 parameter is stepped in float32, from a master copy in its state.
    """

    _share = Share()
    _live_attributes = ("param_groups", "state")

    def __init__(self, params: Params, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors, not one tensor")
        given: list[Any] = list(params)
        if not given:
            raise ValueError("the optimizer was given no parameters")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, State] = defaultdict(dict)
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
        # Searching every group each time would be quadratic with a group for each parameter.
        everything = (
            params if self._ever_given.isdisjoint(params) else [*self._parameters(), *params]
        )
        if len(set(map(id, everything))) < len(everything):
            raise ValueError("a parameter was given to the optimizer twice")
        group = self.defaults | param_group | {"params": params}
        self._check(group)
        self.param_groups.append(group)
        self._ever_given.update(params)

    @cached_property
    def _ever_given(self) -> set[Tensor]:
        return set(self._parameters())

    def zero_grad(self, set_to_none: bool = True) -> None:
        gradients.clear_gradients(self._parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes a step, which is computed with the next request that shares its graph.

        The step before it, if it is still pending, is computed first.
        """
        loss = closure() if closure else None
        self._step(None)
        return loss

    def _step(self, is_taken: Tensor | None) -> None:
        """Where `is_taken` turns out false, parameters and state keep their values."""
        self._finish()
        self._commit(is_taken)

    @gradients.building_step
    def _commit(self, is_taken: Tensor | None) -> None:
        counts: list[Write] = []
        values = self._next_values(is_taken, counts)
        passes = dict.fromkeys(each._accumulation.by for each in values if each._accumulation)
        for backward_pass in passes:
            backward_pass.is_stepped = True
        also = [node for each in passes for node in (*each.losses(), *each.rows())]
        assignments.assign_step(values, counts, also)

    def _next_values(self, is_taken: Tensor | None, counts: list[Write]) -> dict[Tensor, Tensor]:
        """Of the parameters and their state. The counts of steps are added to `counts`."""
        values: dict[Tensor, Tensor] = {}
        stepped: list[Tensor] = []
        tied: dict[Handle, Node] = {}
        for group in self.param_groups:
            settings = {name: _setting(group, name) for name in self.defaults}
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.requires_grad:
                    now = _as_stepped_so_far(parameter, tied)
                    values |= self._stepped(parameter, now, settings, is_taken, counts)
                    if parameter._has_aliases and values[parameter].shape == parameter.shape:
                        stage(tied, parameter, values[parameter].astype(parameter.dtype)._node)
                    stepped.append(parameter)
        parts = [values[each].astype(each.dtype) for each in stepped]
        wholes = self._share.joined(parts, [each.shape for each in stepped])
        return values | dict(zip(stepped, wholes, strict=True))

    def _finish(self) -> None:
        finish(
            getattr(each._root(), "_transaction", each._transaction) for each in self._parameters()
        )

    def _stepped(
        self,
        parameter: Tensor,
        now: Tensor,
        settings: Group,
        is_taken: Tensor | None,
        counts: list[Write],
    ) -> dict[Tensor, Tensor]:
        """The next value of the parameter and of each tensor of its state."""
        assert parameter.grad is not None
        wide, state = dtypes.accumulator(parameter.dtype), self._state_of(parameter, settings)
        if is_taken is not None and not isinstance(state["step"], Tensor):
            state["step"] = full_like(is_taken, state["step"], dtypes.real_of(wide))
        counts_itself = isinstance(state["step"], Tensor)
        step = state["step"] + 1 if counts_itself else next_count(state, "step")
        if not counts_itself:
            counts.append(Write(state, "step", state["step"], state["step"] + 1))

        tables = {parameter: self._share.of(now)}
        tables |= {state[name]: state[name] for name in self._starting_values(parameter, settings)}
        if rows := self._touched_rows(parameter, settings):
            before, gradient = {key: rows.of(each) for key, each in tables.items()}, rows.gradient
            moving = None
        else:
            before, gradient = tables, self._share.of(parameter.grad)
            moving = self._moving(parameter.grad)
        own = before[parameter]
        value, gradient = own.astype(wide), gradient.astype(wide)
        if has_master := wide != parameter.dtype:
            # A master counts only while it rounds to the parameter, which the user may have set.
            master = before[state["master"]]
            value = where(master.astype(own.dtype) == own, master, value)
        moments = {name: before[state[name]] for name in self._moments(settings)}
        gradient = -gradient if settings.get("maximize") else gradient
        rule = self._rule_by_parts if wide in dtypes.COMPLEX else self._rule
        value, moments = rule(value, gradient, moments, step, settings)

        after = {parameter: value} | {state[name]: each for name, each in moments.items()}
        after |= {state["master"]: value} if has_master else {}
        for flags in (is_taken, moving if moving is None else self._share.of(moving)):
            if flags is not None:
                after = {key: where(flags, new, before[key]) for key, new in after.items()}
        if rows:
            after = {key: rows.put_back(tables[key], new) for key, new in after.items()}
        if counts_itself:
            after[state["step"]] = (
                step if is_taken is None else where(is_taken, step, state["step"])
            )
        return after

    def _rule_by_parts(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        """As in PyTorch, a complex number is stepped as two real ones."""
        moments = {name: _parts_of(each) for name, each in moments.items()}
        value, moments = self._rule(_parts_of(value), _parts_of(gradient), moments, step, group)
        return _from_parts(value), {name: _from_parts(each) for name, each in moments.items()}

    def _touched_rows(self, parameter: Tensor, group: Group) -> TouchedRows | None:
        """Those of a table's look-ups, if they are few and the rule need see no others."""
        assert parameter.grad is not None
        parts = few_added_rows(parameter.grad._node)
        if not (parts and self._share is Optimizer._share and self._spares_other_rows(group)):
            return None
        keeps_state = self._starting_values(parameter, group)
        return TouchedRows(parts) if keeps_state else AddedSteps(parts)

    def _spares_other_rows(self, group: Group) -> bool:
        """Whether a row that has no gradient keeps its value and its state.

        A rule that does so with no state must add a multiple of the gradient.
        """
        return False

    def _moving(self, gradient: Tensor) -> Tensor | None:
        """Which elements the rule may change, if not all."""
        return None

    def _starting_values(self, parameter: Tensor, group: Group) -> dict[str, float]:
        return self._moments(group) | ({"master": 0} if parameter.dtype in dtypes.HALVES else {})

    def _state_of(self, parameter: Tensor, group: Group) -> State:
        state = self.state[parameter]
        state.setdefault("step", 0)
        for name, start in self._starting_values(parameter, group).items():
            if name not in state:
                own = self._share.of(parameter)
                shape, dtype = self._type_of(name, own)
                fill = start * (1 + 1j) if dtype in dtypes.COMPLEX else start
                state[name] = filled = full(shape, fill, dtype, device=own._node.device)
                if dtype not in dtypes.INEXACT:
                    # Codes are read through views, which would fold a constant and never free it.
                    stored = build.copy(filled._node)
                    stored.device, state[name] = filled._node.device, Tensor._of(stored)
        return state

    def _type_of(self, name: str, parameter: Tensor) -> ArrayType:
        """That of one tensor of its state."""
        return ArrayType(parameter.shape, dtypes.accumulator(parameter.dtype))

    def state_dict(self) -> dict[str, Any]:
        """PyTorch's structure, in which parameters are numbered through the groups."""
        forbid_replay("it saves an optimizer")
        self._finish()
        return saving.snapshot(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes all of the settings and state, or raises and takes none."""
        forbid_replay("it loads an optimizer")
        self._finish()
        saving.restore(self, state_dict)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _check(self, group: Group) -> None:
        for name, default in self.defaults.items():
            if isinstance(default, int | float) and not isinstance(group[name], Real):
                raise TypeError(f"{name} must be a number, not {group[name]!r}")
            if isinstance(group[name], Real) and not group[name] >= 0:
                raise ValueError(f"{name} must not be negative, but is {group[name]}")

    @property
    def _has_rule(self) -> bool:
        """Else a subclass has its own `step`, as in PyTorch, and keeps any state that it likes."""
        return type(self)._rule is not Optimizer._rule

    def _moments(self, group: Group) -> dict[str, float]:
        """The tensors that are kept beside each parameter, and the value at which each starts."""
        return {}

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        """The next value and moments. Steps count from one."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")


def _parts_of(z: Tensor) -> Tensor:
    return stack([z.real, z.imag])


def _from_parts(parts: Tensor) -> Tensor:
    return Tensor._of(build.complex_(*(each._node for each in unstack(parts))))


def _as_stepped_so_far(parameter: Tensor, tied: dict[Handle, Node]) -> Tensor:
    """Parameters that share elements are stepped one after the other, as in PyTorch."""
    return Tensor._of(staged(tied, parameter)) if tied else parameter


def _setting(group: Group, name: str) -> Any:
    """Read so that a traced step follows later changes."""
    if isinstance(group[name], tuple | list):
        return [live(partial(_item, group, name, n)) for n in range(len(group[name]))]
    return live(partial(group.__getitem__, name))


def _item(group: Group, name: str, position: int) -> Any:
    return group[name][position]
