"""Runs an op on immediate tensors in NumPy, with no graph.

Our rules for dtypes are not stated twice. The first call with some kinds of operand builds its
graph as usual. NumPy takes the later ones only if it gave the same dtype and shape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.handle import Handle
from lazy.handle.allowance import allowance
from lazy.handle.heat import SMALL_ELEMENTS, is_line_hot
from lazy.handle.immediate import is_ready
from lazy.handle.kinds import DTYPES, ValueKind, kind_of, quiet, quietly
from lazy.scheduler.atomic import is_deferring
from lazy.semantics import strides
from lazy.tensor.alike import alike, plain
from lazy.tensor.hints import add_hint
from lazy.tensor.keywords import retried

F = TypeVar("F", bound=Callable[..., Any])
Growth: TypeAlias = Callable[..., int]  # A bound on the elements of a result, from the arguments.

# What NumPy raises where the graph has an answer, or an error of its own.
REFUSALS = (ArithmeticError, ValueError, TypeError, IndexError, AttributeError, RuntimeError)
NUMBERS = frozenset({bool, int, float, complex, *(each.type for each in DTYPES)})
_PLAIN = NUMBERS | {type(None)}
_UNSEEN = ValueKind(dtypes.bool_, is_flat=False)
_new, _ndarray = object.__new__, np.ndarray


def broadcast_size(*values: Any) -> int:
    size = 1
    for each in values:
        size *= each.size if type(each) is _ndarray else 1 if type(each) in _PLAIN else 1 << 30
    return size if size <= SMALL_ELEMENTS else np.broadcast(*values).size


def refuse_long_sum(array: Any, terms: int) -> None:
    """In single precision NumPy's would drift, so it is left to the graph, which blocks it."""
    if terms > SMALL_ELEMENTS and array.dtype.char in "fF":
        raise OverflowError


def if_finite(theirs: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of floats that NumPy lets overflow where ours does not, or warns in."""

    def checked(x: Any, *args: Any, **options: Any) -> Any:
        is_fit = x.dtype.kind == "f" and options.get("ddof", 0) < min(x.shape)
        found = theirs(x, *args, **options) if is_fit else np.nan
        if not np.isfinite(found).all():
            raise OverflowError
        return found

    return checked


def in_one_float(theirs: Callable[..., Any]) -> Callable[..., Any]:
    """For a search, in which NumPy widens float32 to meet a Python float, and ours does not."""

    def checked(first: Any, second: Any, *args: Any, **options: Any) -> Any:
        for array, number in ((first, second), (second, first)):
            if type(number) in (float, complex) and np.asarray(array).dtype.char in "fF":
                raise TypeError
        return theirs(first, second, *args, **options)

    return checked


def value_of(operand: Any) -> tuple[Any, object] | None:
    """An operand as NumPy takes it, and the key of its kind. None if it needs a graph."""
    if isinstance(operand, Handle):
        if (kind := operand._kind) is not None:
            if kind is kind.large and not allowance.spends(0):
                return None
            if (value := operand._value) is not None or (value := operand._values()) is not None:
                return value, kind
        return _value_at_hand(operand)
    if (given := type(operand)) in _PLAIN:
        return operand, given
    if given is _ndarray:
        is_fit = operand.ndim and operand.size <= SMALL_ELEMENTS and operand.dtype in DTYPES
        return (operand, (operand.dtype, operand.ndim)) if is_fit else None
    if (given is list or given is tuple) and operand:
        values, keys = [], set()
        for each in operand:
            if (found := value_of(each)) is None:
                return None
            values.append(found[0])
            keys.add(found[1])
        return values if given is list else tuple(values), frozenset(keys)
    if given is type or isinstance(operand, np.dtype):
        return operand, (type, operand, given is not type and dtypes.is_weak(operand))
    return None


def _value_at_hand(tensor: Handle) -> tuple[Any, object] | None:
    """That of an ordinary tensor, which then becomes immediate too if it can."""
    node = tensor._node
    is_large = node.size > SMALL_ELEMENTS
    if is_large and not (allowance.spends(0) and (node.buffer or node.size < allowance.elements)):
        return None
    tensor._heat_up(is_hot=is_large)
    if (value := tensor._values()) is not None:
        return value, tensor._kind
    if is_large or not (tensor._view or tensor._is_array) or not (kind := kind_of(node.dtype)):
        return None
    # The order of a result follows that of its operands.
    if (len(node.shape) > 1 and tensor._is_permuted) or not is_ready(node):
        return None
    assert node.buffer
    value = np.asarray(node.buffer.view(node.shape), order="C")[()]
    return value, kind.like(value)


def holding(value: Any, kind: ValueKind) -> Any:
    """An immediate tensor of the kind's dtype, for a value that NumPy has just made."""
    tensor = _new(plain.tensor)
    tensor._view = None
    tensor._kind = kind = kind.like(value)
    tensor._value = value[()] if kind is kind.scalar and type(value) is _ndarray else value
    if not (kind.is_flat or value.flags.c_contiguous):
        order = strides.common_order(strides.spread(value.strides, value.shape, value.ndim))
        tensor._order, tensor._is_permuted = order, True
    return tensor


class Shortcut:
    """One of our functions, and NumPy's function that gives a new array with the same values."""

    def __init__(
        self, ours: Callable[..., Any], theirs: Callable[..., Any], growth: Growth | None
    ) -> None:
        self._ours, self._theirs, self._growth = ours, theirs, growth
        # The kind of a result by those of the arguments, or None if NumPy's would differ.
        self.results: dict[object, ValueKind | None] = {}

    def __call__(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        if is_deferring():
            return self._ours(*args, **options)
        values: list[Any] = []
        key: tuple[object, ...] = ()
        for each in args:
            if (found := (each, each) if type(each) is str else value_of(each)) is None:
                return self._ours(*args, **options)
            values.append(found[0])
            key += (found[1],)
        for name, each in options.items():
            found = (each, each) if type(each) is str and name != "device" else value_of(each)
            if found is None or isinstance(each, Handle | list | _ndarray):
                return self._ours(*args, **options)
            key += (name, found[1])
        if (kind := self.results.get(key, _UNSEEN)) is _UNSEEN:
            result = self._ours(*args, **options)
            if (value := self._computed(values, options)) is not None:
                self.results[key] = _kind_if_alike(result, value, values)
            return result
        value = None if kind is None else self._computed(values, options)
        if kind is None or value is None or value.dtype != kind.dtype:
            return self._ours(*args, **options)
        return holding(value, kind)

    def _computed(self, values: Sequence[Any], options: dict[str, Any]) -> Any:
        """NumPy's result, or None if that is large, an error, or no new array or scalar."""
        try:
            size = self._growth(*values, **options) if self._growth else _large_elements(values)
            if size <= SMALL_ELEMENTS or allowance.spends(size):
                value = quiet().run(self._theirs, *values, **options)
                if isinstance(value, np.generic) or (
                    type(value) is _ndarray and value is not values[0]
                ):
                    return value
        except REFUSALS:
            pass
        return None


def _large_elements(values: Sequence[Any]) -> int:
    if not allowance.elements:
        return 0
    arrays = values[0] if type(values[0]) in (list, tuple) else values
    return sum([x.size for x in arrays if type(x) is _ndarray and x.size > SMALL_ELEMENTS])


def _kind_if_alike(ours: Any, theirs: Any, operands: Sequence[Any]) -> ValueKind | None:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return None
    if not (ours.shape or ours._is_scalar):
        return None
    # A comparison's dtype does not show in which of two floats it was made.
    floats = _dtypes_among(operands) & dtypes.INEXACT
    kind = kind_of(ours.dtype) if ours.dtype in dtypes.INEXACT or len(floats) < 2 else None
    return kind and kind.like(theirs)


def _dtypes_among(values: Sequence[Any], *, are_listed: bool = False) -> set[np.dtype[Any]]:
    """A Python number has one only in a list, of which NumPy makes an array."""
    found = set()
    for each in values:
        if type(each) in (list, tuple):
            found |= _dtypes_among(each, are_listed=True)
        elif isinstance(each, _ndarray | np.generic) or (are_listed and type(each) in NUMBERS):
            found.add(np.asarray(each).dtype)
    return found


def _is_hot(args: Sequence[Any]) -> bool:
    """Whether any argument is immediate or, if none is a tensor, whether their line is hot."""
    has_tensor = False
    for each in args:
        for operand in each[:4] if type(each) is list or type(each) is tuple else (each,):
            while type(operand) is list and operand:
                operand = operand[0]
            if isinstance(operand, Handle):
                if operand._kind is not None:
                    return True
                has_tensor = True
    return not has_tensor and is_line_hot()


def shortcut(theirs: Callable[..., Any], growth: Growth | None = None) -> Callable[[F], F]:
    """Decorates one of our functions, so that NumPy's runs in a hot loop."""

    def decorate(ours: F) -> F:
        in_numpy = Shortcut(ours, theirs, growth).__call__

        @functools.wraps(ours)
        def either(*args: Any, **options: Any) -> Any:
            try:
                return in_numpy(args, options) if _is_hot(args) else ours(*args, **options)
            except TypeError as error:
                if "." in ours.__qualname__:
                    return retried(error, ours, args, options)
                add_hint(error, ours.__name__, args, options)
                raise

        return cast(F, either)

    return decorate


def elementwise_shortcut(theirs: Callable[[Any], Any], op: Op | None = None) -> Callable[[F], F]:
    """`shortcut` for a function of one element, inlined for scalars and vectors.

    If it is one primitive of floats, `op`, its node too is built the short way.
    """

    def decorate(ours: F) -> F:
        in_numpy = Shortcut(ours, theirs, None)
        known = in_numpy.results.get

        @functools.wraps(ours)
        def either(x: Any, /) -> Any:
            if type(x) is not plain.tensor:
                return in_numpy((x,), {}) if _is_hot((x,)) else ours(x)
            if x._kind is None:
                result = None if op is None else alike(op, x)
                return ours(x) if result is None else result
            kind = known((x._kind,))
            if kind is None or not kind.is_flat or (value := x._value) is None or is_deferring():
                return in_numpy((x,), {})
            result = _new(plain.tensor)
            try:
                result._value = quietly(theirs, value)
            except REFUSALS:
                return in_numpy((x,), {})
            result._kind, result._view = kind, None
            return result

        return cast(F, either)

    return decorate
