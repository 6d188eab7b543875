"""The function that `jit` gives: it keys each call, and replays a trace or makes one."""

from __future__ import annotations

import functools
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

from lazy.scheduler.realize import lock
from lazy.scheduler.schedule import Scheduled
from lazy.tracing import recorder
from lazy.transforms.nesting import transforming
from lazy.transforms.replay.arguments import Arguments, Substitution
from lazy.transforms.replay.places import can_survey
from lazy.transforms.replay.trace import Trace
from lazy.transforms.replay.tracer import trace_call

P = ParamSpec("P")
T = TypeVar("T")

_MOST_KEYS = 64
# Tracing costs more than calling, so after as many in a row with no replay the function just runs.
_TRACES_PER_KEY = 8


@dataclass(slots=True)
class _Traces:
    """Those of one key, the latest first."""

    replayable: list[Trace] = field(default_factory=list)
    attempts_left: int = _TRACES_PER_KEY


class Jitted(Generic[P, T]):
    def __init__(self, function: Callable[P, T]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._traces: OrderedDict[Hashable, _Traces] = OrderedDict()
        self._latest: Trace | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no traces, which would work on the original's tensors."""
        return Jitted, (self._function,)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        if recorder.get() is not None or transforming.get():
            return self._function(*args, **kwargs)
        given, past = Arguments(args, kwargs), list[Any]()
        if given.has_history:
            return self._call(given)
        with lock:
            traces = self._traces_for(given.key)
            for trace in traces.replayable:
                if (data := trace.inputs(given.tensors)) is None:
                    continue
                if (values := trace.script.play(given.numbers, past)) is not None:
                    self._latest, traces.attempts_left = trace, _TRACES_PER_KEY
                    return trace.replay(given.tensors, data, values)  # type: ignore[no-any-return]
        if traces.attempts_left and not can_survey():
            traces.attempts_left = 0
        # Only a trace can take up the effects that a failed replay has had.
        if past or traces.attempts_left:
            return self._trace(traces, given, past)
        return self._call(given)

    def _call(self, given: Arguments) -> T:
        """The function gets tensors for arrays, as it does when it is traced."""
        output: T = Substitution(given, given.tensors, given.numbers).call(self._function)
        return output

    def _traces_for(self, key: Hashable) -> _Traces:
        try:
            traces = self._traces.get(key)
        except TypeError as error:
            raise TypeError(
                "the arguments of a jitted function must be tensors, arrays, floats or hashable, "
                f"in lists, tuples or dicts ({error})"
            ) from None
        if traces is None:
            traces = self._traces[key] = _Traces()
            if len(self._traces) > _MOST_KEYS:
                self._traces.popitem(last=False)
        return traces

    def _trace(self, traces: _Traces, given: Arguments, past: list[Any]) -> T:
        # A trace keeps alive what it is bound to, such as a model that has been replaced.
        traces.replayable = [each for each in traces.replayable if each.conditions.is_bound()]
        output, trace, is_complete = trace_call(self._function, given, past)
        self._latest = trace or self._latest
        if trace and is_complete:
            traces.replayable = [trace, *traces.replayable[: _TRACES_PER_KEY - 1]]
        traces.attempts_left = max(0, traces.attempts_left - 1) if trace else 0
        return output  # type: ignore[no-any-return]

    def scheduled(self) -> list[Scheduled]:
        """The plan of its latest call, for `explain`."""
        if self._latest is None:
            raise ValueError(
                "a jitted function has a plan to explain once it has been traced; call it"
            )
        with lock:
            return self._latest.scheduled()


def jit(function: Callable[P, T]) -> Jitted[P, T]:
    """A function that computes the same, but builds its graph only once and then replays the plan.

    A call computes its results, and whatever it assigns to parameters, buffers and optimizers.
    Tensors, floats, optimizer settings and random state are read afresh. Shapes, dtypes, other
    arguments, train or eval, and frozen flags choose the trace. All other Python state is as it
    was when the function was traced.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function or module, not {type(function).__name__}")
    return Jitted(function)
