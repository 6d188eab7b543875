"""Reads what users pass for an array, an operand or an index as nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.handle import Handle
from lazy.semantics import arithmetic
from lazy.semantics.arithmetic import Operand
from lazy.semantics.conversion import from_host

# A tensor, or anything that `asarray` takes.
TensorLike: TypeAlias = Any
_PRECISE = (dtypes.float64, dtypes.complex128)


def node_of(obj: TensorLike, python_floats: DType = dtypes.float32) -> Node:
    if isinstance(obj, Handle):
        return obj._node
    if holds_tensor(obj):
        precision = _precision_among(obj, python_floats)
        pieces = [node_of(each, precision) for each in obj]
        dtype = arithmetic.common_dtype(pieces)
        rows = [build.reshape(build.cast(each, dtype), (1, *each.shape)) for each in pieces]
        return build.concat(rows, 0)
    return from_host(obj, python_floats=python_floats)


def nodes_of(*objects: TensorLike) -> list[Node]:
    """Arrays that are used together, so that Python floats keep their digits beside float64."""
    precision = _precision_among(objects)
    return [node_of(each, precision) for each in objects]


def _precision_among(objects: Iterable[TensorLike], otherwise: DType = dtypes.float32) -> DType:
    for each in objects:
        if isinstance(each, Handle | np.ndarray):
            if each.dtype in _PRECISE:
                return dtypes.float64
        elif holds_tensor(each):
            otherwise = _precision_among(each, otherwise)
    return otherwise


def is_array_like(obj: object) -> bool:
    if isinstance(obj, int | float | complex | Sequence):
        return not isinstance(obj, str)
    return any(hasattr(obj, name) for name in ("__array__", "__array_interface__", "shape"))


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
    for obj in objects:
        if isinstance(obj, Handle):
            operands.append(obj._node)
        elif isinstance(obj, np.generic):
            dtypes.as_dtype(obj.dtype)
            operands.append(obj.item())
        elif isinstance(obj, int | float | complex):
            operands.append(obj)
        else:
            operands.append(node_of(obj, _precision_among(objects)))
    return operands


def stored_as(dtype: DType, value: TensorLike) -> Operand:
    """A value that is to be written in this dtype. A list is not rounded to float32 on the way."""
    if not isinstance(value, list | tuple):
        return operands_of(value)[0]
    if holds_tensor(value):
        return node_of(value, dtypes.float64 if dtype in _PRECISE else dtypes.float32)
    return from_host(value, dtype)


def key_of(key: Any) -> list[Any]:
    entries = key if isinstance(key, tuple) else (key,)
    return [node_of(e) if isinstance(e, Handle) or holds_tensor(e) else e for e in entries]


def as_gradient_for(output: Node, gradient: TensorLike) -> Node:
    node = node_of(gradient, dtypes.floating(output.dtype))
    if node.shape != output.shape:
        raise ValueError(f"expected a gradient of shape {output.shape}, but got {node.shape}")
    return build.cast(node, output.dtype)
