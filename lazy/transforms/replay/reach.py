"""The objects that a traced call can get at, by the names in the code that it has run so far.

Names are added just before the code that has them runs, so each object is copied before it can be
changed, and nothing that the code does not name is visited.
"""

from __future__ import annotations

import array
import operator
import threading
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from lazy.graph.node import Node
from lazy.scheduler.atomic import setting
from lazy.tensor import Tensor
from lazy.transforms.replay import natives
from lazy.transforms.replay.bytecode import ANY_NAME, AS_A_WHOLE
from lazy.transforms.replay.guards import MISSING, Guards
from lazy.transforms.replay.numbers import Live
from lazy.transforms.replay.snapshots import (
    CONTAINERS,
    WRAPPERS,
    AttributeSnapshot,
    ItemSnapshot,
    is_live,
    item_label,
)
from lazy.transforms.replay.unwrapping import Unwrapping

# Checking more than this takes several milliseconds, which is more than a replay saves.
MOST_ITEMS = 200_000
MOST_ARRAY_BYTES = 16 << 20

# The attributes that hold all the state of some types that are written in C.
_FIELDS: dict[type, tuple[str, ...]] = {
    object: (),
    types.SimpleNamespace: (),
    types.ModuleType: (),
    threading.local: (),
    types.MethodType: ("__self__", "__func__"),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    defaultdict: ("default_factory",),
}


class Unreplayable(Exception):
    """A call does something that a replay could not repeat. The message says what."""


class Reach:
    def __init__(self, on_tensor: Callable[[Tensor], None]) -> None:
        self._on_tensor = on_tensor
        self._guards = Guards()
        self._visited: dict[int, tuple[Any, bool]] = {}  # With whether the user's code got there.
        self._queue: deque[tuple[Any, str, bool]] = deque()
        self._attributes: dict[int, AttributeSnapshot] = {}
        self._items: dict[int, ItemSnapshot] = {}
        self._having: defaultdict[str, list[AttributeSnapshot]] = defaultdict(list)
        self._loose: set[str] = set()  # Names that the user's code may look up on any object.
        self._own_names: set[str] = set()  # Those in this package's code.
        self.functions: defaultdict[int, list[types.FunctionType]] = defaultdict(list)  # By code.
        self._cells: list[types.CellType] = []
        self._entered: set[int] = set()  # The ids of the code objects that have run.
        self._items_left, self._bytes_left = MOST_ITEMS, MOST_ARRAY_BYTES

    def has(self, value: object) -> bool:
        return id(value) in self._visited

    def add(self, value: Any, label: str, is_by_user: bool = True) -> None:
        """Queues a value, for `settle` to visit."""
        if type(value) not in natives.SCALARS and value is not MISSING:
            self._queue.append((value, label, is_by_user))

    def settle(self) -> None:
        while self._queue:
            value, label, is_by_user = self._queue.popleft()
            known = self._visited.get(id(value))
            if known is None or known[1] < is_by_user:
                self._visited[id(value)] = value, is_by_user
                self._visit_items(value, label, is_by_user)
                if known is None:
                    self._visit(value, label)

    def add_names(self, names: Iterable[str], *, is_by_user: bool) -> None:
        known = self._loose if is_by_user else self._own_names
        for name in set(names) - known:
            known.add(name)
            for each in self._attributes.values() if name == ANY_NAME else self._having[name]:
                if each.is_exposed and (is_by_user or each.is_own):
                    self.follow(each, name, is_by_user=is_by_user, is_loose=True)

    def enter(self, code: types.CodeType) -> None:
        """Notes that the code runs, and so reads the closures and defaults of its functions."""
        self._entered.add(id(code))
        for function in self.functions.get(id(code), ()):
            self._open(function)

    def snapshot(
        self, owner: Any, label: str, table: Mapping[str, Any] | None = None
    ) -> AttributeSnapshot:
        if (found := self._attributes.get(id(owner))) is None:
            found = self._attributes[id(owner)] = AttributeSnapshot(owner, label, table)
            self._spend(1, label)
            for name in found.before:
                self._having[name].append(found)
            if issubclass(type(owner), types.SimpleNamespace):
                self._having[AS_A_WHOLE].append(found)
        return found

    def snapshot_if_any(self, owner: object) -> AttributeSnapshot | None:
        return self._attributes.get(id(owner))

    def follow(
        self, holder: AttributeSnapshot, name: str, is_by_user: bool = True, is_loose: bool = False
    ) -> None:
        """Watches an attribute, or all of them, and queues its value."""
        if name == AS_A_WHOLE:
            if not issubclass(type(holder.owner), types.SimpleNamespace):
                return
            name = ANY_NAME
        if name == ANY_NAME and not natives.is_own(holder.before.get("__name__")):
            for each in holder.before:
                if isinstance(each, str) and each != ANY_NAME and not each.startswith("__"):
                    self.follow(holder, each, not (is_loose and each in holder.live))
        if name in holder.unwatched or (name == ANY_NAME and holder.is_tensor):
            return
        if holder.read.get(name, -1) < is_by_user:
            holder.read[name] = is_by_user
        is_strict = is_by_user or name not in holder.live
        self.add(holder.before.get(name), holder.label_of(name), is_strict)

    def _visit_items(self, value: Any, label: str, is_by_user: bool) -> None:
        kind, base = type(value), natives.native_base(type(value))
        members: Iterable[tuple[Any, Any]]
        if issubclass(kind, tuple | frozenset):
            self._spend(base.__len__(value), label)  # type: ignore[attr-defined]
            items = enumerate(base.__iter__(value))  # type: ignore[attr-defined]
            # A tuple of classes in C is there for `isinstance`.
            members = [(n, i) for n, i in items if not (type(i) is type and natives.is_native(i))]
        elif issubclass(kind, CONTAINERS + WRAPPERS):
            if (found := self._items.get(id(value))) is None:
                self._spend(getattr(base, "__len__", bool)(value), label)
                found = self._items[id(value)] = ItemSnapshot(value, label)
            found.is_by_user |= is_by_user
            members = found.members()
        else:
            return
        for key, member in members:
            if type(member) not in natives.SCALARS and (is_by_user or not is_live(member)):
                self.add(member, item_label(label, key), is_by_user)

    def _visit(self, value: Any, label: str) -> None:
        kind, base = type(value), natives.native_base(type(value))
        if (
            kind is Live
            or kind is setting
            or (issubclass(kind, Enum) and natives.is_own(kind.__module__))
        ):
            return
        if issubclass(kind, type):
            self._visit_class(value, label)
            return
        if issubclass(kind, Tensor):
            self._on_tensor(value)
        elif kind is Node:
            raise Unreplayable(f"it uses {label}, which is part of a graph that was built earlier")
        elif kind is types.FunctionType:
            self.functions[id(value.__code__)].append(value)
            if id(value.__code__) in self._entered:
                self._open(value)
        elif base in _FIELDS:
            for name in _FIELDS[base]:
                self.add(getattr(value, name), label)
        elif not issubclass(kind, (tuple, frozenset, *CONTAINERS, *WRAPPERS)):
            self._visit_native(value, base, label)
        if not natives.is_native(kind) or kind.__dictoffset__ or base is threading.local:
            is_module = issubclass(kind, types.ModuleType)
            self._expose(self.snapshot(value, label, vars(value) if is_module else None))
            if not natives.is_native(kind):
                self.add(kind, kind.__name__)

    def _visit_class(self, kind: type, label: str) -> None:
        if natives.is_native(kind):
            if not natives.is_pure(kind):
                raise Unreplayable(f"it uses {label}, whose state cannot be watched")
            return
        self._expose(found := self.snapshot(kind, kind.__name__))
        for name, member in found.before.items() if found.has_special_methods else ():
            if name.startswith("__") and _is_method(member):
                self.follow(found, name)
        for each in (*kind.__bases__, type(kind)):
            if not natives.is_native(each):
                self.add(each, each.__name__)

    def _visit_native(self, value: Any, base: type, label: str) -> None:
        if issubclass(base, np.ndarray | bytearray | array.array):
            self._visit_array(value, label)
        elif base is ContextVar:
            self._watch(label, partial(value.get, MISSING))
        elif base is weakref.ref:
            self._watch(label, partial(weakref.ref.__call__, value))
        elif base in (operator.attrgetter, operator.methodcaller):
            self.add_names([ANY_NAME], is_by_user=True)
        elif callable(value) and base not in weakref.ProxyTypes and natives.is_pure(value):
            if not isinstance(owner := getattr(value, "__self__", None), types.ModuleType):
                self.add(owner, label)
            self.add(getattr(value, "__wrapped__", None), label)
        elif not natives.is_stateless(base):
            kind = type(value).__name__
            raise Unreplayable(f"it uses {label} ({kind}), whose state cannot be watched")

    def _visit_array(self, value: Any, label: str) -> None:
        if (view := np.asarray(value)).dtype.hasobject:
            raise Unreplayable(f"it uses {label}, an array of objects, which cannot be watched")
        self._bytes_left -= view.nbytes
        if self._bytes_left < 0:
            raise Unreplayable(f"it uses {label}, an array that is too large to check on each call")
        self._guards.equal(label, partial(_array_contents, value), _array_contents(value))

    def _expose(self, holder: AttributeSnapshot) -> None:
        holder.is_exposed = True
        for name in self._own_names.intersection(holder.before) if holder.is_own else ():
            self.follow(holder, name, is_by_user=False)
        for name in self._loose.intersection([*holder.before, ANY_NAME, AS_A_WHOLE]):
            self.follow(holder, name, is_loose=True)
        if holder.is_tensor:
            self.follow(holder, "_hooks")
        for name in holder.owner._member_names() if holder.has_members else ():
            self.follow(holder, name, is_by_user=False)

    def _open(self, function: types.FunctionType) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if natives.is_own(function.__globals__.get("__name__")):
            for name, cell in cells:  # Nothing assigns to these once the function is handed out.
                self.add(_in_cell(cell), name)
            return
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name):  # A call that had no defaults needed none.
                self._watch(f"{code.co_name}.{name}", partial(getattr, function, name))
        for name, cell in cells:
            self._watch(name, partial(_in_cell, cell))
            self._cells.append(cell)

    def _watch(self, label: str, read: Callable[[], Any]) -> None:
        self._guards.same_value(label, read, value := read())
        self.add(value, label)

    def _spend(self, items: int, label: str) -> None:
        self._items_left -= items
        if self._items_left < 0:
            raise Unreplayable(f"it uses {label}, which has too many items to check on each call")

    def reads_numbers_of(self, value: Any) -> bool:
        """Whether the user's code may have read a number in this container or object."""
        if items := self._items.get(id(value)):
            return items.is_by_user
        found = self._attributes.get(id(value))
        return bool(found and any(is_live(found.before.get(n)) for n, u in found.read.items() if u))

    def guards(self) -> Guards:
        """They hold while all that was reached is as it was first seen. Ask only once."""
        loose, both = frozenset(self._loose), frozenset(self._loose | self._own_names)
        for each in self._attributes.values():
            names = (both if each.is_own else loose) if each.is_exposed else frozenset()
            each.guard(self._guards, names)
        for items in self._items.values():
            items.guard(self._guards)
        return self._guards

    def unwrap_numbers(self) -> None:
        """Those that the call has stored, also inside new objects."""
        attributes = self._attributes.values()
        old = {id(value) for each in attributes for value in each.before.values()}
        old.update(id(value) for each in self._items.values() for value in each.before[-1])
        unwrapping = Unwrapping(lambda value: id(value) in old or self.has(value))
        for holder in attributes:
            unwrapping.in_attributes(holder)
        for each in (*self._cells, *(items.container for items in self._items.values())):
            unwrapping.within(each)


def _is_method(member: object) -> bool:
    return callable(member) or issubclass(type(member), classmethod | property)


def _in_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _array_contents(value: Any) -> tuple[object, ...]:
    view = np.asarray(value)
    return view.shape, view.dtype, view.tobytes()
