"""Hands a tensor's data to Python, NumPy and other libraries, which realizes it."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.registry import HOST_DEVICES
from lazy.graph import dtypes
from lazy.graph.node import Node
from lazy.handle import Handle
from lazy.handle.allowance import allowance, stop_to_read
from lazy.handle.heat import count_read, parted_arrays
from lazy.interop import callers, dispatch, dlpack
from lazy.interop.cuts import refuse_cut
from lazy.scheduler.atomic import is_deferring
from lazy.scheduler.realize import before_read
from lazy.scheduler.requests import frontier
from lazy.semantics.conversion import read

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
}
_NUMBER_OF = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_bool, _float64, _TRUE, _is_traced = np.bool_, np.float64, np.True_, before_read.get


def _holders_in(graph: Sequence[Node]) -> list[Any]:
    nodes = set(graph)
    return [each for each in frontier.holders() if each._node in nodes] if nodes else []


def _namespace(*, api_version: str | None = None) -> Any:
    if api_version not in (None, *API_VERSIONS):
        raise ValueError(f"lazy has the Array API up to {API_VERSIONS[-1]}, not {api_version}")
    return sys.modules["lazy"]


class Readable(Handle):
    def numpy(self, *, copy: bool = True) -> NDArray[Any]:
        """An independent, writable array; or with `copy=False`, a read-only view."""
        if copy and (value := self._at_hand()) is not None:
            return np.array(value, order="C")
        array: NDArray[Any] = self._read(np.ndarray.copy if copy else np.asarray)
        return array

    def _at_hand(self) -> Any:
        """The value of an immediate tensor, unless a trace must learn that it was read."""
        return None if self._kind is None or _is_traced() else self._values()

    def _read(self, function: Callable[[NDArray[Any]], Any]) -> Any:
        return read(self._realized_node(), function)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is not False and (value := self._at_hand()) is not None:
            return np.array(value, dtype, order="C")
        refuse_cut(self._node, "a NumPy array")
        view = self.numpy(copy=False)
        if copy is False and dtype is not None and dtype != self.dtype:
            raise ValueError(f"copy=False cannot convert {self.dtype} to {dtype}")
        return (
            view if copy is False else read(self._node, lambda x: x.astype(dtype or x.dtype, "C"))
        )

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares the memory, so a write through it changes this tensor and later work on it."""
        refuse_cut(self._node, "DLPack")
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        return dlpack.capsule_of(self, copy=copy, **options)

    def __dlpack_device__(self, /) -> Any:
        return dlpack.device_of(self)

    @property
    def __array_namespace__(self) -> Callable[..., Any]:
        if callers.is_xarrays_indexing(sys._getframe(1)):
            raise AttributeError("__array_namespace__")
        return _namespace

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.array_function(function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        is_on_right = (
            len(inputs) == 2 and isinstance(inputs[0], np.generic) and method == "__call__"
        )
        if is_on_right and self._kind is not None and not kwargs and ufunc in _REFLECTED:
            return getattr(self, _REFLECTED[ufunc])(inputs[0])  # A NumPy scalar's operator.
        return dispatch.array_ufunc(ufunc, method, inputs, kwargs)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    def item(self, *index: Any) -> Any:
        """The one element, or that at a flat position or an index, as a Python number."""
        if index := index[0] if len(index) == 1 and type(index[0]) is tuple else index:
            whole: Any = self
            places = tuple(map(operator.index, index))
            if len(places) not in (1, self.ndim):
                raise ValueError(f"{places} is not the index of an element in shape {self.shape}")
            return (whole[places] if places[1:] else whole.flat[places[0]]).item()
        if (value := self._at_hand()) is not None and not value.ndim:
            allowance.stops += 1
            return _NUMBER_OF[value.dtype.kind](value)  # NumPy's `item` is five times as slow.
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not a single value")
        held = []
        # Under a budget, a handler that came meanwhile would find the graph held by these walks.
        if (node := self._node).buffer is None and not is_deferring():
            count_read(parted_arrays(node))
            held = _holders_in(stop_to_read(node))
        number = self._read(np.ndarray.item)
        for tensor in held:
            allowance.grant()
            tensor._heat_up(is_hot=True)
        return number

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._read(np.ndarray.tolist)

    def tobytes(self, order: Any = "C") -> bytes:
        """The bytes of the elements, in one of NumPy's orders."""
        whole: Any = self
        flat = self if order in ("C", "K") else whole.ravel(order)
        return bytes(flat._read(np.ndarray.tobytes))

    def tofile(self, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        """Writes the elements in C order: their bytes, or with a separator as text."""
        self._read(lambda array: array.tofile(fid, sep, format))

    def __bytes__(self) -> bytes:
        """Python would take each element of a vector of integers for one byte."""
        is_count = not self.ndim and self.dtype in dtypes.INTEGERS
        return bytes(int(self)) if is_count else self.tobytes()

    def is_integer(self) -> bool:
        """Whether the one element is a whole number."""
        return float(self.item()).is_integer()

    def __bool__(self) -> bool:
        if type(value := self._value) is _bool and not _is_traced():
            allowance.stops += 1
            return value is _TRUE
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} has no one truth; use any() or all()")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        if type(value := self._value) is _float64 and not _is_traced():
            allowance.stops += 1
            return float(value)
        if self._value is None:
            refuse_cut(self._node, "a Python float", only_in_transforms=True)
        return float(self.item())

    def __complex__(self) -> complex:
        if self._value is None:
            refuse_cut(self._node, "a Python complex", only_in_transforms=True)
        return complex(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    __trunc__ = __int__

    def __index__(self) -> int:
        if isinstance(value := self._value, np.integer) and not _is_traced():
            return int(value)
        if self.ndim or self.dtype not in dtypes.INTEGERS:
            raise TypeError(f"{self!r} is not a single integer")
        return int(self)

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("a tensor with no axes has no length")
        return shape[0]

    def __str__(self) -> str:
        return str(self._read(str))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        """Never computes or downloads, so it shows only values that are in main memory already."""
        name, gradient = type(self).__name__, ", requires_grad" if self.requires_grad else ""
        if self.location in HOST_DEVICES and self.size:
            values = read(self._node, partial(np.array2string, separator=", ", prefix=f"{name}("))
            return f"{name}({values}, {self.dtype}{list(self.shape)}{gradient})"
        state = f"on {self.location}" if self.is_realized else "pending"
        return f"{name}({self.dtype}{list(self.shape)}, {state}{gradient})"
