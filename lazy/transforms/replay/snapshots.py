"""Shallow copies of an object's attributes or items, and the guards that follow from them."""

from __future__ import annotations

import functools
import gc
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from lazy.tensor import Tensor
from lazy.transforms.replay.bytecode import ANY_NAME
from lazy.transforms.replay.guards import MISSING, Guards
from lazy.transforms.replay.natives import is_library, is_native, is_own, native_base
from lazy.transforms.replay.numbers import is_number

CONTAINERS = (dict, list, set, deque)
# These keep their contents out of Python's sight, but list them for the garbage collector.
WRAPPERS: tuple[type, ...] = (
    *(types.MappingProxyType, type(functools.cache(len))),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
_TENSOR_INTERNALS = {name for name in dir(Tensor) if name.startswith("_")} - {"_hooks"}


def is_live(value: Any) -> bool:
    """Whether `tracing.live` follows such a value, which therefore needs no guard."""
    if type(value) is tuple or type(value) is list:
        return bool(value) and all(map(is_live, value))
    return is_number(value)


class AttributeSnapshot:
    """The attributes of an object, class or module, or the globals of a function."""

    def __init__(self, owner: Any, label: str, table: Mapping[str, Any] | None = None) -> None:
        kind = type(owner)
        self.owner, self.label, self.is_namespace = owner, label, table is not None
        self.is_class, self.is_tensor = issubclass(kind, type), issubclass(kind, Tensor)
        self.table = _table_of(owner) if table is None else table
        self.classes = [each for each in kind.__mro__ if not is_native(each)]
        self.slots = {
            name: slot
            for each in self.classes
            if "__slots__" in vars(each)
            for name, slot in vars(each).items()
            if type(slot) is types.MemberDescriptorType
        }
        self.before = dict(self.table) | self.in_slots()

        lineage = owner.__mro__ if self.is_class else kind.__mro__
        # This package's code reads attributes only of its own classes and their subclasses.
        self.is_own = Tensor not in lineage and any(is_own(each.__module__) for each in lineage)
        is_instance = self.is_own and not self.is_class
        self.live = getattr(kind, "_live_attributes", ()) if is_instance else ()
        self.unwatched = getattr(kind, "_unwatched_attributes", ()) if is_instance else ()
        if self.is_tensor:  # Its value and its gradient are places, and have their own checks.
            self.unwatched = _TENSOR_INTERNALS
        self.has_members = is_instance and hasattr(kind, "_member_names")
        # These, such as `__call__`, are looked up with no name. A library's are left as they are.
        self.has_special_methods = (
            self.is_class and Tensor not in lineage and not is_library(owner.__module__)
        )
        self.read: dict[str, bool] = {}  # With whether the user's code may have read each.
        self.is_exposed = False  # Whether code may have it in a variable, and so read any name.

    def in_slots(self) -> dict[str, Any]:
        return {name: _in_slot(slot, self.owner) for name, slot in self.slots.items()}

    def label_of(self, name: str) -> str:
        return f"{self.label}.{name}" if self.label else name

    def guard(self, guards: Guards, loose: frozenset[str]) -> None:
        """`loose` are the names that may have been looked up here, besides those in `read`."""
        owner, table, label = self.owner, self.table, self.label
        for name, is_by_user in self.read.items():
            if name == ANY_NAME:
                continue
            value, slot = self.before.get(name, MISSING), self.slots.get(name)
            read = partial(_in_slot, slot, owner) if slot else partial(table.get, name, MISSING)
            if name in self.live and not is_by_user and is_live(value):
                read, value = partial(_type_read, read), type(value)
            guards.same_value(self.label_of(name), read, value)

        kept = {name: each for name, each in self.before.items() if name not in self.slots}
        if self.has_members or ANY_NAME in self.read:
            guards.same_items(f"the attributes of {label}", table.keys(), list(kept))
        elif absent := _without(loose, loose.intersection(self.before)):
            guards.still_absent(label, table.keys(), absent)
        if self.has_members:  # An attribute that held None may now hold a layer.
            guards.same_types(f"the attributes of {label}", table.values(), list(kept.values()))
        if self.has_special_methods:
            guards.equal(f"the class {label}", partial(len, table), len(kept))
        if not (self.is_class or self.is_namespace or self.is_tensor):
            if self.classes:
                guards.same_value(f"the class of {label}", partial(type, owner), type(owner))
            if table is not _NO_TABLE and (self.read or self.classes):
                guards.same_value(f"the attributes of {label}", _table_reader(owner), table)


_NO_TABLE: dict[str, Any] = {}


def _table_reader(owner: Any) -> Callable[[], Any]:
    """It runs no `__getattribute__` of the user's."""
    base = threading.local if issubclass(type(owner), threading.local) else object
    return partial(base.__getattribute__, owner, "__dict__")


def _table_of(owner: Any) -> Any:
    if issubclass(type(owner), type):
        return vars(owner)
    try:
        return _table_reader(owner)()
    except AttributeError:
        return _NO_TABLE


def _in_slot(slot: Any, owner: object) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return MISSING


def _type_read(read: Callable[[], Any]) -> type:
    return type(read())


@functools.lru_cache(maxsize=64)
def _without(names: frozenset[str], present: frozenset[str]) -> frozenset[str]:
    """Cached, so that the instances of a class share one set."""
    return names - present


class _Listing:
    """The items that a function gives, as a collection that is always up to date."""

    def __init__(self, items: Callable[[], Iterable[Any]]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items())

    def __len__(self) -> int:
        return len(list(self._items()))

    def __contains__(self, item: object) -> bool:
        return item in self._items()


class ItemSnapshot:
    """The items of a mutable container. A subclass's own methods are never called."""

    def __init__(self, container: Any, label: str) -> None:
        self.container, self.label, self.is_by_user = container, label, False
        base: Any = native_base(type(container))
        self.views: list[Collection[Any]]
        if issubclass(base, dict):
            base = OrderedDict if issubclass(base, OrderedDict) else dict
            self.views = [base.keys(container), base.values(container)]
        elif issubclass(base, WRAPPERS):
            self.views = [_Listing(partial(gc.get_referents, container))]
        else:
            is_exact = type(container) is base
            self.views = [container if is_exact else _Listing(partial(base.__iter__, container))]
        self.before = list(map(list, self.views))

    def members(self) -> Iterator[tuple[Any, Any]]:
        """Each with its key or position. A dict's keys are members too."""
        if len(self.before) == 2:
            yield from zip(*self.before, strict=True)
        yield from enumerate(self.before[0])

    def guard(self, guards: Guards) -> None:
        if not self.before[0]:
            guards.same_items(self.label, self.views[0], [])
            return
        if self.is_by_user or len(self.before) == 1 or not any(map(is_live, self.before[1])):
            for view, items in zip(self.views, self.before, strict=True):
                guards.same_items(self.label, view, items)
            return
        guards.same_items(self.label, self.views[0], self.before[0])
        for key, value in zip(*self.before, strict=True):
            if not is_live(value):
                read = partial(dict.get, self.container, key, MISSING)
                guards.same_value(item_label(self.label, key), read, value)


def item_label(label: str, key: Any) -> str:
    return f"{label}[{key!r}]" if type(key) in (str, int) else f"{label}[...]"
