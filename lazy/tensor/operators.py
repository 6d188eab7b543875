"""Makes the methods behind Python's binary operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from lazy.graph import dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.handle import Handle
from lazy.interop.operands import TensorLike, is_array_like, operands_of
from lazy.semantics import arithmetic, promotion
from lazy.semantics.arithmetic import Operand, elementwise
from lazy.semantics.conversion import from_host
from lazy.tensor.gradients import Differentiable

_Binary: TypeAlias = Callable[[Any, Any], Node]
_Operator: TypeAlias = Callable[[Any, TensorLike], Any]

_NARROW_KINDS = (dtypes.INTEGERS, {dtypes.bool_})


def method_of(function: _Binary | Op, *, reflected: bool = False) -> _Operator:
    compute = partial(elementwise, function) if isinstance(function, Op) else function

    def method(self: Differentiable[Any], other: TensorLike) -> Any:
        left = self._node
        if isinstance(other, Handle):
            right: Operand = other._node
        elif type(other) in (float, int):
            right = other
        elif is_array_like(other):
            right = operands_of(self, other)[1]
        else:
            return NotImplemented
        return self._plain._of(compute(right, left) if reflected else compute(left, right))

    return method


def forms_of(function: _Binary | Op) -> tuple[_Operator, _Operator, _Operator]:
    """An operator's plain, reflected and in-place methods."""
    plain = method_of(function)
    compute = partial(elementwise, function) if isinstance(function, Op) else function
    update = method_of(lambda left, right: compute(left, promotion.updating(left.dtype, right)))

    def in_place(self: Differentiable[Any], other: TensorLike) -> Any:
        if self._is_scalar:  # NumPy's scalars never change.
            return plain(self, other)
        result = update(self, other)
        if result is NotImplemented:
            return result
        if result.shape != self.shape:
            raise ValueError(f"a result of shape {result.shape} does not fit in {self.shape}")
        if any(result.dtype not in kind and self.dtype in kind for kind in _NARROW_KINDS):
            raise TypeError(f"a result of dtype {result.dtype} does not fit in {self.dtype}")
        self._assign(arithmetic.converted(result._node, self.dtype))
        return self

    return plain, method_of(function, reflected=True), in_place


def matmul(left: Operand, right: Operand) -> Node:
    return arithmetic.matmul(*(x if isinstance(x, Node) else from_host(x) for x in (left, right)))
