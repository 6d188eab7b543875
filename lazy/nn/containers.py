"""Lists and dicts whose members are owned, which those in a plain list or dict are not."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from lazy.nn.module import Module, Parameter

T = TypeVar("T")


class _Container(Module, Generic[T]):
    """Its members are its attributes, in the order in which they were added."""

    _kind: ClassVar[type]

    @functools.cached_property
    def _names(self) -> tuple[str, ...]:
        """Those of the members, so that counting and indexing need no search."""
        return tuple(self._members())

    def __setattr__(self, name: str, value: object) -> None:
        is_new, was_member = name not in vars(self), isinstance(vars(self).get(name), self._kind)
        names = self._names
        super().__setattr__(name, value)
        if was_member != isinstance(value, self._kind):
            vars(self)["_names"] = (*names, name) if is_new else tuple(self._members())

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if self._names[-1:] == (name,):
            vars(self)["_names"] = self._names[:-1]
        elif name in self._names:
            vars(self)["_names"] = tuple(self._members())

    def _members(self) -> dict[str, T]:
        return dict(self._own(self._kind))

    def _checked(self, member: T) -> T:
        if not isinstance(member, self._kind):
            held, given = self._kind.__name__, type(member).__name__
            raise TypeError(f"{type(self).__name__} holds {held} objects, not {given}")
        return member

    def __len__(self) -> int:
        return len(self._names)


class _List(_Container[T]):
    def __init__(self, members: Iterable[T] | None = None) -> None:
        self.extend(() if members is None else members)

    def _become(self, members: Iterable[T]) -> None:
        checked = list(map(self._checked, members))
        for name in reversed(self._names):
            delattr(self, name)
        for position, member in enumerate(checked):
            setattr(self, str(position), member)

    def append(self, member: T) -> Self:
        return self.extend([member])

    def extend(self, members: Iterable[T]) -> Self:
        for position, member in enumerate(list(map(self._checked, members)), len(self)):
            setattr(self, str(position), member)
        return self

    def insert(self, index: int, member: T) -> None:
        members = list(self)
        members.insert(index, member)
        self._become(members)

    def __iter__(self) -> Iterator[T]:
        return iter(self._members().values())

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> T | Self:
        if not isinstance(index, slice):
            member: T = vars(self)[self._names[index]]
            return member
        return object.__new__(type(self)).extend(list(self)[index])

    def __setitem__(self, index: int, member: T) -> None:
        setattr(self, self._names[index], self._checked(member))

    def __delitem__(self, index: int | slice) -> None:
        members = list(self)
        del members[index]
        self._become(members)


class _Dict(_Container[T]):
    def __init__(self, members: Mapping[str, T] | Iterable[tuple[str, T]] | None = None) -> None:
        self.update(() if members is None else members)

    def update(self, members: Mapping[str, T] | Iterable[tuple[str, T]]) -> None:
        for key, member in dict(members).items():
            self[key] = member

    def keys(self) -> Iterable[str]:
        return self._members().keys()

    def values(self) -> Iterable[T]:
        return self._members().values()

    def items(self) -> Iterable[tuple[str, T]]:
        return self._members().items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def __getitem__(self, key: str) -> T:
        if key not in self:
            raise KeyError(key)
        member: T = vars(self)[key]
        return member

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and isinstance(vars(self).get(key), self._kind)

    def __setitem__(self, key: str, member: T) -> None:
        self._add(key, self._checked(member))

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        delattr(self, key)


class ModuleList(_List[Module]):
    _kind = Module


class ModuleDict(_Dict[Module]):
    _kind = Module


class ParameterList(_List[Parameter]):
    _kind = Parameter


class ParameterDict(_Dict[Parameter]):
    _kind = Parameter


class Sequential(ModuleList):
    """Calls its modules in turn. Takes the modules, or one dict that names them."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        given: Any = modules
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._add(name, self._checked(module))
        else:
            self.extend(given)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
