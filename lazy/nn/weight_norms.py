"""Trains a weight as a length and a direction (Salimans and Kingma, 2016)."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from lazy.linalg import vector_norm
from lazy.nn.functional.precision import widened
from lazy.nn.module import Module, Parameter
from lazy.semantics.shapes import as_axis
from lazy.tensor import Tensor

M = TypeVar("M", bound=Module)
# The weights that are normalised, each with the axis along which it has separate lengths.
Normed = tuple[tuple[str, int | None], ...]


def _lengths(x: Tensor, dim: int | None) -> Tensor:
    axes = tuple(each for each in range(x.ndim) if each != dim)
    return vector_norm(x, axis=axes, keepdims=dim is not None)


def _weight(name: str, dim: int | None, module: Module) -> Tensor:
    direction, dtype = widened(vars(module)[f"{name}_v"])
    weight: Tensor = direction * (vars(module)[f"{name}_g"] / _lengths(direction, dim))
    return weight.astype(dtype)


@functools.cache
def _class_with(plain: type, normed: Normed) -> type[Any]:
    """A subclass in which the weights are properties, so that they are never out of date."""
    members: dict[str, Any] = {n: property(functools.partial(_weight, n, d)) for n, d in normed}
    members |= {"_plain": plain, "_normed": normed, "__module__": plain.__module__}
    members["__reduce__"] = lambda self: (_blank, (plain, normed), vars(self))
    return type(plain.__name__, (plain,), members) if normed else plain


def _blank(plain: type, normed: Normed) -> Any:
    """For pickle, which cannot find the subclass by its name."""
    return object.__new__(_class_with(plain, normed))


def _state_of(module: Module) -> tuple[type, dict[str, int | None]]:
    members = vars(type(module))
    return members.get("_plain", type(module)), dict(members.get("_normed", ()))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replaces a parameter with its lengths, `weight_g`, and its direction, `weight_v`.

    There is a length for each position along `dim`. With None or -1, there is one in all.
    """
    if not isinstance(weight := vars(module).get(name), Parameter):
        raise ValueError(f"{type(module).__name__} has no parameter {name!r}")
    (plain, normed), is_trained = _state_of(module), weight.requires_grad
    normed[name] = dim = None if dim in (None, -1) else as_axis(dim or 0, weight.ndim)
    module.register_parameter(f"{name}_g", Parameter(_lengths(weight.detach(), dim), is_trained))
    module.register_parameter(f"{name}_v", Parameter(weight, is_trained))
    delattr(module, name)
    module.__class__ = _class_with(plain, tuple(normed.items()))
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Makes the weight one parameter again, with its present value."""
    plain, normed = _state_of(module)
    if name not in normed:
        raise ValueError(f"{name!r} of {type(module).__name__} has no weight_norm")
    weight = Parameter(getattr(module, name), vars(module)[f"{name}_v"].requires_grad)
    del normed[name], vars(module)[f"{name}_g"], vars(module)[f"{name}_v"]
    module.__class__ = _class_with(plain, tuple(normed.items()))
    module.register_parameter(name, weight)
    return module
