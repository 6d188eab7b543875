"""The Python side of a trace: the numbers that it read and computed, its tests and its effects."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from lazy.graph.traversal import picker
from lazy.scheduler.atomic import setting
from lazy.tracing import recorder
from lazy.transforms.replay.natives import fingerprint
from lazy.transforms.replay.numbers import Live, is_number, plain

T = TypeVar("T")


class _Kind(Enum):
    READ = auto()
    EFFECT = auto()
    COMPUTE = auto()
    GUARD = auto()


_COMPUTE, _READ = _Kind.COMPUTE, _Kind.READ  # Looking a member up is slow.


class _Event(NamedTuple):
    kind: _Kind
    function: Callable[..., Any]
    operands: Callable[[Sequence[Any]], Sequence[Any]] | None = None  # Picks them from the values.
    result: Any = None  # The place of its value or, for a guard, the outcome.


def _described(*numbers: Any) -> str:
    return repr(numbers)


class Script:
    """Records while it is open, and can then be played again.

    A replay can fail a guard after it has had effects. So reads and effects go into a `past`, from
    which the next attempt at the same call takes them, whether that is a replay or a trace.
    """

    def __init__(self, arguments: Sequence[float], past: list[Any]) -> None:
        self.is_open = True
        self.arguments = [Live(value, self, n) for n, value in enumerate(arguments)]
        self._values: list[Any] = list(arguments)
        self.events: list[_Event] = []
        self.keys: list[tuple[Callable[[], Any], Any]] = []
        # By the id of a dict and a key: the dict, and the count that the call leaves there.
        self.counts: dict[tuple[int, str], tuple[dict[str, Any], Live]] = {}
        self._first_counts: dict[int, Any] = {}  # By value.
        self._computed: dict[tuple[object, ...], Live] = {}  # By function and operands.
        self._past = iter(past)
        self._read: list[tuple[Callable[[], Any], Any]] = []

    def live(self, read: Callable[[], Any]) -> Any:
        if (value := next(self._past, self)) is self:
            # A replay would not store an argument where the function has.
            value = value.fixed() if type(value := read()) is Live else value
            self._read.append((read, value))
        return self._as_read(read, value)

    def _as_read(self, read: Callable[[], Any], value: Any) -> Any:
        self.events.append(_Event(_Kind.READ, read, None, len(self._values)))
        number = self._new(value)
        # Guards watch whatever is not a number.
        return number if self.is_open and is_number(value) else value

    def reads_hold(self) -> bool:
        """Whether each gives what it gave, so that it did not see a passing value."""
        return all(read() is value for read, value in self._read)

    def next_count(self, state: dict[str, Any], key: str) -> Any:
        if (known := self.counts.get((id(state), key))) and self.is_open:
            last = known[1]
        else:
            last = self._as_read(lambda: state[key], next(self._past, state[key]))
            # Parameters that have one count then share the arithmetic on it.
            first = self._first_counts.setdefault(plain(last), last)
            last = first if first is not last and first == last else last
        self.counts[id(state), key] = state, (count := 1 + last)
        return count

    def keyed(self, read: Callable[[], T]) -> T:
        self.keys.append((read, value := read()))
        return value

    def replayed(self, effect: Callable[[], object]) -> None:
        self.events.append(_Event(_Kind.EFFECT, effect))
        if next(self._past, self) is self:
            with setting(recorder, None):
                effect()

    def computed(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Live:
        key = (function, *(n.number if self._has(n) else fingerprint(plain(n)) for n in operands))
        if None not in key and key in self._computed:
            return self._computed[key]
        try:
            value = function(*map(plain, operands))
        except ArithmeticError:  # The function may catch it.
            self.guarded(_described, operands)
            raise
        places = self._places(operands)
        self.events.append(_Event(_Kind.COMPUTE, function, places, len(self._values)))
        self._computed[key] = result = self._new(value)
        return result

    def guarded(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        outcome = function(*map(plain, operands))
        self.events.append(_Event(_Kind.GUARD, function, self._places(operands), outcome))
        return outcome

    def _new(self, value: Any) -> Live:
        self._values.append(value)
        return Live(value, self, len(self._values) - 1)

    def _has(self, number: Any) -> bool:
        return type(number) is Live and number.log is self

    def _places(self, operands: tuple[Any, ...]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        return picker([(n if self._has(n) else self._new(plain(n))).number for n in operands])

    @functools.cached_property
    def last_effects(self) -> list[Callable[..., Any]]:
        """Those that nothing reads, such as a schedule's step. They follow the replay's commit."""
        tail = itertools.takewhile(lambda event: event.kind is _Kind.EFFECT, reversed(self.events))
        return [event.function for event in tail][::-1]

    @functools.cached_property
    def _first_events(self) -> list[_Event]:
        return self.events[: len(self.events) - len(self.last_effects)]

    def play(self, arguments: Sequence[float], past: list[Any]) -> list[Any] | None:
        """Every number's value now, or None if a test comes out differently."""
        values, count = [*arguments, *self._values[len(arguments) :]], 0
        try:
            for kind, function, operands, result in self._first_events:
                if operands:
                    value = function(*operands(values))
                    if kind is _COMPUTE:
                        values[result] = value
                    elif value != result:
                        return None
                    continue
                if count == len(past):
                    past.append(plain(function()))
                if kind is _READ:
                    if type(past[count]) is not type(values[result]):
                        return None
                    values[result] = past[count]
                count += 1
        except (ArithmeticError, LookupError, ValueError):
            return None  # The function must meet the error in its place, after what precedes it.
        return values
