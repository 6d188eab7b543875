"""The function that `jit` gives: it keys each call, and replays a trace or makes one."""

from __future__ import annotations

import functools
import gc
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from lazy import trees
from lazy.graph.node import Tracking
from lazy.modes import recording
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.realize import lock
from lazy.scheduler.schedule import Scheduled
from lazy.tensor import Tensor
from lazy.tracing import recorder
from lazy.transforms.nesting import transforming
from lazy.transforms.replay.numbers import plain
from lazy.transforms.replay.trace import Trace
from lazy.transforms.replay.tracer import Tracer

P = ParamSpec("P")
T = TypeVar("T")

_MOST_KEYS = 64
_TRACES_PER_KEY = 8
# A first call may set up state. A function that leaves new tensors behind every time just runs.
_MOST_INCOMPLETE = 3


@dataclass
class _Traces:
    """Those of one key, the latest first."""

    replayable: list[Trace] = field(default_factory=list)
    attempts_left: int = _MOST_INCOMPLETE


class _Arguments:
    """A call's tensors and floats, and a key of all else."""

    __slots__ = ("key", "numbers", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self.numbers: list[float] = []
        described = (*map(self._described, args), (kwargs and self._described(kwargs)) or None)
        self.key: Hashable = (described, recording.get(), ambient_device())

    def _described(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            value = Tensor(value)
        if _is_input(value):
            self.tensors.append(value)
            node = value._node
            return node.shape, node.dtype, node.device
        if isinstance(value, float | np.floating):
            self.numbers.append(float(plain(value)))
            return float
        if isinstance(value, dict):
            return dict, *((name, self._described(each)) for name, each in value.items())
        if isinstance(value, list | tuple):
            return type(value), *map(self._described, value)
        return _Same(value) if isinstance(value, Tensor) else (type(value), value)


def _is_input(value: Any) -> bool:
    """A tensor that gradients flow to is known by its identity, like one that is closed over."""
    return isinstance(value, Tensor) and value._node.tracking is not Tracking.LIVE


class _Same:
    def __init__(self, tensor: Tensor) -> None:
        self._id, self._tensor = id(tensor), weakref.ref(tensor)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._tensor() is self._tensor()


class Jitted(Generic[P, T]):
    def __init__(self, function: Callable[P, T]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._traces: OrderedDict[Hashable, _Traces] = OrderedDict()
        self._latest: Trace | None = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        if recorder.get() is not None or transforming.get():
            return self._function(*args, **kwargs)
        given, past = _Arguments(args, kwargs), list[Any]()
        with lock:
            traces = self._traces_for(given.key)
            for trace in traces.replayable:
                if (data := trace.inputs(given.tensors)) is None:
                    continue
                if (values := trace.script.play(given.numbers, past)) is not None:
                    self._latest = trace
                    return trace.replay(given.tensors, data, values)  # type: ignore[no-any-return]
        # Frozen objects are hidden from the survey of tensors.
        if past or (traces.attempts_left and not gc.get_freeze_count()):
            return self._trace(traces, given, past, (args, kwargs))
        return self._function(*args, **kwargs)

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

    def _trace(self, traces: _Traces, given: _Arguments, past: list[Any], call: Any) -> T:
        def with_stand_ins(tensors: Iterable[Tensor], numbers: Iterable[Any]) -> Any:
            tensors, numbers = iter(tensors), iter(numbers)

            def replaced(leaf: Any) -> Any:
                if isinstance(leaf, np.ndarray) or _is_input(leaf):
                    return next(tensors)
                return next(numbers) if isinstance(leaf, float | np.floating) else leaf

            args, kwargs = trees.map_leaves(replaced, call)
            return self._function(*args, **kwargs)

        output, trace, is_complete = Tracer(given.tensors, given.numbers, past).call(with_stand_ins)
        self._latest = trace or self._latest
        if trace and is_complete:
            traces.replayable = [trace, *traces.replayable[: _TRACES_PER_KEY - 1]]
            traces.attempts_left = _MOST_INCOMPLETE
        else:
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
