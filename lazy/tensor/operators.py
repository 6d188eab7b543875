"""Makes the methods behind Python's binary operators."""

from __future__ import annotations

import importlib
import math
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from lazy.graph import dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.handle import Handle
from lazy.handle.heat import SCALAR, SMALL_ELEMENTS
from lazy.handle.kinds import ValueKind, quietly
from lazy.interop.operands import TensorLike, is_array_like, is_scipy_sparse, operands_of
from lazy.scheduler.atomic import is_deferring
from lazy.semantics import arithmetic, promotion
from lazy.semantics.arithmetic import Operand
from lazy.semantics.conversion import from_host
from lazy.tensor import parts
from lazy.tensor.alike import alike, plain
from lazy.tensor.gradients import Differentiable
from lazy.tensor.shortcuts import REFUSALS, Shortcut, broadcast_size, holding, refuse_long_sum

_Binary: TypeAlias = Callable[[Any, Any], Any]
_Operator: TypeAlias = Callable[[Any, TensorLike], Any]

_NARROW_KINDS = (dtypes.INTEGERS, {dtypes.bool_})
_ARITHMETIC: dict[object, np.ufunc] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
}
_COMMUTATIVE = (operator.add, operator.mul, broadcast_size)
_new = object.__new__


def method_of(
    function: _Binary | Op,
    in_numpy: _Binary,
    *,
    reflected: bool = False,
    is_elementwise: bool = True,
) -> _Operator:
    """`function` builds the node. `in_numpy` gives the value, from the tensor's and the other's."""
    compute = arithmetic.binary(function) if isinstance(function, Op) else function

    def deferred(self: Differentiable[Any], other: TensorLike) -> Any:
        left, may_reorder = self._node, self._is_permuted
        if isinstance(other, Handle):
            right: Operand = other._node
            may_reorder = may_reorder or other._is_permuted
        elif type(other) is float or type(other) is int:
            right = other
        elif not is_elementwise and is_scipy_sparse(other):
            matrix = importlib.import_module("lazy.sparse.arrays").as_sparse(other)
            return matrix @ self if reflected else self @ matrix
        elif is_array_like(other):
            right, may_reorder = operands_of(self, other)[1], True
        else:
            return NotImplemented
        result = self._plain._of(compute(right, left) if reflected else compute(left, right))
        if not left.shape and not result.shape:
            result._touch(SCALAR)
        return result._ordered_like(self, other) if may_reorder and is_elementwise else result

    growth = broadcast_size if is_elementwise else product_size
    growth = _reflected(growth) if reflected else growth
    shortcut = Shortcut(deferred, in_numpy, growth)
    op: Any = function if function in _ARITHMETIC else None
    known: dict[ValueKind | None, dict[object, ValueKind | None]] = defaultdict(dict)

    def method(self: Differentiable[Any], other: TensorLike) -> Any:
        own = self._kind
        if (given := type(other)) is plain.tensor:
            if (given := other._kind) is None and own is None:
                is_plain = op and not other._is_permuted
                result = alike(op, self, other._node, reflected) if is_plain else None
                return deferred(self, other) if result is None else result
            right = other._value
        elif own is None:
            is_plain = op and (given is float or given is int)
            result = alike(op, self, other, reflected) if is_plain else None
            return deferred(self, other) if result is None else result
        else:
            right = other
        # The shortcut, inlined: beside NumPy's 50 ns for two scalars, every call shows.
        kind, left = known[own].get(given), self._value
        if kind is not None and left is not None and right is not None and not is_deferring():
            try:
                if kind.is_flat:
                    result = _new(plain.tensor)
                    result._value = quietly(in_numpy, left, right)
                    result._kind = kind
                    result._view = None
                    return result
                is_alike = is_elementwise and getattr(right, "shape", ()) in ((), left.shape)
                if is_alike or growth(left, right) <= SMALL_ELEMENTS:
                    return holding(quietly(in_numpy, left, right), kind)
            except REFUSALS:
                pass
        if not any(type(each) is ValueKind and each is each.large for each in (own, given)):
            known[own][given] = shortcut.results.get((own, given))
        return shortcut((self, other), {}) if is_array_like(other) else NotImplemented

    return method


def forms_of(function: _Binary | Op, in_numpy: _Binary) -> tuple[_Operator, _Operator, _Operator]:
    """An operator's plain, reflected and in-place methods."""
    is_elementwise = function is not matmul
    forward = method_of(function, in_numpy, is_elementwise=is_elementwise)
    compute = arithmetic.binary(function) if isinstance(function, Op) else function
    update = method_of(
        lambda x, y: compute(x, promotion.updating(x.dtype, y)),
        in_numpy,
        is_elementwise=is_elementwise,
    )

    ufunc = _ARITHMETIC.get(function)

    def in_place(self: Differentiable[Any], other: TensorLike) -> Any:
        kind = self._kind
        if kind is kind.scalar if kind else self._is_scalar:  # NumPy's scalars never change.
            return forward(self, other)
        is_same = type(other) is float or getattr(other, "dtype", None) is self.dtype
        if is_same and kind and ufunc and parts.updated_in_place(self, ufunc, other):
            return self
        result = (forward if is_same else update)(self, other)
        if result is NotImplemented:
            return result
        if (shape := result.shape) != self.shape:
            raise ValueError(f"a result of shape {shape} does not fit in {self.shape}")
        found, dtype = result.dtype, self.dtype
        if found is not dtype and any(
            found not in each and dtype in each for each in _NARROW_KINDS
        ):
            raise TypeError(f"a result of dtype {found} does not fit in {dtype}")
        if self._kind is None or is_deferring() or not parts.written(self, ..., result):
            self._assign(arithmetic.converted(result._node, dtype))
        return self

    backward = method_of(
        function, _reflected(in_numpy), reflected=True, is_elementwise=is_elementwise
    )
    return forward, backward, in_place


def _reflected(function: _Binary) -> _Binary:
    if function in _COMMUTATIVE:
        return function
    # Python's complex would take a float64 scalar for a float, and give a complex of its own.
    return lambda own, other: function(other, np.asarray(own) if type(other) is complex else own)


def matmul(left: Operand, right: Operand) -> Node:
    return arithmetic.matmul(*(x if isinstance(x, Node) else from_host(x) for x in (left, right)))


def product_size(left: Any, right: Any) -> int:
    """At least the elements of a matrix product."""
    refuse_long_sum(left, terms := left.shape[-1])
    size = int(left.size * right.size // max(1, terms * right.shape[-2:][0]))
    # Without BLAS, each product takes as long as an element does.
    return (
        size * terms
        if left.size + right.size > SMALL_ELEMENTS and left.dtype.kind in "iub"
        else size
    )


def power_in_numpy(base: Any, exponent: Any) -> Any:
    """With the formulas that `arithmetic.power` has for some exponents."""
    is_number = type(exponent) is int or type(exponent) is float  # NumPy's may widen the base.
    if is_number and getattr(base, "dtype", None) in dtypes.FLOATS:
        if exponent in (2, 3):
            return base * base if exponent == 2 else base * base * base
        if exponent in (0.5, -1):
            return np.sqrt(base) if exponent > 0 else 1 / base
    return np.power(base, exponent)


def floor_divide_in_numpy(dividend: Any, divisor: Any) -> Any:
    """With an infinite operand it is the plain quotient, as in `arithmetic.floor_divide`."""
    quotient = operator.floordiv(dividend, divisor)
    if quotient.dtype.kind != "f" or (not quotient.ndim and math.isfinite(dividend + divisor)):
        return quotient
    return np.where(np.isinf(dividend) | np.isinf(divisor), dividend / divisor, quotient)[()]
