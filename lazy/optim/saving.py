"""An optimizer's state in PyTorch's structure, which is checked in full before any is taken."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from lazy.graph.calls import ArrayType
from lazy.nn import loading
from lazy.nn.module import snapshot_of
from lazy.optim.shares import Share
from lazy.scheduler.atomic import Action
from lazy.tensor import Tensor

Entries: TypeAlias = dict[str, Any]  # A parameter group, or one parameter's state.


class Saveable(Protocol):
    """What saving and restoring need of an optimizer."""

    defaults: Entries
    param_groups: list[Entries]
    state: dict[Tensor, Entries]
    _share: Share

    @property
    def _has_rule(self) -> bool: ...
    def _parameters(self) -> list[Tensor]: ...
    def _check(self, group: Entries) -> None: ...
    def _moments(self, group: Entries) -> dict[str, float]: ...
    def _starting_values(self, parameter: Tensor, group: Entries) -> dict[str, float]: ...
    def _type_of(self, name: str, parameter: Tensor) -> ArrayType: ...
    def _state_of(self, parameter: Tensor, group: Entries) -> Entries: ...


def snapshot(optimizer: Saveable) -> dict[str, Any]:
    numbers = {parameter: number for number, parameter in enumerate(optimizer._parameters())}
    states, groups = {}, []
    for group in optimizer.param_groups:
        groups.append(group | {"params": [numbers[each] for each in group["params"]]})
        for parameter in filter(optimizer.state.get, group["params"]):
            states[numbers[parameter]] = _snapshot_of(optimizer, parameter, group)
    return {"state": states, "param_groups": groups}


def _snapshot_of(optimizer: Saveable, parameter: Tensor, group: Entries) -> Entries:
    if not optimizer._has_rule:
        return copy.deepcopy(optimizer.state[parameter])
    state = optimizer._state_of(parameter, group)
    names = list(optimizer._starting_values(parameter, group))
    parts = [state[name].detach() for name in names]
    wholes = optimizer._share.joined(parts, [parameter.shape] * len(names))
    return {"step": int(state["step"]), **dict(zip(names, map(snapshot_of, wholes), strict=True))}


def restore(optimizer: Saveable, saved: Mapping[str, Any]) -> None:
    """Groups and tensors keep their identity, on which a traced step relies."""
    groups, states = _checked(optimizer, saved)
    pairs = zip(optimizer.param_groups, groups, strict=True)
    actions: list[Action] = [(group.update, settings) for group, settings in pairs]
    actions += [(optimizer.state.pop, each) for each in optimizer.state.keys() - states.keys()]
    loading.own(x for each in states.values() for x in each.values() if isinstance(x, Tensor))
    tensors = {}
    for parameter, values in states.items():
        state = optimizer.state[parameter]
        for name, value in values.items():
            if isinstance(value, Tensor) and isinstance(state.get(name), Tensor):
                tensors[state[name]] = value
            else:
                actions.append((state.__setitem__, name, value))
    loading.overwrite(tensors, actions)


def _checked(
    optimizer: Saveable, saved: Mapping[str, Any]
) -> tuple[list[Entries], dict[Tensor, Entries]]:
    """The settings of each group, and the state of each parameter that has any."""
    owner = type(optimizer).__name__
    loading.compare_keys(owner, saved, ["state", "param_groups"])
    _require("state", saved["state"], Mapping)
    if len(_require("param_groups", saved["param_groups"], Sequence)) != len(
        optimizer.param_groups
    ):
        found, own = len(saved["param_groups"]), len(optimizer.param_groups)
        raise ValueError(f"'param_groups' has {found} groups, but this {owner} has {own}")

    groups = []
    homes: dict[str, tuple[Tensor, Entries]] = {}
    for position, own_group in enumerate(optimizer.param_groups):
        key = f"param_groups.{position}"
        group = dict(_require(key, saved["param_groups"][position], Mapping))
        # Settings that only PyTorch or a schedule reads may come along.
        loading.compare_keys(f"{owner}'s {key}", group, {*group, *optimizer.defaults, "params"})
        numbers, parameters = (
            _require(f"{key}.params", group.pop("params"), Sequence),
            own_group["params"],
        )
        if len(numbers) != len(parameters):
            raise ValueError(f"{key!r} has {len(numbers)} parameters, not {len(parameters)}")
        optimizer._check(group)
        groups.append(group)
        homes |= {str(n): (each, group) for n, each in zip(numbers, parameters, strict=True)}

    states = {}
    for number, state in saved["state"].items():
        if str(number) not in homes:
            raise ValueError(f"the state of {owner} has the unexpected key 'state.{number}'")
        parameter, group = homes[str(number)]
        states[parameter] = _state(optimizer, f"state.{number}", state, parameter, group)
    return groups, states


def _require(key: str, saved: Any, kind: type) -> Any:
    if not isinstance(saved, kind):
        wanted = "dict" if kind is Mapping else "list"
        raise ValueError(f"{key!r} must be a {wanted}, not {type(saved).__name__}")
    return saved


def _state(
    optimizer: Saveable, key: str, saved: Entries, parameter: Tensor, group: Entries
) -> Entries:
    # PyTorch keeps no master weights, and its SGD does not count steps.
    if not optimizer._has_rule:
        return copy.deepcopy(dict(_require(key, saved, Mapping)))
    _require(key, saved, Mapping)
    optional = [name for name in ("step", "master") if name in saved]
    owner = f"{type(optimizer).__name__}'s {key}"
    loading.compare_keys(owner, saved, [*optimizer._moments(group), *optional])
    state: Entries = {"step": loading.count_from(f"{key}.step", saved.get("step", 1))}
    for name in filter(saved.__contains__, optimizer._starting_values(parameter, group)):
        whole = loading.fitted(f"{key}.{name}", saved[name], *optimizer._type_of(name, parameter))
        state[name] = optimizer._share.of(whole).realize()  # A share lets go of the whole.
    return state
