"""A call's arguments: which are inputs, which key the trace, and what stands in for the inputs."""

from __future__ import annotations

import copy
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import MethodType
from typing import Any, TypeAlias

import numpy as np

from lazy import trees
from lazy.graph.dtypes import is_weak
from lazy.graph.node import Node, Tracking
from lazy.modes import recording
from lazy.scheduler.placement.pins import ambient_device
from lazy.tensor import Tensor, node_of
from lazy.transforms.replay.natives import fingerprint
from lazy.transforms.replay.numbers import plain
from lazy.transforms.replay.sharing import aliasing_key, has_own_state
from lazy.transforms.stand_ins import ArgumentWrite, stand_in_for, write_back

_Container: TypeAlias = list[Any] | dict[Any, Any]
_EXACT = frozenset({type(None), bool, int, str})  # Values of one of these are alike if equal.
_LIVE = Tracking.LIVE
_NOT_NUMBERS = "OSUTMm"  # The kinds of NumPy's objects, strings and times.


class CallArguments:
    """A call's tensors and floats, and a key of all else."""

    __slots__ = ("args", "arrays", "has_history", "key", "kwargs", "numbers", "others", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs, self.has_history = args, kwargs, False
        self.tensors: list[Tensor] = []
        self.numbers: list[float] = []
        self.others: list[Any] = []  # Objects whose state needs guards.
        self.arrays: dict[int, tuple[Any, Tensor, Node]] = {}  # With the tensor for each, by id.
        key: tuple[Any, ...] = (recording.get(), ambient_device())
        for each in args:  # A loop spares `map`'s calls from C, which are slower.
            key += (self._described(each),)
        self.key: Hashable = (key, self._described(kwargs)) if kwargs else key

    def key_without_lengths(self) -> Hashable:
        shapes = {id(each._node.shape) for each in self.tensors}

        def without(part: Any) -> Any:
            if type(part) is not tuple:
                return part
            return len(part) if id(part) in shapes else tuple(map(without, part))

        return without(self.key)  # type: ignore[no-any-return]

    def _described(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            node = value._node
            # One with a gradient, hooks or other attributes is like one that is closed over.
            is_bare = len(value.__dict__) == 2 and value._view is None  # Its node and its claim.
            if node.tracking is _LIVE or (not is_bare and has_own_state(value)):
                self.has_history |= node.tracking is _LIVE and not value._is_variable
                return self._constant(value)
            self.tensors.append(value)
            aliasing = None if is_bare else aliasing_key(value)
            return type(value), node.shape, node.dtype, is_weak(node.dtype), node.device, aliasing
        if type(value) in _EXACT:
            return type(value), value
        if isinstance(value, np.ndarray) and value.dtype.kind not in _NOT_NUMBERS:
            if id(value) not in self.arrays:
                tensor = stand_in_for(value, node_of(value))
                self.arrays[id(value)] = value, tensor, tensor._node
            return self._described(self.arrays[id(value)][1])
        if isinstance(value, float):
            self.numbers.append(float(plain(value)))
            return float
        if isinstance(value, np.floating):  # Its dtype is a choice, unlike float64's.
            self.numbers.append(plain(value))
            return value.dtype
        if not _is_branch(value):
            return self._constant(value)
        if type(value) not in (list, tuple, dict):
            self.others += [type(value), getattr(value, "default_factory", None)]
        if isinstance(value, dict):
            names = [name if type(name) is str else self._constant(name) for name in value]
            factory = id(getattr(value, "default_factory", None))
            return type(value), factory, *names, *map(self._described, value.values())
        return type(value), *map(self._described, value)

    def _constant(self, value: Any) -> Any:
        """The key of something that reaches the function as it is."""
        kind = type(value)
        if key := fingerprint(value):
            return key
        self.others.append(value)
        # These are often made anew for each call, so they are known by what they hold.
        if kind in (set, frozenset, tuple):
            return kind, *map(self._constant, value)
        if kind is MethodType:
            return kind, self._constant(value.__self__), self._constant(value.__func__)
        is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
        if is_frozen and not hasattr(kind, "__post_init__"):
            fields = (getattr(value, name, None) for name in kind.__dataclass_fields__)
            return kind, *map(self._constant, fields)
        return _Same(value)

    def write_back(self) -> None:
        """Does to the NumPy arrays what the function has done in place to their tensors."""
        write_back(
            ArgumentWrite(array, node, tensor._node)
            for array, tensor, node in self.arrays.values()
            if tensor._node.serial != node.serial
        )


def _is_branch(value: Any) -> bool:
    """A container with attributes of its own is an object like any other."""
    return isinstance(value, list | tuple | dict) and not getattr(value, "__dict__", None)


class _Same:
    """The key of an object that is known by its identity."""

    def __init__(self, value: object) -> None:
        self._id = id(value)
        self._value: Callable[[], object]
        try:
            self._value = weakref.ref(value)
        except TypeError:
            self._value = partial(operator.getitem, [value], 0)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value() is self._value()


def aliases(tensors: Sequence[object]) -> list[int]:
    """For each tensor, the place at which it first comes."""
    firsts: dict[int, int] = {}
    return [firsts.setdefault(id(tensor), n) for n, tensor in enumerate(tensors)]


class Substitution:
    """Calls a function with tensors for arrays, and with other floats.

    A list or dict that holds either is copied, and what is done to the copy is then done to it.
    """

    def __init__(self, given: CallArguments, numbers: Sequence[Any]) -> None:
        self._arrays, self._numbers = given.arrays, iter(numbers)
        self._originals: dict[int, Any] = {}  # By the id of what stands in for each.
        self._passed: dict[int, tuple[_Container, list[Any]]] = {}  # With what each held at first.
        self._args = self._replaced(given.args)
        self._kwargs = {name: self._replaced(each) for name, each in given.kwargs.items()}
        self.has_changed_containers = False

    def call(self, function: Callable[..., Any]) -> Any:
        try:
            return function(*self._args, **self._kwargs)
        finally:
            for passed, first in self._passed.values():
                if _differ(_contents(passed), first):
                    self.has_changed_containers = True
                    _fill(self._originals.get(id(passed), passed), passed, self._original)

    def _original(self, value: Any) -> Any:
        if id(value) in self._originals:
            return self._originals[id(value)]
        if type(value) is tuple and _differ(items := list(map(self._original, value)), value):
            return tuple(items)
        return plain(value)

    def _replaced(self, value: Any) -> Any:
        new: Any
        if id(value) in self._arrays:
            new = self._arrays[id(value)][1]
        elif isinstance(value, float | np.floating):
            new = next(self._numbers)
        elif not _is_branch(value):
            return value
        elif isinstance(value, tuple):
            items = list(map(self._replaced, value))
            new = trees.with_branches(value, items) if _differ(items, value) else value
        else:
            _fill(new := copy.copy(value), value, self._replaced)
            new = new if _differ(_contents(new), _contents(value)) else value
            new, _ = self._passed.setdefault(id(value), (new, _contents(new)))
        self._originals[id(new)] = value
        return new


def _differ(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) != len(those) or any(map(operator.is_not, these, those))


def _contents(container: _Container) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _fill(target: Any, source: _Container, convert: Callable[[Any], Any]) -> None:
    if isinstance(source, dict):
        items = [(key, convert(value)) for key, value in source.items()]
        target.clear()
        for key, value in items:
            target[key] = value
    else:
        target[:] = list(map(convert, source))
