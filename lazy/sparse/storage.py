"""What a sparse array stores, and its conversions."""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from lazy.functions.creation import asarray
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape
from lazy.semantics.shapes import as_shape
from lazy.sparse.arguments import parsed
from lazy.sparse.entries import Entries
from lazy.sparse.patterns import FORMATS, Sparsity, on_host
from lazy.tensor import Tensor, TensorLike

_CLASSES: dict[str, Any] = {}  # By format.


class SparseStorage:
    """What a sparse array is, apart from its arithmetic."""

    format: ClassVar[str]
    _pattern: Sparsity
    _data: Tensor
    _shape: Shape

    __array_ufunc__ = None  # So that arrays and tensors leave their operators to this class.

    def __init_subclass__(cls) -> None:
        if "format" in vars(cls):
            _CLASSES.setdefault(cls.format, cls)

    def __init__(self, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> None:
        if not hasattr(self, "format"):
            raise TypeError("make a csr_array, a csc_array or a coo_array")
        if isinstance(arg1, SparseStorage):
            pattern, data, own = arg1._pattern, asarray(arg1.data, dtype), arg1.shape
        else:
            pattern, data, own = parsed(arg1, shape, dtype, self.format)
        if shape is not None and as_shape(shape) != own:
            raise ValueError(f"an array of shape {own} cannot be given the shape {shape}")
        if len(own) == 1 and self.format == "csc":
            raise ValueError("a csc_array has two axes; use a csr_array or a coo_array")
        self._pattern, node = Entries(pattern, data._node).in_format(self.format)
        self._data, self._shape = data if node is data._node and not copy else Tensor._of(node), own

    @staticmethod
    def _of(entries: Entries, *, is_vector: bool = False, data: Tensor | None = None) -> Any:
        """`data` is a tensor to share, which has the entries' node."""
        array = object.__new__(_CLASSES[entries.pattern.format])
        array._pattern, array._shape = entries.pattern, entries.shape[is_vector:]
        array._data = Tensor._of(entries.data) if data is None else data
        return array

    def _like(self, entries: Entries, data: Tensor | None = None) -> Self:
        found: Self = self._of(entries, is_vector=self.ndim == 1, data=data)
        return found

    @property
    def _entries(self) -> Entries:
        return Entries(self._pattern, self._data._node)

    def _become(self, entries: Entries) -> None:
        if entries.data is not self._data._node:
            self._pattern, self._data = entries.pattern, Tensor._of(entries.data)

    @property
    def data(self) -> Tensor:
        """The value of each entry. It may be written, replaced, or need a gradient."""
        return self._data

    @data.setter
    def data(self, values: TensorLike) -> None:
        if (data := asarray(values)).shape != self._data.shape:
            raise ValueError(f"{self.nnz} entries cannot take data of shape {data.shape}")
        self._data = data

    def with_data(self, data: TensorLike) -> Self:
        """The same places with other values. Nothing is checked or sorted again."""
        other = self._like(self._entries, self._data)
        other.data = data
        return other

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def nnz(self) -> int:
        """The number of entries, with any that are zero or share a place."""
        return self._data.size

    size = nnz

    @property
    def has_canonical_format(self) -> bool:
        """Whether the entries are sorted, and no two share a place."""
        return self._pattern.merged(self._pattern.major)[1] is None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}{list(self.shape)} with {self.nnz} entries>"

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a sparse array is not made dense unasked; call toarray() or to_scipy()")

    def __reduce__(self) -> tuple[Any, ...]:
        coords = tuple(on_host(side.coords) for side in self._pattern.sides)
        return _unpickled, (self.format, self._pattern.shape, coords, self._data, self.ndim == 1)

    def copy(self) -> Self:
        """An array that later writes to this one's data do not reach. No data moves."""
        return self._like(self._entries)

    def realize(self) -> Self:
        """Computes the data now."""
        self._data.realize()
        return self

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Self:
        """Entries that share a place are summed first."""
        if not np.can_cast(self.dtype, dtype, casting):  # type: ignore[arg-type]
            raise TypeError(
                f"cannot cast {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}"
            )
        if self.dtype == dtypes.as_dtype(dtype):
            return self.with_data(self._data.astype(dtype)) if copy else self
        summed = self._like(self._entries.canonical())
        return summed.with_data(summed.data.astype(dtype))

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """In "csr", "csc" or "coo"."""
        if format not in (None, *FORMATS):
            raise ValueError(f"the format must be 'csr', 'csc' or 'coo', not {format!r}")
        if format in (None, self.format):
            return self.copy() if copy else self
        return _CLASSES[format](self, copy=copy)

    def tocsr(self, copy: bool = False) -> Any:
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> Any:
        return self.asformat("csc", copy)

    def tocoo(self, copy: bool = False) -> Any:
        return self.asformat("coo", copy)

    def toarray(self) -> Tensor:
        """A dense tensor."""
        return Tensor._of(build.reshape(self._entries.dense(), self.shape))

    todense = toarray

    def to_scipy(self) -> Any:
        """SciPy's array of the same format, with a copy of the values. Halves become float32."""
        import scipy.sparse

        data, pattern = self._data.astype(dtypes.accumulator(self.dtype)).numpy(), self._pattern
        if self.format == "coo":
            coords = tuple(on_host(side.coords).copy() for side in pattern.sides[-self.ndim :])
            return scipy.sparse.coo_array((data, coords), shape=self.shape)
        major, minor = pattern.sides[pattern.major], pattern.sides[1 - pattern.major]
        parts = data, on_host(minor.coords).copy(), on_host(major.runs.pointers).copy()
        return getattr(scipy.sparse, f"{self.format}_array")(parts, shape=self.shape)

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        """It shares the data. That of CSR is CSC, and the other way round."""
        if axes is not None and sorted(axes) != list(range(self.ndim)):
            raise ValueError(f"{axes} is not an order of {self.ndim} axes")
        if self.ndim == 1 or (axes is not None and axes[0] == 0):
            return self.copy() if copy else self
        return self._of(self._entries.T, data=None if copy else self._data)

    @property
    def T(self) -> Any:
        return self.transpose()

    def sum_duplicates(self) -> None:
        """Sorts the entries, and sums those that share a place."""
        self._become(self._entries.canonical())

    def eliminate_zeros(self) -> None:
        """Drops the entries that are zero. It realizes which those are."""
        self._become(self._entries.without_zeros())


def as_index_tensor(indices: Tensor) -> Tensor:
    """What users see of a pattern: SciPy's dtype, in a tensor that they cannot write."""
    signed = indices.astype(dtypes.int32 if indices.dtype == dtypes.uint32 else indices.dtype)
    return signed._frozen("the places of a sparse array are fixed; make a new one")


def _unpickled(format: str, shape: Any, coords: Any, data: Tensor, is_vector: bool) -> Any:
    pattern = Sparsity.listing(shape, *coords)._replace(format=format)
    return SparseStorage._of(Entries(pattern, data._node), is_vector=is_vector, data=data)
