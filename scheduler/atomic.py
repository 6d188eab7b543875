"""Changes that no interruption can cut in two.

Python runs a signal's handler, and so raises KeyboardInterrupt, only between bytecodes. What is
done inside one call of a C function therefore happens whole or not at all.
"""

from __future__ import annotations

import functools
import io
import operator
from collections import deque
from collections.abc import Callable, Iterable
from itertools import starmap
from typing import Any, ParamSpec, TypeAlias, TypeVar

from lazy.graph.threads import ContextVar

P = ParamSpec("P")
T = TypeVar("T")

# A function that is written in C, such as `setattr`, and then its arguments.
Action: TypeAlias = tuple[Any, ...]


def at_once(actions: Iterable[Action]) -> None:
    """Does all of the actions, with no Python code between them."""
    deque(starmap(operator.call, list(actions)), maxlen=0)


_deferring = ContextVar("deferring", default=0)  # A count, as modes may end in any order.
_needing_graphs: set[ContextVar[Any]] = set()
# Whether a mode is on in which every op must be a node. Tiny ops can afford to ask only this.
is_deferring = _deferring.get


def needing_graphs(variable: ContextVar[T]) -> ContextVar[T]:
    """Marks a mode, so that `is_deferring` is true inside each `setting` that turns it on."""
    _needing_graphs.add(variable)
    return variable


class setting(io.IOBase):
    """Gives a context variable a value inside a block, or a decorated function.

    An `__exit__` in Python could be interrupted as it is entered, which would leave the value set.
    That of IOBase is written in C, and calls `close`.
    """

    closed = True  # Else IOBase would call `close` again when this is freed.

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable: ContextVar[Any] = variable
        self._value = value

    def __enter__(self) -> None:  # type: ignore[override]
        variable = self._variable
        before, was_deferring = variable.get(), is_deferring()
        try:
            resets: list[Action] = [(variable.reset, variable.set(self._value))]
            if self._value and variable in _needing_graphs:
                _deferring.set(was_deferring + 1)
                one_fewer = map(operator.sub, iter(is_deferring, None), [1])
                resets.append((next, map(_deferring.set, one_fewer)))
            self.close = functools.partial(deque, starmap(operator.call, resets), 0)  # type: ignore[method-assign, assignment]
        except BaseException:
            variable.set(before)
            _deferring.set(was_deferring)
            raise

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def with_setting(*args: P.args, **kwargs: P.kwargs) -> T:
            with setting(self._variable, self._value):
                return function(*args, **kwargs)

        return with_setting
