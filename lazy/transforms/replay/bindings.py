"""The variables, attributes and items through which a function reaches tensors.

A replay finds its tensors without following these, so it holds only while none is bound anew.
"""

from __future__ import annotations

import operator
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from lazy.tensor import Tensor

# These bound the search, which takes the nearest objects first. A longer container is a data set.
_MOST_MEMBERS = 200_000
_MOST_ITEMS = 5_000
_LIBRARIES = {*sys.stdlib_module_names, "lazy", "numpy"}  # Their globals hold no user's tensors.
_SEQUENCES = {list, deque}
_PLAIN = {type(None), bool, int, float, str, bytes, ModuleType}

_Read = Callable[[], Any]


class Bindings(NamedTuple):
    reads: list[_Read]
    values: list[object]  # What each gave.
    lists: list[list[Any]]
    lengths: list[int]

    def hold(self) -> bool:
        try:
            are_same = all(map(operator.is_, map(operator.call, self.reads), self.values))
        except (IndexError, ValueError):  # A list is shorter, or a variable has been deleted.
            return False
        return are_same and list(map(len, self.lists)) == self.lengths


class Reach:
    """All that can be reached from some objects, as they are now."""

    __slots__ = ("_lengths", "_ways_to", "tensors")

    def __init__(self, roots: Iterable[Any]) -> None:
        self.tensors: list[Tensor] = []
        self._lengths: dict[int, int] = {}
        self._ways_to: defaultdict[int, list[tuple[object, _Read | None]]] = defaultdict(list)
        found, members_left = list(roots), _MOST_MEMBERS
        for holder in found:
            if issubclass(type(holder), Tensor):
                self.tensors.append(holder)
                continue
            if type(holder) in _SEQUENCES:
                self._lengths[id(holder)] = len(holder)
            for member, read in _members(holder) if members_left > 0 else ():
                members_left -= 1
                if type(member) not in _PLAIN:
                    if id(member) not in self._ways_to:
                        found.append(member)
                    self._ways_to[id(member)].append((holder, read))

    def bindings_to(self, tensors: Iterable[Any]) -> Bindings:
        """Those on any way to the tensors."""
        bindings, members = Bindings([], [], [], []), list(tensors)
        seen = set(map(id, members))
        for member in members:
            if type(member) in _SEQUENCES:
                bindings.lists.append(member)
                bindings.lengths.append(self._lengths[id(member)])
            for holder, read in self._ways_to.get(id(member), ()):
                if read:
                    bindings.reads.append(read)
                    bindings.values.append(member)
                if id(holder) not in seen:
                    seen.add(id(holder))
                    members.append(holder)
        return bindings


def _members(holder: Any) -> Iterator[tuple[object, _Read | None]]:
    """What an object holds. Each comes with a way to read it again, if it can be bound anew."""
    kind = type(holder)  # Unlike isinstance, this runs none of a proxy's code.
    if issubclass(kind, dict | list | deque | tuple) and len(holder) > _MOST_ITEMS:
        return
    if issubclass(kind, dict):
        yield from _items(holder, dict.keys(holder))
    elif kind in _SEQUENCES:
        yield from ((each, partial(holder.__getitem__, n)) for n, each in enumerate([*holder]))
    elif issubclass(kind, tuple):
        yield from ((each, None) for each in holder)
    elif kind is FunctionType:
        yield from _variables(holder)
    elif kind is MethodType:
        yield from ((holder.__self__, None), (holder.__func__, None))
    elif kind is partial:
        yield from ((holder.func, None), (holder.args, None), (holder.keywords, None))
    elif issubclass(kind, type):
        for base in holder.__mro__:
            yield from _items(vars(base), vars(base)) if _is_users(base.__module__) else ()
    elif kind.__dictoffset__ and not issubclass(kind, ModuleType):
        yield from ((kind, None), (object.__getattribute__(holder, "__dict__"), None))


def _items(mapping: Mapping[Any, Any], keys: Iterable[Any]) -> list[tuple[object, _Read]]:
    # The `get` of a subclass may load what it gives.
    get: Any = dict.get if isinstance(mapping, dict) else type(mapping).get
    return [(get(mapping, key), partial(get, mapping, key)) for key in list(keys)]


def _variables(function: FunctionType) -> Iterator[tuple[object, _Read | None]]:
    yield from ((function.__defaults__, None), (function.__kwdefaults__, None))
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents, partial(getattr, cell, "cell_contents")
        except ValueError:  # It has no value yet.
            continue
    if _is_users(function.__globals__.get("__name__")):
        yield from _items(function.__globals__, _names(function.__code__))


def _names(code: CodeType) -> set[str]:
    nested = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)


def _is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES
