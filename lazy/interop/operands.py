"""Reads what users pass for an array, an operand or an index as nodes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.handle import Handle
from lazy.scheduler.atomic import is_deferring
from lazy.semantics import promotion
from lazy.semantics.conversion import from_host
from lazy.semantics.promotion import Operand

# A tensor, or anything that `asarray` takes.
TensorLike: TypeAlias = Any
_PRECISE = (dtypes.float64, dtypes.complex128)


def node_of(obj: TensorLike, python_floats: DType | None = None) -> Node:
    if isinstance(obj, Handle):
        return obj._node
    if holds_tensor(obj):
        precision = python_floats or _precision_among(obj)
        pieces = promotion.joined([node_of(each, precision) for each in obj])
        return build.concat([build.reshape(each, (1, *each.shape)) for each in pieces], 0)
    return from_host(obj, python_floats=python_floats)


def nodes_of(*objects: TensorLike) -> list[Node]:
    """Arrays that are used together, so that Python floats keep their digits beside float64."""
    if len(nodes := [each._node for each in objects if isinstance(each, Handle)]) == len(objects):
        return nodes
    precision = _precision_among(objects)
    return [node_of(each, precision) for each in objects]


def _precision_among(objects: Iterable[TensorLike]) -> DType | None:
    """Beside float64, Python floats are float64 even on a device whose default is float32."""
    for each in objects:
        if isinstance(each, Handle | np.ndarray):
            if each.dtype in _PRECISE:
                return dtypes.weak_float64
        elif holds_tensor(each) and _precision_among(each):
            return dtypes.weak_float64
    return None


def is_array_like(obj: object) -> bool:
    if isinstance(obj, (Handle, int, float, complex, np.generic, np.ndarray)):
        return True
    if isinstance(obj, Sequence):
        return not isinstance(obj, str)
    if getattr(obj, "__array_ufunc__", True) is None:  # NumPy's sign that it has its own operators.
        return False
    return any(hasattr(obj, name) for name in ("__array__", "__array_interface__", "shape"))


def is_scipy_sparse(obj: object) -> bool:
    scipy = sys.modules.get("scipy.sparse")
    return scipy is not None and bool(scipy.issparse(obj))


def holds_tensor(obj: object) -> bool:
    """Whether nested lists have a tensor in them, which NumPy would realize and detach."""
    if not isinstance(obj, list | tuple):
        return False
    kinds = set(map(type, obj))
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return any(issubclass(kind, Handle) for kind in kinds) or (
        nested and any(map(holds_tensor, obj))
    )


def operands_of(*objects: TensorLike) -> list[Operand]:
    """Nodes, except that numbers stay numbers, which take their dtype from the others."""
    operands: list[Operand] = []
    typed: dict[int, DType] = {}
    for obj in objects:
        if isinstance(obj, Handle):
            operands.append(obj._node)
        elif isinstance(obj, np.generic):
            if not isinstance(obj, float | complex):
                typed[len(operands)] = dtypes.as_dtype(obj.dtype)
            operands.append(obj.item())
        elif isinstance(obj, int | float | complex):
            operands.append(obj)
        else:
            operands.append(node_of(obj, _precision_among(objects)))
    return _with_own_dtypes(operands, typed) if typed else operands


def _with_own_dtypes(operands: list[Operand], typed: dict[int, DType]) -> list[Operand]:
    """NumPy's scalars promote as its arrays do, unless there is a float tensor among them."""
    if any(isinstance(each, Node) and each.dtype in dtypes.INEXACT for each in operands):
        return operands
    dtype = promotion.joined_dtype(
        [build.number(x, (), typed[n]) if n in typed else x for n, x in enumerate(operands)]
    )
    if dtype is promotion.common_dtype(operands):
        return operands  # Plain numbers have the cheaper formulas.
    return [
        build.number(x, (), dtype if typed[n] in dtypes.INEXACT else typed[n]) if n in typed else x
        for n, x in enumerate(operands)
    ]


def stored_as(dtype: DType, value: TensorLike) -> Operand:
    """A value that is to be written in this dtype, to which Python's floats are rounded once."""
    if isinstance(value, Handle):
        return value._node
    if type(value) is float or type(value) is int:
        return value
    if isinstance(value, np.generic):
        dtypes.as_dtype(value.dtype)
        value = value.item()
    if not isinstance(value, list | tuple):
        return operands_of(value)[0]
    return (
        node_of(value, python_floats_for(dtype)) if holds_tensor(value) else from_host(value, dtype)
    )


def python_floats_for(dtype: DType | None) -> DType | None:
    """How to read the Python floats in a list of tensors that will be cast to this dtype."""
    return dtypes.float64 if dtype is not None and dtype in _PRECISE else None


def key_of(key: Any) -> Sequence[Any]:
    entries = key if isinstance(key, tuple) else (key,)
    for each in entries:
        if type(each) is not slice and type(each) is not int and each is not Ellipsis:
            return list(map(_as_entry, entries))
    return entries


def _as_entry(entry: Any) -> Any:
    if isinstance(entry, Handle):
        is_known = isinstance(entry._value, np.integer) and not is_deferring()
        return int(entry._value) if is_known else entry._node
    return node_of(entry) if holds_tensor(entry) else entry


def as_gradient_for(output: Node, gradient: TensorLike, name: str = "gradient") -> Node:
    node = node_of(gradient, python_floats_for(output.dtype))
    if node.shape != output.shape:
        raise ValueError(f"expected a {name} of shape {output.shape}, but got {node.shape}")
    return build.cast(node, output.dtype)
