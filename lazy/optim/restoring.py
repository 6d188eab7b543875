"""Checks an optimizer's saved state, which may be PyTorch's, before any of it is taken."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lazy.graph import dtypes
from lazy.nn import loading
from lazy.tensor import Tensor

if TYPE_CHECKING:
    from lazy.optim.optimizer import Group, Optimizer, State


def checked(
    optimizer: Optimizer, saved: Mapping[str, Any]
) -> tuple[list[Group], dict[Tensor, State]]:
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
    homes: dict[str, tuple[Tensor, Group]] = {}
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


def _state(optimizer: Optimizer, key: str, saved: State, parameter: Tensor, group: Group) -> State:
    # PyTorch keeps no master weights, and its SGD does not count steps.
    _require(key, saved, Mapping)
    optional = [name for name in ("step", "master") if name in saved]
    owner = f"{type(optimizer).__name__}'s {key}"
    loading.compare_keys(owner, saved, [*optimizer._moments(group), *optional])
    state: State = {"step": loading.count_from(f"{key}.step", saved.get("step", 1))}
    wide = dtypes.accumulator(parameter.dtype)
    for name in filter(saved.__contains__, optimizer._starting_values(parameter, group)):
        whole = loading.fitted(f"{key}.{name}", saved[name], parameter.shape, wide)
        state[name] = optimizer._share.of(whole).realize()  # A share lets go of the whole.
    return state
