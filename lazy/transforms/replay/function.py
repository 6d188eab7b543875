"""The function that `jit` gives: it keys each call, and replays a trace or makes one."""

from __future__ import annotations

import functools
import types
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

from lazy.scheduler.diagnostics import log
from lazy.scheduler.lock import lock
from lazy.scheduler.schedule import Scheduled
from lazy.tracing import recorder
from lazy.transforms.nesting import transforming
from lazy.transforms.replay.arguments import CallArguments, Substitution
from lazy.transforms.replay.trace import Trace
from lazy.transforms.replay.tracer import trace_call

P = ParamSpec("P")
T = TypeVar("T")

_MOST_KEYS = 64
# Tracing costs more than calling, so after as many in a row with no replay the function just runs.
_TRACES_PER_KEY = 8
# A trace that cannot be replayed uses up this many. The first few may only be filling caches.
_COST_OF_OBSTACLE = 2
# After so many plain calls it is traced once more, since a warm-up may have ended.
_RETRIES = (100, 1_000, 10_000)
# After so many traces in a row, for any keys, a key is traced only when it comes a second time.
_TRACES_OF_NEW_KEYS = 16
# Past so many shapes of the same arguments, their lengths vary. A plain call shares its plan with
# other lengths, and a trace takes as long as five replays save, so a shape must first come again.
_TRACED_SHAPES, _CALLS_BEFORE_TRACE = 3, 2


@dataclass(slots=True)
class _Traces:
    """Those of one key, the latest first."""

    replayable: list[Trace] = field(default_factory=list)
    attempts_left: int = _TRACES_PER_KEY
    plain_calls: int = 0
    was_replayed: bool = False
    calls_to_wait: int = 0
    reason: str = "its arguments are of a new kind, or are new objects, on every call"


class Jitted(Generic[P, T]):
    """`traces` and `replays` count the calls of each kind. The rest were plain calls."""

    # Inside another trace it only calls its function.
    _unwatched_attributes = (
        "traces",
        "replays",
        "_traces",
        "_latest",
        "_reason",
        "_misses",
        "_shapes",
    )

    def __init__(self, function: Callable[P, T]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.traces = self.replays = 0
        self._function = function
        self._traces: OrderedDict[Hashable, _Traces] = OrderedDict()
        self._shapes: Counter[int] = Counter()  # Keys so far, by all but their lengths.
        self._latest: Trace | None = None
        self._reason: str | None = None  # Why a call like the latest one is not replayed.
        self._misses = 0  # Traces since the last replay.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no traces, which would work on the original's tensors."""
        return Jitted, (self._function,)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        if recorder.get() is not None or transforming.get():
            self._note("it is called inside another transform")
            return self._function(*args, **kwargs)
        given = CallArguments(args, kwargs)
        if not given.arrays:
            return self._answer(given)  # type: ignore[no-any-return]
        try:
            return self._answer(given)  # type: ignore[no-any-return]
        finally:
            given.write_back()

    def _answer(self, given: CallArguments) -> Any:
        if given.has_history:
            return self._call(given, "an argument has history for a later backward()")
        past: list[Any] = []
        with lock:
            traces = known = self._traces.get(given.key)
            if traces is None:
                traces = self._traces[given.key] = self._new_traces(given)
                if len(self._traces) > _MOST_KEYS:
                    self._traces.popitem(last=False)
            for trace in traces.replayable:
                if (data := trace.inputs(given.tensors)) is None:
                    continue
                script = trace.script
                values = script.play(given.numbers, past) if script.events else given.numbers
                if values is not None:
                    self._latest, self._reason, self._misses = trace, None, 0
                    traces.attempts_left, traces.was_replayed = _TRACES_PER_KEY, True
                    self.replays += 1
                    return trace.replay(given.tensors, data, values + given.tensors)
        if traces.calls_to_wait:
            traces.calls_to_wait -= 1
            return self._call(given, "its lengths vary, and these have not come often yet")
        if known is None and self._misses >= _TRACES_OF_NEW_KEYS:
            return self._call(given, traces.reason)
        # Only a trace can take up the effects that a failed replay has had.
        if past or traces.attempts_left > 0:
            return self._trace(traces, given, past)
        traces.plain_calls += 1
        if traces.plain_calls in _RETRIES:
            return self._trace(traces, given, past)
        return self._call(given, traces.reason)

    def _new_traces(self, given: CallArguments) -> _Traces:
        if len(self._shapes) > _MOST_KEYS:
            self._shapes.clear()
        self._shapes[shapeless := hash(given.key_without_lengths())] += 1
        is_varying = given.tensors and self._shapes[shapeless] > _TRACED_SHAPES
        return _Traces(calls_to_wait=_CALLS_BEFORE_TRACE if is_varying else 0)

    def _call(self, given: CallArguments, reason: str) -> Any:
        """The function gets tensors for arrays, as it does when it is traced."""
        self._note(reason)
        self._latest = None
        return Substitution(given, given.numbers).call(self._function)

    def _trace(self, traces: _Traces, given: CallArguments, past: list[Any]) -> Any:
        with lock:
            changed = self._drop_stale(traces)
        self.traces += 1
        output, self._latest, obstacle = trace_call(self._function, given, past)
        if past and traces.attempts_left <= 0:
            traces.replayable = []  # Each call that they failed would have to be traced.
        elif self._latest and not obstacle:
            traces.replayable = [self._latest, *traces.replayable[: _TRACES_PER_KEY - 1]]
        traces.attempts_left -= _COST_OF_OBSTACLE if obstacle else 1
        traces.reason = obstacle or f"{changed} keeps changing between calls"
        self._note(obstacle)
        return output

    def _drop_stale(self, traces: _Traces) -> str:
        """Traces keep alive what they read, such as a replaced model. Gives what has changed."""
        changed = traces.replayable and traces.replayable[0].conditions.guards.first_change()
        traces.replayable = [
            each for each in traces.replayable if not each.conditions.guards.is_obsolete()
        ]
        self._misses += 1
        if self._misses == _TRACES_OF_NEW_KEYS:
            for each in self._traces.values():
                each.replayable = each.replayable if each.was_replayed else []
        return changed or "a float whose value it uses, or the kind of a tensor that it reads,"

    def _note(self, reason: str | None) -> None:
        if reason and reason != self._reason and recorder.get() is None:
            log.not_replayed(getattr(self, "__name__", type(self._function).__name__), reason)
        self._reason = reason

    def explained(self) -> tuple[list[Scheduled], str | None]:
        """The plan of its latest call, if it made one, and why such a call is not replayed."""
        if self._latest is None and self._reason is None:
            raise ValueError(
                "a jitted function has a plan to explain once it has been traced; call it"
            )
        with lock:
            return self._latest.scheduled() if self._latest else [], self._reason


def jit(function: Callable[P, T]) -> Jitted[P, T]:
    """A function that gives the same, but builds its graph only once and then replays the plan.

    A replay computes its results, and whatever it assigns to parameters, buffers and optimizers.
    Tensors, float arguments, optimizer settings and random state are read afresh. If anything else
    that the function reads has changed, it is traced again. If it changes Python state, reads a
    tensor's value or uses state that cannot be watched, it is simply called, and `explain` says
    why. The attributes `traces` and `replays` count the calls of each kind.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function or module, not {type(function).__name__}")
    return Jitted(function)
