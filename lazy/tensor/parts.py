"""Reads and writes the parts of an immediate array, by NumPy's own indexing."""

from __future__ import annotations

import math
import operator
from typing import Any, cast
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from lazy.graph import dtypes
from lazy.handle import Handle
from lazy.handle.aliases import Gradient, SharedStorage, View
from lazy.handle.allowance import allowance, stop_to_view
from lazy.handle.heat import SMALL_ELEMENTS
from lazy.handle.kinds import quiet
from lazy.scheduler.atomic import is_deferring
from lazy.scheduler.lock import lock
from lazy.semantics import views
from lazy.semantics.strides import Order
from lazy.semantics.views import Path, Reshape, Select, Step
from lazy.tensor.alike import plain
from lazy.tensor.shortcuts import REFUSALS, holding, value_of

TRANSPOSED = object()  # The key of `x.T`.
_MOST_KEYS = 3  # A deeper view has a path, in which steps are merged.
_BOUNDS = frozenset({int, type(None)})
_TO_BASE, _new, _ndarray, _int64 = Gradient.TO_BASE, object.__new__, np.ndarray, np.int64


class KeyedView(View):
    """One that a key or a step gives of NumPy's array. Its path waits until a graph needs it."""

    __slots__ = ("_path", "depth", "key", "order", "parent", "source")

    key: Any
    parent: View | None  # That of the tensor which was indexed.
    source: Handle  # That tensor, which keeps the base alive.
    order: Order

    @property
    def path(self) -> Path:  # type: ignore[override]
        if not hasattr(self, "_path"):
            path, key = self.parent.path if self.parent else Path(order=self.order), self.key
            shape = path.steps[-1].shape if path.steps else self.storage.shape
            if key is TRANSPOSED:
                step: Step = views.permutation(shape, tuple(range(len(shape))[::-1]))
            elif isinstance(key, Select | Reshape):
                step = key
            else:
                step = cast(Select, views.select(shape, key if type(key) is tuple else (key,)))
            self._path: Path = path.then(step)
        return self._path

    def locate(self, array: NDArray[Any]) -> NDArray[Any]:
        if self.parent:
            array = self.parent.locate(array)
        key = self.key
        if isinstance(key, Select | Reshape):
            return key.locate(array)
        return array.T if key is TRANSPOSED else array[key]


def read(tensor: Any, key: Any) -> Any:
    """`tensor[key]`, or None if that needs the graph."""
    if (array := tensor._value) is None:
        array = tensor._values()
    if type(array) is not _ndarray:
        return None
    if key is TRANSPOSED:
        return view_of(tensor, array, key, array.T)
    if type(key) is Select or type(key) is Reshape:
        if (view := view_of(tensor, array, key, key.locate(array))) is not None:
            view._is_permuted = tensor._is_permuted or (type(key) is Select and bool(key.order))
        return view
    try:
        key, picks = _for_numpy(key, array)
        part = array[key]
    except REFUSALS:
        return None
    if picks or type(part) is not _ndarray:
        return holding(part, tensor._kind)
    return view_of(tensor, array, key, part)


def view_of(tensor: Any, array: NDArray[Any], key: Any, part: NDArray[Any]) -> Any:
    """The view for the `part` that a key gives of a tensor's array, or None if it needs a path."""
    if not (size := part.size):
        return holding(part.copy(), tensor._kind)  # Nothing can be written to it.
    keyed, kind = _new(KeyedView), tensor._kind
    keyed.key, keyed.source = key, tensor
    keyed.parent = parent = tensor._view
    if not (rank := part.ndim) or (parent is not None and parent.depth >= _MOST_KEYS):
        return None
    if parent is None:
        keyed.storage = storage = tensor._spare_storage or _storage_of(tensor, array)
        keyed.gradient, keyed.depth, keyed.order = _TO_BASE, 1, tensor._order
    else:
        keyed.storage = storage = parent.storage
        keyed.gradient, keyed.depth = parent.gradient, parent.depth + 1
    view = _new(plain.tensor)
    view._view, view._value = keyed, part
    view._kind = kind.vector if rank == 1 and size <= SMALL_ELEMENTS else kind.like(part)
    if size > SMALL_ELEMENTS:
        stop_to_view(size)
    storage.immediate[id(view)] = storage.latest = ref(view)
    if tensor._value is not array:  # Another thread has frozen it before it could know of the view.
        view._value = None
    if tensor._is_permuted or key is TRANSPOSED:
        view._is_permuted = True
    if tensor._read_only:
        view._read_only = tensor._read_only
    return view


def _storage_of(base: Any, array: NDArray[Any]) -> SharedStorage:
    storage: SharedStorage | None = base._storage()
    if storage is None:
        storage = base._spare_storage = SharedStorage(array, base)
        storage.dtype, base._storage = base._kind.dtype, ref(storage)
    storage.has_keyed_views = True
    return storage


def written(tensor: Any, key: Any, operand: Any) -> bool:
    """Does `tensor[key] = operand`, unless that needs the graph."""
    kind, view = tensor._kind, tensor._view
    if tensor._read_only or kind is kind.scalar:
        return False
    if _is_part(operand, tensor, key):  # The second half of `x[i] += 1`.
        return True
    if (found := value_of(operand)) is None:
        return False
    if (value := found[0]) is None or (kind.dtype.kind != "c" and _is_complex(value)):
        return False
    if value is operand and isinstance(value, np.integer):
        value = int(value)  # As with Python's, it is an error if it does not fit.
    if (
        type(value) is _ndarray
        and isinstance(operand, Handle)
        and operand._root() is tensor._root()
    ):
        value = value.copy()  # NumPy misses an overlap under a mask or a step.
    with lock:  # Another thread may be freezing the array, which a view would not notice.
        try:
            if (array := tensor._value) is None and (array := tensor._values()) is None:
                return False
            key, picks = _for_numpy(key, array)
            if type(value) is list or type(value) is tuple:  # An error must not leave half written.
                value = quiet().run(np.array, value, array.dtype)
            if kind is kind.large and not (picks or _is_affordable(array[key])):
                return False
            if not array.flags.writeable:
                (view.storage.base() if view else tensor)._thaw()
                tensor._values()
            # No call comes between fetching the array and writing, so no signal's handler does.
            quiet().run(operator.setitem, tensor._value, key, value)
        except REFUSALS:
            return False
    return True


def updated_in_place(tensor: Any, ufunc: np.ufunc, operand: Any) -> bool:
    """Does `tensor += operand` or its like for floats of one dtype, unless that needs the graph."""
    if tensor._read_only or tensor._kind.dtype.kind != "f" or is_deferring():
        return False
    if (found := value_of(operand)) is None:
        return False
    with lock:
        try:
            if (array := tensor._values()) is None or not _is_affordable(array):
                return False
            if not array.flags.writeable:
                (tensor._view.storage.base() if tensor._view else tensor)._thaw()
                tensor._values()
            quiet().run(ufunc, tensor._value, found[0], tensor._value)
        except REFUSALS:
            return False
    return True


def _is_part(operand: Any, tensor: Any, key: Any) -> bool:
    """Whether the operand is the immediate view that the key gives of the tensor."""
    if type(operand) is not plain.tensor or type(view := operand._view) is not KeyedView:
        return False
    if view.source is not tensor or view.parent is not tensor._view or operand._value is None:
        return False
    try:
        key, picks = _for_numpy(key, tensor._value)
    except REFUSALS:
        return False
    return not picks and type(key) is type(view.key) and bool(key == view.key)


def _is_affordable(part: Any) -> bool:
    return type(part) is not _ndarray or part.size <= SMALL_ELEMENTS or allowance.spends(part.size)


def _is_complex(value: Any) -> bool:
    if type(value) is _ndarray:
        return bool(value.dtype.kind == "c")
    return type(value) not in (float, int) and bool(np.iscomplexobj(value))


def _for_numpy(key: Any, array: NDArray[Any]) -> tuple[Any, bool]:
    """A key of plain values that cannot change, and whether it has arrays and so gives a copy.

    For one that needs the graph, it raises one of `REFUSALS`.
    """
    if type(key) is plain.tensor and type(key._value) is _int64:
        return key._value, False
    entries = key if type(key) is tuple else (key,)
    for entry in entries:
        if type(entry) is slice:
            if (
                type(entry.start) in _BOUNDS
                and type(entry.stop) in _BOUNDS
                and type(entry.step) in _BOUNDS
            ):
                continue
        elif type(entry) is int or entry is None or entry is Ellipsis:
            continue
        break
    else:
        return key, False
    fixed, arrays = [], []
    for entry in entries:
        fixed.append(entry if type(entry) is int else (entry := _entry_for_numpy(entry)))
        if type(entry) is _ndarray:
            arrays.append(entry)
    if arrays and not _picks_few(array, fixed, arrays):
        raise OverflowError
    return tuple(fixed), bool(arrays)


def _entry_for_numpy(entry: Any) -> Any:
    if type(entry) is plain.tensor and type(entry._value) is _int64:
        return entry._value
    if entry is None or entry is Ellipsis:
        return entry
    if type(entry) is slice:
        bounds = entry.start, entry.stop, entry.step
        return slice(*[None if each is None else operator.index(each) for each in bounds])
    found = value_of(entry)
    if found and isinstance(found[0], np.integer):
        return int(found[0])
    indices = np.asarray(found and found[0])
    if not indices.ndim or indices.dtype.kind not in "iub":
        raise IndexError
    if indices.dtype == dtypes.uint64 and (indices >> 63).any():
        raise IndexError  # NumPy would count it from the end.
    return indices


def _picks_few(array: NDArray[Any], entries: list[Any], arrays: list[NDArray[Any]]) -> bool:
    if any(each.dtype == dtypes.bool_ for each in arrays):
        return len(arrays) == 1 and array.size <= SMALL_ELEMENTS
    one = array[tuple([0 if type(each) is _ndarray else each for each in entries])]
    count = math.prod(np.broadcast(*arrays).shape) if len(arrays) > 1 else arrays[0].size
    return bool(one.size * count <= SMALL_ELEMENTS)
