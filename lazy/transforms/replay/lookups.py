"""Extends a reach by the names that a frame of the user's code, or of a library's, looks up."""

from __future__ import annotations

import importlib.util
import sys
from collections import defaultdict
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any

from lazy.transforms.replay.bytecode import ANY_NAME, DottedName, names_in
from lazy.transforms.replay.guards import MISSING
from lazy.transforms.replay.natives import is_native
from lazy.transforms.replay.reach import Reach
from lazy.transforms.replay.snapshots import AttributeSnapshot


class Lookups:
    """Follows a dotted name from object to object, for as long as each step is certain.

    So `self.optimizer.step` does not watch `self.step`, nor `lazy.random` NumPy's generator. From
    the first uncertain step on, the names are loose: they are watched on every object.
    """

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._stored: set[str] = set()
        # The names that were followed past each name. They come loose if it is assigned to.
        self._beyond: defaultdict[str, set[str]] = defaultdict(set)

    def add_code(self, frame: FrameType) -> None:
        """All that is the same for each call of the frame's code."""
        names, reach = names_in(frame.f_code), self._reach
        reach.add_names(names.loose, is_by_user=True)
        self._stored |= names.stored
        for name in list(self._beyond) if ANY_NAME in names.stored else names.stored:
            reach.add_names(self._beyond.pop(name, ()), is_by_user=True)
        for name, level in names.imports:
            package = frame.f_globals.get("__package__")
            full = importlib.util.resolve_name("." * level + name, package) if package else name
            for each in (full, full.partition(".")[0]):
                reach.add(sys.modules.get(each), each)
        for dotted in names.dotted:
            if dotted.is_global:
                self._add_global(frame, dotted)

    def add_locals(self, frame: FrameType, *, only_reached: bool) -> None:
        """The attributes of this call's arguments and outer variables."""
        variables = frame.f_locals
        for dotted in names_in(frame.f_code).dotted:
            if dotted.is_global or not dotted.attributes:
                continue
            value = variables.get(dotted.root)
            self._reach.settle()
            if not only_reached or (self._reach.has(value) and ANY_NAME not in dotted.attributes):
                self._passes(dotted.root, dotted.attributes)
                self._walk(value, dotted.root, dotted.attributes, dotted.is_called)

    def _add_global(self, frame: FrameType, dotted: DottedName) -> None:
        scope = self._reach.snapshot(frame.f_globals, "", frame.f_globals)
        if dotted.root not in scope.before:
            self._reach.follow(scope, dotted.root)
            scope = self._reach.snapshot(frame.f_builtins, "", frame.f_builtins)
        self._step(scope, dotted.root, dotted.attributes, dotted.is_called)

    def _step(
        self, holder: AttributeSnapshot, name: str, rest: tuple[str, ...], is_called: bool
    ) -> None:
        value = holder.before.get(name)
        # The profiler reports a call of such a function, so one in a branch not taken is harmless.
        is_reported = type(value) is BuiltinFunctionType and type(value.__self__) is ModuleType
        if (type(value) is ModuleType) if rest else (is_called and is_reported):
            holder.read[name] = True
        else:
            self._reach.follow(holder, name)
        if rest:
            self._passes(name, rest)
            self._walk(value, holder.label_of(name), rest, is_called)

    def _passes(self, name: str, rest: tuple[str, ...]) -> None:
        if name in self._stored or ANY_NAME in self._stored:
            self._reach.add_names(rest, is_by_user=True)
        else:
            self._beyond[name].update(rest)

    def _walk(self, value: Any, label: str, path: tuple[str, ...], is_called: bool) -> None:
        reach, kind, name, rest = self._reach, type(value), path[0], path[1:]
        reach.settle()
        classes = [*kind.__mro__, *(value.__mro__ if issubclass(kind, type) else ())]
        is_certain = True
        for each in classes:
            is_certain &= name not in vars(each)
            if not is_native(each):
                is_certain &= "__getattribute__" not in vars(each)
                reach.add(each, each.__name__)
                reach.follow(reach.snapshot(each, each.__name__), name)

        holder = None
        if issubclass(kind, ModuleType):
            holder = reach.snapshot(value, label, vars(value))
        elif reach.has(value) and not issubclass(kind, type):
            holder = reach.snapshot_if_any(value)
        if holder and is_certain and holder.before.get(name, MISSING) is not MISSING:
            self._step(holder, name, rest, is_called)
            return
        if holder:
            reach.follow(holder, name)
        reach.add_names(rest, is_by_user=True)
