"""The sparse array classes, with SciPy's operators and methods."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import numpy as np

from lazy import functions
from lazy.functions.creation import asarray
from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.interop.operands import is_array_like, is_scipy_sparse
from lazy.semantics import shapes
from lazy.semantics.promotion import floating
from lazy.sparse import elementwise, products, selection
from lazy.sparse.arguments import as_matrix_shape
from lazy.sparse.elementwise import Binary
from lazy.sparse.entries import Entries
from lazy.sparse.storage import SparseStorage, as_index_tensor
from lazy.tensor import Tensor, TensorLike

_WHOLE = slice(None)


def issparse(x: object) -> bool:
    """Whether it is one of this package's sparse arrays."""
    return isinstance(x, sparray)


def as_sparse(x: Any) -> sparray:
    """One of ours as it is, one of SciPy's in its own format if we have that, and others as CSR."""
    if isinstance(x, sparray):
        return x
    format = x.format if is_scipy_sparse(x) else "csr"
    return {"csc": csc_array, "coo": coo_array}.get(format, csr_array)(x)


def _operand(other: Any) -> Any:
    """A sparse array, a tensor or a number. Anything else gives None."""
    if isinstance(other, sparray) or is_scipy_sparse(other):
        return as_sparse(other)
    if isinstance(other, int | float | complex | np.generic):
        return other
    return asarray(other) if is_array_like(other) else None


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[sparray], sparray]:
    def method(self: sparray) -> sparray:
        summed = self._like(self._entries.canonical())
        return summed.with_data(function(summed.data))

    method.__doc__ = "Of each element. It is zero at zero, so the places stay."
    return method


def _refuse(out: None) -> None:
    if out is not None:
        raise TypeError("a sparse reduction gives a new array, and takes no `out`")


def _flipped(function: Binary) -> Binary:
    return lambda left, right: function(right, left)


class sparray(SparseStorage):
    """The base of the sparse arrays, whose places are known and whose values are deferred."""

    __hash__ = None  # type: ignore[assignment]

    def __len__(self) -> NoReturn:
        raise TypeError("the length of a sparse array is ambiguous; use shape[0] or nnz")

    def __bool__(self) -> bool:
        if math.prod(self.shape) != 1:
            raise ValueError("a sparse array of several elements has no one truth value")
        return bool(self.toarray())

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(self.shape[0]))

    def __matmul__(self, other: Any) -> Any:
        if (x := _operand(other)) is None:
            return NotImplemented
        shape = getattr(x, "shape", ())
        if not shape or shape[-2:][0] != self.shape[-1]:
            raise ValueError(f"cannot multiply shapes {self.shape} and {shape}")
        if isinstance(x, sparray):
            found = products.times_sparse(
                self._entries, x._entries.T if x.ndim == 1 else x._entries
            )
            if self.ndim == x.ndim == 1:
                return Tensor._of(build.reshape(found.dense(), ()))
            found = found.T if x.ndim == 1 else found
            format = "csc" if self.format == "csc" and x.ndim == 2 else "csr"
            return self._of(found.in_format(format), is_vector=1 in (self.ndim, x.ndim))
        if self.ndim == 2 and x.ndim <= 2:
            return Tensor._of(products.times_dense(self._entries, x._node))
        axis = max(0, x.ndim - 2)
        rows = products.times_dense(self._entries, shapes.move_axes(x._node, [axis], [0]))
        if self.ndim == 1:
            return Tensor._of(build.reshape(rows, rows.shape[1:]))
        return Tensor._of(shapes.move_axes(rows, [0], [axis]))

    def __rmatmul__(self, other: Any) -> Any:
        if (x := _operand(other)) is None:
            return NotImplemented
        if isinstance(x, sparray):
            return x @ self
        if getattr(x, "shape", ())[-1:] != self.shape[:1]:
            raise ValueError(f"cannot multiply shapes {np.shape(x)} and {self.shape}")
        if x.ndim == 1:
            return self.T @ x
        return self @ x.mT if self.ndim == 1 else (self.T @ x.mT).mT

    def dot(self, other: Any) -> Any:
        """The matrix product, or the product with a number."""
        return self * other if getattr(_operand(other), "shape", ()) == () else self @ other

    def _on_union(self, function: Binary, other: sparray) -> Self:
        if other.shape != self.shape:
            raise ValueError(f"the shapes {self.shape} and {other.shape} differ")
        return self._like(elementwise.on_union(function, self._entries, other._entries))

    def _added(self, function: Binary, other: Any) -> Any:
        if isinstance(x := _operand(other), sparray):
            return self._on_union(function, x)
        if x is None:
            return NotImplemented
        if isinstance(x, Tensor):
            return function(self.toarray(), x)
        if x != 0:
            raise NotImplementedError("adding a number would fill a sparse array; use toarray()")
        return self.with_data(function(self.data, x))

    def __add__(self, other: Any) -> Any:
        return self._added(operator.add, other)

    def __sub__(self, other: Any) -> Any:
        return self._added(operator.sub, other)

    def __rsub__(self, other: Any) -> Any:
        return self._added(_flipped(operator.sub), other)

    def _scaled(self, function: Binary, x: Any) -> Any:
        """The function is linear in this array, and x is dense."""
        if not isinstance(x, Tensor) or not x.ndim:
            return self.with_data(function(self.data, x))
        shape = shapes.broadcast_shapes(self.shape, x.shape)
        matrix = elementwise.stretched(self._entries, as_matrix_shape(shape))
        return self._of(elementwise.with_dense(function, matrix, x._node), is_vector=len(shape) < 2)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(x := _operand(other), sparray):
            return NotImplemented if x is None else self._scaled(operator.mul, x)
        shape = shapes.broadcast_shapes(self.shape, x.shape)
        pair = (elementwise.stretched(each._entries, as_matrix_shape(shape)) for each in (self, x))
        return self._of(elementwise.on_union(operator.mul, *pair), is_vector=len(shape) < 2)

    __radd__, __rmul__ = __add__, __mul__

    def multiply(self, other: Any) -> Any:
        """The elementwise product, as `*` gives."""
        return self * other

    def __truediv__(self, other: Any) -> Any:
        if isinstance(x := _operand(other), sparray):
            return self.toarray() / x.toarray()
        return NotImplemented if x is None else self._scaled(operator.truediv, x)

    def _scaled_in_place(self, function: Binary, other: Any) -> Any:
        """As in SciPy, only by a number. Python otherwise makes a new array."""
        if (x := _operand(other)) is None or np.ndim(x):
            return NotImplemented
        self._data = function(self._data, x)
        return self

    def __imul__(self, other: Any) -> Any:
        return self._scaled_in_place(operator.imul, other)

    def __itruediv__(self, other: Any) -> Any:
        return self._scaled_in_place(operator.itruediv, other)

    def __neg__(self) -> Self:
        return self.with_data(-self.data)

    def power(self, n: Any, dtype: Any = None) -> Any:
        """Of each entry, to one power that is not zero."""
        if np.ndim(n) or (not isinstance(n, Tensor) and n == 0):
            raise NotImplementedError("the power must be one number, and not 0; use toarray()")
        return _unary(lambda data: data**n)(self if dtype is None else self.astype(dtype))

    __pow__ = power

    def _chosen(self, function: Binary, other: Any) -> Any:
        """For a function that is not linear. It fills the array if it is not zero at zero."""
        if (x := _operand(other)) is None:
            return NotImplemented
        if isinstance(x, Tensor):
            return function(self.toarray(), x)
        if isinstance(x, sparray) and not function(0, 0):
            return self._on_union(function, x)
        if isinstance(x, sparray) or function(0, x):
            return type(self)(function(self.toarray(), x.toarray() if issparse(x) else x))
        return _unary(lambda data: function(data, x))(self)

    def maximum(self, other: Any) -> Any:
        return self._chosen(functions.maximum, other)

    def minimum(self, other: Any) -> Any:
        return self._chosen(functions.minimum, other)

    @staticmethod
    def _comparison(function: Callable[[Any, Any], Any]) -> Callable[[sparray, Any], Any]:
        def method(self: sparray, other: Any) -> Any:
            if isinstance(found := self._chosen(function, other), sparray):
                found.eliminate_zeros()  # So that `(a != b).nnz` counts the differences.
            return found

        return method

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    __abs__, rint = _unary(abs), _unary(functions.round)
    sqrt, sign = _unary(functions.sqrt), _unary(functions.sign)
    ceil, floor, trunc = map(_unary, (functions.ceil, functions.floor, functions.trunc))
    sin, tan, sinh = map(_unary, (functions.sin, functions.tan, functions.sinh))
    tanh, expm1, log1p = map(_unary, (functions.tanh, functions.expm1, functions.log1p))
    arcsin, arctan = _unary(functions.asin), _unary(functions.atan)
    arcsinh, arctanh = _unary(functions.asinh), _unary(functions.atanh)

    def conj(self, copy: bool = True) -> Self:
        return self.with_data(Tensor._of(build.conj(self.data._node)))

    conjugate = conj

    @property
    def real(self) -> Self:
        return self.with_data(self.data.real)

    @property
    def imag(self) -> Self:
        return self.with_data(self.data.imag)

    def _axis(self, axis: Any) -> int | None:
        """The one axis to reduce, or None for all."""
        axes = shapes.as_axes(axis, self.ndim)
        return None if len(axes) == self.ndim else axes[0]

    def sum(self, axis: Any = None, dtype: Any = None, out: None = None) -> Tensor:
        """`out` is there for `numpy.sum`, and must be None."""
        _refuse(out)
        return Tensor._of(elementwise.total(self._entries, self._axis(axis), dtype))

    def mean(self, axis: Any = None, dtype: Any = None, out: None = None) -> Tensor:
        """Over all the elements, stored or not."""
        count = math.prod(self.shape[each] for each in shapes.as_axes(axis, self.ndim))
        mean = self.sum(axis, floating(self.data._node), out) / count
        return mean if dtype is None else mean.astype(dtype)

    def _extreme(self, combine: Op, axis: Any, out: None, explicit: bool) -> Any:
        _refuse(out)
        best = elementwise.extreme(combine, self._entries, self._axis(axis), explicit)
        return _filled_vector(best) if best.shape else Tensor._of(best)

    def max(self, axis: Any = None, out: None = None, *, explicit: bool = False) -> Any:
        """With the zeros that are not stored, unless `explicit`. Along an axis, it is sparse."""
        return self._extreme(Op.MAXIMUM, axis, out, explicit)

    def min(self, axis: Any = None, out: None = None, *, explicit: bool = False) -> Any:
        """As `max`."""
        return self._extreme(Op.MINIMUM, axis, out, explicit)

    def _place_of(self, combine: Op, axis: Any, out: None, explicit: bool) -> Tensor:
        _refuse(out)
        return elementwise.place_of_extreme(combine, self._entries, self._axis(axis), explicit)

    def argmax(self, axis: Any = None, out: None = None, *, explicit: bool = False) -> Tensor:
        """The first place of `max`. With no axis, it counts along the rows."""
        return self._place_of(Op.MAXIMUM, axis, out, explicit)

    def argmin(self, axis: Any = None, out: None = None, *, explicit: bool = False) -> Tensor:
        """As `argmax`."""
        return self._place_of(Op.MINIMUM, axis, out, explicit)

    def count_nonzero(self, axis: Any = None) -> Tensor:
        return _unary(lambda data: data != 0)(self).sum(axis)

    def nonzero(self) -> tuple[Tensor, ...]:
        """The coordinates of the entries that are not zero. It realizes which those are."""
        sides = self._entries.without_zeros().pattern.sides[-self.ndim :]
        return tuple(as_index_tensor(side.coords).copy() for side in sides)

    def diagonal(self, k: int = 0) -> Tensor:
        if self.ndim != 2:
            raise ValueError("only a matrix has a diagonal")
        return Tensor._of(selection.diagonal(self._entries, k))

    def trace(self, offset: int = 0) -> Tensor:
        return self.diagonal(offset).sum()

    def setdiag(self, values: TensorLike, k: int = 0) -> None:
        """Replaces a diagonal, or as much of it as there are values."""
        new, length = asarray(values).astype(self.dtype), self.diagonal(k).size
        new = new[:length] if new.ndim else functions.broadcast_to(new, (length,))
        (rows, columns), steps = self._pattern.coordinates(), np.arange(new.size)
        is_kept = (columns - rows != k) | (np.minimum(rows, columns) >= new.size)
        rows = np.concatenate([rows[is_kept], steps - min(k, 0)])
        columns = np.concatenate([columns[is_kept], steps + max(k, 0)])
        data = functions.concat([Tensor._of(self._entries.at(np.flatnonzero(is_kept))), new])
        listed = Entries.listed(self._pattern.shape, rows, columns, data._node)
        self._become(listed.in_format(self.format))

    def reshape(self, *shape: Any, order: str = "C") -> coo_array:
        if order not in ("C", "F"):
            raise ValueError(f"order must be 'C' or 'F', not {order!r}")
        new = shapes.reshaped(self.shape, shape[0] if len(shape) == 1 else shape)
        lengths, axis = as_matrix_shape(new), int(order == "F")
        coords = np.divmod(self._pattern.keys(axis), max(1, lengths[1 - axis]))
        listed = Entries.listed(lengths, coords[axis], coords[1 - axis], self.data._node)
        found: coo_array = self._of(listed, is_vector=len(new) == 1)
        return found

    def __getitem__(self, key: Any) -> Any:
        """Integers, slices, masks and arrays of integers. Two arrays pick elements, in pairs."""
        if isinstance(key, sparray) or (isinstance(key, Tensor | np.ndarray) and _is_full(key)):
            if key.shape != self.shape:
                raise IndexError(f"a mask of shape {key.shape} does not fit shape {self.shape}")
            key = key.nonzero()
        key = [*(0,) * (2 - self.ndim), *_for_each_axis(key, self.ndim)]
        lines = list(map(selection.as_lines, key, self._pattern.shape))
        is_slice = [isinstance(each, slice) for each in key]
        is_outer = (
            lines[0].shape[1:] == (1,) and lines[1].shape[:-1] in ((), (1,)) and lines[1].ndim
        )
        if not (any(is_slice) or is_outer or lines[0].ndim + lines[1].ndim == 1):
            try:
                rows, columns = np.broadcast_arrays(*lines)
            except ValueError:
                raise IndexError(f"cannot pair {[each.shape for each in lines]}") from None
            return Tensor._of(selection.elements(self._entries, rows, columns))
        if not is_outer and max(each.ndim for each in lines) > 1:
            raise IndexError("the result would have more than two axes")
        whole = (flag and entry == _WHOLE for flag, entry in zip(is_slice, key, strict=True))
        found = selection.block(self._entries, [*map(_unless, whole, lines)])
        if lines[0].ndim and lines[1].ndim:
            return self._of(found)
        return self._of((found.T if lines[0].ndim else found).in_format("coo"), is_vector=True)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            "the places of a sparse array are fixed; write to its data, use setdiag(), "
            "or add another sparse array"
        )


def _unless(is_whole: bool, lines: Any) -> Any:
    return None if is_whole else lines


def _is_full(key: Any) -> bool:
    return bool(key.ndim == 2 and key.dtype == bool)


def _for_each_axis(key: Any, rank: int) -> list[Any]:
    entries = list(key) if isinstance(key, tuple) else [key]
    place = next((n for n, each in enumerate(entries) if each is Ellipsis), len(entries))
    del entries[place : place + 1]
    if len(entries) > rank:
        raise IndexError(f"{len(entries)} indices are too many for {rank} axes")
    return [*entries[:place], *[_WHOLE] * (rank - len(entries)), *entries[place:]]


def _filled_vector(values: Node) -> coo_array:
    return coo_array((Tensor._of(values), (np.arange(values.size),)), values.shape)


class CompressedArray(sparray):
    @property
    def indices(self) -> Tensor:
        """The column of each entry in CSR, or its row in CSC."""
        return as_index_tensor(self._pattern.sides[1 - self._pattern.major].coords)

    @property
    def indptr(self) -> Tensor:
        """Where the entries of each row begin in CSR, or those of each column in CSC."""
        return as_index_tensor(self._pattern.sides[self._pattern.major].runs.pointers)

    @property
    def has_sorted_indices(self) -> bool:
        return bool((np.diff(self._pattern.keys(self._pattern.major)) >= 0).all())

    def sort_indices(self) -> None:
        """Sorts the entries of each line, and keeps those that share a place."""
        if not self.has_sorted_indices:
            self._become(self._entries.along(1 - self._pattern.major).along(self._pattern.major))


class csr_array(CompressedArray):
    """Compressed rows, which multiply fastest. `arg1` is a dense or sparse array, ours or SciPy's,
    a shape, `(data, (rows, columns))` or `(data, indices, indptr)`.
    """

    format = "csr"


class csc_array(CompressedArray):
    """Compressed columns. It is made as a `csr_array` is."""

    format = "csc"


class coo_array(sparray):
    """A list of entries in any order. `arg1` is an array, a shape or `(data, (rows, columns))`."""

    format = "coo"

    @property
    def coords(self) -> tuple[Tensor, ...]:
        return tuple(as_index_tensor(side.coords) for side in self._pattern.sides[-self.ndim :])

    @property
    def row(self) -> Tensor:
        return as_index_tensor(self._pattern.sides[0].coords)

    @property
    def col(self) -> Tensor:
        return self.coords[-1]
