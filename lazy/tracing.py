"""Tells `jit` about this package's own Python state. Outside a trace, nothing is noted.

`jit` guards the attributes that running code names. A class of this package can refine that:

- `_live_attributes`: the numbers in these are read only through `live`, and need no guards.
- `_unwatched_attributes`: bookkeeping that changes from call to call, and shapes no graph.
- `_member_names()`: attributes that are found through `vars` or `getattr`, and so are not named.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from lazy.graph.threads import ContextVar

T = TypeVar("T")
Number = TypeVar("Number", int, float)


class Recorder(Protocol):
    def live(self, read: Callable[[], Any]) -> Any: ...

    def next_count(self, state: dict[str, Any], key: str) -> Any: ...

    def keyed(self, read: Callable[[], T]) -> T: ...

    def replayed(self, effect: Callable[[], object], changes: Iterable[object]) -> None: ...

    def note_assignment(self, tensor: Any) -> None: ...

    def note_rebinding(self, tensor: Any) -> None: ...

    def note_use(self, value: object, label: str) -> None: ...

    def refuse(self, reason: str) -> None: ...


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
# Set by a loop or a branch that builds its body, and by `estimate`, to learn what is written.
before_write: ContextVar[Callable[[Any], None] | None] = ContextVar("before_write", default=None)


def live(read: Callable[[], Number]) -> Number:
    """A number that every replay reads afresh, such as a learning rate.

    Arithmetic on it is replayed too. A comparison keys the trace by its outcome, and any other
    use, such as `math.sqrt`, keys it by the value.
    """
    active = recorder.get()
    return read() if active is None else active.live(read)


def next_count(state: dict[str, Any], key: str) -> Any:
    """`state[key] + 1`, which the caller's transaction will store. So will that of each replay."""
    active = recorder.get()
    return state[key] + 1 if active is None else active.next_count(state, key)


def keyed(read: Callable[[], T]) -> T:
    """A value that each replay reads again, so that only it is guarded, and not its sources."""
    active = recorder.get()
    return read() if active is None else active.keyed(read)


def replayed(effect: Callable[[], object], changes: Iterable[object] = ()) -> None:
    """Makes a change to Python state, now and in every replay.

    A replay's `live` reads and effects keep their order, but it checks its guards first. So
    `changes` lists the objects and dicts whose numbers the effect may set on only some calls.
    """
    active = recorder.get()
    if active is None:
        effect()
    else:
        active.replayed(effect, changes)


def note_assignment(tensor: object) -> None:
    """Precedes one to a tensor or its `.grad`. It tells a trace's changes from other threads'."""
    if (active := recorder.get()) is not None:
        active.note_assignment(tensor)
    if (notify := before_write.get()) is not None:
        notify(tensor)


def note_rebinding(tensor: object) -> None:
    """Precedes an assignment to `.data`, which a replay makes only to a tensor with no aliases."""
    if (active := recorder.get()) is not None:
        active.note_rebinding(tensor)


def note_use(value: object, label: str) -> None:
    """Precedes the use of a global of this package, which `jit` does not otherwise watch."""
    if (active := recorder.get()) is not None:
        active.note_use(value, label)


def forbid_replay(reason: str) -> None:
    """Makes the call that is being traced a plain one."""
    if (active := recorder.get()) is not None:
        active.refuse(reason)
