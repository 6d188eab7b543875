"""A call's arguments: which are inputs, which key the trace, and what stands in for the inputs."""

from __future__ import annotations

import copy
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lazy import trees
from lazy.graph.node import Tracking
from lazy.modes import recording
from lazy.scheduler.placement.pins import ambient_device
from lazy.tensor import Tensor
from lazy.transforms.replay.numbers import plain

_Container: TypeAlias = list[Any] | dict[Any, Any]


class Arguments:
    """A call's tensors and floats, and a key of all else."""

    __slots__ = ("args", "has_history", "key", "kwargs", "numbers", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs, self.has_history = args, kwargs, False
        self.tensors: list[Tensor] = []
        self.numbers: list[float] = []
        described = (*map(self._described, args), (kwargs and self._described(kwargs)) or None)
        self.key: Hashable = (described, recording.get(), ambient_device())

    def _described(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            value = Tensor(value)
        if isinstance(value, Tensor):
            if (node := value._node).tracking is Tracking.LIVE:
                self.has_history |= not value._is_variable
                return _Same(value)
            self.tensors.append(value)
            return node.shape, node.dtype, node.device
        if isinstance(value, float | np.floating):
            self.numbers.append(float(plain(value)))
            return float
        if isinstance(value, dict):
            return dict, *((name, self._described(each)) for name, each in value.items())
        if isinstance(value, list | tuple):
            return type(value), *map(self._described, value)
        return type(value), value

    def others(self) -> list[Any]:
        """Those that reach the function as they are."""
        leaves = trees.leaves((self.args, self.kwargs))
        return [leaf for leaf in leaves if not _is_array(leaf)]


def _is_array(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value._node.tracking is not Tracking.LIVE
    return isinstance(value, np.ndarray)


class _Same:
    """A tensor that gradients flow to is known by its identity, like one that is closed over."""

    def __init__(self, tensor: Tensor) -> None:
        self._id, self._tensor = id(tensor), weakref.ref(tensor)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._tensor() is self._tensor()


def aliases(tensors: Sequence[Tensor]) -> list[int]:
    """For each tensor, the place at which it first comes."""
    firsts: dict[int, int] = {}
    return [firsts.setdefault(id(tensor), n) for n, tensor in enumerate(tensors)]


class Substitution:
    """Calls a function with other tensors and floats, in copies of the lists and dicts given."""

    def __init__(self, given: Arguments, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> None:
        self._tensors, self._numbers = iter(tensors), iter(numbers)
        self._originals: dict[int, Any] = {}  # By the id of what stands in for each.
        self._copies: list[tuple[_Container, list[Any]]] = []  # Each with what it held at first.
        self._args, self._kwargs = self._replaced((given.args, given.kwargs))
        self.has_changed_containers = False

    def call(self, function: Callable[..., Any]) -> Any:
        """What the function does to the copies is then done to the originals."""
        try:
            return function(*self._args, **self._kwargs)
        finally:
            for twin, first in self._copies:
                if len(now := _contents(twin)) != len(first) or any(
                    map(operator.is_not, now, first)
                ):
                    self.has_changed_containers = True
                    _fill(self._originals[id(twin)], twin, self._original)

    def _original(self, value: Any) -> Any:
        return self._originals.get(id(value), plain(value))

    def _replaced(self, value: Any) -> Any:
        twin: Any
        if _is_array(value):
            twin = next(self._tensors)
        elif isinstance(value, float | np.floating):
            twin = next(self._numbers)
        elif isinstance(value, tuple):
            twin = trees.with_branches(value, list(map(self._replaced, value)))
        elif isinstance(value, list | dict):
            _fill(twin := copy.copy(value), value, self._replaced)
            self._copies.append((twin, _contents(twin)))
        else:
            return value
        self._originals[id(twin)] = value
        return twin


def _contents(container: _Container) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _fill(target: Any, source: _Container, convert: Callable[[Any], Any]) -> None:
    if isinstance(source, dict):
        target.clear()
        for key, value in source.items():
            target[key] = convert(value)
    else:
        target[:] = map(convert, source)
