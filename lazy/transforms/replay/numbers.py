"""Stands in for a Python number during a trace, and notes what is done with it."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from lazy import trees
from lazy.graph.dtypes import DType
from lazy.graph.node import Varying, VaryingBits, encode


class Log(Protocol):
    is_open: bool

    def computed(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Live: ...

    def guarded(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any: ...


class LiveBits(VaryingBits):
    """A scalar's `params`. It equals only itself: two that are equal now may differ next time."""

    log: weakref.ref[Log]  # Devices cache scalars, and a log holds all that its call has read.
    number: int
    dtype: DType
    value: Any
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def fixed(self) -> bytes:
        if (log := self.log()) is not None:
            Live(self.value, log, self.number).fixed()
        return encode(self.value, self.dtype)


def plain(value: Any) -> Any:
    return value.value if type(value) is Live else value


def is_number(value: Any) -> bool:
    """Whether a `Live` can stand in for it."""
    return issubclass(type(value), int | float | Live) and type(value) is not bool


def _binary(function: Callable[..., Any], is_test: bool = False, reflected: bool = False) -> Any:
    def method(self: Live, other: Any) -> Any:
        if not isinstance(other, int | float | np.number):
            if hasattr(other, "_node"):  # A tensor's own operator keeps this number live.
                return NotImplemented
            return function(other, self.fixed()) if reflected else function(self.fixed(), other)
        operands: tuple[Any, Any] = (other, self) if reflected else (self, other)
        log = next((n.log for n in operands if type(n) is Live and n.log.is_open), self.log)
        if not log.is_open:
            return function(*map(plain, operands))
        return (log.guarded if is_test else log.computed)(function, operands)

    return method


def _arithmetic(function: Callable[..., Any]) -> tuple[Any, Any]:
    return _binary(function), _binary(function, reflected=True)


def _by_value(function: Callable[..., Any]) -> Any:
    return lambda self, *others: function(self.fixed(), *others)


class Live(Varying):
    """Not a subclass of float, whose value `math.sqrt` would read without a word to us.

    One that outlives its trace is just its value.
    """

    def __init__(self, value: Any, log: Log, number: int) -> None:
        self.value, self.log, self.number = value, log, number

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(number, float)` hold."""
        return type(self.value)

    def encoded(self, dtype: DType) -> bytes:
        if not self.log.is_open:
            return encode(self.value, dtype)
        bits = LiveBits(encode(self.value, dtype))
        bits.log = weakref.ref(self.log)
        bits.number, bits.dtype, bits.value = self.number, dtype, self.value
        return bits

    def fixed(self) -> Any:
        """The value, which from now on the trace holds only for."""
        if self.log.is_open:
            self.log.guarded(repr, (self,))
        return self.value

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self.log.computed(abs, (self,)) if self.log.is_open else abs(self.value)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __lt__, __le__, __eq__, __ne__, __ge__, __gt__ = (
        _binary(getattr(operator, name), is_test=True)
        for name in ("lt", "le", "eq", "ne", "ge", "gt")
    )
    __float__, __int__, __round__ = _by_value(float), _by_value(int), _by_value(round)
    __hash__, __repr__, __format__ = _by_value(hash), _by_value(repr), _by_value(format)
    __divmod__, __rdivmod__ = _by_value(divmod), _by_value(lambda own, other: divmod(other, own))

    def __trunc__(self) -> int:
        return int(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[type, tuple[Any]]:
        return type(self.value), (self.fixed(),)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.fixed(), dtype)

    # As an array, it would widen the float32 beside it.
    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        fixed = trees.map_leaves(lambda n: n.fixed() if type(n) is Live else n, (args, kwargs))
        return function(*fixed[0], **fixed[1])

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)  # Asking for what a number lacks fixes nothing.
        # These two are how a NumPy scalar becomes a tensor's operand.
        if name == "dtype":
            return found
        if name == "item" and self.log.is_open:
            return lambda: self.log.computed(type(self.value).item, (self,))
        return getattr(self.fixed(), name)
