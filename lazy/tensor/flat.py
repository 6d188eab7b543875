"""`x.flat`: the elements of a tensor as one sequence, in C order."""

from __future__ import annotations

import operator
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lazy.interop.operands import TensorLike


class Flat:
    """As with NumPy's `flatiter`, a read gives a copy, and a write reaches the tensor."""

    def __init__(self, base: Any) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def copy(self) -> Any:
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.copy(), dtype, copy=copy)

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def __ne__(self, other: object) -> Any:
        return self.copy() != other

    def __getitem__(self, key: Any) -> Any:
        return self.base[self._element(key)] if _is_integer(key) else self.copy()[key].copy()

    def __setitem__(self, key: Any, values: TensorLike) -> None:
        """The values repeat as needed."""
        if _is_integer(key):
            self.base[self._element(key)] = values
            return
        namespace, whole = sys.modules["lazy"], self.copy()
        given = namespace.asarray(values.copy() if type(values) is Flat else values, whole.dtype)
        if given.size:
            whole[key] = namespace.resize(given, whole[key].shape) if given.ndim else given
            self.base[...] = whole.reshape(self.base.shape)

    def _element(self, key: Any) -> tuple[int, ...]:
        """Its own index, with which a loop over the elements does not copy the array."""
        if not -(size := len(self)) <= (place := operator.index(key)) < size:
            raise IndexError(f"index {place} is out of bounds for size {size}")
        return tuple(map(int, np.unravel_index(place % size, self.base.shape)))


def _is_integer(key: Any) -> bool:
    return type(key) is int or isinstance(key, np.integer)
