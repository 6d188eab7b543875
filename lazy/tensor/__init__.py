"""`Tensor`: a deferred array, with NumPy's operators, indexing and methods."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any, Self, TypeAlias, cast

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.handle.aliases import View
from lazy.handle.heat import SMALL_ELEMENTS
from lazy.handle.state import pinned_to
from lazy.interop.operands import (
    TensorLike,
    as_gradient_for,
    holds_tensor,
    is_array_like,
    key_of,
    node_of,
    nodes_of,
    operands_of,
    stored_as,
)
from lazy.scheduler.placement.pins import as_pin
from lazy.semantics import arithmetic, promotion, reductions, shapes, strides
from lazy.semantics.arithmetic import elementwise
from lazy.semantics.shapes import Axes
from lazy.tensor import hints, operators
from lazy.tensor.alike import plain
from lazy.tensor.keywords import retried
from lazy.tensor.shortcuts import (
    broadcast_size,
    elementwise_shortcut,
    if_finite,
    in_one_float,
    shortcut,
)
from lazy.tensor.views import Viewable

__all__ = [
    "Tensor",
    "TensorLike",
    "as_gradient_for",
    "broadcast_size",
    "elementwise_shortcut",
    "holds_tensor",
    "if_finite",
    "in_one_float",
    "key_of",
    "node_of",
    "nodes_of",
    "operands_of",
    "shortcut",
    "stored_as",
]  # fmt: skip

# Named here to give them the type of a method of Tensor, which their module cannot import.
_Operator: TypeAlias = Callable[["Tensor", TensorLike], "Tensor"]
_operator: Callable[..., _Operator] = operators.method_of
_operators: Callable[..., tuple[_Operator, _Operator, _Operator]] = operators.forms_of


def _method(name: str) -> Callable[..., Any]:
    """The method that calls a function of the namespace, which is built on this module."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        function = getattr(self.__array_namespace__(), name)
        try:
            return function(self, *args, **kwargs)
        except TypeError as error:
            return retried(error, function, (self, *args), kwargs)

    method.__name__, method.__doc__ = name, f"`lazy.{name}` of this tensor."
    return method


def _calling(name: str) -> Callable[..., Any]:
    """The method of NumPy's arrays and scalars.

    Of an empty one it would warn, and a long sum of float32 would drift.
    """

    def method(value: Any, *args: Any, **options: Any) -> Any:
        is_fit = 0 < value.size <= SMALL_ELEMENTS or (value.size and value.dtype.char not in "fF")
        return getattr(value if is_fit else None, name)(*args, **options)

    return method


class Tensor(Viewable["Tensor"]):
    """An array that is computed when it is asked for. Work built on it never sees a later write."""

    def __init__(self, obj: TensorLike, *, requires_grad: bool = False) -> None:
        """A new leaf with the object's value. `asarray` is the usual way to make a tensor."""
        self._point_at(build.detach(node_of(obj)))
        self._as_array().requires_grad = requires_grad

    def detach(self) -> Tensor:
        """A copy through which no gradient flows. No data moves."""
        return self._like(build.detach(self._node))

    def _like(self, node: Node) -> Tensor:
        """A tensor that is a scalar only if this one is."""
        tensor = Tensor._of(node)
        return tensor if node.shape or self._is_scalar else tensor._as_array()

    def to(self, device: str) -> Tensor:
        """The same value pinned to a device, where what is built from it will run."""
        try:
            pin = as_pin(device)
        except (TypeError, ValueError) as error:
            if not isinstance(device, str):
                hints.add_hint_for(error, "to")
            raise
        return self._like(pinned_to(promotion.moved(self._node, pin), pin))

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        """The Array API's name for `to`."""
        if stream is not None:
            raise ValueError("each device has one stream, so none can be chosen")
        return self.to(device)

    @shortcut(lambda value, dtype: value.astype(dtype))
    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Tensor:
        """The values in another dtype. With `copy=False`, this very tensor if nothing changes."""
        wanted = dtypes.as_dtype(dtype)
        if casting != "unsafe":
            promotion.require_cast(self.dtype, wanted, casting)
        node = arithmetic.converted(self._node, wanted)
        result = (
            self if node.dtype == self.dtype and not copy else self._like(node)._ordered_like(self)
        )
        return result if order == "K" else result._laid_out(order)

    @shortcut(_calling("copy"))
    def copy(self, order: str = "C") -> Tensor:
        """A tensor that later assignments to this one do not reach. No data moves."""
        if order != "C":
            return cast(Tensor, self.__array_namespace__().copy(self, order))
        return self._like(self._node)

    def __copy__(self) -> Self:
        """A leaf's copy is a new leaf, with a gradient of its own."""
        twin = type(self)._of(self._node)._ordered_like(self)
        if not self._is_scalar:
            twin._as_array()
        if self._is_variable:
            twin._become_variable(self._node)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """In a copy of a module, a view of one of its parameters is a view of the new parameter."""
        twin, view = self.__copy__(), self._view
        base = view.storage.base() if view and not self._is_variable else None
        if view and base is not None and base._is_variable and id(base) in memo:
            view = View(memo[id(base)]._as_source()[0], view.path, view.gradient)
            twin._join(view, twin._node)
            twin._read_only = self._read_only
            twin._rebuild(view)
        return twin

    def __dir__(self) -> list[str]:
        return list({*super().__dir__()} - hints.absent_names)

    def __reduce__(self) -> tuple[Any, ...]:
        marks = dtypes.is_weak(self.dtype), self._is_variable, self._is_scalar, self._memory_order
        return _unpickled, (type(self), self.numpy(), *marks)

    __add__, __radd__, __iadd__ = _operators(Op.ADD, operator.add)
    __sub__, __rsub__, __isub__ = _operators(Op.SUBTRACT, operator.sub)
    __mul__, __rmul__, __imul__ = _operators(Op.MULTIPLY, operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(Op.DIVIDE, operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(
        arithmetic.floor_divide, operators.floor_divide_in_numpy
    )
    __mod__, __rmod__, __imod__ = _operators(Op.REMAINDER, operator.mod)
    __pow__, __rpow__, __ipow__ = _operators(arithmetic.power, operators.power_in_numpy)
    __matmul__, __rmatmul__, __imatmul__ = _operators(operators.matmul, operator.matmul)
    __and__, __rand__, __iand__ = _operators(Op.AND, operator.and_)
    __or__, __ror__, __ior__ = _operators(Op.OR, operator.or_)
    __xor__, __rxor__, __ixor__ = _operators(Op.XOR, operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(Op.LEFT_SHIFT, operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _operators(Op.RIGHT_SHIFT, operator.rshift)
    __lt__, __gt__ = (
        _operator(Op.LESS, operator.lt),
        _operator(Op.LESS, operator.gt, reflected=True),
    )
    __le__, __ge__ = (
        _operator(Op.LESS_EQUAL, operator.le),
        _operator(Op.LESS_EQUAL, operator.ge, reflected=True),
    )
    __eq__ = _operator(Op.EQUAL, operator.eq)  # type: ignore[assignment]
    __ne__ = _operator(lambda a, b: ~elementwise(Op.EQUAL, a, b), operator.ne)  # type: ignore[assignment]

    def __hash__(self) -> int:
        """A scalar is found by its value, as in NumPy. An array is by identity, as in PyTorch."""
        if self._kind is not None:
            return hash(self.item()) if self._is_scalar else object.__hash__(self)
        node = self._node
        is_value = not (node.shape or node.tracking) and self._is_scalar
        return hash(self.item()) if is_value else object.__hash__(self)

    def __divmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    @elementwise_shortcut(operator.neg, Op.NEGATIVE)
    def __neg__(self) -> Tensor:
        return Tensor._of(elementwise(Op.NEGATIVE, self._node))._ordered_like(self)

    @elementwise_shortcut(operator.pos)
    def __pos__(self) -> Tensor:
        return Tensor._of(self._node)._ordered_like(self)

    @elementwise_shortcut(abs)
    def __abs__(self) -> Tensor:
        return Tensor._of(elementwise(Op.ABS, self._node))._ordered_like(self)

    @elementwise_shortcut(operator.invert)
    def __invert__(self) -> Tensor:
        return Tensor._of(elementwise(Op.INVERT, self._node))._ordered_like(self)

    def __contains__(self, value: TensorLike) -> bool:
        return is_array_like(value) and bool((self == value).any())

    def fill(self, value: TensorLike) -> None:
        """Assigns one value to every element."""
        self[...] = value

    def sort(
        self, axis: int = -1, kind: Any = None, order: None = None, *, stable: bool | None = None
    ) -> None:
        """Sorts this tensor in place, as NumPy's method does."""
        self[...] = np.sort(cast(Any, self), operator.index(axis), kind, order, stable=stable)

    def partition(
        self, kth: Any, axis: int = -1, kind: Any = "introselect", order: None = None
    ) -> None:
        """Partitions this tensor in place, as NumPy's method does."""
        self[...] = np.partition(cast(Any, self), kth, operator.index(axis), kind, order)

    def compress(self, condition: TensorLike, axis: int | None = None, out: Any = None) -> Any:
        """`lazy.compress` of this tensor."""
        return np.compress(condition, cast(Any, self), axis, out)

    @elementwise_shortcut(lambda z: z.conjugate() if z.dtype.kind == "c" else None)
    def conj(self) -> Tensor:
        """The complex conjugate. That of a real tensor is the tensor itself."""
        return (
            self._like(build.conj(self._node))._ordered_like(self)
            if self.dtype in dtypes.COMPLEX
            else self
        )

    conjugate = conj

    @shortcut(_calling("clip"), broadcast_size)
    def clip(self, min: TensorLike = None, max: TensorLike = None) -> Tensor:
        low, high = (None if each is None else operands_of(self, each)[1] for each in (min, max))
        return Tensor._of(arithmetic.clip(self._node, low, high))._ordered_like(self, min, max)

    def _reduced(self, node: Node, axis: Axes) -> Tensor:
        result = Tensor._of(node)
        if not self._is_permuted or result.ndim in (0, 1, self.ndim):
            return result._ordered_like(self)
        left = shapes.without_axes(self._strides(self.ndim), shapes.as_axes(axis, self.ndim))
        return result._stored_in(strides.common_order(left))

    @shortcut(_calling("sum"))
    def sum(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced(reductions.total(Op.ADD, self._node, axis, dtype, keepdims), axis)

    @shortcut(_calling("prod"))
    def prod(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced(reductions.total(Op.MULTIPLY, self._node, axis, dtype, keepdims), axis)

    @shortcut(_calling("mean"))
    def mean(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced(reductions.mean(self._node, axis, dtype, keepdims), axis)

    @shortcut(if_finite(_calling("var")))
    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return self._reduced(reductions.spread(self._node, axis, ddof, keepdims, root=False), axis)

    @shortcut(if_finite(_calling("std")))
    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return self._reduced(reductions.spread(self._node, axis, ddof, keepdims, root=True), axis)

    @shortcut(_calling("max"))
    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced(reductions.reduce(Op.MAXIMUM, self._node, axis, keepdims), axis)

    @shortcut(_calling("min"))
    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced(reductions.reduce(Op.MINIMUM, self._node, axis, keepdims), axis)

    @shortcut(_calling("argmax"))
    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.position_of(Op.MAXIMUM, self._node, axis, keepdims))

    @shortcut(_calling("argmin"))
    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.position_of(Op.MINIMUM, self._node, axis, keepdims))

    @shortcut(_calling("any"))
    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced(reductions.truth(Op.MAXIMUM, self._node, axis, keepdims), axis)

    @shortcut(_calling("all"))
    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced(reductions.truth(Op.MINIMUM, self._node, axis, keepdims), axis)

    @shortcut(_calling("cumsum"))
    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Tensor:
        return Tensor._of(reductions.cumulative(Op.ADD, self._node, axis, dtype))._ordered_like(
            self
        )

    @shortcut(_calling("cumprod"))
    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Tensor:
        return Tensor._of(
            reductions.cumulative(Op.MULTIPLY, self._node, axis, dtype)
        )._ordered_like(self)

    argsort, diagonal, dot, nonzero = map(_method, ["argsort", "diagonal", "dot", "nonzero"])
    repeat, round, searchsorted = map(_method, ["repeat", "round", "searchsorted"])
    argpartition, choose, put = map(_method, ["argpartition", "choose", "put"])
    take, topk, trace = map(_method, ["take", "topk", "trace"])


def _unpickled(
    kind: type[Tensor],
    values: Any,
    is_weak: bool,
    requires_grad: bool,
    is_scalar: bool,
    order: strides.Order,
) -> Tensor:
    dtype = dtypes.weak(values.dtype) if is_weak else values.dtype
    tensor = kind(Tensor(values).astype(dtype), requires_grad=requires_grad)
    return tensor[()] if is_scalar else tensor._stored_in(order)


Tensor._plain = plain.tensor = Tensor  # type: ignore[misc]
hints.add_absent_methods(Tensor)
sys.modules[__name__].__class__ = hints.TensorPackage
