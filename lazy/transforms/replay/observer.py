"""Follows a traced call through the profiling hook: the code that runs, and the C that it calls."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeVar

from lazy.graph.node import Clock
from lazy.tensor import Tensor
from lazy.transforms.replay import natives
from lazy.transforms.replay.lookups import Lookups
from lazy.transforms.replay.reach import Reach, Unreplayable
from lazy.transforms.replay.script import Script
from lazy.transforms.replay.unwrapping import NEEDING_FLOATS, Unwrapping

T = TypeVar("T")


class CallObserver:
    """The `Recorder` of a trace. It extends the reach, and passes live numbers to the script."""

    def __init__(self, script: Script, reach: Reach) -> None:
        self.script, self.reach, self._lookups = script, reach, Lookups(reach)
        self.began = Clock.ticks  # Nodes that the call builds have later serials.
        self.obstacle: str | None = None  # Why the call cannot be replayed.
        self.assigned: set[int] = set()  # The ids of the tensors that this thread has assigned to.
        self.has_rebound = False
        self.overwritten: list[weakref.ref[Tensor]] = []  # Those among them with older values.
        self._rewritten: list[object] = []  # What the script's effects change.
        self._unwrapping = Unwrapping(reach.has)
        self._is_paused = False
        self._code: dict[int, CodeType] = {}  # All that has run, by id.
        self._own_code: set[int] = set()
        self._scopes: set[tuple[int, int]] = set()  # The ids of code and of its globals.
        self._closures: list[CodeType] = []  # The user's code that reads outer variables.
        self._pure: set[object] = set()
        self._outer: Any = None  # The profiling hook that was installed before.

    def live(self, read: Callable[[], Any]) -> Any:
        return self.unobserved(self.script.live, read)

    def next_count(self, state: dict[str, Any], key: str) -> Any:
        return self.unobserved(self.script.next_count, state, key)

    def keyed(self, read: Callable[[], T]) -> T:
        return self.unobserved(lambda: self.script.keyed(read))

    def replayed(self, effect: Callable[[], object], changes: Iterable[object]) -> None:
        self._rewritten += changes
        try:
            self.unobserved(self.script.replayed, effect)
        except Exception:
            self.refuse("it catches an error from a schedule")
            raise

    def note_assignment(self, tensor: Any) -> None:
        if id(tensor) not in self.assigned and tensor._node.serial <= self.began:
            self.overwritten.append(weakref.ref(tensor))
        self.assigned.add(id(tensor))

    def note_rebinding(self, tensor: Any) -> None:
        self.has_rebound = True
        if tensor._has_aliases:
            self.refuse("it assigns to the .data of a tensor that has views")

    def note_use(self, value: object, label: str) -> None:
        self.reach.add(value, label)
        self.unobserved(self._extend, self.reach.settle)

    def refuse(self, reason: str) -> None:
        """From here on the call is a plain one. The reason gets the user's current line."""
        self.obstacle = self.obstacle or f"{reason}{_where(sys._getframe(1))}"
        self.script.is_open = False

    def unobserved(self, function: Callable[..., T], *args: Any) -> T:
        """Calls a function whose reads need no guards, such as one that replays call too."""
        was_paused, self._is_paused = self._is_paused, True
        try:
            return function(*args)
        finally:
            self._is_paused = was_paused

    def observe(self, call: Callable[[], T]) -> T:
        outer, hook = sys.getprofile(), self._on_event
        # Before Python 3.12, cProfile installs an object that only it can call.
        profiler: Any = None if callable(outer) else outer
        self._outer = None if profiler else outer
        if profiler and not hasattr(profiler, "enable"):
            self.obstacle = "another profiler is running"
            return call()

        def stop() -> None:
            if (current := sys.getprofile()) is not hook:
                self.obstacle = self.obstacle or "the profiling hook was replaced while it ran"
            if current is hook or current is None:
                sys.setprofile(self._outer)
                if profiler:
                    profiler.enable()

        try:
            try:
                sys.setprofile(hook)
                return call()
            finally:
                self._is_paused = True
                stop()
        except BaseException:
            stop()  # The first may be what was interrupted.
            raise

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._outer:
            # Python removes a hook that raises, and the hook may also remove itself.
            outer, self._outer, hook = self._outer, None, sys.getprofile()
            outer(frame, event, argument)
            self._outer = outer if sys.getprofile() is hook else None
        elif self.obstacle and not (self._is_paused or self.script.arguments):
            sys.setprofile(None)  # The rest of the call runs at full speed.
        if self._is_paused:
            return
        if event == "call" and not self.obstacle and id(frame.f_code) not in self._own_code:
            self._extend(self._enter, frame)
        if self.obstacle:
            # Its reach has stopped growing, so a stand-in that it stored would not be found.
            if event == "call" and self.script.arguments and not _serves_this_package(frame):
                self._extend(self._unwrapping.in_frame, frame)
        elif event == "c_call":
            owner = getattr(argument, "__self__", None)
            is_method = not issubclass(type(owner), ModuleType | type | None)
            if (key := (type(owner), argument.__name__) if is_method else argument) in self._pure:
                return
            if natives.is_pure(argument):
                self._pure.add(key)
            else:
                module, name = natives.name_of(argument)
                self.refuse(f"it calls {module.lstrip('_')}.{name}".replace("builtins.", ""))

    def _extend(self, extension: Callable[..., None], *args: Any) -> None:
        try:
            extension(*args)
        except Unreplayable as error:
            self.refuse(str(error))
        except (AttributeError, ImportError, RuntimeError, TypeError, ValueError) as error:
            # From an object that resists inspection. Raised here, it would seem the function's own.
            self.refuse(f"it uses an object that cannot be examined: {error!r}")

    def _enter(self, frame: FrameType) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if id(code) not in self._code:
            self._code[id(code)] = code
            self.reach.enter(code)
            if code.co_freevars and not (natives.is_own(module) or natives.is_library(module)):
                self._closures.append(code)
        if natives.is_own(module):
            self._own_code.add(id(code))
            self.reach.add_names(code.co_names, is_by_user=False)
        elif id(code) not in self.reach.functions and _serves_this_package(frame):
            self._lookups.add_locals(frame, only_reached=True)
        else:
            if (scope := (id(code), id(frame.f_globals))) not in self._scopes:
                self._scopes.add(scope)
                self._lookups.add_code(frame)
            self._lookups.add_locals(frame, only_reached=False)
            if not NEEDING_FLOATS.isdisjoint(code.co_names):
                self._unwrapping.in_frame(frame)
        self.reach.settle()

    def blind_spot(self) -> str | None:
        """What the finished call may have read that guards could not vouch for."""
        if any(map(self.reach.reads_numbers_of, self._rewritten)):
            return "it reads an optimizer's or a schedule's numbers, and also steps the schedule"
        if not all(self.reach.has(state) for state, _ in self.script.counts.values()):
            return "it steps an optimizer that it has made"
        if not self._rewritten and not self.script.reads_hold():
            return "it sets an optimizer's numbers for a while"
        made = {id(constant) for code in self._code.values() for constant in code.co_consts}
        for code in self._closures:
            if id(code) not in made and id(code) not in self.reach.functions:
                return f"it runs {code.co_qualname}, whose variables cannot be watched"
        return None


def _callers(frame: FrameType | None) -> Iterator[tuple[FrameType, object]]:
    """The frames outside the standard library and NumPy, innermost first, with their modules."""
    while frame:
        if not natives.is_library(module := frame.f_globals.get("__name__")):
            yield frame, module
        frame = frame.f_back


def _serves_this_package(frame: FrameType) -> bool:
    """Whether it is a library's frame, running on behalf of this package and not of the user."""
    return next((natives.is_own(module) for _, module in _callers(frame)), False)


def _where(frame: FrameType) -> str:
    for caller, module in _callers(frame):
        if not natives.is_own(module):
            return f" ({os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno})"
    return ""
